"""Another writer's throughput on other rows of a Postgres table, while the bare statement or our step runs."""

from __future__ import annotations

import multiprocessing
import random
import time
from collections.abc import Callable
from contextlib import closing

from airflow_rollback_provider import RollbackClient
from tests.benchmarks.cost import WORKS
from tests.benchmarks.databases import Database, database
from tests.benchmarks.page import marked, table
from tests.benchmarks.tables import FULL_SIZE, Table


def _write(db: Database, first: int, last: int, done, stop) -> None:
    """One row to a transaction, as fast as it can. It keeps clear of the rows that the changes take."""
    chance = random.Random(1)
    with closing(db.connect()) as connection:
        while not stop.is_set():
            connection.execute(
                "UPDATE orders SET amount = amount + 1 WHERE id = %s AND customer %% 1000 >= 100",
                [chance.randrange(first, last)],
            )
            done.value += 1


def measure(quick: bool) -> dict:
    processes = multiprocessing.get_context("spawn")
    done, stop, rates = processes.RawValue("q"), processes.Event(), {}

    def during(work: Callable[[], object], totals: list[float]) -> None:
        count, began = done.value, time.perf_counter()
        work()
        totals[:] = totals[0] + done.value - count, totals[1] + time.perf_counter() - began

    def ours(change) -> None:
        result = client.run(db.url, change.ours)
        assert result.state == "committed", result.error

    with database("postgres") as db:
        orders, client = (
            Table(db, "sequential", 5_000 if quick else FULL_SIZE["postgres"]).create(),
            RollbackClient(db.ledger),
        )
        ours(orders.update(0))
        writer = processes.Process(target=_write, args=(db, orders.rows // 2, orders.rows, done, stop))
        writer.start()
        try:
            while writer.is_alive() and not done.value:
                time.sleep(0.05)
            for work in WORKS:
                bare, step = [0, 0], [0, 0]
                for trial in range(1 if quick else 12):
                    change = getattr(orders, work)(2 * trial + 1)
                    during(lambda change=change: db.run(*change.bare), bare)
                    change = getattr(orders, work)(2 * trial + 2)
                    during(lambda change=change: ours(change), step)
                rates[work] = [count / spent for count, spent in (bare, step)]
        finally:
            stop.set()
            writer.join()
        assert writer.exitcode == 0
    return rates


def sections(result: dict) -> dict[str, str]:
    rows = [
        [WORKS[work], f"{bare:,.0f}", f"{ours:,.0f}", marked(f"{ours / max(bare, 1):.0%}", ours >= 0.8 * bare)]
        for work, (bare, ours) in result.items()
    ]
    return {
        "neighbour": table(["Work", "Commits a second beside the bare statement", "Beside our step", "Share"], rows)
    }
