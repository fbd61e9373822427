"""Tasks in a saga that only read."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from airflow_rollback_provider.operators.adoption import Performance, Role
from airflow_rollback_provider.operators.failures import as_task
from airflow_rollback_provider.operators.membership import saga_of
from airflow_rollback_provider.operators.saga_run import SagaRun, passes_over

T = TypeVar("T")

READ_ONLY_VIOLATION = "25006"
FILE_TIMEOUT = 60.0


def when_file_is_free(work: Callable[[], T], log: Any, timeout: float | None = None) -> T:
    """DuckDB's own hook fails at once if another process has the file open."""
    from airflow_rollback_provider.settings import read_settings

    seconds = next(each for each in (timeout, read_settings().lock_timeout, FILE_TIMEOUT) if each is not None)
    deadline = time.monotonic() + seconds
    while True:
        try:
            return work()
        except Exception as error:
            held = type(error).__name__ == "IOException" and "Could not set lock" in str(error)
            if not held or time.monotonic() >= deadline:
                raise
        log.info("Waiting for the DuckDB file, which is locked.")
        time.sleep(0.5)


class _CheckPerformance(Performance):
    def execute(self, own: Callable[[], Any]) -> Any:
        saga = as_task(SagaRun(saga_of(self.task), self.context).saga)
        if passes_over(saga):
            self.task.log.warning("Saga %s is %s, so this check is not run.", saga.id, saga.state)
            return None
        return when_file_is_free(own, self.task.log)


class CheckRole(Role):
    """A stock check operator. It does not stand in the way of a saga that a person has kept."""

    performance = _CheckPerformance
