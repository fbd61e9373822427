"""Reads the name of a table as Snowflake and BigQuery spell it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import NamePart, quote
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, words

_NOT_A_TABLE = words("select from where into using on as with set values table when")


@dataclass(frozen=True)
class Name:
    """`start` and `end` are places in the text, and `after` is the index of the next token."""

    parts: tuple[NamePart, ...]
    start: int
    end: int
    after: int
    in_session: bool = False

    @property
    def text(self) -> str:
        """As `split_name` reads it."""
        return ".".join(quote(part.text) if part.quoted else part.text for part in self.parts)

    @property
    def key(self) -> tuple[str, ...]:
        """As the engine compares it."""
        return tuple(part.text if part.quoted else part.text.upper() for part in self.parts)


def name_at(source: Source, tokens: Tokens, index: int) -> Name | None:
    """The name that starts here. None if there is none, or if it is known only when the statement runs."""
    token = at(tokens, index)
    if not token.is_name or (token.key in _NOT_A_TABLE and at(tokens, index + 1).key != "."):
        return None
    return _snowflake(tokens, index) if source.dialect == "snowflake" else _bigquery(source, tokens, index)


def name_in(text: str) -> tuple[NamePart, ...] | None:
    """The Snowflake name that a string holds."""
    try:
        (tokens,) = Source(text, "snowflake").statements()
    except (RollbackError, ValueError):
        return None
    name = _snowflake(tokens, 0)
    return name.parts if name and name.after == len(tokens) else None


def _snowflake(tokens: Tokens, index: int) -> Name | None:
    first, following = tokens[index], at(tokens, index + 1)
    if first.key == "IDENTIFIER" and following.key == "(":
        is_literal = [token.kind for token in following.inner] == ["string"]
        inside = name_in(following.inner[0].value) if is_literal else None
        return Name(inside, first.start, following.end, index + 2) if inside else None
    parts: list[NamePart] = []
    while True:
        token = at(tokens, index)
        if token.key == "." and len(parts) == 1:  # db..t
            parts.append(NamePart("PUBLIC", False))
            index += 1
            continue
        if not token.is_name or token.text == '""' or len(parts) == 3:
            return None
        parts.append(NamePart(token.spelling, token.kind == "quoted"))
        if at(tokens, index + 1).key != ".":
            return Name(tuple(parts), first.start, token.end, index + 1)
        index += 2


def _bigquery(source: Source, tokens: Tokens, index: int) -> Name | None:
    start, path = tokens[index].start, ""
    # The tokens of my-project-1.d.t are no guide: `1.` is a number.
    while (token := at(tokens, index)).kind in ("word", "quoted", "number") or token.key in (".", "-", "*"):
        touches = not path or tokens[index - 1].end == token.start
        if not (touches or token.key == "." or path.endswith(".")):
            break
        if (
            path
            and not path.endswith(".")
            and token.text[0] != "."
            and "quoted" in (token.kind, tokens[index - 1].kind)
        ):
            break
        if token.kind != "quoted" and not re.fullmatch(r"[\w.*-]+", token.text):
            return None
        path += token.spelling
        index += 1
    domain, colon, rest = path.rpartition(":")
    parts = rest.split(".")
    if colon and "." not in domain:  # project:dataset.table
        parts.insert(0, domain)
    elif colon:
        parts[0] = f"{domain}:{parts[0]}"
    if len(parts) > 1 and parts[-2].upper() == "INFORMATION_SCHEMA":
        parts[-2:] = [".".join(parts[-2:])]
    in_session = len(parts) == 2 and parts[0].upper() == "_SESSION"
    if not all(parts) or len(parts) > 3:
        return None
    named = tuple(NamePart(part, True) for part in parts[in_session:])
    return Name(named, start, tokens[index - 1].end, index, in_session)
