"""Queries that outlive the task that sent them."""

from __future__ import annotations

import hashlib
import time
from contextlib import suppress

from airflow_rollback_provider.backends.postgres.catalog import members_of
from airflow_rollback_provider.backends.postgres.store import POLL, SLICE_TIMEOUT
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Window

_SPACE = int.from_bytes(b"saga")
_HERE = "database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
_READING = "'AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock', 'ShareLock', 'SIReadLock'"


def application_name(window: Window) -> str:
    return f"rollback-{window.token}"[:63]


def enlist(session: Session, saga_id: str) -> None:
    session.execute(f"SELECT pg_try_advisory_lock_shared({_SPACE}, {_number(saga_id)})")


def cancel(session: Session, saga_id: str) -> None:
    """What is idle needs no cancelling: a stopped saga's step cannot commit."""
    enlisted = (
        f"SELECT pid FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND {_HERE} "
        f"AND classid = {_SPACE} AND objid = {_number(saga_id)} AND objsubid = 2"
    )
    _signal(session, "pg_cancel_backend", f"state = 'active' AND pid IN ({enlisted})")


def outlast(session: Session, window: Window) -> None:
    """A tool need not pass our name on, so every transaction that is writing the tables now is waited for."""
    named = f"application_name = {session.spell.literal(application_name(window))}"
    _signal(session, "pg_terminate_backend", named)
    relations = " UNION ".join(f"({members_of(str(table.identity))})" for table in window.tables)
    writing = (
        "SELECT virtualtransaction FROM pg_catalog.pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid() AND ("
        f"({_HERE} AND relation IN ({relations}) AND mode NOT IN ({_READING})) "
        f"OR pid IN (SELECT pid FROM pg_catalog.pg_stat_activity WHERE {named}))"
    )
    timeout = SLICE_TIMEOUT if session.limits.lock_timeout is None else session.limits.lock_timeout
    deadline, awaited = time.monotonic() + timeout, set(session.query(writing))
    while awaited := awaited.intersection(session.query(writing)):
        if time.monotonic() >= deadline:
            raise RollbackError(
                Code.LOCKED,
                f"A transaction that may be the interrupted task's was still writing after {timeout:g} s.",
                "Find it in pg_stat_activity, end it or let it finish, and try again.",
            )
        session.progress("Waiting for a transaction that may be the interrupted task's")
        time.sleep(POLL)


def _signal(session: Session, function: str, condition: str) -> None:
    for (pid,) in session.query(f"SELECT pid FROM pg_catalog.pg_stat_activity WHERE {condition}"):
        with suppress(RollbackError):  # another role's
            session.query(f"SELECT {function}({pid}) WHERE pg_backend_pid() <> {pid}")


def _number(saga_id: str) -> int:
    return int.from_bytes(hashlib.sha256(saga_id.encode()).digest()[:4]) >> 1
