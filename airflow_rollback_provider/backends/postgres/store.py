"""The schema `_rollback` on Postgres, and the slice locks that are kept there."""

from __future__ import annotations

import secrets
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows import reservations
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import MARKERS, RESERVATIONS, STORE, TARGET, commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.tables import Table

LEASES = quote(STORE, "lease")
SLICE_TIMEOUT = 600.0
POLL = 0.1
MUTEX = f"SELECT pg_advisory_xact_lock({0x726F6C6C6261636B})"
_SCHEMA = f"SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '{STORE}'"


def has_store(session: Session) -> bool:
    return bool(
        session.value(f"SELECT 1 FROM pg_catalog.pg_class WHERE relnamespace = ({_SCHEMA}) AND relname = 'target'")
    )


def require_store(session: Session) -> None:
    ((role, database, may_save, may_copy, read_only),) = session.query(
        f"SELECT quote_ident(current_user), quote_ident(current_database()), "
        "coalesce((SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') "
        f"FROM ({_SCHEMA}) s), "
        "has_database_privilege(current_database(), 'CREATE')), has_database_privilege(current_database(), 'TEMP'), "
        "current_setting('transaction_read_only') = 'on'"
    )
    if read_only:
        raise RollbackError(Code.NO_PRIVILEGE, "The connection is read-only.", "Connect to the primary, for writing.")
    if not may_save:
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The role {role} may not create tables in the schema {STORE}, so no undo could be saved.",
            f"CREATE SCHEMA IF NOT EXISTS {STORE}; GRANT USAGE, CREATE ON SCHEMA {STORE} TO {role};",
        )
    if not may_copy:
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"The role {role} may not create temporary tables.",
            f"GRANT TEMP ON DATABASE {database} TO {role};",
        )


def create_store(session: Session) -> None:
    if has_store(session):
        return
    session.execute(MUTEX)
    if has_store(session):
        return
    if not session.value(_SCHEMA):
        session.execute(f"CREATE SCHEMA {quote(STORE)}")
    session.execute(
        [
            f"CREATE TABLE {TARGET} (id text PRIMARY KEY)",
            f"INSERT INTO {TARGET} VALUES ('{uuid.uuid4()}')",
            f"CREATE TABLE {MARKERS} (name text PRIMARY KEY, attempt text NOT NULL, at timestamptz DEFAULT now())",
            f"CREATE UNLOGGED TABLE {LEASES} (token bigint, relation oid, slice text)",
            reservations.CREATE,
            f"ALTER TABLE {RESERVATIONS} REPLICA IDENTITY FULL",
            f"GRANT SELECT ON {TARGET} TO PUBLIC",
            f"GRANT SELECT, INSERT ON {MARKERS} TO PUBLIC",
            f"GRANT SELECT, INSERT, DELETE ON {LEASES}, {RESERVATIONS} TO PUBLIC",
        ]
    )
    # These are shared by every role that may save rows here, and closed to those that may only look in.
    for table in (MARKERS, LEASES, RESERVATIONS):
        session.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        session.execute(f"CREATE POLICY savers ON {table} USING (has_schema_privilege('{STORE}', 'CREATE'))")


def make_private(session: Session, saved: str) -> None:
    """Default privileges may have granted it to others. The replica identity lets a published table be updated."""
    grantees = session.query(
        "SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END "
        f"FROM pg_catalog.pg_class, aclexplode(relacl) WHERE oid = CAST({session.spell.literal(saved)} AS regclass) "
        "AND grantee <> relowner"
    )
    if grantees:
        session.execute(f"REVOKE ALL ON {saved} FROM {commas(name for (name,) in grantees)}")
    session.execute(f"ALTER TABLE {saved} REPLICA IDENTITY FULL")


@contextmanager
def holding(session: Session, slices: Sequence[tuple[Table, str | None]]) -> Iterator[None]:
    """A lease is live while its holder has the advisory lock `token`, so one that dies leaves nothing behind.

    All of a step's slices are taken at once, and nothing is held while waiting, so sagas cannot deadlock here.
    """
    token = secrets.randbits(62)
    timeout = SLICE_TIMEOUT if session.limits.lock_timeout is None else session.limits.lock_timeout
    deadline = time.monotonic() + timeout
    try:
        while blocker := _take(session, token, slices):
            if time.monotonic() >= deadline:
                raise RollbackError(
                    Code.LOCKED,
                    f"Another saga was still writing the same slice of {blocker.label} after {timeout:g} s.",
                    "Try again when it has ended, or raise lock_timeout.",
                )
            session.progress(f"Waiting for another saga that is writing the same slice of {blocker.label}")
            # Not in a query: an index being built concurrently waits for every open snapshot.
            time.sleep(POLL)
        reservations.require_free(session, slices)
        yield
    finally:
        with suppress(RollbackError):
            session.execute([f"DELETE FROM {LEASES} WHERE token = {token}", f"SELECT pg_advisory_unlock({token})"])


def _take(session: Session, token: int, slices: Sequence[tuple[Table, str | None]]) -> Table | None:
    with session.transaction(fenced=True):
        session.execute(["SET LOCAL lock_timeout = '30s'", "SET LOCAL synchronous_commit = off", MUTEX])
        session.execute(f"DELETE FROM {LEASES} WHERE pg_try_advisory_xact_lock_shared(token)")
        for relation, theirs in session.query(f"SELECT relation, slice FROM {LEASES}"):
            for table, ours in slices:
                if table.identity == relation and not sql.disjoint(ours, theirs, session.dialect):
                    return table
        session.execute(f"SELECT pg_advisory_lock({token})")
        for table, ours in slices:
            session.execute(f"INSERT INTO {LEASES} VALUES ({token}, {table.identity}, {session.spell.literal(ours)})")
        session.commit()
    return None
