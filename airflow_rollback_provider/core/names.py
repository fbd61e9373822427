"""Table and column names as people type them, and as SQL needs them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError

_PART = re.compile(r'\s*(?:"((?:[^"\0]|"")+)"|([^".\0]+?))\s*(\.(?!\Z)|\Z)')
_PLAIN = re.compile(r"[a-z_][a-z0-9_]*")


class NamePart(NamedTuple):
    text: str
    quoted: bool


def split_name(name: str) -> list[NamePart]:
    """Split `schema."My Table"` into its parts. Quotes are needed only around a dot or a quote."""
    parts: list[NamePart] = []
    position = 0
    while match := _PART.match(name, position):
        quoted, bare, dot = match.groups()
        parts.append(NamePart(quoted.replace('""', '"'), True) if quoted else NamePart(bare, False))
        position = match.end()
        if not dot and len(parts) <= 3:
            return parts
    raise RollbackError(
        Code.BAD_ARGUMENT, f"{name!r} is not a table name.", 'Write it as table, schema.table or schema."Odd.Name".'
    )


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def display(*parts: str) -> str:
    """A name for people, which `split_name` reads back."""
    return ".".join(part if _PLAIN.fullmatch(part) else quote(part) for part in parts)


def match_name(wanted: str, names: Iterable[str]) -> str | None:
    """The one of `names` that `wanted` means: the same text, or else the only one in another letter case."""
    known = list(names)
    if wanted in known:
        return wanted
    if len(wanted) > 2 and wanted[0] == wanted[-1] == '"':
        wanted = wanted[1:-1].replace('""', '"')
    alike = [name for name in known if name == wanted] or [name for name in known if name.lower() == wanted.lower()]
    return alike[0] if len(alike) == 1 else None
