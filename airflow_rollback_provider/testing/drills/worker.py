"""The process in which a drill's Airflow runs. It takes requests from the test's process, one at a time."""

from __future__ import annotations

import functools
import gc
import importlib
import os
import sqlite3
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.testing.drills.orders import Choice, Moment, Order, Setting


class Worker:
    def __init__(self, line: Connection[Any, Any]) -> None:
        self._line = line
        home = Path(os.environ["AIRFLOW_HOME"])
        self._metadata, self._empty = home / "airflow.db", home / "empty.db"

    def serve(self) -> None:
        if not self._empty.exists():
            from airflow.utils.db import initdb

            initdb()
            _copy(self._metadata, self._empty)
        importlib.import_module(f"{__package__}.running")
        # Airflow 3.1 builds another for each task, which takes a second and leaves a thread behind.
        supervisor: Any = importlib.import_module("airflow.sdk.execution_time.supervisor")
        supervisor.in_process_api_server = functools.cache(supervisor.in_process_api_server)
        gc.freeze()
        self._line.send(None)
        while True:
            try:
                setting, request = self._line.recv()
            except EOFError:
                return
            with _within(setting):
                answer = self._answer(request, setting)
            self._line.send(answer)

    def _answer(self, request: Choice | Order, setting: Setting) -> object:
        from airflow import settings

        from airflow_rollback_provider.testing.drills.running import outline, run

        try:
            # A run must find no earlier run, XCom or variable.
            settings.Session.remove()  # type: ignore[union-attr]
            _copy(self._empty, self._metadata)
            return run(request, self._pause) if isinstance(request, Order) else outline(request)
        except RollbackError as error:
            return RollbackError(error.code, error.message, error.fix)
        except Exception as error:
            traceback.print_exc()
            return RollbackError(
                Code.BAD_DAG,
                f"Airflow could not run the DAG: {type(error).__name__}: {error}",
                f"Check the drill's params and logical_date, and read {setting.log}.",
            )

    def _pause(self, moment: Moment) -> None:
        self._line.send(moment)
        self._line.recv()


@contextmanager
def _within(setting: Setting) -> Iterator[None]:
    """Afterwards the modules beside the DAG are forgotten, since the next DAG may have others of the same names."""
    os.environ.clear()
    os.environ.update(setting.environment)
    os.chdir(setting.folder)
    sys.path[:] = setting.import_path
    importlib.invalidate_caches()
    with Path(setting.log).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    known = set(sys.modules)
    try:
        yield
    finally:
        added = [entry for entry in sys.path if entry not in setting.import_path]
        for name in set(sys.modules) - known:
            file, top = vars(sys.modules[name]).get("__file__") or "", name.partition(".")[0]
            if top not in known and file.startswith(tuple(str(Path(entry, top)) for entry in added)):
                del sys.modules[name]
        gc.collect()  # which closes the connections that tasks have dropped


def _copy(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as read, closing(sqlite3.connect(target, timeout=60)) as written:
        read.backup(written)


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    Worker(Connection(int(sys.argv[1]))).serve()
