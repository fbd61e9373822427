"""Postgres errors as ours, without the parts that can quote a row."""

from __future__ import annotations

import re

import psycopg

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.session import Contention, Depended, LockTimeout, Unconvertible, Violation
from airflow_rollback_provider.core.errors import Code, RollbackError

# In these classes the server's own first line names objects only. Its detail line is never used.
_SAFE_CLASSES = {"08", "0A", "21", "23", "25", "27", "28", "2B", "2D", "3D", "3F", "42", "53", "54", "55", "57", "58"}
_GRANT = "Grant the role that privilege, or connect as one that has it."
_KNOWN = {
    "55P03": (Code.LOCKED, "Try again when the other transaction has ended, or raise lock_timeout."),
    "57014": (Code.STATEMENT_FAILED, "Make the statement faster, or raise statement_timeout."),
    "42501": (Code.NO_PRIVILEGE, _GRANT),
    "25006": (Code.NO_PRIVILEGE, "Connect to the primary, as a role that may write."),
    "42P01": (Code.NO_TABLE, "Check the name and its schema."),
    "3F000": (Code.NO_TABLE, "Check the name of the schema."),
    "42703": (Code.NO_COLUMN, "Check the name; one with capitals needs double quotes."),
    "42601": (Code.BAD_SQL, "Mend the SQL."),
    "54001": (Code.PAST_LIMIT, "Split or flatten the statement."),
    "2D000": (Code.NOT_UNDOABLE, "Take COMMIT and ROLLBACK out of the procedure: a change commits with its undo."),
}


def unreachable(location: str, error: Exception) -> RollbackError:
    why = " ".join(str(error).split("\n")[0].split()) if isinstance(error, psycopg.Error) else type(error).__name__
    return RollbackError(
        Code.UNREACHABLE,
        f"Cannot reach {location}: {sql.mask(why)}.",
        "Check the server and the credentials. The ledger keeps no password: give one with --db or PGPASSWORD.",
    )


def translate(error: psycopg.Error, location: str) -> RollbackError:
    state = error.sqlstate or ""
    if state in {"40001", "40P01"}:
        return Contention()
    if state.startswith(("08", "57P")) or (not state and isinstance(error, psycopg.OperationalError)):
        return unreachable(location, error)
    diag = error.diag
    users_own = diag.source_function == "exec_stmt_raise" or "at EXECUTE" in (diag.context or "")
    users_own = users_own or bool(state == "42601" and diag.context)
    if not users_own and (state[:2] in _SAFE_CLASSES or diag.statement_position):
        message = f"Postgres says: {sql.mask(diag.message_primary or '')[:500]}."
    else:
        kind = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__).lower()
        function = re.search(r"^PL/pgSQL function ([\w.]+)\(.*\) line \d+", diag.context or "", re.M)
        where = f" in the function {function[1]}" if function else ""
        message = (
            f"Postgres raised {state} ({kind}){where}. Its text may quote a row, so it is only in the server's log."
        )
    if state.startswith("23"):
        return Violation(Code.STATEMENT_FAILED, message, "Mend the data or the statement so that the constraint holds.")
    code, fix = _KNOWN.get(state, (Code.STATEMENT_FAILED, "Mend the statement or the data, and run it again."))
    if state == "2BP01" or (state == "0A000" and "depends on" in (diag.message_detail or "")):
        # Here the detail names objects only.
        dependents = "; ".join((diag.message_detail or "").splitlines()[:3])
        return Depended(code, f"{message} {dependents}.", "Drop what depends on it first, or add CASCADE.")
    raised = LockTimeout if state == "55P03" else Unconvertible if state.startswith("22") else RollbackError
    return raised(code, message, fix)


def catalog_written() -> RollbackError:
    return RollbackError(
        Code.NOT_UNDOABLE,
        "A function, trigger or DO block ran DDL or TRUNCATE, or made a temporary table or large object. "
        "That cannot be undone, so nothing was changed.",
        "Use only DML there. TRUNCATE is undoable as a statement of its own.",
    )
