"""Remediations, in real DAG runs."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import EXAMPLES, run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, both_engines

FEEDS = f"""
CREATE VIEW landing.feed AS SELECT * FROM landing.orders;
CREATE TABLE landing.backup AS SELECT * FROM raw.orders;
DELETE FROM raw.orders WHERE order_date = '{BAD_DAY}'
"""
MEND = """
    from airflow_rollback_provider import playbooks
    def setting(name, order, amount, **more):
        sql = f"UPDATE raw.orders SET amount = {{amount}} WHERE id = {{order}}"
        return Playbook(name, lambda saga: SqlChangeOperator(task_id="set", conn_id="warehouse", sql=sql), **more)

    def no(query, name):
        return SqlCheck("SELECT * FROM raw.orders WHERE " + query, conn_id="warehouse", name=name)

    {before}
    sound = no("id = 1 AND amount <> 99", "order 1 is 99")
    mend = RemediationTaskGroup("mend", owner="dana", checks=[sound], playbooks=[{playbooks}], {options})
    mend >> EmptyOperator(task_id="publish")
    {after}
"""
WRONG, ELSEWHERE, RIGHT = "setting('wrong', 1, 98)", "setting('elsewhere', 2, 0)", "setting('right', 1, 99)"


def mend(dags, *playbooks: str, options: str = "", before: str = "", after: str = ""):
    return run_dag(dags.write(MEND.format(playbooks=", ".join(playbooks), options=options, before=before, after=after)))


def states(run) -> dict[str, str]:
    return {saga.spec.name.removeprefix("mend."): saga.state for saga in reversed(run.sagas)}


@both_engines
def test_in_the_example_the_first_playbook_fails_its_checks_and_the_second_passes(office, dags, mailbox):
    office.path.write_text((EXAMPLES / "rollback-policy.toml").read_text())
    office.warehouse.run(FEEDS)
    broken = office.warehouse.amounts()
    run = run_dag(dags.example("remediate_orders"), BAD_DAY)
    assert states(run) == {"mend": "committed", "backfill": "rolled_back", "switch_source": "committed"}
    assert (run.state, run.tasks["publish"], office.warehouse.amounts()) == ("success", "success", ORIGINAL)
    assert (run.xcom("mend.verdict")["playbook"], mailbox.mails) == ("switch_source", [])
    assert RollbackClient().sweep().deliveries == []

    assert RollbackClient().undo(run.saga.id).state == "rolled_back"
    assert (office.warehouse.amounts(), office.warehouse.run("SELECT count(*) FROM landing.feed")) == (broken, [(5,)])


def test_it_escalates_once_with_the_failing_checks_and_every_attempt(warehouse, dags, mailbox):
    unfit = "setting('unfit', 1, 99, pre_checks=no('true', 'it is empty'))"
    run = mend(dags, unfit, WRONG, ELSEWHERE, RIGHT, options="max_attempts=2")
    assert states(run) == {"mend": "held", "unfit": "refused", "wrong": "rolled_back", "elsewhere": "rolled_back"}
    assert (run.state, run.tasks["publish"], warehouse.amounts()) == ("failed", "upstream_failed", ORIGINAL)
    [mail] = mailbox.mails
    assert mail.text.startswith("BAD DATA IS LIVE. No playbook")
    checks, attempts = mail.text.split("Failing checks:")[1].split("Attempts:")
    assert "order 1 is 99: expected no rows; observed 1 row" in checks
    assert all(f"saga {saga.id} is {saga.state}" in attempts for saga in run.sagas[:-1])
    assert "right: not tried. Because the budget of attempts (2) is used up" in attempts

    warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 1")
    run.clear("mend.verdict")
    assert (run.state, states(run)["mend"]) == ("success", "committed")


def test_it_stops_at_the_first_that_passes_and_tries_nothing_on_sound_tables(warehouse, dags):
    run = mend(dags, RIGHT, WRONG)
    assert (run.state, states(run), warehouse.amounts()[1]) == (
        "success",
        dict.fromkeys(["mend", "right"], "committed"),
        99,
    )
    again = run_dag(run.dag, BAD_DAY)
    assert (again.state, again.tasks["publish"], states(again)) == ("success", "success", {"mend": "committed"})


def test_no_playbook_follows_one_that_is_not_confirmed_undone(warehouse, dags, mailbox):
    vague = "Playbook('vague', lambda saga: saga.step(undo=print, task_id='poke')(lambda: None)())"
    run = mend(dags, vague, RIGHT)
    assert (states(run), warehouse.amounts()) == ({"mend": "held", "vague": "compensated"}, ORIGINAL)
    assert "vague is compensated" in mailbox.mails[-1].text


def test_no_step_starts_once_the_time_is_used_up(warehouse, dags, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(hours=2 * len(passed))

    passed = []
    monkeypatch.setattr("builtins.time_passes", lambda *_: passed.append(True), raising=False)
    for module in ("gate", "remediating"):
        monkeypatch.setattr(f"airflow_rollback_provider.service.{module}.datetime", Later)
    slow = "Playbook('slow', lambda saga: [add('a', 2, post_execute=time_passes), add('b', 1, 89)])"
    run = mend(dags, slow, RIGHT, options="time_budget=timedelta(hours=1)")
    assert (states(run), warehouse.amounts()) == ({"mend": "held", "slow": "rolled_back"}, ORIGINAL)
    assert run.saga.stop.cause.code == "RB609"


def test_a_migration_and_a_restarted_task_are_playbooks(warehouse, dags, tmp_path):
    before = f"""
    @task
    def load(amount):
        import pathlib
        flag = pathlib.Path({str(tmp_path / "tried")!r})
        if not flag.exists():
            flag.touch()
            raise ConnectionError
        write(f"UPDATE raw.orders SET amount = {{amount}} WHERE id = 1")
    loading = load(99)
    """
    migrate = "playbooks.apply_migration(conn_id='warehouse', sql='ALTER TABLE raw.orders ADD COLUMN c int')"
    restart = "playbooks.restart_task(loading, conn_id='warehouse', writes=Slice('raw.orders'), sole_writer=True)"
    rows = warehouse.dump()
    run = mend(dags, migrate, restart, options="trigger_rule='all_done'", before=before, after="loading >> mend")
    assert states(run) == {"mend": "committed", "apply_migration": "rolled_back", "restart_task": "committed"}
    assert (run.state, run.tasks["load"], warehouse.amounts()[1]) == ("success", "failed", 99)
    assert (RollbackClient().undo(run.saga.id).state, warehouse.dump()) == ("rolled_back", rows)


@pytest.mark.parametrize(("error", "state"), [("ValueError", "failed"), ("AirflowSkipException", "success")])
def test_what_fails_or_is_skipped_before_it_does_not_start_it(warehouse, dags, mailbox, error, state):
    before = f"from airflow.providers.common.compat.sdk import AirflowSkipException\n    def up(): raise {error}"
    run = mend(dags, RIGHT, before=before, after="task(up)() >> mend")
    assert (run.state, run.sagas, mailbox.mails, warehouse.amounts()) == (state, [], [], ORIGINAL)
    assert run.tasks["publish"] != "success"


@pytest.mark.parametrize(
    ("playbooks", "options", "said"),
    [
        ([], "", "no list of playbooks"),
        ([RIGHT, RIGHT], "", "two playbooks of one name"),
        ([RIGHT], "max_attempts=0", "cannot make 0 attempts"),
        ([RIGHT], "time_budget=60", "Give a timedelta"),
        (["Playbook('idle', lambda saga: None)"], "", "made no task"),
    ],
)
def test_a_remediation_that_makes_no_sense_is_refused_when_it_is_parsed(dags, playbooks, options, said):
    with pytest.raises(AssertionError, match=said):
        mend(dags, *playbooks, options=options)


def test_clearing_a_failed_attempt_does_not_run_it_once_another_has_passed(warehouse, dags):
    run = mend(dags, ELSEWHERE, RIGHT)
    run.clear("mend.elsewhere.set")
    assert (run.state, warehouse.amounts()) == ("success", ORIGINAL | {1: 99})


def test_checks_that_pass_on_what_a_failed_attempt_left_do_not_pass_the_remediation(warehouse, dags, mailbox):
    vague = "Playbook('vague', lambda saga: [saga.step(undo=print, task_id='poke')(fix)(), broken()])"
    run = mend(dags, vague, RIGHT, before="def fix(): write('UPDATE raw.orders SET amount = 99')")
    assert (states(run), run.tasks["publish"]) == ({"mend": "held", "vague": "compensated"}, "upstream_failed")
    assert "vague is not confirmed undone" in mailbox.mails[0].text


def test_at_l0_the_message_says_where_each_plan_is(office, dags, mailbox):
    office.rule("L0")
    run = mend(dags, RIGHT)
    assert f"airflow-rollback show {run.saga.id}" in mailbox.mails[0].text
