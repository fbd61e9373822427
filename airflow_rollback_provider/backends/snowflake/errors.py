"""The connector's errors as ours. Only a compiler's text is passed on: any other may quote a row."""

from __future__ import annotations

import re

from snowflake.connector import errors

from airflow_rollback_provider.backends.warehouse.errors import Lost, Stopped, excerpt
from airflow_rollback_provider.core.errors import Code, RollbackError

_MISSING = {2003, 2043}
_LOCK_WAIT, _TIMEOUT, _CANCELLED, _NO_WAREHOUSE, _NULL = 625, 630, 604, 606, 100072
_EXECUTION, _SEVERAL_MATCH = 100_000, 100090
_SESSION_GONE = {250002, 390104, 390111, 390112, 390114}
_SERVER_FAULTS = {603, 300002, 300005, 300010, 370001}
_LOST = (errors.OperationalError, errors.InterfaceError, errors.InternalServerError, errors.ServiceUnavailableError)


def translate(error: errors.Error) -> RollbackError:
    number, state = error.errno or 0, error.sqlstate or ""
    said = " ".join(re.sub(r"^\d+( \(\w+\))?: ([\w-]{36}: )?", "", error.raw_msg or "").split())
    said = excerpt(said)
    query = f", query {error.sfqid}" if error.sfqid else ""
    look = f"Snowflake's own message is in its query history{query}."
    if number in _SESSION_GONE | _SERVER_FAULTS or isinstance(error, _LOST) or 250_000 <= number < 300_000:
        return Lost(Code.UNREACHABLE, f"The connection to Snowflake failed ({number}{query}).", "Try again.")
    if number == _LOCK_WAIT:
        return RollbackError(
            Code.LOCKED,
            f"Another transaction held a table's lock for too long ({number}{query}).",
            "Find it with SHOW LOCKS, and try again when it has ended, or raise lock_timeout.",
        )
    if number in {_TIMEOUT, _CANCELLED}:
        message = f"A statement was cancelled or ran out of time ({number}{query})."
        return Stopped(Code.STATEMENT_FAILED, message, "Raise statement_timeout, or use a larger warehouse.")
    if number == _NO_WAREHOUSE:
        return RollbackError(Code.NO_CONNECTION, "The session has no warehouse.", "Name one on the connection.")
    if state == "42501":
        return RollbackError(
            Code.NO_PRIVILEGE,
            f"{said}.",
            "The role needs SELECT, INSERT, UPDATE and DELETE on the table, and to own or write the store's schema.",
        )
    if state == "42S02" or (number in _MISSING and "does not exist" in said):
        return RollbackError(Code.NO_TABLE, f"{said}.", "Check the name, its letter case, and the role's privileges.")
    if number == _SEVERAL_MATCH:
        message = f"Several source rows match one row of the target ({number}{query})."
        return RollbackError(Code.STATEMENT_FAILED, message, "Select one row for each key.")
    if number < _EXECUTION and (said.startswith("SQL compilation") or state.startswith("42") or number in _MISSING):
        code = Code.BAD_SQL if number == 1003 else Code.STATEMENT_FAILED
        return RollbackError(code, f"Snowflake refused a statement: {said}.", "Correct the SQL.")
    what = "NULL for a column that allows none" if number == _NULL else "a value or a file that does not fit"
    known = f": {what}" if state.startswith("22") else ""
    return RollbackError(Code.STATEMENT_FAILED, f"A statement failed on Snowflake{known} ({number}, {state}).", look)


def unreachable(error: Exception, location: str) -> RollbackError:
    """Its text may hold a token or a URL with one."""
    number = getattr(error, "errno", None)
    return RollbackError(
        Code.UNREACHABLE,
        f"Could not log in to {location} ({type(error).__name__}{f' {number}' if number else ''}).",
        "Check the account, the credentials, the role and the network.",
    )
