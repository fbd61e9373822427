"""What a window and capture triggers cost a Postgres server, in CPU time."""

from __future__ import annotations

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import psutil

from airflow_rollback_provider import RollbackClient, Slice
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.saga import SagaSpec
from tests.benchmarks.databases import database
from tests.benchmarks.page import seconds, table

KINDS = {"Window": False, "Capture triggers": True}


def measure(quick: bool) -> dict:
    rows = 1000 if quick else 100_000
    where = f"id <= {rows // 10}"
    change = f"UPDATE big SET n = n + 1 WHERE {where}"
    spent: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with database("postgres") as db:
        db.run(
            "CREATE TABLE big (id bigint PRIMARY KEY, day date, n int, note text)",
            f"INSERT INTO big SELECT i, current_date, i, md5(i::text) FROM generate_series(1, {rows}) i",
        )
        db.settle("big")
        with db.connect() as connection:
            server = psutil.Process(connection.info.backend_pid).parent()

        def so_far() -> float:
            """By the server's connections that have ended."""
            time.sleep(0.05 if quick else 0.4)
            return sum(server.cpu_times()[2:4])

        @contextmanager
        def measuring(phase: str, kind: str) -> Iterator[None]:
            start = so_far()
            yield
            spent[phase][kind].append(so_far() - start)

        client = RollbackClient(db.ledger)
        for kind, triggers in KINDS.items():
            work = Protected(Target(url=db.url), [Slice("big", where)], True, triggers)
            for _ in range(1 if quick else 5):
                saga_id = client.begin(SagaSpec("dana")).id
                with measuring("Before the task", kind):
                    turn = client.enter(saga_id, OutsideStep(name="tool", token=secrets.token_hex(8), work=work))
                with measuring("The task's `UPDATE`", kind):
                    db.run(change)  # the step's tag is in the environment
                with measuring("After the task", kind):
                    plan = turn.finish().plan
                assert (plan.rows, plan.attribution) == (rows // 10, "exact" if triggers else "window"), plan
                with measuring("The same `UPDATE` by an untagged connection", kind):
                    db.run(change)
    return {"rows": rows, "phases": {phase: [median(by[kind]) for kind in KINDS] for phase, by in spent.items()}}


def sections(result: dict) -> dict[str, str]:
    title = f"Server CPU, updating {result['rows'] // 10:,} rows of {result['rows']:,}"
    rows = [[phase, *map(seconds, figures)] for phase, figures in result["phases"].items()]
    return {"windows": table([title, *KINDS], rows)}
