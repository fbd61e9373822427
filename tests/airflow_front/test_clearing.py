"""Clearing and marking tasks never makes a run green that the ledger does not bear out."""

from __future__ import annotations

from datetime import timedelta

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import Run, run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL

CHAIN = """
    with SagaTaskGroup("s", owner="dana") as saga:
        second = SqlChangeOperator(task_id="b", conn_id="warehouse", sql="UPDATE raw.late SET n = n + 1")
        add("a", 1) >> second
    saga >> EmptyOperator(task_id="down")
"""
MEND = "CREATE TABLE raw.late AS SELECT 0 AS n"
HELD = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> reload(checks=[NO_NULLS])
    saga >> EmptyOperator(task_id="down")
"""


def test_after_a_rollback_only_clearing_the_whole_saga_runs_it_again(dags, warehouse):
    run = run_dag(dags.write(CHAIN))
    warehouse.run(MEND)

    run.clear("s.b")
    assert (run.state, run.saga.state, warehouse.run("SELECT n FROM raw.late")) == ("failed", "refused", [(0,)])
    assert f"saga {run.sagas[1].id} has undone it" in run.saga.stop.cause.message

    run.mark_success("s.b")
    assert (run.state, run.tasks["down"], warehouse.amounts()) == ("failed", "upstream_failed", ORIGINAL)

    run.clear("s.begin")
    assert (run.state, run.saga.state, run.tasks["down"]) == ("success", "committed", "success")
    assert (warehouse.amounts(), warehouse.run("SELECT n FROM raw.late")) == (ORIGINAL | {1: 11}, [(1,)])


def test_a_committed_step_runs_again_only_with_its_downstream(dags, warehouse):
    warehouse.run(MEND)
    run = run_dag(dags.write(CHAIN))

    run.clear("s.b", downstream=False)
    assert (run.tasks["s.b"], [saga.state for saga in run.sagas]) == ("failed", ["committed"])
    assert warehouse.run("SELECT n FROM raw.late") == [(1,)]

    run.clear("s.b")
    assert (run.state, [saga.state for saga in run.sagas]) == ("success", ["committed", "committed"])
    assert (warehouse.amounts(), warehouse.run("SELECT n FROM raw.late")) == (ORIGINAL | {1: 11}, [(2,)])


def test_clearing_a_held_step_checks_it_again_and_repeats_nothing(dags, warehouse):
    run = run_dag(dags.write(HELD), BAD_DAY)
    warehouse.run("UPDATE raw.orders SET amount = 1 WHERE amount IS NULL")

    run.clear("s.reload", downstream=False)
    assert (run.state, run.saga.state) == ("failed", "held")

    run.clear("s.reload")
    assert (run.state, [saga.state for saga in run.sagas]) == ("success", ["committed"])
    assert warehouse.amounts() == {1: 11, 2: 20, 3: 30, 4: 40, 5: 50, 7: 1, 9: 1}


def test_marking_does_not_pass_a_failed_check_but_keeping_does(dags, warehouse):
    run = run_dag(dags.write(HELD), BAD_DAY)
    run.mark_success("s.reload")
    assert (run.state, run.saga.state, run.tasks["down"]) == ("failed", "held", "upstream_failed")

    RollbackClient().keep(run.saga.id, "the amounts come later")
    run.clear("s.commit")
    assert (run.state, run.tasks["down"], warehouse.amounts()[7]) == ("success", "success", None)


def test_a_step_that_was_marked_and_never_ran_does_not_commit(dags, warehouse):
    dag = dags.write(CHAIN)
    run = Run(dag, dag.test(mark_success_pattern=r"s\.b").run_id)
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    assert "marking does not pass it" in run.saga.stop.cause.message


def test_clearing_a_failed_undo_tries_it_again(dags, warehouse):
    run = run_dag(
        dags.write("""
            with SagaTaskGroup("s", owner="dana") as saga:
                theirs = saga.read_only(task(write)("UPDATE raw.orders SET amount = 99 WHERE id = 2"))
                add("a", 1) >> add("b", 2) >> theirs >> broken()
        """)
    )
    assert (run.saga.state, run.tasks["s.undo_b"]) == ("undo_incomplete", "failed")
    warehouse.run("UPDATE raw.orders SET amount = 21 WHERE id = 2")
    run.clear("s.undo_b")
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)


def test_marking_the_failed_step_of_a_kept_saga_lets_downstream_run(dags, warehouse):
    run = run_dag(dags.write(HELD.replace("NO_NULLS])", "NO_NULLS]) >> add('c', 3)")), BAD_DAY)
    RollbackClient().keep(run.saga.id, "the amounts come later")
    run.mark_success("s.reload")
    assert (run.state, run.tasks["down"], warehouse.amounts()[3]) == ("success", "success", 30)


def test_clearing_only_the_failed_tasks_resumes_a_held_saga(dags, warehouse, monkeypatch):
    monkeypatch.setattr("airflow_rollback_provider.operators.lifecycle._LOOK_AGAIN", timedelta(0))
    run = run_dag(dags.write(HELD), BAD_DAY)
    warehouse.run("UPDATE raw.orders SET amount = 1 WHERE amount IS NULL")
    run.clear("s.begin", only_failed=True)
    assert (run.state, run.tries("s.begin"), [saga.state for saga in run.sagas]) == ("success", 1, ["committed"])


def test_clearing_the_failed_step_of_a_kept_saga_does_not_apply_it_again(dags, warehouse):
    run = run_dag(dags.write(HELD.replace("reload(checks=[NO_NULLS])", "add('b', 2, checks=SqlCheck('SELECT 1'))")))
    RollbackClient().keep(run.saga.id, "the check is wrong")
    run.clear("s.b")
    assert (run.state, run.tasks["down"], warehouse.amounts()) == ("success", "success", ORIGINAL | {1: 11, 2: 21})
