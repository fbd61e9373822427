"""A throwaway Airflow home, and the process that runs Airflow in it.

Airflow reads its settings once, when it is imported, and the test's process may have imported the user's own. So a
drill's Airflow lives in a child process, which serves every drill of a pytest session.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.testing.drills.orders import Choice, Moment, Order, Setting
from airflow_rollback_provider.throwaway import QUIET, inherited

__tracebackhide__ = True

_START_PATIENCE = 600
_THEIRS = ("ROLLBACK_", "PG", "DBT_")
_OURS = {
    **QUIET,
    "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "PYTHONUNBUFFERED": "1",
}


class Overdue(Exception):
    """The worker has not answered in time."""


class Died(Exception):
    """The worker's process has ended."""


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._worker: tuple[subprocess.Popen[bytes], Connection[Any, Any]] | None = None
        for name in ("config", "dags"):
            (path / name).mkdir(parents=True, exist_ok=True)
        # It hides the user's own, which Airflow would import from the path, and which can name another database.
        (path / "config" / "airflow_local_settings.py").touch()

    def setting(self, variables: Mapping[str, str], folder: Path, log: Path) -> Setting:
        """The test's environment and import path as they are now, less all that could lead to a real Airflow."""
        paths = [str(self.path / "config"), *(str(Path(entry).absolute()) for entry in sys.path)]
        own = {"AIRFLOW_HOME": str(self.path), "PYTHONPATH": os.pathsep.join(paths)}
        return Setting({**inherited(*_THEIRS), **_OURS, **variables, **own}, paths, str(folder), str(log))

    def ask(
        self, request: Choice | Order, setting: Setting, timeout: float, look: Callable[[Moment], None] | None = None
    ) -> Any:
        """The worker's answer. `look` is called at each moment of a run, while the run waits."""
        line = self._line()
        try:
            line.send((setting, request))
            deadline = time.monotonic() + timeout
            while isinstance(answer := _receive(line, deadline), Moment):
                if look:
                    look(answer)
                line.send(None)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, RollbackError):
            raise answer
        return answer

    def release(self, folder: Path) -> None:
        """End the worker if the user's code has left a file there open: DuckDB would go on using the old one."""
        if self._worker:
            with suppress(psutil.Error):
                opened = psutil.Process(self._worker[0].pid).open_files()
                if not any(Path(file.path).is_relative_to(folder.resolve()) for file in opened):
                    return
            self.close()

    def close(self) -> None:
        """End the worker, and the programs that its tasks have started. The next request starts another."""
        if self._worker:
            (process, line), self._worker = self._worker, None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            line.close()

    def _line(self) -> Connection[Any, Any]:
        if self._worker:
            return self._worker[1]
        log = self.path / "start.log"
        ours, theirs = socket.socketpair()
        with theirs, log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker", str(theirs.fileno())],
                cwd=self.path,
                env=self.setting({}, self.path, log).environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.setblocking(True)
        line: Connection[Any, Any] = Connection(ours.detach())
        self._worker = process, line
        try:
            _receive(line, time.monotonic() + _START_PATIENCE)
        except BaseException as error:
            self.close()
            if not isinstance(error, Died | Overdue):
                raise
            ending = "\n".join(log.read_text(errors="replace").splitlines()[-10:])
            raise RollbackError(
                Code.NO_AIRFLOW, f"The drill's own Airflow did not start:\n{ending}\n", f"Read {log}."
            ) from None
        return line


def _receive(line: Connection[Any, Any], deadline: float) -> Any:
    if not line.poll(max(0, deadline - time.monotonic())):
        raise Overdue
    try:
        return line.recv()
    except (EOFError, ConnectionError):
        raise Died from None
