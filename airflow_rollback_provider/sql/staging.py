"""What it takes to run a Snowflake or BigQuery script on a copy of the rows that it could touch.

Our own tokens say where each table is named, and sqlglot must agree. Whatever is not certain is opaque.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.conditions import Condition, split
from airflow_rollback_provider.sql.redirecting import Reading, read, redirect
from airflow_rollback_provider.sql.refusals import refusal
from airflow_rollback_provider.sql.relations import Unsure, compared
from airflow_rollback_provider.sql.staged_dml import targets
from airflow_rollback_provider.sql.staged_refusals import refuse_acting, screen
from airflow_rollback_provider.sql.syntax import check_syntax
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.warehouse_names import Name
from airflow_rollback_provider.sql.warehouse_verbs import (
    DML,
    SHOWING,
    Temporaries,
    after_with,
    is_block,
    is_boundary,
    is_query,
    nested,
    running,
)

__all__ = ["Staged", "read_staged", "redirect", "relations_read"]

_SETTING = {"snowflake": words("use set unset alter"), "bigquery": words("declare set")}
_OTHER_VERBS = {
    "snowflake": SHOWING | words("copy call execute create drop"),
    "bigquery": words("load call execute create drop assert raise return"),
}


@dataclass(frozen=True)
class Staged:
    """One statement. Names are as `split_name` reads them, and columns as `match_name` takes them.

    :param table: the target of a write or a copy, or the temporary table or function that is created or dropped.
    :param reads: every other relation that it names, and the target if that is read again.
    :param touches: an OR of ANDs that every row meets which it could update, delete or match. `()` is no row.
    :param inserts: the columns that every new row is given. `()` is all of them, and None is no new row.
    :param matched_by: the target's columns that a MERGE equates with its source.
    :param declares: the variables of a BigQuery DECLARE. They are among a condition's columns where it uses them.
    :param obstacle: why an opaque statement cannot be staged, as a clause.
    :param writes: the tables that an opaque statement writes, if they can all be told.
    :param also: those that can be told, even if not all can.
    """

    text: str
    kind: Literal["write", "copy", "read", "setting", "temporary", "opaque"]
    table: str | None = None
    reads: tuple[str, ...] = ()
    touches: tuple[tuple[Condition, ...], ...] = ((),)
    inserts: tuple[str, ...] | None = None
    matched_by: tuple[str, ...] = ()
    declares: tuple[str, ...] = ()
    obstacle: str = ""
    writes: tuple[str, ...] = ()
    also: tuple[str, ...] = field(default=(), compare=False)


def read_staged(text: str, dialect: str) -> tuple[Staged, ...]:
    """The statements of a script. Plain BEGIN and COMMIT are left out."""
    script = _Script(_source(text, dialect))
    statements = tuple(script.read(tokens) for tokens in script.source.statements() if not is_boundary(tokens))
    if not statements:
        raise script.source.bad(0, "there is no statement to run", "Give at least one statement.")
    return statements


def relations_read(query: str, dialect: str) -> tuple[str, ...] | None:
    """What a query or a CREATE VIEW reads. None if that cannot be told."""
    _source("", dialect)
    try:
        source = Source(query, dialect)
        statements = source.statements()
        tokens: Tokens = statements[0] if len(statements) == 1 else []
        if at(tokens, 0).key == "CREATE" and "VIEW" in keys(tokens[:8]):
            tokens = tokens[find(tokens, "AS") + 1 :] if "RECURSIVE" not in keys(tokens[:8]) else []
        return _names(read(source, tokens)) if is_query(source, tokens) else None
    except (RollbackError, Unsure):
        return None


def _source(text: str, dialect: str) -> Source:
    if dialect not in _SETTING:
        raise RollbackError(Code.BAD_ARGUMENT, f"SQL of {dialect!r} is not staged.", "Use snowflake or bigquery.")
    return Source(text, dialect)


def _names(reading: Reading) -> tuple[str, ...]:
    in_order = sorted(reading.relations, key=lambda relation: relation.name.start)
    return tuple(dict.fromkeys(relation.name.text for relation in in_order))


class _Script:
    """Reads statements in order: what one means can depend on those before it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.temporaries = Temporaries()
        self.variables: frozenset[str] = frozenset()
        self.functions: set[tuple[str, ...]] = set()
        self.reading_functions: set[str] = set()
        self.has_written = False

    def read(self, tokens: Tokens) -> Staged:
        source = self.source
        refuse_acting(source, tokens)
        temporary = self.temporaries.of(source, tokens)
        written = list(self._written(tokens))
        if not is_block(source, tokens):
            self._check(tokens)
        try:
            staged = self._staged(tokens, *(temporary or ("", None)))
            if temporary and staged.kind == "temporary":
                if not temporary[1]:
                    raise Unsure("the name of what it creates is known only when it runs")
                self.functions |= {temporary[1].key} if "FUNCTION" in temporary[0] else set()
                staged = replace(staged, table=temporary[1].text)
        except Unsure as why:
            known = tuple(dict.fromkeys(filter(None, written)))
            writes = () if None in written else known
            made = temporary[1].text if temporary and temporary[1] else None
            staged = Staged(source.span(tokens), "opaque", made, obstacle=str(why), writes=writes, also=known)
        self.has_written |= staged.kind in ("write", "copy")
        return staged

    def _check(self, tokens: Tokens) -> None:
        """Refuse a statement that starts in no known way. What `screen` refuses has a better message by then."""
        source, verb, body = self.source, tokens[0].key, at(tokens, after_with(tokens)).key
        if body == "SELECT" and (into := find(tokens, "INTO")) < len(tokens):
            raise source.refuse(tokens[into], "SELECT INTO", "Create the table beforehand, and INSERT into it.")
        is_call = verb == "WITH" and keys(tokens[2:4]) == ["AS", "PROCEDURE"]
        if body in DML or is_query(source, tokens):
            check_syntax(source, tokens)
        elif not (is_call or verb in _SETTING[source.dialect] or verb in _OTHER_VERBS[source.dialect]):
            raise refusal(source, tokens)

    def _written(self, tokens: Tokens) -> Iterator[str | None]:
        """Screen all that a statement runs, and give the tables that it writes. None stands for any."""
        for source, piece in running(self.source, tokens):
            try:
                screen(source, piece, self.temporaries)
            except RollbackError as error:
                if source is self.source:
                    raise
                where = f"In the text that is run from {self.source.place(tokens[0].start)}"
                raise RollbackError(error.code, f"{where}: {error.message}", error.fix) from None
            body = piece[after_with(piece) :]
            verb = at(body, 0).key
            is_load = verb == "LOAD" and source.dialect == "bigquery"
            if at(body, 1).key == ":=" or (is_load and keys(body[3:5]) == ["TEMP", "TABLE"]):
                continue
            if verb in DML or verb == "COPY" or is_load:
                for name in targets(source, body):
                    if not name or not self.temporaries.has("TABLE", name):
                        yield name.text if name else None
            elif verb in ("CALL", "EXECUTE", "USE", "") or keys(piece[2:4]) == ["AS", "PROCEDURE"]:
                yield None

    def _staged(self, tokens: Tokens, temporary: str, name: Name | None) -> Staged:
        source, verb = self.source, tokens[0].key
        text = source.span(tokens)
        if temporary in ("STAGE", "FILE FORMAT"):
            return Staged(text, "setting", touches=())
        if temporary in ("VIEW", "PROCEDURE", "TABLE FUNCTION"):
            raise Unsure(f"what a temporary {temporary.lower()} reads cannot be redirected")
        reading = read(source, tokens, self.variables)
        calls = reading.calls_functions or self._calls_a_reader(tokens)
        if calls and self.has_written:
            raise Unsure("it calls a function that could read what an earlier statement wrote")
        reads = _names(reading)
        if temporary == "FUNCTION" and name and (reads or calls):
            self.reading_functions.add(compared(source, name.parts[-1]))
        if temporary == "FUNCTION" and source.dialect == "snowflake":
            bodies = [token.value.upper() for token in tokens if token.kind == "string"]
            if any("FROM" in body for body in bodies):
                raise Unsure("the body of its function may read a table")
        if reading.dml:
            if reading.dml.name.key in self.functions:
                raise Unsure("a temporary function has the name of its table")
            rows = reading.dml.rows()
            kind: Literal["write", "copy"] = "copy" if verb == "COPY" else "write"
            return Staged(text, kind, reading.dml.name.text, reads, rows.touches, rows.inserts, rows.matched_by)
        if temporary:
            return Staged(text, "temporary", reads=reads, touches=())
        if verb in _SETTING[source.dialect]:
            return Staged(text, "setting", reads=reads, touches=(), declares=self._declare(tokens))
        return Staged(text, "read", reads=reads, touches=())

    def _calls_a_reader(self, tokens: Tokens) -> bool:
        """A temporary function reads its tables when it is called, which may be after they were staged."""
        levels = nested(tokens) if self.reading_functions else ()
        called = (one for level in levels for one, after in pairwise(level) if one.is_name and after.key == "(")
        return any(self.source.name(one) in self.reading_functions for one in called)

    def _declare(self, tokens: Tokens) -> tuple[str, ...]:
        if tokens[0].key != "DECLARE":
            return ()
        names = []
        for item in split(tokens[1:], ","):
            if not at(item, 0).is_name:
                raise self.source.bad(tokens[0].end, "expected the name of a variable")
            names.append(item[0])
            if len(item) > 1:
                break
        self.variables |= {self.source.name(name) for name in names}
        return tuple(name.spelling for name in names)
