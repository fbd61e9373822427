"""What batches cost in all, and how much shorter they make the longest transaction."""

from __future__ import annotations

import time
from contextlib import contextmanager
from unittest.mock import patch

from airflow_rollback_provider import Batch, RollbackClient
from airflow_rollback_provider.backends.rows.session import Session
from tests.benchmarks.cost import TITLES
from tests.benchmarks.databases import database
from tests.benchmarks.page import seconds, table
from tests.benchmarks.tables import Table


def measure(quick: bool) -> dict:
    rows, cases = 1_000 if quick else 500_000, []
    for engine in TITLES:
        with database(engine) as db:
            orders, client = Table(db, "sequential", rows).create(), RollbackClient(db.ledger)
            before = orders.fingerprint()
            for batch in (None, Batch("id", rows // 50)):
                db.settle(orders.name)
                with _timing() as change:
                    result = client.run(db.url, orders.update_all(0).ours, batch=batch)
                with _timing() as undo:
                    undone = client.undo(result.saga_id)
                assert (result.state, undone.state, orders.fingerprint()) == ("committed", "rolled_back", before)
                cases.append({"engine": engine, "size": batch and batch.size, "times": [*change, *undo]})
    return {"rows": rows, "cases": cases}


@contextmanager
def _timing():
    """Afterwards the list holds the longest transaction's seconds, and the whole block's."""
    found, untimed = [0.0], Session.transaction

    @contextmanager
    def transaction(*arguments, **options):
        began = time.perf_counter()
        with untimed(*arguments, **options):
            yield
        found[0] = max(found[0], time.perf_counter() - began)

    began = time.perf_counter()
    with patch.object(Session, "transaction", transaction):
        yield found
    found.append(time.perf_counter() - began)


def sections(result: dict) -> dict[str, str]:
    headers = [
        f"{result['rows']:,} rows",
        "Change: longest transaction",
        "In all",
        "Undo: longest transaction",
        "In all",
    ]
    rows = []
    for case in result["cases"]:
        how = f"batches of {case['size']:,}" if case["size"] else "in one piece"
        rows.append([f"{TITLES[case['engine']]}, {how}", *map(seconds, case["times"])])
    return {"batches": table(headers, rows)}
