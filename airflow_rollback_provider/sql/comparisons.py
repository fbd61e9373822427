"""Finds the terms of a condition that only compare a column with constants."""

from __future__ import annotations

from collections.abc import Collection

from airflow_rollback_provider.sql.conditions import (
    is_lasting,
    is_reserved,
    references,
    split,
    terms,
    unwrap,
    without_where,
)
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, keys, words

_OPERATORS = {"=", "<>", "!=", "<", "<=", ">", ">=", "IN", "BETWEEN"}
_PLAIN = words("( , + - :: and cast as int integer bigint date timestamp timestamptz with without time zone interval")
_NULL_TESTS = (["IS", "NULL"], ["IS", "NOT", "NULL"])


def comparisons(condition: str, dialect: str, columns: Collection[str]) -> list[str | None]:
    """For each AND-term: its text if it is made of such comparisons of `columns`, else `None`.

    Of whole numbers, dates and times, such a term raises no error on any row.
    """
    if not is_lasting(condition, dialect):
        return [None]
    source = Source(condition, dialect)
    names = {name if dialect == "postgres" else name.encode().lower().decode() for name in columns}
    each = terms(without_where(source.statements()[0]))
    return [source.bare(term) if _compares(source, term, names) else None for term in each]


def _compares(source: Source, tokens: Tokens, names: Collection[str]) -> bool:
    tokens = unwrap(tokens)
    for operator in ("OR", "AND"):
        if len(parts := split(tokens, operator)) > 1:
            return all(_compares(source, part, names) for part in parts)
    column, rest = at(tokens, 0), tokens[1:]
    if not column.is_name or is_reserved(column) or source.name(column) not in names:
        return False
    if keys(rest) in _NULL_TESTS:
        return True
    if at(rest, 0).key == "%" and at(rest, 1).text.isdecimal() and at(rest, 1).text.strip("0"):
        rest = rest[2:]
    rest = rest[at(rest, 0).key == "NOT" :]
    # A second symbol would make another operator of the first, such as <<.
    is_joined = at(rest, 1).kind == "symbol" and at(rest, 1).key != "-"
    if at(rest, 0).key not in _OPERATORS or is_joined:
        return False
    return references(source, rest[1:]) == [] and _is_plain(rest[1:])


def _is_plain(constant: Tokens) -> bool:
    """Another type may be dropped, or have no room for every value of a column that is cast to it."""
    return all(
        token.kind == "string" or token.text.isdecimal() or (token.key in _PLAIN and _is_plain(token.inner))
        for token in constant
    )
