"""What a WHERE clause depends on. Whatever is not understood counts as depending on anything."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, is_label, keys, words

_PURE = words(
    """abs array_length array_contains btrim cardinality ceil ceiling char_length coalesce concat concat_ws contains
    date date_add date_diff date_part date_sub date_trunc datediff datepart datetrunc day dayofmonth dayofweek dayofyear
    decode encode ends_with epoch epoch_ms floor greatest hour if ifnull initcap isfinite isnan json_extract
    json_extract_string jsonb_typeof last_day lcase least left len length list_contains lower lpad ltrim make_date
    make_timestamp md5 minute mod month nullif position power prefix quarter regexp_full_match regexp_like
    regexp_matches regexp_replace replace reverse right round row rpad rtrim second sign split_part sqrt starts_with
    strftime strpos strptime substr substring suffix timezone to_char to_date to_timestamp trim trunc ucase unhex upper
    week year any all some"""
)
_CLOCK_WORDS = words("current_date current_time current_timestamp localtime localtimestamp")
_CLOCK_CALLS = words("now today transaction_timestamp")
_CLOCK_TEXT = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)
CONSTANTS = words("true false null") | _CLOCK_WORDS
OUTSIDE_THE_ROW = words(
    """select from with table values pivot unpivot current_user session_user user current_role current_schema
    current_catalog system_user"""
)
_PREFIXES = words("not case when array symmetric asymmetric")
_INFIXES = words("and or like ilike glob between in escape when then else overlaps to from for")
_SUFFIXES = words("not end isnull notnull similar")
_UNITS = words("year month week day hour minute second years months weeks days hours minutes seconds")
_TYPE_TAILS = words("precision varying with without time zone")
_IS_TAILS = words("null true false unknown")


@dataclass(frozen=True)
class Condition:
    sql: str
    columns: frozenset[str]


@dataclass
class _Reading:
    references: list[Tokens] = field(default_factory=list)
    reads_clock: bool = False


def split(tokens: Tokens, operator: str) -> list[Tokens]:
    """Cut at each AND, OR or comma that is outside brackets and CASE, and is not BETWEEN's own."""
    parts: list[Tokens] = []
    start = cases = betweens = 0
    for index, token in enumerate(tokens):
        key = token.key
        if key not in ("CASE", "END", "BETWEEN", "AND", operator) or (key != "," and is_label(tokens, index)):
            continue
        if key in ("CASE", "END"):
            cases += 1 if key == "CASE" else -1
        elif cases:
            continue
        elif key == "BETWEEN":
            betweens += 1
        elif key == "AND" and betweens:
            betweens -= 1
        elif key == operator:
            parts.append(tokens[start:index])
            start = index + 1
    return [*parts, tokens[start:]]


def unwrap(tokens: Tokens) -> Tokens:
    while len(tokens) == 1 and tokens[0].key == "(" and OUTSIDE_THE_ROW.isdisjoint(keys(tokens[0].inner[:1])):
        tokens = tokens[0].inner
    return tokens


def conditions(source: Source, where: Tokens, target: str) -> tuple[Condition, ...]:
    """The AND-terms that need only the table called `target`."""
    found = []
    for term in _terms(where):
        reading = _Reading()
        if not _read(term, reading) or not reading.references:
            continue
        qualified = [parts for parts in reading.references if len(parts) > 1]
        if any(source.name(parts[-3]) != target for parts in qualified):
            continue
        # Without its qualifier, `t.user` or `t.end` would be a keyword.
        if any(parts[-1].key in _RESERVED for parts in qualified):
            continue
        sql = source.bare(term, [(parts[0].start, parts[-1].start) for parts in qualified])
        columns = frozenset(_column(source, parts[-1]) for parts in reading.references)
        found.append(Condition(f"({sql})" if len(split(term, "OR")) > 1 else sql, columns))
    return tuple(found)


_RESERVED = (
    CONSTANTS
    | OUTSIDE_THE_ROW
    | _PREFIXES
    | _INFIXES
    | _SUFFIXES
    | words(
        """all analyse analyze any as asc at authorization binary both by cast check collate collation column constraint
        create cross default deferrable desc describe distinct do except fetch foreign freeze full grant group having
        initially inner intersect into is join lambda lateral leading left limit natural offset on only order outer
        placing primary qualify references returning right show some summarize trailing union unique using variadic
        verbose where window"""
    )
)


def is_lasting(condition: str, dialect: str) -> bool:
    """Whether the rows that a condition picks depend on their own values alone."""
    try:
        statements = Source(condition, dialect).statements()
    except RollbackError:
        return False
    reading = _Reading()
    return len(statements) == 1 and _read(without_where(statements[0]), reading) and not reading.reads_clock


def without_where(tokens: Tokens) -> Tokens:
    return tokens[1:] if at(tokens, 0).key == "WHERE" else tokens


def _column(source: Source, token: Token) -> str:
    if token.kind == "quoted":
        return token.unquoted
    return source.name(token) if source.dialect == "postgres" else token.text


def _terms(tokens: Tokens) -> Iterator[Tokens]:
    tokens = unwrap(tokens)
    parts = split(tokens, "AND")
    if len(parts) == 1 or len(split(tokens, "OR")) > 1:
        yield tokens
    else:
        for part in parts:
            yield from _terms(part)


def _read(tokens: Tokens, reading: _Reading) -> bool:
    """Walk an expression, values and operators in turn, and note its columns. False if it needs more than a row."""
    index, wants_value = 0, True
    while index < len(tokens):
        token = tokens[index]
        key = token.key
        index += 1
        if key == "::" or (key == "AS" and not wants_value):
            index = _after_type(tokens, index)
        elif token.kind == "symbol":
            if key in ("$", "."):
                return False
            wants_value = True
        elif token.kind == "group":
            if key == "{" or (token.inner and not _read(token.inner, reading)):
                return False
            wants_value = False
        elif wants_value:
            if key not in _PREFIXES:
                index, wants_value = _after_value(tokens, index - 1, reading), False
                if not index:
                    return False
        elif key == "IS":
            index += at(tokens, index).key == "NOT"
            wants_value = keys(tokens[index : index + 2]) == ["DISTINCT", "FROM"]
            if not wants_value and at(tokens, index).key not in _IS_TAILS:
                return False
            index += 2 if wants_value else 1
        elif keys(tokens[index - 1 : index + 2]) == ["AT", "TIME", "ZONE"]:
            index, wants_value = index + 2, True
        elif key == "COLLATE":
            index += 1
        elif key in _INFIXES:
            wants_value = True
        elif key not in _SUFFIXES and key not in _UNITS:
            return False
    return not wants_value


def _after_type(tokens: Tokens, index: int) -> int:
    index += 1
    while at(tokens, index).key in _TYPE_TAILS or at(tokens, index).key in ("(", "."):
        index += 2 if tokens[index].key == "." else 1
    return index


def _after_value(tokens: Tokens, index: int, reading: _Reading) -> int:
    """The index after the value that starts here, or 0 if it is not one that we know."""
    token, following = tokens[index], at(tokens, index + 1)
    key = token.key
    if not token.is_name:
        escaped = token.text[0] in "eEuU" and bool(re.search(r"\\[^\\']", token.text))  # could spell "now"
        reading.reads_clock |= token.kind == "string" and (escaped or bool(_CLOCK_TEXT.search(token.text)))
        return index + 1
    if key in OUTSIDE_THE_ROW or token.text[:2] in ("U&", "u&"):
        return 0
    if key in CONSTANTS:
        reading.reads_clock |= key in _CLOCK_WORDS
        return index + 1
    if key == "INTERVAL" and (following.kind == "number" or following.key == "("):
        return index + 2 if _read([following], reading) else 0
    if following.key == "(":
        reading.reads_clock |= key in _CLOCK_CALLS
        arguments = following.inner[2:] if key == "EXTRACT" else following.inner
        known = key in _PURE or key in _CLOCK_CALLS or key in ("CAST", "TRY_CAST", "EXTRACT")
        return index + 2 if known and (not arguments or _read(arguments, reading)) else 0
    if following.kind == "string" or following.key in _TYPE_TAILS:
        index = _after_type(tokens, index)
        return _after_value(tokens, index, reading) if at(tokens, index).kind == "string" else 0
    end = index + 1
    while at(tokens, end).key == "." and at(tokens, end + 1).is_name:
        end += 2
    reading.references.append(tokens[index:end])
    return 0 if at(tokens, end).key == "(" else end
