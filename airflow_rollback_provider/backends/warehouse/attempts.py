"""Tries a change or an undo again from its start, when nothing of it has committed."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.session import Warehouse

T = TypeVar("T")

MOST_TRIES = 6


def persist(session: Warehouse, work: Callable[[], T]) -> T:
    for tries in count(1):
        try:
            return work()
        except Again as error:
            if tries >= MOST_TRIES:
                raise
            session.progress(f"Trying again: {error.message}")
            time.sleep(random.uniform(0, 0.1 * 2**tries))
            session.renew()
    raise AssertionError
