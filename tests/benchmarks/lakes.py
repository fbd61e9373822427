"""Time and peak memory of reloading one day of a lake's table and of its undo, as the table grows tenfold.

Each figure is from a new process, whose imports are not timed.
"""

from __future__ import annotations

import multiprocessing
import operator
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from statistics import median

import duckdb

from airflow_rollback_provider import Expectations, RollbackClient, Slice
from airflow_rollback_provider.core.changes import Backfill
from airflow_rollback_provider.testing.delta_harness import DeltaHarness
from airflow_rollback_provider.testing.iceberg_harness import IcebergHarness
from tests.benchmarks.page import seconds, table

FIRST = date(2026, 1, 1)
SUITE = [{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "amount"}}]


def orders(day, rows, cents=0):
    return (
        f"SELECT {day * rows} + i AS id, DATE '{FIRST + timedelta(day)}' AS day, i % 997 + {cents} AS amount, "
        f"md5(CAST({day * rows} + i AS VARCHAR)) AS note FROM range({rows}) r(i)"
    )


def measured(url, ledger, saga_id, rows):
    """The undo of a saga, or with none the reload."""
    client, check = RollbackClient(ledger), Expectations(SUITE)
    check.validate("duckdb")
    day = Slice("t", f"day = '{FIRST}'", key="id")
    began = time.perf_counter()
    result = (
        client.undo(saga_id) if saga_id else client.run(url, Backfill(day, orders(0, rows, 1), "replace"), (), [check])
    )
    spent = time.perf_counter() - began
    assert result.error is None, result.error
    [peak] = (line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return result, spent, int(peak) / 1024


def phases(lake, days, rows, apart):
    def run(phase, saga_id=None):
        arguments = (lake.url, lake.root / "ledger.db", saga_id, rows)
        result, *figures = apart(measured, *arguments)
        assert not saga_id or phase in result.steps[0].undo.notes[0]
        found.setdefault(phase, []).append(figures)
        return result.saga_id

    found = {}
    lake.create("t", duckdb.sql(orders(0, 1)).to_arrow_table().schema, partition="day")
    every_day = " UNION ALL ".join(orders(day, rows) for day in range(days))
    lake.write(lake.open("t"), duckdb.sql(every_day).to_arrow_table())
    run("restores", run("reload"))
    saga_id = run("reload")
    lake.write(lake.open("t"), duckdb.sql(f"{orders(days, rows)} LIMIT 1").to_arrow_table())
    run("reverses", saga_id)
    return [[median(column) for column in zip(*figures, strict=True)] for figures in found.values()]


def in_a_new_process(work, *arguments):
    """Forked from one that has only imported, which saves seconds each time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "airflow_rollback_provider.checks.gx.evaluation"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(work, *arguments).result()


def measure(quick: bool) -> dict:
    cases, (sizes, rows) = [], ((2,), 100) if quick else ((5, 50), 100_000)
    for harness in (DeltaHarness, IcebergHarness):
        for days in sizes:
            with tempfile.TemporaryDirectory(prefix="rollback-bench-") as folder:
                apart = operator.call if quick else in_a_new_process
                figures = phases(harness.at(Path(folder)), days, rows, apart)
            cases.append({"format": harness.__name__.removesuffix("Harness"), "rows": days * rows, "phases": figures})
    return {"cases": cases}


def sections(result: dict) -> dict[str, str]:
    rows = [
        [case["format"], f"{case['rows']:,}", *(f"{seconds(spent)}, {peak:,.0f} MB" for spent, peak in case["phases"])]
        for case in result["cases"]
    ]
    return {"lakes": table(["Format", "Rows", "Reload and check", "Undo by restore", "Undo of our rows"], rows)}
