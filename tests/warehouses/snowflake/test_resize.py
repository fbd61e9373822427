"""`WarehouseResizeOperator`, on responses shaped as Snowflake documents them."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import RollbackClient, RollbackError, WarehouseResizeOperator
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outside import OutsideStep
from airflow_rollback_provider.core.saga import TargetRef
from airflow_rollback_provider.effects import warehouse_size
from airflow_rollback_provider.testing import answering
from airflow_rollback_provider.testing.trial import code_of
from tests.airflow_front.runs import run_dag
from tests.support.warehouses.snowflake_shim import NO_PRIVILEGE
from tests.warehouses.snowflake.account import dag_of

UP = 'WarehouseResizeOperator(task_id="up", conn_id=CONN, warehouse="load_wh", size="{{ \'2X-Large\' }}")'


@pytest.fixture
def resized(snowflake_trial, sizes):
    """A committed saga that took LOAD_WH from Small to Large."""
    trial = snowflake_trial
    source, saga_id = trial.client.targets.resolve(trial.db.target), trial.begin()
    target = TargetRef(source.engine, source.location, "", trial.db.conn_id)
    effect = warehouse_size.effect_of(warehouse_size.find(source, "load_wh"), "LARGE", target)
    turn = trial.client.enter(saga_id, OutsideStep("up", "token", lambda _: effect))
    warehouse_size.resize(source, "LOAD_WH", "LARGE")
    turn.finish()
    trial.client.commit(saga_id)
    return saga_id


def test_a_failure_restores_the_size_and_confirms_it(dags, snowflake, sizes, mailbox):
    run = run_dag(dag_of(dags, f'with SagaTaskGroup("s", owner="dana"):\n    {UP} >> fails()'))
    assert (run.saga.state, run.tasks["s.undo_up"]) == ("rolled_back", "success")
    assert sizes.now == {"LOAD1WH": "6X-Large", "LOAD_WH": "Small"}
    assert [text.partition(" = ")[2] for text in snowflake.shim.sent("^ALTER WAREHOUSE")] == [
        "XXLARGE WAIT_FOR_COMPLETION = TRUE",
        "SMALL",
    ]
    assert "the resize of warehouse LOAD_WH from SMALL to XXLARGE (undone)" in mailbox.mails[0].text


def test_scaling_back_follows_a_commit_and_leaves_the_undo_nothing_to_do(dags, snowflake, sizes):
    run = run_dag(dag_of(dags, f'with SagaTaskGroup("s", owner="dana"):\n    up = {UP}\nup.scale_back()'))
    assert (run.state, run.saga.state, run.tasks["s_up_back"]) == ("success", "committed", "success")
    assert sizes.now["LOAD_WH"] == "Small"
    assert RollbackClient().undo(run.saga.id).state == "rolled_back"
    assert len(snowflake.shim.sent("^ALTER WAREHOUSE")) == 2


@pytest.mark.policy
def test_the_playbook_that_scales_compute_is_spend_and_scales_back(dags, snowflake, sizes):
    body = """from airflow_rollback_provider import playbooks
work = Playbook("work", lambda saga: EmptyOperator(task_id="heavy"))
playbooks.scale_compute(conn_id=CONN, warehouse="load_wh", size="LARGE", then=work).saga(owner="dana", level="L2")"""
    with answering("approve") as plans:
        run = run_dag(dag_of(dags, body))
    assert (run.state, plans[0].intents[0].consequences, sizes.now["LOAD_WH"]) == (
        "success",
        ("severe", "spend"),
        "Small",
    )
    assert [text.split(" = ")[1].split()[0] for text in snowflake.shim.sent("^ALTER WAREHOUSE")] == ["LARGE", "SMALL"]


@pytest.mark.slow
def test_scaling_back_follows_a_held_saga_and_the_run_still_fails(dags, snowflake, sizes):
    body = f'with SagaTaskGroup("s", owner="dana", on_failure="escalate"):\n    up = {UP}\n    up >> fails()'
    run = run_dag(dag_of(dags, f"{body}\nup.scale_back()"))
    assert (run.state, run.saga.state, sizes.now["LOAD_WH"]) == ("failed", "held", "Small")


def test_someone_elses_resize_is_a_conflict_until_a_person_overwrites_it(snowflake_trial, sizes, resized):
    sizes.now["LOAD_WH"] = "Medium"
    for dry_run in (True, False):
        result = snowflake_trial.client.undo(resized, dry_run=dry_run)
        assert (result.state, code_of(result), result.conflicts) == ("committed", Code.CONFLICT, 1)
    assert sizes.now["LOAD_WH"] == "Medium"
    snowflake_trial.undo(resized, "overwrite")
    assert sizes.now["LOAD_WH"] == "Small"


def test_the_command_undoes_it_once_with_only_a_url(snowflake_trial, sizes, resized, cli, monkeypatch):
    monkeypatch.delenv("AIRFLOW_CONN_SNOWFLAKE_TEST")
    sizes.now["LOAD_WH"] = "Medium"
    refused = cli("undo", resized, "--dry-run", "--sample", "--db", snowflake_trial.db.url)
    assert (refused.status, "Someone else has resized LOAD_WH to MEDIUM" in refused.out) == (3, True)
    sizes.now["LOAD_WH"] = "Large"
    assert "LOAD_WH from SMALL to LARGE" in cli("show", resized).out
    assert cli("undo", resized, "--dry-run", "--db", snowflake_trial.db.url).status == 0
    assert sizes.now["LOAD_WH"] == "Large"
    assert cli("undo", resized, "--db", snowflake_trial.db.url).status == 0
    assert sizes.now["LOAD_WH"] == "Small"
    sizes.now["LOAD_WH"] = "Large"
    assert cli("undo", resized, "--db", snowflake_trial.db.url).status == 0
    assert sizes.now["LOAD_WH"] == "Large"


def test_an_undo_that_did_not_take_is_not_called_rolled_back(snowflake_trial, sizes, resized):
    client, shim = snowflake_trial.client, snowflake_trial.db.shim
    sizes.made = sizes.made.replace(year=2025)
    assert code_of(client.undo(resized)) == Code.WRONG_TARGET
    sizes.made = sizes.made.replace(year=2024)
    shim.fail("^ALTER WAREHOUSE", NO_PRIVILEGE)
    assert code_of(client.undo(resized)) == Code.NO_PRIVILEGE
    shim.on("^ALTER WAREHOUSE", lambda call: call.rows(["status"], [("Statement executed successfully.",)]), times=1)
    result = client.undo(resized)
    assert (result.state, code_of(result), sizes.now["LOAD_WH"]) == ("undo_incomplete", Code.UNCONFIRMED, "Large")
    snowflake_trial.undo(resized)


@pytest.mark.snowflake
def test_a_size_that_is_none_is_refused_when_the_dag_is_parsed():
    with pytest.raises(RollbackError, match="not a warehouse size"):
        WarehouseResizeOperator(task_id="up", conn_id="c", warehouse="w", size="LARGE; DROP")
