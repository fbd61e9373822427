"""Reads the queries and DML of a migration, which may also do what plain DML is refused."""

from __future__ import annotations

from dataclasses import replace

from airflow_rollback_provider.sql.conditions import split, unwrap
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.effects import Effect
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, find, is_label, keys
from airflow_rollback_provider.sql.writes import WRITING, acts, find_writes

_TEMPORARY = ("TEMP", "TEMPORARY", "LOCAL", "GLOBAL", "UNLOGGED", "TABLE")


def read_dml(source: Source, tokens: Tokens) -> Effect:
    cursor = Cursor(source, tokens, find(tokens, "SELECT", *WRITING) if tokens[0].key == "WITH" else 0)
    verb = cursor.take_any(WRITING)
    if verb:
        cursor.take("OR REPLACE", "OR IGNORE")
        verb = f"{verb} {cursor.take('INTO', 'FROM')}".strip()
        cursor.take("TABLE", "ONLY", "TABLE ONLY")
    effect = Effect(f"{verb} {cursor.label()}".strip() if verb else "SELECT")
    if verb == "COPY FROM":
        return Effect("COPY FROM DATABASE", lasts="it copies a whole database")
    if verb == "COPY" and cursor.seek("TO") and find(tokens, "FROM") >= cursor.index:
        effect.lasts = "it writes outside the database"
    elif verb == "COPY" and "PROGRAM" in keys(tokens[find(tokens, "FROM") :][:2]):
        effect.lasts = "it runs a program on the server"
    else:
        note_writes(effect, source, tokens)
    return effect


def note_writes(effect: Effect, source: Source, tokens: Tokens) -> None:
    plain = note_calls(effect, source, _without_into(effect, source, tokens))
    effect.rewrite([write.table for write in find_writes(source, plain)], "it changes rows")


def note_calls(effect: Effect, source: Source, tokens: Tokens) -> list[Token]:
    """Note each call of a function that acts, and return the tokens with those functions' names blanked."""
    plain: list[Token] = []
    for index, token in enumerate(tokens):
        if acts(source, tokens, index) or (token.key == "(" and at(tokens, index - 1).key == "PG_NOTIFY"):
            _note_call(effect, source, source.name(tokens[index - 1]), token.inner)
            plain[-1] = replace(plain[-1], kind="word", text="_", key="_")
        plain.append(replace(token, inner=note_calls(effect, source, token.inner)) if token.inner else token)
    return plain


def _note_call(effect: Effect, source: Source, function: str, arguments: Tokens) -> None:
    first = split(arguments, ",")[0]
    if function == "setval" and _is_fixed(first):
        effect.sequences.append(source.bare(first))
        effect.loses = effect.loses or "it moves a sequence"
    elif function == "setval":
        effect.lasts = effect.lasts or "the sequence that setval() moves is not named by a literal"
    else:
        effect.lasts = effect.lasts or f"what {function}() does cannot be taken back"
    if effect.name == "SELECT":
        effect.name += f" {function}"


def _is_fixed(tokens: Tokens) -> bool:
    """Whether this names a sequence without reading a row."""
    tokens = unwrap(tokens)
    match [token.key or token.kind for token in tokens if token.key not in ("PG_CATALOG", ".")]:
        case ["string"]:
            return True
        case [*value, "::", "REGCLASS" | "TEXT"] if len(value) < 6:
            return _is_fixed(tokens[: len(tokens) - 1 - keys(tokens)[::-1].index("::")])
        case ["PG_GET_SERIAL_SEQUENCE", "("]:
            return all(map(_is_fixed, split(tokens[-1].inner, ",")))
    return False


def _without_into(effect: Effect, source: Source, tokens: Tokens) -> Tokens:
    """SELECT INTO makes a table, and writes to none that exists."""
    for index, token in enumerate(tokens):
        if token.key != "INTO" or is_label(tokens, index) or source.dialect != "postgres":
            continue
        if at(tokens, index - 1).key not in ("INSERT", "MERGE"):
            cursor = Cursor(source, tokens, index + 1)
            while cursor.take_any(_TEMPORARY):
                pass
            if effect.name == "SELECT":
                effect.name += f" INTO {cursor.label()}"
            cursor.relation()
            return [*tokens[:index], *cursor.rest]
    return tokens
