"""The ways in which people and their editors save a file. Each takes clean text, and gives bytes."""

from __future__ import annotations

import re
from collections.abc import Callable

import pytest

Form = Callable[[str], bytes]

ENCODINGS: dict[str, Form] = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian, unmarked": lambda text: text.encode("utf-16-be"),
}


def commented(sql: str) -> str:
    """With what would mislead a reader that does not know comments, and no line end after the last."""
    lines = "".join(f"{line} -- Zoë's; DROP TABLE \"x\n" for line in sql.splitlines())
    return f"/* 100% safe; it's\n   reviewed? */\n{lines}/* end; */ -- of :it, see other.sql"


def other_case(sql: str) -> str:
    """But for strings and templates."""
    return re.sub(r"'[^']*'|\{+[^}]*\}+|(\w+)", lambda found: found[0].swapcase() if found[1] else found[0], sql)


def semicolons(sql: str) -> str:
    return sql.rstrip().rstrip(";").replace(";", ";;") + ";;\n ;\n\n"


def _everything(sql: str) -> str:
    return commented(semicolons(other_case(sql)))


AT_ONCE: dict[str, Form] = {
    "all with a bom": lambda sql: _everything(sql).replace("\n", "\r\n").encode("utf-8-sig"),
    "all in utf-16": lambda sql: ENCODINGS["utf-16"](_everything(sql)),
}
SQL: dict[str, Form] = {
    **ENCODINGS,
    "comments": lambda sql: commented(sql).encode(),
    "letter case": lambda sql: other_case(sql).encode(),
    "semicolons": lambda sql: semicolons(sql).encode(),
    **AT_ONCE,
}


def each(forms: dict[str, Form]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("form", forms.values(), ids=list(forms))
