"""Reads a statement that is to run one range of rows at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.sql.conditions import split
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.writes import after_with, alias_at, nested_writes, table_at, table_name

_QUERY = words("select with values table from (")
_BEFORE_A_TABLE = words("from join using table only")
_PART = r'(?:"(?:[^"]|"")+"|\w+)'
_DOTTED = re.compile(rf"{_PART}(?:\.{_PART}){{0,2}}")


@dataclass(frozen=True)
class Edit:
    """An UPDATE or a DELETE, cut open at the end of its condition.

    :param qualifier: what goes before a column of its table.
    :param assigned: the columns that it sets, in lower case; none for a DELETE.
    :param rest: its tokens, but for its own table's name.
    """

    table: str
    qualifier: str
    assigned: frozenset[str]
    rest: Tokens
    head: str
    tail: str

    def within(self, condition: str) -> str:
        return f"{self.head} ({condition}) {self.tail}"


@dataclass(frozen=True)
class Insert:
    """`prefix` is the WITH clause before its verb. With no `columns`, they go by position."""

    table: str
    columns: tuple[str, ...]
    overriding: str
    prefix: str
    query: str


def unbatchable(why: str, fix: str) -> RollbackError:
    return RollbackError(Code.BAD_ARGUMENT, f"The change cannot run in batches: {why}.", fix)


def read_batched(text: str, dialect: str) -> Edit | Insert:
    """`text` is one statement, which `parse_script` has accepted."""
    source = Source(text, dialect)
    (tokens,) = source.statements()
    start = after_with(source, tokens) if tokens[0].key == "WITH" else 0
    verb = tokens[start].key
    if verb not in ("UPDATE", "DELETE", "INSERT"):
        raise unbatchable(
            f"it holds a statement that starts with {verb}",
            "Batch only UPDATE, DELETE, INSERT ... SELECT or a backfill, and give the rest a step of its own.",
        )
    if nested_writes(source, tokens):
        raise unbatchable("its WITH clause writes too", "Make each write a step of its own.")
    return _insert(source, tokens, start) if verb == "INSERT" else _edit(source, tokens, start)


def names_read(edit: Edit, columns: Collection[str]) -> Iterator[str]:
    """Each dotted name in it that may be a table's, a view's or a function's. `columns` are likelier not to be."""
    return _names(edit.rest, {name.lower() for name in columns})


def names_in(code: str) -> list[str]:
    """Each dotted name in code of any language, its strings included."""
    return _DOTTED.findall(code)


def _names(tokens: Tokens, columns: set[str]) -> Iterator[str]:
    in_from, start = False, 0
    for index, token in enumerate(tokens):
        in_from = token.key in ("FROM", "USING") or (in_from and token.key not in ("WHERE", "SELECT"))
        start = start if "." in (token.key, at(tokens, index - 1).key) else index
        before, after = at(tokens, start - 1).key, at(tokens, index + 1).key
        placed = before in _BEFORE_A_TABLE or (in_from and before == ",")
        if token.inner:
            yield from names_in(" ".join(inner.text for inner in token.inner)) if before == "QUERY_TABLE" else ()
            yield from _names(token.inner, columns)
        elif token.kind == "string" and placed:
            yield from names_in(token.value)
        elif token.is_name and after != "." and (placed or after == "(" or token.spelling.lower() not in columns):
            yield ".".join(part.text for part in tokens[start : index + 1][-5:] if part.is_name)


def _edit(source: Source, tokens: Tokens, start: int) -> Edit:
    updates = tokens[start].key == "UPDATE"
    parts, index = table_at(source, tokens, start + (1 if updates else 2))
    alias, index = alias_at(tokens, index, "SET", "USING", "WHERE", "RETURNING")
    end = find(tokens, "RETURNING", start=index)
    where = find(tokens[:end], "WHERE", start=index)
    targets = [piece[0] for piece in split(tokens[index + 1 : where], ",") if updates and "=" in keys(piece)]
    assigned = frozenset(
        name.spelling.lower() for target in targets for name in target.inner or [target] if name.is_name
    )
    head = source.span(tokens[:where]) + " WHERE"
    if where < end:
        head += f" ({source.span(tokens[where + 1 : end])}) AND"
    named = alias or parts[-1]
    return Edit(
        table_name(source, parts),
        quote(source.name(named) if named.is_name else named.value) + ".",
        assigned,
        [*tokens[:start], *tokens[index:]],
        head,
        source.span(tokens[end:]) if end < len(tokens) else "",
    )


def _insert(source: Source, tokens: Tokens, start: int) -> Insert:
    pairs = [keys(tokens[i : i + 2]) for i in range(start, len(tokens))]
    if tokens[start + 1].key == "OR" or ["ON", "CONFLICT"] in pairs:
        raise unbatchable("its INSERT depends on the rows already there", 'Use a backfill with mode="merge".')
    parts, index = table_at(source, tokens, start + 2)
    index += 2 * (at(tokens, index).key == "AS")
    columns: Tokens = ()
    if at(tokens, index).key == "(" and at(tokens[index].inner, 0).key not in _QUERY:
        columns, index = tokens[index].inner, index + 1
    overriding = tokens[index : index + 3] if at(tokens, index).key == "OVERRIDING" else ()
    query = tokens[index + len(overriding) :]
    plain = all(len(piece) == 1 and piece[0].is_name for piece in split(columns, ",")) or not columns
    if at(query, 0).key not in _QUERY or find(query, "RETURNING") < len(query) or not plain:
        raise unbatchable("its INSERT is not a plain one", "Write INSERT INTO table (columns) SELECT ...")
    return Insert(
        table_name(source, parts),
        tuple(source.name(token) for token in columns if token.is_name),
        source.span(overriding) if overriding else "",
        source.span(tokens[:start]) if start else "",
        source.span(query),
    )
