"""Real processes, cheaply: one that has imported and warmed up everything forks a child for each job.

Pytest's own process has threads and much else loaded, so it is not the one to fork.
"""

from __future__ import annotations

import gc
import logging
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

import duckdb

from airflow_rollback_provider.service import undoing
from airflow_rollback_provider.testing.faults import PATIENCE
from tests.crashes.calls import Call, Fault, Harm, Tap
from tests.crashes.steps import LANDING, PARTS
from tests.crashes.worker import Worker
from tests.crashes.worlds import PASSWORD, Place


@dataclass(frozen=True)
class Job:
    """`sabotage` is called in the child first, to break a safeguard."""

    place: Place
    saga_id: str | None
    tasks: Sequence[str]
    output: Path
    fault: Fault | None = None
    sabotage: Callable[[], None] | None = None


class Forks:
    def __init__(self, folder: Path) -> None:
        self._line, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"from {__name__} import serve; serve({theirs.fileno()}, {str(folder)!r})"],
                cwd=Path(__file__).parents[2],
                env={**os.environ, "PGPASSWORD": PASSWORD, "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[theirs.fileno()],
            )

    def close(self) -> None:
        self._line.close()
        self._process.wait(PATIENCE)

    def run(self, job: Job, meanwhile: Callable[[], None] = lambda: None) -> list[Call]:
        """Returns the calls that the child made. `meanwhile` is called while it stands at its fault."""
        line, theirs = Pipe()
        with line:
            with theirs:
                self._line.send(job)
                send_handle(self._line, theirs.fileno(), self._process.pid)
                pid = self._line.recv()
            try:
                calls, struck = _follow(line, meanwhile)
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
            finally:
                self._line.send(pid)
                status = self._line.recv()
        fault = job.fault
        assert status == (-signal.SIGKILL if fault and fault.harm is Harm.KILL else 0), job.output.read_text()
        assert not fault or (struck and calls[fault.number] == fault.call), f"The calls differ between runs: {fault}"
        return calls


def _follow(line: Connection, meanwhile: Callable[[], None]) -> tuple[list[Call], bool]:
    calls, struck = [], False
    with suppress(EOFError):
        while True:
            assert line.poll(PATIENCE), "The worker hangs."
            calls, at_fault = line.recv()
            if at_fault:
                struck = True
                meanwhile()
                line.send(None)
    return calls, struck


def serve(handle: int, folder: str) -> None:
    line = Connection(handle)
    _warm_up(Path(folder))
    undoing.RETRY_PAUSE = 0.001
    duckdb.connect = partial(duckdb.connect, config={"threads": 1})
    gc.disable()  # in a child it would only copy pages
    with suppress(EOFError):
        while True:
            if isinstance(job := line.recv(), int):
                line.send(os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))
                continue
            with Connection(recv_handle(line)) as private:
                if not (pid := os.fork()):
                    line.close()
                    os._exit(_work(job, private))
            line.send(pid)


def _work(job: Job, line: Connection) -> int:
    def tell() -> None:
        line.send((tap.calls, True))
        line.recv()

    try:
        output = os.open(job.output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for stream in (1, 2):
            os.dup2(output, stream)
        logging.basicConfig(level=logging.INFO)
        if job.sabotage:
            job.sabotage()
        tap = Tap(job.fault, tell)
        tap.install()
        Worker(job.place, tap, job.saga_id).work(job.tasks)
        line.send((tap.calls, False))
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _warm_up(folder: Path) -> None:
    """A saga imports what is imported late, and fills the parsers' caches."""
    import sqlalchemy.dialects.postgresql.psycopg  # noqa: F401

    place = Place(f"duckdb:///{folder}/warm.duckdb", str(folder / "warm.db"), folder)
    parts = [PARTS[name] for name in ("accounts", "orders", "people")]
    with place.connect() as connection:
        for part in (LANDING, *parts):
            part.create(place, connection)
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):  # noqa: PTH123
        Worker(place, Tap(None, print), None).work(["begin", *(part.name for part in parts), "fail", "settle", "sweep"])
