"""What it means when a task leaves its worker by raising. Errors are known by name: Airflow has moved them about."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from airflow_rollback_provider.core.outside import Ending
from airflow_rollback_provider.operators.adoption import was_told_to_stop
from airflow_rollback_provider.operators.failures import AirflowSkipException, DownstreamTasksSkipped
from airflow_rollback_provider.operators.membership import reaches_out

_PARKS = {"TaskDeferred", "TaskAwaitingInput", "AirflowRescheduleException", "DagRunTriggerException"}
_CUT_SHORT = {"AirflowTaskTimeout", "AirflowTaskTerminated", "SystemExit", "KeyboardInterrupt"}
_LOST_TRACK = {"TaskDeferralError", "TaskDeferralTimeout"}
# How BashOperator and `subprocess` report a program that a signal ended.
_SIGNALLED = re.compile(r"exit (code|status) (-\d+|137|143)\b|died with (<Signals|unknown signal)")
_ITSELF = "itself"


def parks(error: BaseException) -> bool:
    return _is(error, _PARKS)


def may_end_without_worker(task: Any, error: BaseException) -> bool:
    if _is(error, {"DagRunTriggerException"}):
        return True
    trigger = getattr(error, "trigger", None)
    if (said := getattr(trigger, "end_from_trigger", getattr(task, "end_from_trigger", None))) is not None:
        return bool(said)
    code = getattr(getattr(trigger, "run", None), "__code__", None)
    return bool(code and "TaskSuccessEvent" in code.co_names)


def skips_of(error: BaseException) -> Any:
    """Plain data for `skip_again`, if the error is a task's way to succeed with a skip."""
    if isinstance(error, DownstreamTasksSkipped):
        return [task if isinstance(task, str) else list(task) for task in error.tasks]
    return _ITSELF if isinstance(error, AirflowSkipException) else None


def skip_again(skips: Any) -> NoReturn:
    if skips == _ITSELF:
        raise AirflowSkipException("It was skipped when it ran.")
    tasks = [task if isinstance(task, str) else tuple(task) for task in skips]
    raise DownstreamTasksSkipped(tasks=tasks)  # type: ignore[no-untyped-call]


def ending_of(task: Any, error: BaseException) -> Ending:
    if _is(error, _LOST_TRACK):
        return Ending.ADRIFT
    if _is(error, _CUT_SHORT) or was_told_to_stop(task) or _SIGNALLED.search(str(error)):
        return Ending.ADRIFT if reaches_out(task) else Ending.LOST
    return Ending.FAILED


def _is(error: BaseException, names: set[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)
