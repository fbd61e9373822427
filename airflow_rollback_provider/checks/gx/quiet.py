"""Keeps Great Expectations' logs and warnings, which can quote rows, from being written."""

from __future__ import annotations

import logging
import threading
import warnings
from contextlib import ExitStack

ENGINE_LOG = "rollback_checks"


class _Quiet:
    """The settings belong to the process, so the first thread to enter changes them and the last restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            self._restore.enter_context(warnings.catch_warnings(action="ignore"))
            for name in ("great_expectations", f"sqlalchemy.engine.Engine.{ENGINE_LOG}"):
                logger = logging.getLogger(name)
                self._restore.callback(setattr, logger, "handlers", logger.handlers)
                self._restore.callback(setattr, logger, "propagate", logger.propagate)
                logger.handlers, logger.propagate = [logging.NullHandler()], False

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


quiet = _Quiet()
