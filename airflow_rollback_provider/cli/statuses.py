"""Exit statuses."""

from __future__ import annotations

from airflow_rollback_provider.core.errors import Code

OK = 0
FAULT = 1
ROLLED_BACK = 1
REFUSED = 2
NEEDS_PERSON = 3
INTERRUPTED = 130

_CHANGE_DATA = {"run", "undo", "reapply", "restore"}
_BAD_REQUEST = {Code.BAD_ARGUMENT, Code.BAD_FILE, Code.PAST_LIMIT, Code.MISSING_EXTRA, Code.UNKNOWN_ENGINE}
_BAD_SAGA = {Code.NO_SAGA, Code.WRONG_STATE, Code.NO_HISTORY, Code.NOT_AN_APPROVER, Code.UNKNOWN_DOMAIN}


def of_error(command: str | None, code: str) -> int:
    """For `run`, 1 means rolled back, so a command that changes data never fails with it."""
    if code in _BAD_REQUEST | _BAD_SAGA:
        return REFUSED
    return NEEDS_PERSON if command in _CHANGE_DATA else FAULT
