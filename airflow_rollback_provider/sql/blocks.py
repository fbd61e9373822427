"""Looks through a DO block for the statements that it plainly holds. What cannot be read is passed over."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.ddl import DEFINING, read_ddl
from airflow_rollback_provider.sql.dml import note_calls, read_dml
from airflow_rollback_provider.sql.effects import Effect
from airflow_rollback_provider.sql.limits import MAX_MIGRATION_STATEMENTS
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, words
from airflow_rollback_provider.sql.writes import WRITING

_BEFORE_A_STATEMENT = words("begin then else loop in")
_VERBS = DEFINING | WRITING | words("with refresh execute notify")
_MAX_NESTING = 3


def read_block(tokens: Tokens) -> Effect:
    effect = Effect("DO", loses="a block can change anything")
    for index, token in enumerate(tokens):
        if token.kind == "string" and tokens[index - 1].key != "LANGUAGE":
            _scan(effect, token.value, 0)
    return effect


def read_refresh(source: Source, tokens: Tokens) -> Effect:
    cursor = Cursor(source, tokens, 1)
    if not cursor.take("MATERIALIZED VIEW", "MATERIALIZED VIEW CONCURRENTLY"):
        raise source.bad(tokens[0].end, "expected MATERIALIZED VIEW")
    effect = Effect(f"REFRESH MATERIALIZED VIEW {cursor.label()}", defines=True)
    effect.rewrite([cursor.relation()], "it replaces the view's rows")
    return effect


def _scan(effect: Effect, body: str, depth: int) -> None:
    try:
        source = Source(body, "postgres")
        pieces = source.statements(MAX_MIGRATION_STATEMENTS)
    except RollbackError:
        return
    for piece in pieces:
        start = next((i for i in range(len(piece)) if _starts(piece, i)), len(piece))
        tokens, verb = piece[start:], at(piece, start).key
        # A catalog diff shows what DDL did, but never what a function did to a sequence or another server.
        note_calls(effect, source, piece[:start] if verb in DEFINING else piece)
        if verb == "EXECUTE" and depth < _MAX_NESTING:
            for text in _strings(tokens[: find(tokens, "USING")]):
                _scan(effect, text, depth + 1)
        elif verb == "NOTIFY":
            effect.lasts = effect.lasts or "a notification cannot be taken back"
        elif verb and verb != "EXECUTE":
            effect.defines |= verb in DEFINING
            reader = read_ddl if verb in DEFINING else read_refresh if verb == "REFRESH" else read_dml
            with suppress(RollbackError):
                inner = reader(source, tokens)
                effect.alters += inner.alters
                effect.rewrites += inner.rewrites
                effect.defines |= inner.defines


def _starts(tokens: Tokens, index: int) -> bool:
    key, following = tokens[index].key, at(tokens, index + 1)
    if key not in _VERBS or (index and tokens[index - 1].key not in _BEFORE_A_STATEMENT):
        return False
    return following.key == "ON" if key == "COMMENT" else following.kind not in ("symbol", "end")


def _strings(tokens: Tokens) -> Iterator[str]:
    for token in tokens:
        if token.kind == "string":
            yield token.value
        yield from _strings(token.inner)
