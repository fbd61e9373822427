"""The two DAGs, and the sweep's view of Airflow's database, in real runs."""

from __future__ import annotations

import shutil

import pytest

from airflow_rollback_provider import EscalateWithUndo, RollbackClient
from tests.airflow_front.runs import EXAMPLES, Run, run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, SPOILED

ABANDONED = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> saga.read_only(task(lambda: 1 / 0, task_id="dies")())
"""
TWO_SAGAS = """
    with SagaTaskGroup("first", owner="dana") as first:
        add("a", 1)
    with SagaTaskGroup("s", owner="dana") as saga:
        reload(checks=[NO_NULLS])
    first >> saga >> EmptyOperator(task_id="publish")
"""


@pytest.fixture
def shipped(dags):
    from airflow_rollback_provider.hooks.dag_files import dag_bag

    bag = dag_bag(shutil.copy(EXAMPLES / "rollback_dags.py", dags.folder))
    assert not bag.import_errors
    return bag.dags


def abandon(dags) -> Run:
    dag = dags.write(ABANDONED)
    run = Run(dag, dag.test(mark_success_pattern=r"s\.(undo_a|settle)").run_id)
    assert (run.state, run.saga.state) == ("failed", "running")
    return run


def decide(shipped, saga_id: str, **form) -> Run:
    return run_dag(shipped["rollback_undo"], None, saga_id=saga_id, **form)


def change_run(run: Run, state: str | None) -> None:
    """`None` deletes it."""
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    with create_session(scoped=False) as session:
        record = session.query(DagRun).filter_by(dag_id=run.dag.dag_id, run_id=run.run_id).one()
        record.set_state(state) if state else session.delete(record)


def test_each_dag_belongs_to_the_file_that_imports_it(tmp_path):
    from airflow_rollback_provider.hooks.dag_files import dag_bag

    for name in ("rollback_sweeper", "rollback_undo"):
        (tmp_path / f"{name}.py").write_text(f"from airflow_rollback_provider.dags import {name}\n")
    bag = dag_bag(tmp_path)
    assert not bag.import_errors
    assert {name: dag.fileloc for name, dag in bag.dags.items()} == {
        name: str(tmp_path / f"{name}.py") for name in ("rollback_sweeper", "rollback_undo")
    }


@pytest.mark.slow
def test_the_sweeper_settles_the_sagas_of_failed_and_deleted_runs_only(dags, shipped, warehouse, world, pager):
    failed = abandon(dags)
    deleted = world.abandon(2, dag_id=failed.dag.dag_id)
    change_run(failed, "queued")
    run = run_dag(shipped["rollback_sweeper"], None)
    assert (run.state, world.state(deleted), failed.saga.state) == ("success", "rolled_back", "running")
    assert warehouse.amounts() == ORIGINAL | {1: 11}
    change_run(failed, "failed")
    assert run_dag(shipped["rollback_sweeper"], None).state == "success"
    assert (failed.saga.state, warehouse.amounts()) == ("rolled_back", ORIGINAL)
    assert [page.saga_id for page in pager.pages] == [deleted, failed.saga.id]
    assert "its DAG run was deleted" in pager.pages[0].text


@pytest.mark.slow
def test_the_command_believes_that_a_run_is_gone_only_of_its_own_airflow(dags, world, pager, cli, monkeypatch):
    dag = dags.write('EmptyOperator(task_id="only")')
    run = run_dag(dag)
    ours, foreign = world.abandon(1, dag_id=dag.dag_id, run_id=run.run_id), world.abandon(2, dag_id="elsewhere")
    change_run(run, "running")
    ran = cli("sweep", "--json")
    assert (ran.status, ran.code, list(ran.json["failed"]), list(ran.json["running"])) == (
        1,
        "RB509",
        [foreign],
        [ours],
    )
    change_run(run, None)
    with monkeypatch.context() as other:
        other.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", cli.ledger + ".other")
        assert cli("sweep", "--json").json["settled"] == []
    assert [each["saga_id"] for each in cli("sweep", "--json").json["settled"]] == [ours]
    assert world.warehouse.amounts() == ORIGINAL | {2: 21}


@pytest.mark.slow
def test_the_undo_dag_previews_fails_on_a_conflict_and_records_who_decided(shipped, world, warehouse, capfd):
    saga_id = world.commit(1, 1, 2)
    assert decide(shipped, saga_id, dry_run=True).state == "success"
    assert f"Saga {saga_id} would be rolled_back" in "".join(capfd.readouterr())
    warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 2")
    assert decide(shipped, saga_id).state == "failed"
    assert (world.state(saga_id), warehouse.amounts()) == ("committed", ORIGINAL | {1: 11, 2: 99})
    assert decide(shipped, saga_id, on_conflict="overwrite", reason="{{ wrong }} day").state == "success"
    assert (world.state(saga_id), warehouse.amounts()) == ("rolled_back", ORIGINAL)
    intent = [event for event in world.client.saga(saga_id).events if event.action == "undo.intended"][-1]
    assert (intent.actor, intent.tool, intent.arguments["reason"]) == ("dag_test", "rollback_undo", "{{ wrong }} day")


@pytest.mark.slow
def test_the_undo_dag_refuses_before_any_change_what_it_could_not_finish(shipped, world, warehouse):
    saga_id = world.hold(1)  # of a run that Airflow does not have
    forms = [{"action": "undo_and_rerun"}, {"action": "keep"}, {"dryrun": True}]
    assert [decide(shipped, saga_id, **form).state for form in forms] == ["failed"] * 3
    assert (world.state(saga_id), warehouse.amounts()) == ("held", ORIGINAL | {1: 11})
    assert decide(shipped, saga_id, action="ack").state == "success"
    assert world.actions(saga_id)[-1] == "escalation.acknowledged"


@pytest.mark.slow
def test_keeping_lets_downstream_run_and_applies_nothing_twice(dags, shipped, warehouse):
    run = run_dag(dags.write(TWO_SAGAS), BAD_DAY)
    assert (run.state, run.saga.state) == ("failed", "held")
    assert decide(shipped, run.saga.id, action="keep_and_continue", reason="known gap").state == "success"
    assert run.state == "queued"
    run._go_on()
    assert (run.state, run.tasks["publish"], warehouse.amounts()) == ("success", "success", SPOILED | {1: 11})
    assert [saga.state for saga in run.sagas] == ["kept", "committed"]


@pytest.mark.slow
def test_undo_and_rerun_runs_that_saga_again_and_no_other(dags, shipped, warehouse):
    run = run_dag(dags.write(TWO_SAGAS), BAD_DAY)
    held = run.saga.id
    warehouse.run("UPDATE landing.orders SET amount = 5 WHERE amount IS NULL")
    assert decide(shipped, held, action="undo_and_rerun").state == "success"
    assert warehouse.amounts() == ORIGINAL | {1: 11}
    run._go_on()
    assert (run.state, warehouse.amounts()) == ("success", SPOILED | {1: 11, 7: 5, 9: 5})
    assert [saga.state for saga in run.sagas] == ["committed", "rolled_back", "committed"]
    assert (decide(shipped, held, action="undo_and_rerun").state, run.state) == ("failed", "success")


@pytest.mark.slow
def test_the_owner_is_told_when_settle_finds_another_ledger(dags, warehouse, pager, tmp_path):
    body = f"""
    def move():
        import os
        os.environ["AIRFLOW__ROLLBACK__LEDGER_URL"] = {str(tmp_path / "other.db")!r}

    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> saga.read_only(task(move)())
    """
    client = RollbackClient()
    run = run_dag(dags.write(body))
    [saga], [page] = client.sagas(), pager.pages
    assert (run.state, saga.state) == ("failed", "running")
    assert page.subject.startswith("BAD DATA MAY BE LIVE") and f"began saga {saga.id}" in page.text


@pytest.mark.slow
def test_a_failed_run_that_began_no_saga_pages_nobody(dags, pager):
    dag = dags.write('with SagaTaskGroup("s", owner="dana"): add("a", 1)')
    EscalateWithUndo()({"dag": dag, "run_id": "r1", "reason": "task_failure"})
    assert pager.pages == []
