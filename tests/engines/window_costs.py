"""Measures what windows and capture triggers cost. Not collected by default; see docs/windows.md."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from contextlib import contextmanager

import psutil

from airflow_rollback_provider.core.changes import Slice
from tests.engines.protected import Protecting, as_tool

ROWS, SLICE = 100_000, "id <= 10000"
CHANGE = f"UPDATE big SET n = n + 1 WHERE {SLICE}"


def test_costs(pg):
    pg.db.execute(
        "CREATE TABLE big (id bigint PRIMARY KEY, day date, n int, note text) WITH (autovacuum_enabled = off)",
        f"INSERT INTO big SELECT i, current_date, i, md5(i::text) FROM generate_series(1, {ROWS}) i; ANALYZE big",
    )
    with pg.db.connect() as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
    seconds = defaultdict(list)

    def spent():
        """By the server's connections that have ended."""
        time.sleep(1)
        return sum(server.cpu_times()[2:4])

    @contextmanager
    def measuring(what):
        start = spent()
        yield
        seconds[what].append(spent() - start)

    for triggers in (False, True):
        for _ in range(3):
            with measuring(f"open, triggers={triggers}"):
                step = Protecting(pg, Slice("big", SLICE), triggers=triggers)
            with measuring(f"update, triggers={triggers}"):
                as_tool(pg.db.url, CHANGE)
            with measuring(f"close, triggers={triggers}"):
                assert step.turn.finish().plan.rows == 10_000
            with measuring(f"untagged update, triggers={triggers}"):
                pg.db.execute(CHANGE)
    for what, figures in seconds.items():
        print(f"{what}: {statistics.median(figures) * 1000:.0f} ms")
