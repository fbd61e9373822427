"""Ways to stop a worker at an exact point, so that no test depends on timing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.events import Action, Draft, Event
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.ledger import Guard

T = TypeVar("T")

PATIENCE = 60
"""Seconds after which a wait counts as a hang."""


class Killed(BaseException):
    """The death of a worker: nothing may handle it."""


def die() -> NoReturn:
    raise Killed


class WatchedLedger(Ledger):
    """Calls back once, just before or after the next entry of a kind.

    `STEP_PREPARED` and `UNDO_PREPARED` are written while the target's transaction is open, just before its commit.
    `STEP_APPLIED` and `UNDO_APPLIED` are the first thing after it.
    """

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.before: dict[str, Callable[[], object]] = {}
        self.after: dict[str, Callable[[], object]] = {}

    def append(self, draft: Draft, guard: Guard | None = None) -> Event | None:
        if hook := self.before.pop(draft.action, None):
            hook()
        event = super().append(draft, guard)
        if hook := self.after.pop(draft.action, None):
            hook()
        return event

    @contextmanager
    def paused(self, action: Action, work: Callable[[], T]) -> Iterator[Future[T]]:
        """Run `work` in a thread, and hold it for the length of the block once it has recorded `action`."""
        reached, released = threading.Event(), threading.Event()

        def hold() -> None:
            reached.set()
            released.wait(PATIENCE)

        self.after[action] = hold
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            future.add_done_callback(lambda _: reached.set())
            try:
                if not reached.wait(PATIENCE) or future.done():
                    raise AssertionError(f"The worker never recorded {action}: {future.result(0)}")
                yield future
            finally:
                released.set()


def at_once(*works: Callable[[], T]) -> list[T]:
    """Start them together, each in a thread, and return their results."""
    barrier = threading.Barrier(len(works))

    def start(work: Callable[[], T]) -> T:
        barrier.wait(PATIENCE)
        return work()

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(start, works))


@dataclass
class Probe:
    """A check whose verdict is a function's."""

    judge: Callable[[Reader], bool]
    name: str = "probe"
    conn_id: str | None = None
    table: str | None = None

    def validate(self, dialect: str) -> None:
        pass

    def run(self, reader: Reader, scopes: Sequence[CheckScope]) -> list[CheckResult]:
        return [CheckResult(self.name, self.judge(reader))]
