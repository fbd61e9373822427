"""What one DDL statement of Snowflake or BigQuery names and does. What is not listed here has no undo."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from airflow_rollback_provider.sql.conditions import split
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.kinds import unmodelled
from airflow_rollback_provider.sql.tokens import Source, Splice, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.warehouse_names import Name, name_at
from airflow_rollback_provider.sql.warehouse_verbs import acting_call, nested

Action = Literal["create", "drop", "undrop", "rename", "swap", "alter", "grant"]

_KINDS = ("TABLE", "VIEW", "SCHEMA")
_GOVERNANCE = words("policy policies tag contact optimization metric")
_TABLE_PROPERTIES = words(
    """comment data_retention_time_in_days max_data_extension_time_in_days change_tracking default_ddl_collation
    enable_schema_evolution"""
)
_OPTIONS = words("description friendly_name labels require_partition_filter rounding_mode default_rounding_mode")
_EXPIRIES = words("expiration_timestamp partition_expiration_days")
_KEYS = ("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY")
_ENDS_KIND = words("if on to from for as")
_IN_A_KIND = words(
    """materialized dynamic external iceberg hybrid event snapshot secure transient file row access masking search
    vector resource network storage security api notification aggregate data metric"""
)


@dataclass
class Ddl:
    """Columns are named as the engine stores them, but for their case on BigQuery.

    :param name: its verb and object.
    :param lasts: why it has no undo, and `loses` why it may destroy data.
    :param other: the new name, the table to swap with, or the one after LIKE, CLONE or COPY.
    :param parents: the tables that its foreign keys refer to.
    :param copies: it takes the rows of `other`, and `query` is what follows AS.
    :param renamed: each column's old name, by its new one.
    """

    source: Source
    tokens: Tokens
    name: str
    action: Action = "alter"
    kind: str = ""
    target: Name | None = None
    lasts: str = ""
    loses: str = ""
    other: Name | None = None
    parents: list[Name] = field(default_factory=list)
    replaces: bool = False
    lenient: bool = False
    copies: bool = False
    query: Tokens = ()
    renamed: dict[str, str] = field(default_factory=dict)
    drops_key: bool = False

    def spliced(self, edits: list[Splice]) -> str:
        return self.source.spliced(self.tokens, edits)

    @property
    def without_grants(self) -> list[Splice]:
        """The edits that take COPY GRANTS out."""
        pairs = zip(self.tokens, self.tokens[1:], strict=False)
        return [(a.start, b.end, "") for a, b in pairs if (a.key, b.key) == ("COPY", "GRANTS")]

    @property
    def without_retention(self) -> list[Splice]:
        """A transient table takes one day at most."""
        triples = zip(self.tokens, self.tokens[1:], self.tokens[2 : len(self.tokens) - len(self.query)], strict=False)
        return [(a.start, c.end, "") for a, b, c in triples if (a.key, b.key) == ("DATA_RETENTION_TIME_IN_DAYS", "=")]


class _NoUndo(Exception):
    pass


def read_ddl(text: str, dialect: str) -> Ddl:
    source = Source(text, dialect)
    return ddl_of(source, source.statements()[0])


def ddl_of(source: Source, tokens: Tokens) -> Ddl:
    ddl, cursor = Ddl(source, tokens, tokens[0].key), Cursor(source, tokens, 1)
    readers = {"CREATE": _create, "ALTER": _alter, "DROP": _drop, "UNDROP": _drop, "COMMENT": _comment}
    try:
        readers.get(tokens[0].key, _grant)(ddl, cursor)
    except _NoUndo as why:
        ddl.lasts = str(why)
    if "->>" in keys(tokens):
        ddl.lasts = "it is a chain of statements"
    elif ddl.kind == "table" and (call := acting_call(tokens)):
        ddl.lasts = f"{call.text[:63]}() does more than read"
    return ddl


def _object(ddl: Ddl, cursor: Cursor) -> None:
    """Step over the kind of object and its name."""
    start = cursor.index
    kind = "" if keys(cursor.rest[:2]) == ["TABLE", "FUNCTION"] and cursor.peek(2).is_name else cursor.take(*_KINDS)
    if not kind:
        while cursor.peek().key in _IN_A_KIND or keys(cursor.rest[:2]) == ["TABLE", "FUNCTION"]:
            cursor.index += 1
        cursor.index += cursor.peek().kind == "word"
    said = " ".join(keys(ddl.tokens[start : cursor.index]))
    ddl.lenient = bool(cursor.take("IF NOT EXISTS", "IF EXISTS"))
    name = None if cursor.peek().key in _ENDS_KIND else name_at(ddl.source, ddl.tokens, cursor.index)
    shown = ddl.source.text[name.start : name.end][:260] if name and cursor.peek().key != "IDENTIFIER" else ""
    ddl.name = " ".join(filter(None, [ddl.name, said, shown]))
    if not kind:
        raise _NoUndo(unmodelled(f"this kind of object on a warehouse ({said.lower()})"))
    ddl.kind, ddl.target = kind.lower(), _name(ddl, cursor)


def _name(ddl: Ddl, cursor: Cursor) -> Name:
    name = name_at(ddl.source, ddl.tokens, cursor.index)
    if not name or at(ddl.tokens, name.after - 1).key == "IDENTIFIER":
        raise _NoUndo("the name of its object is known only when it runs")
    cursor.index = name.after
    return name


def _create(ddl: Ddl, cursor: Cursor) -> None:
    ddl.action, ddl.replaces = "create", bool(cursor.take("OR REPLACE"))
    alters = cursor.take("OR ALTER")
    while cursor.take("TRANSIENT", "SECURE", "RECURSIVE"):
        pass
    _object(ddl, cursor)
    if alters:
        raise _NoUndo("its text does not tell what CREATE OR ALTER drops; write CREATE or ALTER")
    if ddl.kind == "schema":
        if ddl.replaces or "CLONE" in keys(cursor.rest):
            raise _NoUndo(unmodelled("the contents of a schema"))
        return
    ddl.loses = "it replaces a table" if ddl.replaces and ddl.kind == "table" else ""
    body = find(ddl.tokens, "AS", start=cursor.index)
    is_query = at(ddl.tokens, body - 1).key not in ("SYSTEM_TIME", "TIME")
    ddl.query = ddl.tokens[body + 1 :] if is_query else ()
    model = find(ddl.tokens, "LIKE", "CLONE", *["COPY"] * (ddl.source.dialect == "bigquery"), start=cursor.index)
    if model < body:
        cursor.index = model + 1
        ddl.other, ddl.copies = _name(ddl, cursor), ddl.tokens[model].key != "LIKE"
        if not is_query or (cursor.peek().key in ("AT", "BEFORE") and cursor.peek(1).key == "("):
            ddl.other = None  # no stand-in has the table's past
    _parents(ddl, ddl.tokens[:body])


def _drop(ddl: Ddl, cursor: Cursor) -> None:
    ddl.action = "undrop" if ddl.name == "UNDROP" else "drop"
    _object(ddl, cursor)
    if ddl.kind == "schema" or (ddl.action, ddl.kind) == ("undrop", "view"):
        raise _NoUndo(unmodelled("the contents of a schema"))
    cursor.take("CASCADE", "RESTRICT")
    if cursor.rest:
        raise ddl.source.bad(cursor.peek().start, "expected the end of the statement", "Name one object.")
    ddl.loses = "it drops a table" if (ddl.action, ddl.kind) == ("drop", "table") else ""


def _comment(ddl: Ddl, cursor: Cursor) -> None:
    lenient = bool(cursor.take("IF EXISTS"))
    ddl.name += " " + cursor.take("ON")
    if cursor.take("COLUMN"):
        end = find(ddl.tokens, "IS") - 2
        ddl.name += f" COLUMN {cursor.label()}"
        ddl.kind, ddl.target = "table", name_at(ddl.source, ddl.tokens[:end], cursor.index)
        if not ddl.target:
            raise _NoUndo("the name of its object is known only when it runs")
    else:
        _object(ddl, cursor)
    ddl.lenient = lenient
    if ddl.kind == "schema":
        raise _NoUndo(unmodelled("changes to a schema"))


def _grant(ddl: Ddl, cursor: Cursor) -> None:
    ddl.action = "grant"
    if not cursor.seek("ON"):
        raise _NoUndo("roles belong to the whole account")
    ddl.name += " ON"
    if cursor.peek().key in ("ALL", "FUTURE"):
        ddl.name = " ".join(
            [ddl.name, *filter(None, keys(cursor.rest[:4])), Cursor(ddl.source, cursor.rest, 4).label()]
        )
        raise _NoUndo(unmodelled("grants on many objects at once"))
    if at(ddl.tokens, find(ddl.tokens, "TO", "FROM", start=cursor.index) - 1).is_name and _is_bare(ddl, cursor):
        ddl.name, ddl.kind = f"{ddl.name} {cursor.label()}", "table"
        ddl.target = _name(ddl, cursor)
    else:
        _object(ddl, cursor)
    if ddl.kind == "schema":
        raise _NoUndo(unmodelled("grants on a schema"))
    if {"OWNERSHIP", "CALLER"} & {*keys(ddl.tokens[: find(ddl.tokens, "ON")])}:
        raise _NoUndo("this role may not be able to take that back")


def _is_bare(ddl: Ddl, cursor: Cursor) -> bool:
    """Snowflake takes a table's name with no TABLE before it."""
    name = name_at(ddl.source, ddl.tokens, cursor.index)
    return bool(name and at(ddl.tokens, name.after).key in ("TO", "FROM") and cursor.peek().key != "ACCOUNT")


def _alter(ddl: Ddl, cursor: Cursor) -> None:
    _object(ddl, cursor)
    if ddl.kind == "schema":
        raise _NoUndo(unmodelled("changes to a schema"))
    if verb := cursor.take("RENAME TO", "SWAP WITH"):
        ddl.action, ddl.other = "rename" if verb == "RENAME TO" else "swap", _name(ddl, cursor)
        if cursor.rest:
            raise _NoUndo("it does more than rename; give each action a statement of its own")
        return
    _parents(ddl, cursor.rest)
    bigquery = ddl.source.dialect == "bigquery"
    actions = split(cursor.rest, ",") if bigquery or cursor.peek().key == "RENAME" else [cursor.rest]
    if len({at(action, 0).key for action in actions}) > 1:
        raise _NoUndo("it mixes kinds of action; give each a statement of its own")
    for action in actions:
        _action(ddl, Cursor(ddl.source, action))
    if {name.lower() for name in ddl.renamed} & {name.lower() for name in ddl.renamed.values()} and len(actions) > 1:
        raise _NoUndo("it uses a column's name twice; give each rename a statement of its own")


def _action(ddl: Ddl, cursor: Cursor) -> None:
    tokens = cursor.tokens
    verb = cursor.take("ADD", "DROP", "ALTER", "MODIFY", "RENAME", "SET", "UNSET", "CLUSTER BY")
    is_column = bool(cursor.take("COLUMN"))
    if not verb or _governs(tokens, is_column):
        raise _NoUndo(unmodelled("policies, tags, search optimization and the like"))
    if verb == "RENAME" and is_column:
        cursor.take("IF EXISTS")
        if keys(cursor.rest)[1:2] != ["TO"] or len(cursor.rest) != 3:
            raise ddl.source.bad(tokens[0].start, "expected RENAME COLUMN old TO new")
        ddl.renamed[ddl.source.column(cursor.peek(2))] = ddl.source.column(cursor.peek())
    elif "OPTIONS" in keys(tokens) and verb != "ADD":
        _check_options(tokens[-1].inner)
    elif verb in ("SET", "UNSET") and ddl.source.dialect == "snowflake":
        rest = cursor.rest
        named = [t.key for i, t in enumerate(rest) if (at(rest, i + 1).key == "=" or verb == "UNSET") and t.key != ","]
        if keys(rest) != ["SECURE"] and (other := [key for key in named or ["this"] if key not in _TABLE_PROPERTIES]):
            raise _NoUndo(unmodelled(f"the property {other[0][:63]}"))
    elif verb == "SET":
        raise _NoUndo(unmodelled("a table's default collation"))
    elif ddl.kind == "view":
        raise _NoUndo(unmodelled("this change to a view"))
    elif verb == "DROP" and not cursor.take("CLUSTERING KEY"):
        if not is_column and cursor.take(*_KEYS):
            ddl.drops_key = not cursor.take("IF EXISTS")
        else:
            ddl.loses = "it drops a column"


def _governs(tokens: Tokens, is_column: bool) -> bool:
    """A column may be called `tag`, so such a word counts only after one that leads up to it."""
    leads = words("set unset with masking projection access aggregation join lifecycle search data privacy")
    for level in [tokens, *(token.inner for token in tokens[:2])]:
        for index, token in enumerate(level):
            before, following = at(level, index - 1).key, at(level, index + 1).key
            if token.key in _GOVERNANCE and (before in leads or (token.key, following) == ("TAG", "(")):
                return True
            if (token.key, following) == ("CHECK", "("):
                return True
    return (
        not is_column
        and bool({"ENFORCED", "VALIDATE", "NOVALIDATE", "DEFERRABLE"} & {*keys(tokens)})
        and (tokens[0].key in ("ALTER", "MODIFY"))
    )


def _check_options(options: Tokens) -> None:
    for option in split(options, ","):
        name = at(option, 0).key
        if name in _EXPIRIES and keys(option[2:]) != ["NULL"]:
            raise _NoUndo("BigQuery deletes what expires, and nothing is there to save it")
        if name not in _OPTIONS | _EXPIRIES:
            raise _NoUndo(unmodelled(f"the option {name.lower()[:63]}"))


def _parents(ddl: Ddl, tokens: Tokens) -> None:
    for level in nested(tokens):
        for index, token in enumerate(level):
            if token.key == "REFERENCES" and (name := name_at(ddl.source, level, index + 1)):
                ddl.parents.append(name)
