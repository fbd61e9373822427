"""Keeps Great Expectations' logs and warnings, which can quote rows, from being written."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

ENGINE_LOG = "rollback_checks"

# Both settings belong to the process, and overlapping threads would restore them out of order.
_lock = threading.RLock()


@contextmanager
def quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("great_expectations", f"sqlalchemy.engine.Engine.{ENGINE_LOG}")]
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        saved = [(logger.handlers, logger.propagate) for logger in loggers]
        for logger in loggers:
            logger.handlers, logger.propagate = [logging.NullHandler()], False
        try:
            yield
        finally:
            for logger, state in zip(loggers, saved, strict=True):
                logger.handlers, logger.propagate = state
