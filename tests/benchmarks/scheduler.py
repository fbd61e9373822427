"""What a saga adds to a DAG run's wall time, on a real scheduler whose tasks do their own imports."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.page import seconds, table
from tests.scheduler.cluster import running_cluster
from tests.scheduler.scene import Scene
from tests.support.postgres import running_postgres

SOURCE = """
from airflow.sdk import DAG, TaskGroup, chain
{imports}
with DAG({dag_id!r}), {group}:
    chain(*({operator}(task_id=f"step_{{n}}", conn_id={conn_id!r}, sql=sql) for n, sql in enumerate({statements!r})))
"""
KINDS = {
    "stock": {
        "imports": "from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator",
        "group": 'TaskGroup("s")',
        "operator": "SQLExecuteQueryOperator",
    },
    "saga": {
        "imports": "from airflow_rollback_provider import SagaTaskGroup, SqlChangeOperator",
        "group": 'SagaTaskGroup("s", owner="dana")',
        "operator": "SqlChangeOperator",
    },
}
GOOD = "UPDATE raw.orders SET amount = amount + 1 WHERE id = 1"
BAD = "UPDATE raw.orders SET amount = amount / 0 WHERE id = 1"
PARTS = {"step": "Steps", "own": "`begin`, `approve`, `commit`, `settle`", "undo": "Undo tasks"}
RUN = "SELECT start_date, end_date FROM dag_run WHERE (dag_id, run_id) = (%s, %s)"
WORKED = """SELECT task_id, end_date FROM task_instance
    WHERE (dag_id, run_id) = (%s, %s) AND try_number > 0 ORDER BY end_date"""


def install(scene: Scene, kind: str, statements: list[str]) -> str:
    dag_id = f"{kind}_{len(statements)}_{statements.count(BAD)}"
    scene.install(dag_id, SOURCE.format(dag_id=dag_id, conn_id=scene.name, statements=statements, **KINDS[kind]))
    return dag_id


def timed_run(scene: Scene, dag_id: str, ending: str, added: int) -> dict:
    """Each task that reached a worker is charged with the time since the one before it ended."""
    amount = scene.amounts()[1]
    run = scene.trigger(dag_id, None)
    assert (run.ends(), scene.amounts()[1]) == (ending, amount + added), scene.report()
    [(start, end)] = scene.cluster.peek(RUN, dag_id, run.run_id)
    found = {"total": (end - start).total_seconds()} | {part: [] for part in PARTS}
    for task_id, ended in scene.cluster.peek(WORKED, dag_id, run.run_id):
        part = task_id.removeprefix("s.").partition("_")[0]
        found[part if part in PARTS else "own"].append((ended - start).total_seconds())
        start = ended
    return found


def measure(quick: bool) -> dict:
    works = [[GOOD] * 2] if quick else [[GOOD], [GOOD] * 5, [GOOD] * 10, [GOOD, BAD, *[GOOD] * 8]]
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rollback-bench-")), "home")
        home.mkdir()
        postgres = stack.enter_context(running_postgres())
        cluster = stack.enter_context(running_cluster(home, postgres, None, preload=False))
        scene = Scene("bench", cluster, postgres, stack, "postgres")
        dags = [{kind: install(scene, kind, statements) for kind in KINDS} for statements in works]
        # The first run also makes the ledger's tables and the store, and warms the API server.
        timed_run(scene, dags[0]["saga"], "success", len(works[0]))
        cases = []
        for statements, ids in zip(works, dags, strict=True):
            fails = BAD in statements
            ending, done = ("failed", statements.index(BAD)) if fails else ("success", len(statements))
            stock = timed_run(scene, ids["stock"], ending, done)
            saga = timed_run(scene, ids["saga"], ending, 0 if fails else done)
            cases.append({"steps": len(statements), "fails_at": done + 1 if fails else 0, "stock": stock, "saga": saga})
        scene.check_the_end()
    return {"cases": cases}


def sections(result: dict) -> dict[str, str]:
    rows = []
    for case in result["cases"]:
        stock, saga = case["stock"], case["saga"]
        work = f"{case['steps']} step{'s' * (case['steps'] > 1)}"
        work += f", of which step {case['fails_at']} fails" * bool(case["fails_at"])
        parts = [f"{seconds(sum(saga[part]))} in {len(saga[part])}" if saga[part] else "none runs" for part in PARTS]
        rows.append([work, *map(seconds, (stock["total"], saga["total"], saga["total"] - stock["total"])), *parts])
    return {"scheduler": table(["DAG run", "Stock", "Saga", "Added", *PARTS.values()], rows)}
