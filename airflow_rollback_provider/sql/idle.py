"""Statements that leave nothing to undo."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import Reversibility
from airflow_rollback_provider.sql.migration import read_migration
from airflow_rollback_provider.sql.refusals import is_boundary
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, keys


class Idle(Enum):
    READS = "reads"
    """As far as the text tells: a function that a query calls may still write."""
    UPKEEP = "upkeep"


_NEUTRAL = {"SET", "RESET", "SHOW", "DESCRIBE", "DESC", "SUMMARIZE"}
_UPKEEP = {"ANALYZE", "ANALYSE", "VACUUM", "CHECKPOINT", "FORCE", "REINDEX"}


def statement_texts(text: str, dialect: str) -> list[str]:
    """As a step would run them: without plain BEGIN and COMMIT."""
    source = Source(text, dialect)
    return [source.span(tokens) for tokens in source.statements() if not is_boundary(tokens)]


def idleness(statements: Sequence[str], dialect: str) -> Idle | None:
    names = set()
    for text in statements:
        if _only_explains(Source(text, dialect).statements()[0]):
            continue
        try:
            (one,) = read_migration(text, None, dialect)
        except RollbackError:
            return None
        if one.rewrites or one.said.reversibility != Reversibility.REVERSIBLE.value:
            return None
        names.add(one.said.name)
    names = {name for name in names if name.partition(" ")[0] not in _NEUTRAL}
    if names <= {"SELECT"}:
        return Idle.READS
    return Idle.UPKEEP if all(name.partition(" ")[0] in _UPKEEP for name in names) else None


def _only_explains(tokens: Tokens) -> bool:
    options = keys([*tokens[1:3], *at(tokens, 1).inner])
    return tokens[0].key == "EXPLAIN" and {"ANALYZE", "ANALYSE"}.isdisjoint(options)
