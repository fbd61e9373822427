"""DuckDB errors as ours, without the parts that can quote a row."""

from __future__ import annotations

import re

import duckdb

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.session import Contention, Depended, Unconvertible, Violation
from airflow_rollback_provider.core.errors import Code, RollbackError

_CONSTRAINTS = {
    "foreign key": "a foreign key",
    "primary key": "a primary key or a unique constraint",
    "unique": "a unique constraint",
}


def first_line(error: Exception) -> str:
    return sql.mask(str(error).split("\n")[0])[:500].rstrip(".!")


def translate(error: duckdb.Error) -> RollbackError:
    line = first_line(error)
    says = f"DuckDB says: {line}."
    if isinstance(error, duckdb.TransactionException):
        if re.search("conflict|constraint|altered|dropped", line, re.I):
            return Contention()
        return RollbackError(Code.STATEMENT_FAILED, "DuckDB has aborted the transaction.", "Mend the earlier error.")
    if isinstance(error, duckdb.ConstraintException):
        if not re.match(r"Constraint Error: (NOT NULL|CHECK) constraint failed", line):
            broken = next((name for word, name in _CONSTRAINTS.items() if word in str(error).lower()), "a constraint")
            says = f"DuckDB says that a row violates {broken}."
        return Violation(Code.STATEMENT_FAILED, says, "Mend the data or the statement so that the constraint holds.")
    if isinstance(error, duckdb.DependencyException) or "is main key table of" in line:
        return Depended(Code.STATEMENT_FAILED, says, "Drop what depends on it first.")
    if isinstance(error, duckdb.ParserException | duckdb.SyntaxException):
        return RollbackError(Code.BAD_SQL, says, "Mend the SQL.")
    if isinstance(error, duckdb.CatalogException) and re.search("(Table|Schema) with name.*does not exist", line):
        return RollbackError(Code.NO_TABLE, says, "Check the name and its schema.")
    if isinstance(error, duckdb.BinderException) and re.search("Referenced .*column|does not have a column", line):
        return RollbackError(Code.NO_COLUMN, says, "Check the name.")
    if isinstance(error, duckdb.InterruptException):
        return RollbackError(
            Code.STATEMENT_FAILED, "The statement ran out of time.", "Make it faster, or raise statement_timeout."
        )
    if isinstance(error, duckdb.NotImplementedException):
        says = re.sub(r"""['"].*""", "...", says)
    names_objects_only = (
        duckdb.BinderException,
        duckdb.CatalogException,
        duckdb.IOException,
        duckdb.NotImplementedException,
        duckdb.OutOfMemoryException,
        duckdb.PermissionException,
    )
    if not isinstance(error, names_objects_only):
        kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Exception")).lower()
        says = f"DuckDB raised an error ({kind}). Its text may quote a row, so it is not shown."
        raised = Unconvertible if isinstance(error, duckdb.ConversionException) else RollbackError
        return raised(Code.STATEMENT_FAILED, says, "To see it, run the statement by hand between BEGIN and ROLLBACK.")
    return RollbackError(Code.STATEMENT_FAILED, says, "Mend the statement or the data, and run it again.")
