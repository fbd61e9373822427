"""What a WHERE clause depends on. Whatever is not understood counts as depending on anything."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.sql.functions import CLOCK_CALLS, PURE, UNIT_ARGUMENT
from airflow_rollback_provider.sql.lexing import WAREHOUSES
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, find, is_label, keys, words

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
CLOCK_WORDS = words("current_date current_time current_timestamp localtime localtimestamp")
_CLOCK_CALLS = words("now today transaction_timestamp")
_CLOCK_TEXT = re.compile(r"\b(?:now|today|tomorrow|yesterday)\b", re.IGNORECASE)
CONSTANTS = words("true false null") | CLOCK_WORDS
OUTSIDE_THE_ROW = words(
    """select from with table values pivot unpivot current_user session_user user current_role current_schema
    current_catalog system_user"""
)
_PREFIXES = words("not case when array symmetric asymmetric")
_INFIXES = words("and or like ilike glob between in escape when then else overlaps to from for")
_SUFFIXES = words("not end isnull notnull similar")
_UNITS = words("year month week day hour minute second years months weeks days hours minutes seconds")
_INTERVAL_UNITS = words("year quarter month week day hour minute second millisecond microsecond")
_TYPE_TAILS = words("precision varying with without time zone")
_IS_TAILS = words("null true false unknown")


@dataclass(frozen=True)
class Condition:
    sql: str
    columns: frozenset[str]


@dataclass
class _Reading:
    dialect: str
    references: list[Tokens] = field(default_factory=list)
    reads_clock: bool = False
    """Or a variable: either way, the same row may meet the condition now and not later."""


def split(tokens: Tokens, operator: str) -> list[Tokens]:
    """Cut at each AND, OR or comma that is outside brackets and CASE, and is not BETWEEN's own."""
    parts: list[Tokens] = []
    start = cases = betweens = 0
    for index, token in enumerate(tokens):
        key = token.key
        if key not in ("CASE", "END", "BETWEEN", "AND", operator) or (key != "," and is_label(tokens, index)):
            continue
        if key in ("CASE", "END"):
            cases += 1 if key == "CASE" else -closes_case(tokens, index, cases)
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


def closes_case(tokens: Tokens, index: int, cases: int) -> bool:
    """Whether the END here is a keyword. Snowflake allows a column of that name."""
    before = at(tokens, index - 1)
    is_column = before.kind == "symbol" or before.key in _INFIXES or before.key in ("CASE", "NOT", "RLIKE", "REGEXP")
    return tokens[index].dialect != "snowflake" or (cases > 0 and not is_column)


def outside_case(tokens: Tokens, keyword: str) -> list[int]:
    """Where a keyword stands outside brackets and CASE."""
    found, cases = [], 0
    for index, token in enumerate(tokens):
        if token.key not in ("CASE", "END", keyword) or at(tokens, index - 1).key == ".":
            continue
        if token.key != keyword:
            cases += 1 if token.key == "CASE" else -closes_case(tokens, index, cases)
        elif not cases:
            found.append(index)
    return found


def unwrap(tokens: Tokens) -> Tokens:
    while len(tokens) == 1 and tokens[0].key == "(" and OUTSIDE_THE_ROW.isdisjoint(keys(tokens[0].inner[:1])):
        tokens = tokens[0].inner
    return tokens


def conditions(source: Source, where: Tokens, target: str) -> tuple[Condition, ...]:
    """The AND-terms that need only the table called `target`."""
    found = []
    for term in terms(where):
        reading = _Reading(source.dialect)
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
    reading = _Reading(dialect)
    return len(statements) == 1 and _read(without_where(statements[0]), reading) and not reading.reads_clock


def references(source: Source, term: Tokens) -> list[Tokens] | None:
    """The dotted names in an expression. None if it needs more than them, the clock and variables."""
    reading = _Reading(source.dialect)
    return reading.references if _read(term, reading) else None


def is_reserved(token: Token) -> bool:
    return token.key in _RESERVED


def without_where(tokens: Tokens) -> Tokens:
    return tokens[1:] if at(tokens, 0).key == "WHERE" else tokens


def _column(source: Source, token: Token) -> str:
    if token.kind == "quoted":
        return token.unquoted
    return source.name(token) if source.dialect == "postgres" else token.text


def terms(tokens: Tokens) -> Iterator[Tokens]:
    tokens = unwrap(tokens)
    parts = split(tokens, "AND")
    if len(parts) == 1 or len(split(tokens, "OR")) > 1:
        yield tokens
    else:
        for part in parts:
            yield from terms(part)


def _read(tokens: Tokens, reading: _Reading) -> bool:
    """Walk an expression, values and operators in turn, and note its columns. False if it needs more than a row."""
    index, wants_value = 0, True
    while index < len(tokens):
        token = tokens[index]
        key = token.key
        index += 1
        if key == "::" or (key == "AS" and not wants_value):
            index = _after_type(tokens, index)
        elif key in (":", ".") and reading.dialect in WAREHOUSES and not wants_value and at(tokens, index).is_name:
            index += 1  # a step of a path
            if at(tokens, index).key == "(":
                return False
        elif token.kind == "symbol":
            if reading.dialect in WAREHOUSES and key in (":", "?", "@", "->", "->>"):
                return False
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
        elif key in _INFIXES or (reading.dialect == "snowflake" and key in ("RLIKE", "REGEXP")):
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
    if reading.dialect in WAREHOUSES and (end := _after_warehouse_value(tokens, index, reading)) is not None:
        return end
    if not token.is_name:
        escaped = token.text[0] in "eEuU" and bool(re.search(r"\\[^\\']", token.text))  # could spell "now"
        reading.reads_clock |= token.kind == "string" and (escaped or bool(_CLOCK_TEXT.search(token.text)))
        return index + 1
    if key in OUTSIDE_THE_ROW or token.text[:2] in ("U&", "u&"):
        return 0
    if key in CONSTANTS:
        reading.reads_clock |= key in CLOCK_WORDS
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
    is_sequence = reading.dialect == "snowflake" and tokens[end - 1].key == "NEXTVAL"
    return 0 if at(tokens, end).key == "(" or is_sequence else end


def _after_warehouse_value(tokens: Tokens, index: int, reading: _Reading) -> int | None:
    """None for a value that is read as in the other dialects."""
    token, following, dialect = tokens[index], at(tokens, index + 1), reading.dialect
    key = token.key
    if token.kind == "variable":
        reading.reads_clock = True
        return index + 1 if re.match(r"\$\D", token.text) else 0
    if not token.is_name:
        return 0 if token.kind == "path" else index + 1
    if key in CLOCK_CALLS[dialect] and (following.key == "(" or dialect == "bigquery"):
        reading.reads_clock = True
        return index + 1
    if dialect == "bigquery" and (key, following.key, at(tokens, index + 3).key) == ("SAFE", ".", "("):
        return _after_value(tokens, index + 2, reading)
    if dialect == "bigquery" and key == "INTERVAL":
        unit = next((i for i in range(index + 2, len(tokens)) if tokens[i].key in _INTERVAL_UNITS), 0)
        if not unit or not _read(tokens[index + 1 : unit], reading):
            return 0
        return unit + (3 if at(tokens, unit + 1).key == "TO" else 1)
    if following.key != "(" or key in CONSTANTS:
        return None
    arguments = split(following.inner, ",") if following.inner else []
    if key == "EXTRACT" and arguments:
        arguments[0] = arguments[0][find(arguments[0], "FROM") + 1 :]
    unit = 0 if key == "EXTRACT" and len(arguments) > 1 else UNIT_ARGUMENT[dialect].get(key, -1)
    known = key in PURE[dialect] and all(_read(one, reading) for i, one in enumerate(arguments) if i != unit)
    return index + 2 if known else 0
