"""The most memory that our own Python holds during a change and its undo, as the changed rows grow."""

from __future__ import annotations

import tracemalloc

from airflow_rollback_provider import RollbackClient
from tests.benchmarks.cost import TITLES
from tests.benchmarks.databases import database
from tests.benchmarks.page import marked, table

SIZES = (10_000, 1_000_000, 10_000_000)


def measure(quick: bool) -> dict:
    """Half of the rows are updated and half deleted, in a table of two columns. The engines' own memory is apart."""
    sizes, peaks = (1_000, 2_000) if quick else SIZES, {}
    for engine in TITLES:
        with database(engine) as db:
            client, found = RollbackClient(db.ledger), []
            for rows in (100, *sizes):  # the first one does the imports
                select = f"SELECT n AS id, 0 AS v FROM generate_series(1, {rows}) AS series(n)"
                db.run("DROP TABLE IF EXISTS t", f"CREATE TABLE t AS {select}", "ALTER TABLE t ADD PRIMARY KEY (id)")
                db.settle("t")
                tracemalloc.start()
                result = client.run(
                    db.url, f"UPDATE t SET v = 1 WHERE id <= {rows // 2}; DELETE FROM t WHERE id > {rows // 2}"
                )
                assert result.steps[0].plan.rows == rows and client.undo(result.saga_id).state == "rolled_back"
                found.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()
                assert db.row("SELECT count(*), sum(v) FROM t") == (rows, 0)
            peaks[engine] = found[1:]
    return {"sizes": sizes, "peaks": peaks}


def sections(result: dict) -> dict[str, str]:
    rows = [
        [TITLES[engine], *(marked(f"{peak / 2**20:.1f} MiB", peak < peaks[0] + 2**20) for peak in peaks)]
        for engine, peaks in result["peaks"].items()
    ]
    return {"memory": table(["Rows changed", *(f"{size:,}" for size in result["sizes"])], rows)}
