"""Keeps other sagas off the tables of a protected step. Unlike a lock, it outlasts connections, deferrals and kills."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.base import Occupied
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import RESERVATIONS, commas
from airflow_rollback_provider.core.tables import Table

CREATE = f"CREATE TABLE {RESERVATIONS} (token text, saga text, step text, label text, slice text)"


def reserve(session: Session, token: str, holder: tuple[str, str], slices: Sequence[tuple[Table, str | None]]) -> None:
    for table, where in slices:
        values = commas(map(session.spell.literal, (token, *holder, table.label, where)))
        session.execute(f"INSERT INTO {RESERVATIONS} VALUES ({values})")


def release(session: Session, token: str) -> None:
    session.execute(f"DELETE FROM {RESERVATIONS} WHERE token = {session.spell.literal(token)}")


def require_free(session: Session, slices: Sequence[tuple[Table, str | None]]) -> None:
    """To be called with the slices' locks held, under which reservations are also made."""
    if not session.has_store():  # a dry run in a database that no saga has written yet
        return
    for saga_id, step, label, theirs in session.query(f"SELECT saga, step, label, slice FROM {RESERVATIONS}"):
        if any(table.label == label and not sql.disjoint(ours, theirs, session.dialect) for table, ours in slices):
            raise Occupied(saga_id, step, label)
