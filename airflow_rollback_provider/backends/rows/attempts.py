"""Tries a transaction again after contention, or with more to watch."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from airflow_rollback_provider.backends.rows.session import Beyond, Contention, Session
from airflow_rollback_provider.core.errors import Code, RollbackError

T = TypeVar("T")

OPTIMISTIC_TRIES = 2
MAX_CONTENTIONS = 12
MAX_WIDENINGS = 25


def persist(session: Session, work: Callable[[bool], T], widen: Callable[[Beyond], None] | None = None) -> T:
    """`work` is told to fence other writers out once they have got in its way twice, so that it cannot starve."""
    contentions = widenings = 0
    while True:
        try:
            return work(contentions >= OPTIMISTIC_TRIES)
        except Contention:
            contentions += 1
            if contentions >= MAX_CONTENTIONS:
                raise
            session.progress("Another writer touched the same rows; trying again")
            time.sleep(random.uniform(0, 0.02 * contentions))
        except Beyond as beyond:
            widenings += 1
            if widen is None or widenings > MAX_WIDENINGS:
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    "Each try wrote to other tables than the last, so the writes could not be recorded.",
                    "List the tables in writes=.",
                ) from None
            session.progress(f"Running again, watching all of {', '.join(beyond.labels) or 'the batch'}")
            widen(beyond)
