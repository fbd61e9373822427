"""Queries that outlive the task that sent them."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress

from airflow_rollback_provider.backends.postgres.catalog import members_of
from airflow_rollback_provider.backends.postgres.store import POLL, SLICE_TIMEOUT
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Table

_SPACE = int.from_bytes(b"saga")
_HERE = "database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())"
_READING = "'AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock', 'ShareLock', 'SIReadLock'"
_ACTIVE = "state = 'active'"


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
    _signal(session, "pg_cancel_backend", f"{_ACTIVE} AND pid IN ({enlisted})")


def outlast(session: Session, window: Window, *, interrupted: bool = True) -> None:
    """Wait for the step's transactions, and end them first if it was interrupted.

    A tool need not pass our name on. So unless the tag shows which are its, or it ended well among other writers,
    every transaction that is writing the tables now is waited for.
    """
    logs = [log for tap in window.taps if (log := session.find(session.spell.saved(tap.log)))]
    named = f"application_name = {session.spell.literal(application_name(window))}"
    tagged = f"pid IN (SELECT pid FROM pg_catalog.pg_locks WHERE {_writing(logs)})"
    has_tag = any(session.value(f"SELECT 1 FROM {log.sql} LIMIT 1") for log in logs) or session.value(
        f"SELECT 1 FROM pg_catalog.pg_locks WHERE {_writing(logs)}"
    )
    if interrupted:
        _signal(session, "pg_terminate_backend", f"{named} OR {tagged}")
    ours = "pid IN (SELECT pid FROM pg_catalog.pg_stat_activity WHERE {})".format
    anyones = not has_tag and (interrupted or window.sole_writer)
    writing = (
        "SELECT virtualtransaction FROM pg_catalog.pg_locks WHERE pid IS DISTINCT FROM pg_backend_pid() AND ("
        f"{_writing(logs)} OR ({_writing(window.tables)} AND {'TRUE' if anyones else ours(named)}) "
        f"OR {ours(named if interrupted else f'{named} AND {_ACTIVE}')})"
    )
    timeout = SLICE_TIMEOUT if session.limits.lock_timeout is None else session.limits.lock_timeout
    deadline, awaited = time.monotonic() + timeout, set(session.query(writing))
    while awaited := awaited.intersection(session.query(writing)):
        if time.monotonic() >= deadline:
            raise RollbackError(
                Code.LOCKED,
                f"A transaction that may be the protected task's was still writing after {timeout:g} s.",
                "Find it in pg_stat_activity, end it or let it finish, and try again.",
            )
        session.progress("Waiting for a transaction that may be the protected task's")
        time.sleep(POLL)


def _writing(tables: Sequence[Table | TablePlan]) -> str:
    """A condition on `pg_locks`."""
    relations = " UNION ".join(f"({members_of(str(table.identity))})" for table in tables)
    return f"({_HERE} AND relation IN ({relations}) AND mode NOT IN ({_READING}))" if tables else "FALSE"


def _signal(session: Session, function: str, condition: str) -> None:
    for (pid,) in session.query(f"SELECT pid FROM pg_catalog.pg_stat_activity WHERE {condition}"):
        with suppress(RollbackError):  # another role's
            session.query(f"SELECT {function}({pid}) WHERE pg_backend_pid() <> {pid}")


def _number(saga_id: str) -> int:
    return int.from_bytes(hashlib.sha256(saga_id.encode()).digest()[:4]) >> 1
