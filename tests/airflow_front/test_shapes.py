"""Branches, mapped groups and sagas inside sagas."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL


@pytest.mark.parametrize(("choice", "changed"), [("a", {1: 11}), ("elsewhere", {})])
def test_branches_on_both_sides_of_the_border_choose_as_they_did(dags, warehouse, choice, changed):
    run = run_dag(
        dags.write(f"""
            outer = task.branch(lambda: {choice!r}, task_id="outer")()
            report = EmptyOperator(task_id="report")
            with SagaTaskGroup("s", owner="dana", prefix_group_id=False):
                a, b, c = add("a", 1), add("b", 2), add("c", 3, amount=0)
                a >> task.branch(lambda: "c", task_id="inner")() >> [c, report]
            outer >> [a, b, EmptyOperator(task_id="elsewhere")]
        """)
    )
    assert (run.state, warehouse.amounts(), run.tasks["report"]) == ("success", ORIGINAL | changed, "skipped")
    assert [saga.state for saga in run.sagas] == ["committed"] * len(changed)


def test_an_inner_saga_in_a_mapped_group_joins_the_outer_one(dags, warehouse):
    run = run_dag(
        dags.write("""
            @task_group
            def each(sql):
                with SagaTaskGroup("inner", owner="lee"):
                    stock("a", sql) >> add("b", 8)

            with SagaTaskGroup("s", owner="dana"):
                each.expand(sql=[f"DELETE FROM raw.orders WHERE id = {n}" for n in (1, 2)]) >> broken()
        """)
    )
    [saga] = run.sagas
    assert (saga.state, len(saga.applied), warehouse.amounts()) == ("rolled_back", 4, ORIGINAL)
    assert [name for name in run.tasks if name.endswith("begin")] == ["s.begin"]


def test_an_inner_sagas_checks_judge_its_own_steps(dags, warehouse):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana", on_check_failure="rollback"):
            blank = stock("blank", "UPDATE raw.orders SET amount = NULL WHERE id = 1")
            with SagaTaskGroup("inner", owner="lee", checks=[NO_NULLS]) as inner:
                reload()
            blank >> inner
    """)
    assert (run_dag(dag, BAD_DAY).saga.state, warehouse.amounts()) == ("rolled_back", ORIGINAL)
    assert (run_dag(dag).saga.state, warehouse.amounts()[1]) == ("committed", None)


def test_a_released_saga_is_passed_over_once(dags, warehouse):
    run = run_dag(
        dags.write("""
            from airflow.providers.common.sql.operators.sql import SQLCheckOperator
            with SagaTaskGroup("s", owner="dana") as saga:
                check = SQLCheckOperator(task_id="check", conn_id="warehouse", sql="SELECT 0")
                add("a", 1) >> check >> stock("b", "DELETE FROM raw.orders")
            saga >> EmptyOperator(task_id="down")
        """)
    )
    client = RollbackClient()
    client.keep(run.saga.id, "the check is wrong")
    client.release(run.saga.id)
    run.clear("s.begin")
    assert (run.state, run.tasks["down"], warehouse.amounts()) == ("success", "success", ORIGINAL | {1: 11})
    run.clear("s.begin")
    assert [saga.state for saga in run.sagas] == ["held", "kept"]


def test_a_worker_with_another_ledger_changes_nothing(dags, warehouse, tmp_path):
    run = run_dag(
        dags.write(f"""
            import os
            with SagaTaskGroup("s", owner="dana") as saga:
                other = {str(tmp_path / "other")!r}
                move = task(lambda: os.environ.update(AIRFLOW__ROLLBACK__LEDGER_URL=other), task_id="move")
                saga.read_only(move()) >> add("a", 1)
        """)
    )
    assert (run.state, run.tasks["s.a"], warehouse.amounts()) == ("failed", "failed", ORIGINAL)


def test_the_default_ledger_is_refused_where_workers_would_each_have_one(dags, warehouse, monkeypatch):
    monkeypatch.delenv("AIRFLOW__ROLLBACK__LEDGER_URL")
    run = run_dag(
        dags.write("""
            # Set late, since Airflow parses no DAG that names an executor which it lacks.
            move = lambda context: setattr(a, "executor", "CeleryExecutor")
            with SagaTaskGroup("s", owner="dana", undo_args={"pre_execute": move}):
                a = add("a", 1)
        """)
    )
    assert (run.state, run.tasks["s.begin"], run.sagas, warehouse.amounts()) == ("failed", "failed", [], ORIGINAL)


@pytest.mark.parametrize(
    ("steps", "changed"),
    [
        ("[full, delta] >> add('a', 1, trigger_rule='none_failed_min_one_success')", {1: 11}),
        ("full >> add('a', 1); delta >> add('b', 2)", {1: 11}),
        ("delta >> add('a', 1); [full, delta] >> add('b', 2)", {}),
    ],
)
def test_a_saga_begins_whenever_one_of_its_first_tasks_would_run(dags, warehouse, steps, changed):
    run = run_dag(
        dags.write(f"""
            full, delta = EmptyOperator(task_id="full"), EmptyOperator(task_id="delta")
            task.branch(lambda: "full", task_id="pick")() >> [full, delta]
            with SagaTaskGroup("s", owner="dana"):
                {steps}
        """)
    )
    assert (run.state, warehouse.amounts(), len(run.sagas)) == ("success", ORIGINAL | changed, len(changed))


@pytest.mark.parametrize(
    "gate",
    [
        "task.sensor(lambda: False, task_id='gate', soft_fail=True, timeout=0)()",
        "task.short_circuit(lambda: False, task_id='gate')()",
    ],
)
def test_a_shut_gate_skips_what_follows_and_pages_nobody(dags, warehouse, mailbox, gate):
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana") as saga:
                {gate} >> add("a", 1)
            saga >> EmptyOperator(task_id="down")
        """)
    )
    assert (run.state, run.tasks["down"], warehouse.amounts(), mailbox.mails) == ("success", "skipped", ORIGINAL, [])
