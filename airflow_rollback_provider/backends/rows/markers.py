"""Markers, which commit with a change or an undo and let only one attempt do so."""

from __future__ import annotations

from airflow_rollback_provider.backends.rows.session import Contention, Session, Violation
from airflow_rollback_provider.backends.rows.spelling import MARKERS, Spelling


def marker_query(spell: Spelling, key: str) -> str:
    return f"SELECT attempt FROM {MARKERS} WHERE name = {spell.literal(key)}"


def marker_insert(spell: Spelling, key: str, attempt: str) -> str:
    """`attempt` is SQL."""
    return f"INSERT INTO {MARKERS} (name, attempt) SELECT {spell.literal(key)}, {attempt}"


def read_marker(session: Session, key: str) -> str | None:
    attempt: str | None = session.value(marker_query(session.spell, key))
    return attempt


def commit_with_marker(session: Session, key: str, attempt: str) -> None:
    try:
        session.execute(marker_insert(session.spell, key, session.spell.literal(attempt)))
    except Violation:
        raise Contention from None
    session.commit()
