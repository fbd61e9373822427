"""An undo task that has nothing to do is skipped without a worker, and runs again once it is cleared."""

from __future__ import annotations

from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL

LATE = 'SqlChangeOperator(task_id="late", conn_id="warehouse", sql="UPDATE raw.late SET n = n + 1")'


def undos(run) -> dict[str, tuple[str, int]]:
    """Each one's state, and how often it has reached a worker."""
    found = {name: state for name, state in run.tasks.items() if name.startswith("s.undo_")}
    return {name.removeprefix("s.undo_"): (state, run.tries(name)) for name, state in found.items()}


def test_none_runs_after_a_commit_and_a_cleared_run_that_fails_is_still_undone(dags, warehouse):
    warehouse.run("CREATE TABLE raw.late AS SELECT 0 AS n")
    run = run_dag(dags.write(f"\nwith SagaTaskGroup('s', owner='dana'):\n    add('a', 1) >> {LATE}"))
    assert undos(run) == {"a": ("skipped", 0), "late": ("skipped", 0)}
    assert (run.state, run.xcom("s.commit"), run.xcom("s.settle")) == ("success", run.saga.id, run.saga.id)

    warehouse.run("DROP TABLE raw.late")
    run.clear("s.a")
    assert undos(run) == {"a": ("success", 1), "late": ("skipped", 1)}
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL | {1: 11})


def test_after_a_failure_the_first_skips_those_of_the_steps_that_never_started(dags, warehouse):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana"):
            def pass_by(_):
                from airflow_rollback_provider.operators.failures import AirflowSkipException
                raise AirflowSkipException
            first = add("a", 1) >> add("idle", 2, pre_execute=pass_by) >> add("b", 3, trigger_rule="none_failed")
            first >> add("c", 4, pre_execute=lambda _: 1 / 0) >> add("d", 5) >> add("e", 7)
    """)
    run = run_dag(dag)
    assert undos(run) == {
        "e": ("skipped", 1),
        "d": ("skipped", 0),
        "c": ("skipped", 0),
        "b": ("success", 1),
        "idle": ("skipped", 1),  # or undo_a would not wait for undo_b
        "a": ("success", 1),
    }
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)


def test_they_run_in_turn_if_airflow_will_not_skip_them(dags, warehouse, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("The API server is away.")

    monkeypatch.setattr("airflow.sdk.execution_time.comms.SkipDownstreamTasks", refuse)
    run = run_dag(dags.write("\nwith SagaTaskGroup('s', owner='dana'):\n    add('a', 1)"))
    assert (run.state, run.tries("s.commit"), undos(run)) == ("success", 1, {"a": ("skipped", 1)})
