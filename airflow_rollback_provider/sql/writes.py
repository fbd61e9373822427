"""Finds every table that a statement writes, at any depth."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.sql.conditions import Condition, conditions
from airflow_rollback_provider.sql.refusals import is_harmless
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, find, is_label, keys, words

WRITING = words("insert update delete merge truncate copy")
_READING = {
    "postgres": words("select values table ("),
    "duckdb": words("select values table ( from pivot unpivot pivot_wider pivot_longer"),
}
_NOT_A_TABLE = words("select from where into using on as returning with table default")
# DuckDB may end such a string sooner than Postgres would, and read the rest as SQL.
_CONTINUED_ESCAPE = re.compile(r"[eE]'(?:[^'\\]|\\.|'')*+'.*\\", re.DOTALL)
# DuckDB's json_execute_serialized_sql commits writes on a connection of its own, and query() can call it.
_ACTING_FUNCTIONS = {
    "postgres": words("set_config setval dblink_exec lo_unlink lo_import lo_export lo_put lo_create lo_from_bytea"),
    "duckdb": words(
        """query json_execute_serialized_sql setval checkpoint force_checkpoint dbgen dsdgen postgres_execute
        mysql_execute sqlite_attach postgres_attach add_grammar_extension remove_grammar_extension
        create_external_resource destroy_external_resource register_external_resource deregister_external_resource
        register_external_resource_type"""
    ),
}


@dataclass(frozen=True)
class Write:
    """`assigns` are the columns that it may change in rows that stay; `None` if they cannot be told."""

    table: str
    adds_only: bool
    conditions: tuple[Condition, ...] = ()
    cascade: bool = False
    assigns: tuple[str, ...] | None = field(default=None, compare=False)


def is_data_statement(source: Source, tokens: Tokens) -> bool:
    key = at(tokens, 0).key
    return key == "WITH" or key in WRITING or key in _READING[source.dialect]


def find_writes(source: Source, tokens: Tokens) -> list[Write]:
    """The writes of a query or of DML, those of its WITH clause first."""
    start = after_with(source, tokens) if tokens[0].key == "WITH" else 0
    body = tokens[start:]
    if not is_data_statement(source, body) or body[0].key == "WITH":
        raise source.bad(tokens[min(start, len(tokens) - 1)].start, "a query or DML must follow the WITH clause")
    reader = _READERS.get(body[0].key)
    own = reader(source, body) if reader else []
    _check_rest(source, body, keys(body).index("INTO") + 1 if body[0].key in ("INSERT", "MERGE") else 1)
    return nested_writes(source, tokens) + own


def nested_writes(source: Source, tokens: Tokens) -> list[Write]:
    """The writes inside the brackets among `tokens`."""
    found: list[Write] = []
    for index, token in enumerate(tokens):
        if token.kind == "string" and source.dialect == "duckdb" and _CONTINUED_ESCAPE.match(token.text):
            raise source.bad(token.start, "a later part of an E'...' string has a backslash", "Join the parts with ||.")
        if not token.inner and token.key != "(":
            continue
        before, inner = at(tokens, index - 1), token.inner
        if acts(source, tokens, index):
            fix = "Write plain DML in its place, or call it outside the saga."
            raise source.refuse(before, f"What {source.name(before)}() does", fix)
        is_cte = before.key in ("AS", "MATERIALIZED") and at(inner, 0).key in WRITING
        if is_cte or at(inner, 0).key in ("WITH", "SELECT") or _starts_write(inner, 0):
            found += find_writes(source, inner)
        else:
            _check_rest(source, inner, 0)
            found += nested_writes(source, inner)
    return found


def acts(source: Source, tokens: Tokens, index: int) -> bool:
    """Whether the brackets here are the arguments of a function that does more than read."""
    if tokens[index].key != "(" or not at(tokens, index - 1).is_name:
        return False
    name = source.name(tokens[index - 1])
    if name.upper() not in _ACTING_FUNCTIONS[source.dialect]:
        return False
    arguments, start = tokens[index].inner, index - 1
    names_setting = name == "set_config" and at(arguments, 0).kind == "string" and at(arguments, 1).key == ","
    if names_setting and is_harmless(arguments[0].unquoted, source.dialect):
        return False
    while at(tokens, start - 1).key == ".":
        start -= 2
    is_relation = at(tokens, start - 1).key in ("INTO", "COPY", "AS") or (
        keys(tokens[index + 1 : index + 3]) == ["AS", "("] and at(tokens, start - 1).key in ("WITH", "RECURSIVE", ",")
    )
    return not (is_relation and arguments and all(token.is_name or token.key == "," for token in arguments))


def after_with(source: Source, tokens: Tokens) -> int:
    for index in range(3, len(tokens)):
        if tokens[index].key != "(" or tokens[index - 1].key not in ("AS", "MATERIALIZED"):
            continue
        inner = tokens[index].inner
        if not is_data_statement(source, inner) and at(inner, 0).key not in ("DESCRIBE", "SUMMARIZE"):
            raise source.bad(tokens[index].start, "a WITH clause can hold only a query or DML")
        index += 1
        while at(tokens, index).key in ("SEARCH", "CYCLE"):
            index = find(tokens, "SET" if tokens[index].key == "SEARCH" else "USING", start=index) + 2
        if at(tokens, index).key != ",":
            return index
        if at(tokens, index + 1).key in ("SELECT", "FROM") or _starts_write(tokens, index + 1):
            return index + 1  # DuckDB allows a trailing comma
    return len(tokens)


def _starts_write(tokens: Tokens, index: int) -> bool:
    """Whether DML starts here. None of its verbs is reserved, so each can also be a column."""
    key, following = at(tokens, index).key, at(tokens, index + 1)
    if key in ("INSERT", "MERGE"):
        return following.key == "INTO" or (following.key == "OR" and at(tokens, index + 3).key == "INTO")
    if key == "DELETE":
        return following.key == "FROM"
    if key == "UPDATE":
        return following.key not in ("SET", "BY") and "SET" in keys(tokens[index + 2 : index + 11])
    return False


def _check_rest(source: Source, tokens: Tokens, start: int) -> None:
    """Nothing that looks like a write may go unexplained."""
    for index in range(start, len(tokens)):
        key = tokens[index].key
        if (key != "INTO" and key not in WRITING) or is_label(tokens, index):
            continue
        if key == "INTO":
            if source.dialect == "duckdb" and at(tokens, index + 1).key == "NAME":  # UNPIVOT ... INTO NAME
                continue
            raise source.refuse(tokens[index], "SELECT INTO", "Create the table beforehand, and INSERT into it.")
        in_clause = at(tokens, index - 1).key in ("SELECT", "DISTINCT", ",", "THEN", "DO", "FOR", "KEY", "SET")
        if not in_clause and _starts_write(tokens, index):
            raise source.bad(tokens[index].start, f"{key} starts inside another statement", "Put a ; before it.")


def _expect(source: Source, tokens: Tokens, index: int, *wanted: str) -> int:
    if at(tokens, index).key not in wanted:
        offset = tokens[index].start if index < len(tokens) else tokens[-1].end
        raise source.bad(offset, f"expected {' or '.join(wanted)}")
    return index + 1


def table_at(source: Source, tokens: Tokens, index: int) -> tuple[list[Token], int]:
    """The parts of the table name that starts here, and the index after it."""
    if at(tokens, index).key == "ONLY" and source.dialect == "postgres":
        index += 1
        if at(tokens, index).key == "(" and tokens[index].inner:
            return table_at(source, tokens[index].inner, 0)[0], index + 1
    parts: list[Token] = []
    while True:
        token = at(tokens, index)
        is_string = source.dialect == "duckdb" and token.text.startswith("'") and not parts
        is_keyword = not parts and token.key in _NOT_A_TABLE
        if not (token.is_name or is_string) or is_keyword or len(parts) == 3 or token.text in ('""', "''", "``"):
            raise source.bad(token.start or tokens[-1].end, "expected a table name")
        parts.append(token)
        if at(tokens, index + 1).key != ".":
            return parts, index + (2 if at(tokens, index + 1).key == "*" else 1)
        index += 2


def table_name(source: Source, parts: list[Token]) -> str:
    def part(token: Token) -> str:
        if token.kind == "word":
            return quote(source.name(token)) if re.search(r"\s", token.text) else token.text
        if token.text[0] in "uU":
            raise source.bad(token.start, 'a U&"..." table name is not read', "Type the name's own characters.")
        return quote(token.unquoted)

    return ".".join(map(part, parts))


def alias_at(tokens: Tokens, index: int, *stop: str) -> tuple[Token | None, int]:
    if at(tokens, index).key == "AS":
        return at(tokens, index + 1), index + 2
    token = at(tokens, index)
    return (token, index + 1) if token.is_name and token.key not in stop else (None, index)


def _filtered(source: Source, tokens: Tokens, index: int, parts: list[Token], alias: Token | None) -> list[Write]:
    where = find(tokens, "WHERE", start=index)
    term = tokens[where + 1 : find(tokens, "RETURNING", start=where)]
    target = source.name(alias or parts[-1])
    return [Write(table_name(source, parts), False, conditions(source, term, target) if term else (), assigns=())]


def _insert(source: Source, tokens: Tokens) -> list[Write]:
    has_or = at(tokens, 1).key == "OR"
    index = _expect(source, tokens, 2, "REPLACE", "IGNORE") if has_or else 1
    parts, index = table_at(source, tokens, _expect(source, tokens, index, "INTO"))
    if index >= len(tokens) or (tokens[-1].key == "VALUES" and tokens[-2].key not in ("DEFAULT", ".", "AS")):
        raise source.bad(tokens[-1].end, "expected the rows to insert")
    updates = any(tokens[i - 1].key == "DO" and tokens[i].key == "UPDATE" for i in range(index, len(tokens)))
    return [Write(table_name(source, parts), not updates and not (has_or and tokens[2].key == "REPLACE"))]


def _update(source: Source, tokens: Tokens) -> list[Write]:
    parts, index = table_at(source, tokens, 1)
    alias, index = alias_at(tokens, index, "SET", "WHERE")
    index = _expect(source, tokens, index, "SET")
    if at(tokens, index).key in ("=", "WHERE") or "=" not in keys(tokens[index : find(tokens, "WHERE", start=index)]):
        raise source.bad(tokens[index - 1].end, "expected column = value after SET")
    return [
        replace(write, assigns=_assigns(tokens[index:])) for write in _filtered(source, tokens, index, parts, alias)
    ]


def _assigns(tokens: Tokens) -> tuple[str, ...] | None:
    """From what follows SET. A comma in a later clause starts no assignment, and so makes it `None`."""
    starts = [0, *(index + 1 for index, token in enumerate(tokens) if token.key == ",")]
    if not all(at(tokens, start).is_name and at(tokens, start + 1).key == "=" for start in starts):
        return None
    return tuple(tokens[start].spelling for start in starts)


def _delete(source: Source, tokens: Tokens) -> list[Write]:
    parts, index = table_at(source, tokens, _expect(source, tokens, 1, "FROM"))
    alias, index = alias_at(tokens, index, "USING", "WHERE", "RETURNING")
    if index < len(tokens):
        _expect(source, tokens, index, "WHERE", "USING", "RETURNING")
    return _filtered(source, tokens, index, parts, alias)


def _merge(source: Source, tokens: Tokens) -> list[Write]:
    parts, index = table_at(source, tokens, _expect(source, tokens, 1, "INTO"))
    _expect(source, tokens, alias_at(tokens, index, "USING")[1], "USING")
    _expect(source, tokens, find(tokens, "WHEN", start=index), "WHEN")
    actions = {at(tokens, i + 1).key for i, token in enumerate(tokens) if token.key == "THEN"}
    return [Write(table_name(source, parts), actions.isdisjoint({"UPDATE", "DELETE"}))]


def _truncate(source: Source, tokens: Tokens) -> list[Write]:
    names: list[str] = []
    index = 1 if at(tokens, 1).key == "TABLE" else 0
    while not names or at(tokens, index).key == ",":
        parts, index = table_at(source, tokens, index + 1)
        names.append(table_name(source, parts))
    if at(tokens, index).key in ("RESTART", "CONTINUE"):
        index = _expect(source, tokens, index + 1, "IDENTITY")
    cascade = at(tokens, index).key == "CASCADE"
    index += at(tokens, index).key in ("CASCADE", "RESTRICT")
    if index < len(tokens):
        raise source.bad(tokens[index].start, "expected the end of the TRUNCATE statement")
    return [Write(name, False, (), cascade, ()) for name in names]


def _copy(source: Source, tokens: Tokens) -> list[Write]:
    if at(tokens, 1).key == "FROM":
        raise source.refuse(tokens[0], "COPY FROM DATABASE", "Copy each table with INSERT ... SELECT.")
    index, parts = 2, list[Token]()
    if at(tokens, 1).key != "(":
        parts, index = table_at(source, tokens, 2 if at(tokens, 1).key == "BINARY" else 1)
        index += at(tokens, index).key == "("
    if at(tokens, index).key == "TO" or not parts:
        raise source.refuse(tokens[0], "COPY TO", "Export in a task after the saga.")
    index = _expect(source, tokens, index, "FROM")
    if at(tokens, index).key in ("PROGRAM", "STDIN", "STDOUT"):
        raise source.refuse(tokens[0], f"COPY FROM {tokens[index].key}", "Save the rows to a file, and COPY from that.")
    return [Write(table_name(source, parts), True)]


_READERS = {
    "INSERT": _insert,
    "UPDATE": _update,
    "DELETE": _delete,
    "MERGE": _merge,
    "TRUNCATE": _truncate,
    "COPY": _copy,
}
