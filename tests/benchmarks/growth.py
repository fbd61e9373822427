"""The same indexed change and its undo, on a table ten times as large."""

from __future__ import annotations

from statistics import median

from airflow_rollback_provider import RollbackClient
from tests.benchmarks.cost import TITLES
from tests.benchmarks.databases import database
from tests.benchmarks.page import seconds, table, times
from tests.benchmarks.tables import FULL_SIZE, Table
from tests.benchmarks.timing import change_and_undo

WORKS = {"update_day": "Update a day", "replace": "Replace a day"}


def measure(quick: bool) -> dict:
    cases = []
    for engine, full in FULL_SIZE.items():
        full = 5_000 if quick else full
        with database(engine) as db:
            client = RollbackClient(db.ledger)
            pair = [
                Table(db, "sequential", rows, f"orders_{rows}", full // 1000).create() for rows in (full // 10, full)
            ]
            change_and_undo(client, pair[0], pair[0].update_day(0))
            for work in WORKS:
                trials: list[list] = [[], []]
                for trial in range(1 if quick else 7):
                    for orders, found in zip(pair, trials, strict=True):
                        change = getattr(orders, work)(trial + 1)
                        db.settle()
                        found.append(change_and_undo(client, orders, change))
                medians = {
                    side: [median(getattr(t, side) for t in found) for found in trials] for side in ("change", "undo")
                }
                cases.append({"engine": engine, "work": work, "changed": full // 1000, **medians})
    return {"cases": cases}


def sections(result: dict) -> dict[str, str]:
    rows = []
    for case in result["cases"]:
        row = [f"{TITLES[case['engine']]}: {WORKS[case['work']].lower()} of {case['changed']:,} rows"]
        for small, large in (case["change"], case["undo"]):
            row += [f"{seconds(small)}, {seconds(large)}", times(large / small, large <= 1.5 * small)]
        rows.append(row)
    return {"growth": table(["Work", "Change: small, large", "Growth", "Undo: small, large", "Growth"], rows)}
