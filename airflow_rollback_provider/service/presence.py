"""Which sagas and steps have a live process."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.core.step_names import whole_step
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.presence import Lock

PATIENCE = 600.0
POLL = 0.25


class Presence:
    def __init__(self, ledger: Ledger, progress: Progress, timeout: float | None) -> None:
        self._ledger = ledger
        self._progress = progress
        self._timeout = PATIENCE if timeout is None else timeout
        self._attending: set[tuple[int, str]] = set()

    def patience(self, timeout: float | None) -> float:
        return self._timeout if timeout is None else timeout

    @contextmanager
    def attending(self, saga_id: str) -> Iterator[None]:
        mine = (threading.get_ident(), saga_id)
        if mine in self._attending:
            yield
            return
        lock = self._ledger.lock(saga_id, shared=True)
        while not lock.take():  # only someone who asks has it alone, for a moment
            time.sleep(0.01)
        self._attending.add(mine)
        try:
            yield
        finally:
            self._attending.discard(mine)
            lock.release()

    def attended(self, saga_id: str) -> bool:
        lock = self._ledger.lock(saga_id)
        free = lock.take()
        lock.release()
        return not free

    @contextmanager
    def alone(self, saga_id: str, step: str, timeout: float | None = None) -> Iterator[Lock]:
        """Wait until no other process is running the step, in any of its tries, or its undo."""
        lock = self._ledger.lock(f"{saga_id}/{whole_step(step)}")
        deadline = time.monotonic() + self.patience(timeout)
        said = False
        while not lock.take():
            if time.monotonic() >= deadline:
                raise RollbackError(
                    Code.LOCKED,
                    f"Step {step} of saga {saga_id} is still running in another process.",
                    "Wait for that task, or stop it, and try again.",
                )
            if not said:
                self._progress(f"Waiting for the process that is running {step}")
            said = True
            time.sleep(POLL)
        try:
            yield lock
        finally:
            lock.release()
