"""Keeps sqlglot's warnings about our statements out of the log: they quote the SQL, and so its values."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_parsing = ContextVar("parsing", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """For this thread only, so that one which ends cannot unmute another."""
    logging.getLogger("sqlglot").addFilter(_is_not_ours)
    reset = _parsing.set(True)
    try:
        yield
    finally:
        _parsing.reset(reset)


def _is_not_ours(_: logging.LogRecord) -> bool:
    return not _parsing.get()
