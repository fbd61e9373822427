"""Waits for something to come true, and never for a time."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from airflow_rollback_provider.testing.faults import PATIENCE

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def blocked_by(db, sql, work, until=WAITING):
    """Run `work` until it waits for the open transaction that ran `sql`. That commits after the block."""
    with ThreadPoolExecutor(1) as pool, closing(db.connect()) as other:
        other.execute(f"BEGIN; {sql}")
        future = pool.submit(work)
        deadline = time.monotonic() + PATIENCE
        while not db.query(until):
            assert not future.done() and time.monotonic() < deadline, future.result(0)
        yield future
        other.execute("COMMIT")
