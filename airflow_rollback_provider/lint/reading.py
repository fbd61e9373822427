"""Reads a task's SQL with the readers that a run would use. With no known dialect, any that accepts it will do."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.lint.dialects import GUESSES, has_back_end, type_of
from airflow_rollback_provider.lint.grammar import check_grammar
from airflow_rollback_provider.lint.works import Text, Work
from airflow_rollback_provider.lint.writing import writes_anything
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.membership import is_a, is_check
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.terms import StockRole
from airflow_rollback_provider.sql.idle import idleness, statement_texts
from airflow_rollback_provider.sql.lexing import WAREHOUSES
from airflow_rollback_provider.sql.parameters import has_placeholders
from airflow_rollback_provider.sql.staging import read_staged


class Written(NamedTuple):
    """A statement with its values bound, the tables that it writes, and the line of `text` on which it starts."""

    text: Text
    statement: str
    tables: tuple[str, ...]
    line: int


@dataclass
class Reading:
    """
    :ivar slices: with their values bound.
    :ivar obstacle: why a warehouse can run it only as a window.
    :ivar fault: why it cannot be run. `at` is the text or the argument at fault.
    """

    dialect: str
    written: list[Written] = field(default_factory=list)
    slices: list[Slice] = field(default_factory=list)
    select: str | None = None
    is_idle: bool = False
    obstacle: str = ""
    fault: RollbackError | None = None
    at: Text | str = "sql"

    @property
    def tables(self) -> list[str]:
        return [*(each.table for each in self.slices), *(table for each in self.written for table in each.tables)]


def read(work: Work, dialect: str | None) -> Reading:
    readings = []
    for guess in [dialect] if dialect else GUESSES:
        readings.append(reading := Reading(guess))
        try:
            _read(work, reading)
            return reading
        except RollbackError as error:
            reading.fault = error
    return readings[0]


def _read(work: Work, reading: Reading) -> None:
    task, parameters = work.task, work.values.get("parameters")
    is_backfill = is_a(task, {"BackfillOperator"})
    for each in work.slices:
        is_own = is_backfill and not reading.slices
        reading.at = next(iter(work.sql("where")), "table") if is_own else "writes"
        split_name(each.table)
        where = each.where and _bound(each.where, parameters if is_own else each.parameters, reading.dialect)
        where = None if where is None else sql.check_condition(where, reading.dialect)
        check_grammar(where or "", reading.dialect, "SELECT 1 WHERE ")
        reading.slices.append(Slice(each.table, where))
    for text in work.sql("select"):
        reading.at = text
        check_grammar(bound := _bound(text.sql, parameters, reading.dialect), reading.dialect)
        reading.select = sql.check_query(bound, reading.dialect)
    if work.sql("sql") and (isinstance(role_of(task), StockRole) or is_a(task, {"StepOperator"})):
        _read_script(work, reading)
    elif is_check(task) and _has_a_grammar(work):
        for text in work.sql("sql"):
            reading.at = text
            check_grammar(_bound(text.sql, parameters, reading.dialect), reading.dialect)


def _has_a_grammar(work: Work) -> bool:
    """A check operator may ask any engine, or use BigQuery's legacy SQL."""
    kind = type_of(work.values.get("conn_id"))
    return (not kind or has_back_end(kind)) and not getattr(work.task, "use_legacy_sql", False)


def _read_script(work: Work, reading: Reading) -> None:
    """A stock operator's SQL is a query, a change or a migration, by what it holds."""
    texts, dialect, is_stock = work.sql("sql"), reading.dialect, isinstance(role_of(work.task), StockRole)
    reading.at = texts[0]
    filled = sql.bind_all([text.sql for text in texts], work.values.get("parameters"), dialect)
    statements = []
    for text, bound in zip(texts, filled, strict=True):
        reading.at = text
        statements += statement_texts(bound, dialect)
    reading.is_idle = is_stock and bool(idleness(statements, dialect)) and not writes_anything(work, dialect)
    is_migration = sql.is_migration(filled, None, dialect) if is_stock else is_a(work.task, {"MigrationOperator"})
    if is_migration and not reading.is_idle:
        _read_migration(work, reading)
    for text, bound in zip(texts, filled, strict=True):
        reading.at = text
        if not (is_migration or reading.is_idle) and (statement_texts(bound, dialect) or not statements):
            _read_change(text, bound, reading)
        check_grammar(bound, dialect)


def _read_change(text: Text, bound: str, reading: Reading) -> None:
    def note(statement: str, tables: tuple[str, ...]) -> None:
        reading.written.append(
            Written(text, statement, tables, bound.count("\n", 0, max(bound.find(statement), 0)) + 1)
        )

    if reading.dialect not in WAREHOUSES:
        for one in sql.parse_script(bound, reading.dialect):
            note(one.text, tuple(write.table for write in one.writes))
    elif reading.dialect != "databricks":
        staged = read_staged(bound, reading.dialect)
        temporary = {each.table for each in staged if each.kind in ("temporary", "opaque")}
        for each in staged:
            tables = (each.table,) if each.table and each.kind in ("write", "copy") else each.also
            note(each.text, tuple(table for table in tables if table not in temporary))
            reading.obstacle = reading.obstacle or each.obstacle


def _read_migration(work: Work, reading: Reading) -> None:
    values, texts, undo = work.values, work.sql("sql"), work.sql("undo_sql")
    for text in [*texts, *undo]:
        reading.at = text
        bound = _bound(text.sql, values.get("parameters"), reading.dialect)
        for one in sql.read_migration(bound, None, reading.dialect) if len(texts) == 1 or text in undo else ():
            if text not in undo:
                reading.written.append(Written(text, "", tuple(one.rewrites), one.said.line))
        check_grammar(bound, reading.dialect)
    reading.at = texts[0]
    scripts = [text.sql for text in texts], [text.sql for text in undo] or None
    accepted = as_tuple(values.get("accept")), values.get("accepted_by")
    sql.split_migration(Migration(*scripts, values.get("parameters"), *accepted), reading.dialect)


def _bound(text: str, parameters: object, dialect: str) -> str:
    """Positional values go only to a text that has places for them."""
    if isinstance(parameters, Mapping | list | tuple) and has_placeholders([text], parameters, dialect):
        return sql.bind(text, parameters, dialect)
    return text
