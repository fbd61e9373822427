"""The connector's errors as ours. Only what it says of names and syntax is passed on: the rest may quote a row."""

from __future__ import annotations

import re

from databricks.sql import exc

from airflow_rollback_provider.backends.warehouse.errors import Again, Lost, Stopped, excerpt
from airflow_rollback_provider.core.errors import Code, RollbackError

GUARD = "airflow-rollback: the table or the marker has moved"
_CONDITION = re.compile(r"\[([A-Z][A-Z0-9_]+)(?:\.[A-Z0-9_]+)*\]")
_RACES = ("DELTA_CONCURRENT_", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED", "DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS")
_MISSING = ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND", "NO_SUCH_CATALOG", "CATALOG_NOT_FOUND")
_OF_NAMES = ("PARSE_SYNTAX_ERROR", "UNRESOLVED_COLUMN", "UNRESOLVED_ROUTINE", "AMBIGUOUS_REFERENCE")
_VACUUMED = re.compile(
    r"DELTA_(FILE_NOT_FOUND|VERSION_NOT_FOUND|TRUNCATED_TRANSACTION_LOG|UNSUPPORTED_TIME_TRAVEL_BEYOND)"
    r"|FAILED_READ_FILE\.(DBR_)?FILE_NOT_EXIST|Cannot time travel Delta table to version"
)
_HISTORY = "Databricks' own message is in the query history."


class Raced(Again):
    """Another writer got there first, and the statement has ended."""


def translate(error: Exception) -> RollbackError:
    if not isinstance(error, exc.ServerOperationError):
        return Lost(Code.UNREACHABLE, f"The connection to Databricks failed ({type(error).__name__}).", "Try again.")
    text = str(error.message or "")
    found = _CONDITION.search(text)
    name, line = (found[1], text[found.start() :].partition("\n")[0]) if found else ("", text.partition("\n")[0])
    said = excerpt(line.partition(" SQLSTATE")[0])
    if name.startswith(_RACES) or (name == "USER_RAISED_EXCEPTION" and GUARD in line):
        return Raced(Code.LOCKED, "Other writers kept committing first.", "Try again when the table is less busy.")
    if name.startswith(_MISSING):
        return RollbackError(Code.NO_TABLE, f"{said}.", "Check the name, the catalog and the principal's privileges.")
    if name == "INSUFFICIENT_PERMISSIONS" or "PERMISSION_DENIED" in line:
        return RollbackError(
            Code.NO_PRIVILEGE,
            f"{said}.",
            "The principal needs SELECT and MODIFY on the table, and to own the store's schema or be able to make it.",
        )
    if _VACUUMED.search(line):
        message = f"A file or a version that a statement reads is gone ({name or 'time travel'})."
        return RollbackError(Code.NO_HISTORY, message, "Keep the table's history for longer.")
    if name in _OF_NAMES:
        code = Code.BAD_SQL if name == "PARSE_SYNTAX_ERROR" else Code.STATEMENT_FAILED
        return RollbackError(code, f"Databricks refused a statement: {said}.", "Correct the SQL.")
    if not name or re.search("TIMEOUT|CANCEL|INTERNAL_ERROR", name):
        # Nothing says that it has ended on the server.
        message = f"A statement failed on Databricks, was cancelled or ran out of time{f' ({name})' * bool(name)}."
        return Stopped(Code.STATEMENT_FAILED, message, _HISTORY)
    return RollbackError(Code.STATEMENT_FAILED, f"A statement failed on Databricks ({name}).", _HISTORY)


def unreachable(error: Exception, location: str) -> RollbackError:
    """Its text may hold a token."""
    return RollbackError(
        Code.UNREACHABLE,
        f"Could not log in to {location} ({type(error).__name__}).",
        "Check the host, the http_path, the credentials and the network.",
    )


def only_backfills(what: str) -> RollbackError:
    return RollbackError(
        Code.NOT_UNDOABLE,
        f"On Databricks, {what} cannot be undone, so nothing was run.",
        "Write the rows with a backfill in one piece, or run DML in a task of its own under saga.protect.",
    )


def no_scripts() -> RollbackError:
    return RollbackError(
        Code.NOT_UNDOABLE,
        "An undo on Databricks is not written out as a script, since no transaction could hold it and its marker.",
        "Run `airflow-rollback undo`.",
    )
