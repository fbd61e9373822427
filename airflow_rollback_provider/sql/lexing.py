"""The tokens of Snowflake, BigQuery and Databricks, and what their escapes stand for."""

from __future__ import annotations

import re

WAREHOUSES = ("snowflake", "bigquery", "databricks")

LETTER = r"A-Za-z_\x80-\U0010ffff"
_NUMBER = r"0[xX][0-9A-Fa-f]++|(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_SNOWFLAKE = rf"""\s*+(?:
      (?P<comment>(?:--|//)[^\n\r]*+|/\*)
    | (?P<string>[xX]?'(?:[^'\\]|\\.|'')*+'|\$\$)
    | (?P<quoted>"(?:[^"]|"")*+")
    | (?P<unclosed>['"])
    | (?P<path>(?:@|(?i:file)://)(?:"(?:[^"]|"")*+"|[^\s;,()'"])*+)
    | (?P<variable>\$[{LETTER}0-9][{LETTER}0-9$]*+)
    | (?P<word>[{LETTER}](?:(?!\s)[{LETTER}0-9$])*+)
    | (?P<number>{_NUMBER})
    | (?P<symbol>::|:=|<=|>=|<>|!=|=>|->>?|.)
    )"""
_BIGQUERY_STRING = "|".join(
    rf"{q}{{3}}(?:[^{q}\\]|\\.|{q}(?!{q}{q}))*+{q}{{3}}|(?!{q}{{3}}){q}(?:[^{q}\\\n\r]|\\.)*+{q}" for q in "'\""
)
_BIGQUERY = rf"""[\s\x08]*+(?:
      (?P<comment>(?:--|\#)[^\n\r]*+|/\*)
    | (?P<string>(?:[rR][bB]?|[bB][rR]?)?(?:{_BIGQUERY_STRING}))
    | (?P<quoted>`(?:[^`\\\n\r]|\\.)*+`)
    | (?P<unclosed>['"`])
    | (?P<variable>@@?(?:[A-Za-z_][A-Za-z_0-9]*+|`[^`\\\n\r]++`))
    | (?P<word>[{LETTER}](?:(?!\s)[{LETTER}0-9])*+)
    | (?P<number>{_NUMBER})
    | (?P<symbol>\|>|<=|>=|<>|!=|=>|.)
    )"""
# A backslash carries a comment on to the next line.
_DATABRICKS = rf"""\s*+(?:
      (?P<comment>--(?:\\\n|[^\n\r])*+|/\*)
    | (?P<string>[rR](?:'[^']*+'|"[^"]*+")|[xX]?(?:'(?:[^'\\]|\\.)*+')++|(?:"(?:[^"\\]|\\.)*+")++)
    | (?P<quoted>`(?:[^`]|``)*+`)
    | (?P<unclosed>['"`])
    | (?P<word>[{LETTER}](?:(?!\s)[{LETTER}0-9])*+)
    | (?P<number>(?:{_NUMBER})(?:(?i:BD|[LSYDF])\b)?)
    | (?P<symbol><=>|\|>|::|<=|>=|<>|!=|==|=>|->|.)
    )"""
PATTERNS = {
    dialect: re.compile(pattern, re.VERBOSE | re.DOTALL)
    for dialect, pattern in (("snowflake", _SNOWFLAKE), ("bigquery", _BIGQUERY), ("databricks", _DATABRICKS))
}

_ESCAPE = {
    "snowflake": re.compile(r"''|\\(?:[0-3][0-7]{2}|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|.)", re.DOTALL),
    "bigquery": re.compile(r"\\(?:[0-3][0-7]{2}|[xX][0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U00(?:0\w|10)\w{4}|.)", re.DOTALL),
    "databricks": re.compile(r"\\(?:[01][0-7]{2}|u[0-9A-Fa-f]{4}|U00(?:0\w|10)\w{4}|.)", re.DOTALL),
}
_COMMON = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_SIMPLE = {
    "snowflake": _COMMON | {"0": "\0"},
    "bigquery": _COMMON | {"a": "\a", "v": "\v"},
    "databricks": _COMMON | {"0": "\0", "f": "f", "Z": "\x1a", "%": "\\%", "_": "\\_"},
}


def unescape(text: str, dialect: str) -> str:
    def meaning(found: re.Match[str]) -> str:
        code = found[0][1:]
        if len(code) == 1:
            return _SIMPLE[dialect].get(code, code)
        try:
            return chr(int(code, 8) if code[0].isdigit() else int(code[1:], 16))
        except ValueError:
            return found[0]

    return _ESCAPE[dialect].sub(meaning, text)


def string_value(text: str, dialect: str) -> str:
    """What a string token holds."""
    if text[0] == "$":
        return text[2:-2]
    quoted = text.lstrip("rRbBxX")
    edge = 3 if dialect == "bigquery" and quoted[:3] in ("'''", '"""') else 1
    is_raw = "r" in text[: -len(quoted)].lower()
    return quoted[edge:-edge] if is_raw else unescape(quoted[edge:-edge], dialect)
