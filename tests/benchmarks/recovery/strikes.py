"""Runs a task in a forked worker, and kills it or stands it still at one of its calls."""

from __future__ import annotations

import os
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from random import Random

from airflow_rollback_provider.core.errors import RollbackError
from tests.crashes.calls import Call, Tap


class _Trigger(Tap):
    """Half of the kills are drawn among the calls that leave something behind, since most calls leave nothing."""

    def __init__(self, random: Random, kills: bool, report: int) -> None:
        super().__init__(None, print)
        self._kills, self._report = kills, report
        self._durable = kills and random.random() < 0.5
        self._left = random.randrange(5 if self._durable else 50)
        self._after = kills and random.random() < 0.5

    def through(self, call: Call, work, cut=None):
        # A worker that stood still inside the ledger's transaction would keep the halt itself from being written.
        if call.durable if self._durable else self._kills or call.to != "ledger" or call.what.startswith("append"):
            self._left -= 1
            if self._left == -1:
                if self._after:
                    work()
                self.strike(call.to)
        return work()

    def strike(self, where: str) -> None:
        os.write(self._report, where.encode())
        os.kill(os.getpid(), signal.SIGKILL if self._kills else signal.SIGSTOP)

    def finish(self) -> None:
        if self._left >= 0:
            self.strike("end")


def strike(task: Callable[[Tap], object], random: Random, meanwhile: Callable[[], object] | None = None) -> str:
    """Kills the worker, or with `meanwhile`, has it wait for that. Returns where the call went, or "end"."""
    reading, writing = os.pipe()
    trigger = _Trigger(random, meanwhile is None, writing)
    if not (pid := os.fork()):
        try:
            trigger.install()
            with suppress(RollbackError):
                task(trigger)
            trigger.finish()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as report:
        if os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
            try:
                meanwhile()
            finally:
                os.kill(pid, signal.SIGCONT)
                status = os.waitpid(pid, 0)[1]
        assert os.waitstatus_to_exitcode(status) == (0 if meanwhile else -signal.SIGKILL), "The worker broke."
        return report.read()
