"""The kept triggers that log a tagged connection's writes, and the log that they write for each step and table.

Each role has one function, which runs with its rights and writes only to logs that it owns. Each table has a row
trigger, which Postgres hands on to partitions, and a statement trigger on itself and on each partition.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from typing import TYPE_CHECKING, NamedTuple

from airflow_rollback_provider.backends.postgres.catalog import members_of
from airflow_rollback_provider.backends.postgres.store import MUTEX, POLL
from airflow_rollback_provider.backends.rows.session import Contention, LockTimeout
from airflow_rollback_provider.backends.rows.spelling import STORE, commas
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.outside import Tap
from airflow_rollback_provider.core.tables import Table

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.postgres.session import PostgresSession

TAG = "rollback.step"
INSTALL_TIMEOUT = 60.0
# Rows are logged as text, which depends on no user type. These make it exact, and it is read back under them.
TEXT_SETTINGS = {
    "extra_float_digits": "3",
    "DateStyle": "ISO, MDY",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "bytea_output": "hex",
    "lc_monetary": "C",
}
_STATEMENT = "_s"
_TAGGED = f"pg_catalog.current_setting('{TAG}', true) OPERATOR(pg_catalog.<>) ''"
# record_out, since a cast to text can be a user's function. The WAL position, since nextval would change lastval().
_BODY = f"""
DECLARE
    log text := format('{STORE}.c%s_%s', left(encode(sha256(convert_to(current_setting('{TAG}'), 'UTF8')), 'hex'), 20),
                       CAST(coalesce(pg_partition_root(TG_RELID), TG_RELID) AS oid));
    keeper name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = to_regclass(log));
    entry text := 'INSERT INTO ' || log || ' SELECT pg_current_wal_insert_lsn(), pg_current_xact_id(), $1, $2, $3, ';
BEGIN
    IF keeper IS NULL THEN
        RAISE EXCEPTION 'The step % has ended, or %.% is not among its writes, so this write could not be undone.',
            current_setting('{TAG}'), TG_TABLE_SCHEMA, TG_TABLE_NAME USING ERRCODE = 'object_not_in_prerequisite_state';
    ELSIF keeper <> current_user THEN
        RETURN NULL;
    END IF;
    EXECUTE entry || '$4, $5' USING TG_RELID, TG_ARGV[0], TG_OP, textin(record_out(OLD)), textin(record_out(NEW));
    IF TG_OP = 'TRUNCATE' THEN
        IF current_setting('transaction_isolation') NOT LIKE 'read %' THEN
            RAISE EXCEPTION 'TRUNCATE removes rows that this transaction cannot see, so it could not be undone.'
                USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Use READ COMMITTED, or DELETE.';
        END IF;
        EXECUTE entry || format('textin(record_out(x.*)), NULL FROM ONLY %s x', CAST(TG_RELID AS regclass))
            USING TG_RELID, TG_ARGV[0], TG_OP;
    END IF;
    RETURN NULL;
END
"""
_OWN_FUNCTION = (
    "SELECT oid FROM pg_catalog.pg_proc WHERE proname LIKE 'capture%' AND pg_get_userbyid(proowner) = current_user "
    f"AND pronamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '{STORE}') ORDER BY oid LIMIT 1"
)


class Member(NamedTuple):
    """A table or one of its partitions.

    :param states: `tgenabled` of each of the two triggers that it has.
    :param version: changes when one of them is dropped, disabled or enabled.
    :param file: changes when it is emptied or rewritten.
    """

    sql: str
    owned: bool
    states: dict[str, str]
    version: str
    file: int


def log_name(token: str, identity: int | None) -> str:
    return f"c{hashlib.sha256(token.encode()).hexdigest()[:20]}_{identity}"


def members(session: PostgresSession, table: Table, name: str) -> dict[int, Member]:
    names = commas(map(session.spell.literal, (name, name + _STATEMENT)))
    ours = f"FROM pg_catalog.pg_trigger g WHERE tgrelid = c.oid AND tgname IN ({names})"
    rows = session.query(
        "SELECT c.oid, format('%s.%I', relnamespace::regnamespace, relname), pg_has_role(relowner, 'USAGE'), "
        f"(SELECT coalesce(jsonb_object_agg(tgname, tgenabled), '{{}}') {ours}), "
        f"(SELECT coalesce(string_agg(g.oid || ':' || g.xmin, ' ' ORDER BY g.oid), '') {ours}), relfilenode "
        f"FROM pg_catalog.pg_class c WHERE c.oid IN ({members_of(str(table.identity))})"
    )
    return {oid: Member(*rest) for oid, *rest in rows}


def install(session: PostgresSession, table: Table) -> None:
    """Other writers queue behind our wait for the lock, so it is asked for briefly and often."""
    timeout = INSTALL_TIMEOUT if session.limits.lock_timeout is None else session.limits.lock_timeout
    deadline = time.monotonic() + timeout
    _define_function(session)
    while any(work := _to_do(session, table)):
        if not work.ours:
            raise RollbackError(
                Code.NO_PRIVILEGE,
                f"Only the owner of {table.label} can make its capture triggers fire in every session. "
                "The task was not run.",
                f"Have its owner run, once: {'; '.join(work.owners)};",
            )
        try:
            with session.transaction(fenced=True):
                session.hurry()
                session.execute(f"LOCK TABLE {session.spell.rows_of(table)} IN SHARE ROW EXCLUSIVE MODE")
                session.execute(_to_do(session, table).ours)
                session.execute(_to_do(session, table).ours)
                session.commit()
        except (LockTimeout, Contention):
            if time.monotonic() >= deadline:
                raise RollbackError(
                    Code.LOCKED,
                    f"Capture triggers could not be put on {table.label} in {timeout:g} s: a transaction kept writing.",
                    "Try again when it has ended, or raise lock_timeout. The lock is needed only once.",
                ) from None
            session.progress(f"Waiting for a moment in which nobody writes {table.label}, to add capture triggers")
            time.sleep(POLL * 10)


def require_privileges(session: PostgresSession, table: Table) -> None:
    if _trigger_name(session, table) is None and not session.may(table, "TRIGGER"):
        raise RollbackError(
            Code.NO_PRIVILEGE,
            f"This role may not put capture triggers on {table.label}. The task was not run.",
            f"GRANT TRIGGER ON {table.label} to the role, or leave out triggers=True.",
        )


def open_tap(session: PostgresSession, table: Table, token: str) -> Tap:
    name = _trigger_name(session, table)
    if name is None or any(_to_do(session, table)):
        raise Contention
    log = log_name(token, table.identity)
    columns = "at pg_lsn, tx xid8, rel oid, via text, op text, old text, new text"
    session.execute(f"CREATE TABLE {session.spell.saved(log)} ({columns})")
    session.make_private(session.spell.saved(log))
    found = members(session, table, name)
    versions = {str(oid): member.version for oid, member in found.items()}
    return Tap(log, name, versions, {str(oid): member.file for oid, member in found.items()})


class _Work(NamedTuple):
    ours: list[str]
    owners: list[str]


def _trigger_name(session: PostgresSession, table: Table) -> str | None:
    """Each table's is its own, so that one can be attached to another as a partition."""
    name: str | None = session.value(
        f"SELECT tgname::text FROM pg_catalog.pg_trigger WHERE tgrelid = {table.identity} "
        f"AND tgfoid = ({_OWN_FUNCTION}) AND tgtype & 1 = 1 ORDER BY oid"
    )
    return name


def _to_do(session: PostgresSession, table: Table) -> _Work:
    known = _trigger_name(session, table)
    name = known or f"{STORE}_{secrets.token_hex(4)}"
    function = session.value(f"SELECT CAST(CAST(({_OWN_FUNCTION}) AS regproc) AS text)")
    call = f"WHEN ({_TAGGED}) EXECUTE FUNCTION {function}({session.spell.literal(name)})"
    work = _Work([], [])
    if known is None:
        work.ours.append(
            f"CREATE TRIGGER {quote(name)} AFTER INSERT OR UPDATE OR DELETE ON {table.sql} FOR EACH ROW {call}"
        )
    for member in members(session, table, name).values():
        if name + _STATEMENT not in member.states:
            work.ours.append(
                f"CREATE TRIGGER {quote(name + _STATEMENT)} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE "
                f"ON {member.sql} FOR EACH STATEMENT {call}"
            )
        # Otherwise session_replication_role = replica, which bulk loaders set, would pass them by.
        if asleep := [trigger for trigger, state in member.states.items() if state != "A"]:
            actions = commas(f"ENABLE ALWAYS TRIGGER {quote(trigger)}" for trigger in asleep)
            (work.ours if member.owned else work.owners).append(f"ALTER TABLE ONLY {member.sql} {actions}")
    return work


def _define_function(session: PostgresSession) -> None:
    literal = session.spell.literal
    current = f"SELECT prosrc = {literal(_BODY)} FROM pg_catalog.pg_proc WHERE oid = ({_OWN_FUNCTION})"
    if session.value(current):
        return
    settings = " ".join(f"SET {name} = {literal(value)}" for name, value in TEXT_SETTINGS.items())
    with session.transaction(fenced=True):
        session.execute(MUTEX)
        known = session.value(f"SELECT proname::text FROM pg_catalog.pg_proc WHERE oid = ({_OWN_FUNCTION})")
        name = known or f"capture_{secrets.token_hex(4)}"
        session.execute(
            f"CREATE OR REPLACE FUNCTION {quote(STORE, name)}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f"SET search_path = pg_catalog, pg_temp SET row_security = off {settings} AS {literal(_BODY)}"
        )
        session.commit()
