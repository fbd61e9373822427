"""What no task of the run is left to settle, and who is told until when."""

from __future__ import annotations

from contextlib import closing
from datetime import UTC, datetime, timedelta

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.ledger import Ledger
from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.judging import CLEAN, LIVE, assert_rolled_back
from tests.scheduler.waiting import eventually

STALLING = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> add("b", 2, stalls=True)
    saga >> publish()
"""
HELD = """
    with SagaTaskGroup("s", owner="dana", on_failure="escalate"):
        add("a", 1, post_execute=fail)
"""


def test_dagrun_timeout_in_mid_step_is_settled_by_the_sweeper_which_spares_a_live_run(scene):
    run = scene.start(STALLING, "dagrun_timeout=timedelta(hours=1)")
    scene.stalls()
    scene.sweep()
    assert (scene.states, len(scene.stalled()), scene.mails) == (["running"], 1, [])

    run.age("1 hour")
    assert (run.ends(), run.tasks["s.settle"], scene.states) == ("failed", "skipped", ["running"])
    scene.sweeps_until_settled()
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()

    sweeper = scene.cluster.api("GET", "dags/rollback_sweeper")
    assert (sweeper["is_paused"], sweeper["timetable_summary"]) == (False, "0:05:00")


def test_a_deleted_run_is_settled_by_the_sweep_command(scene):
    run = scene.start(STALLING, "dagrun_timeout=timedelta(hours=1)")
    scene.stalls()
    run.age("1 hour")  # Airflow deletes no run that is running
    run.ends()
    run.delete()
    scene.sweeps_until_settled(lambda: scene.command("airflow-rollback", "sweep"))
    assert (scene.states, scene.amounts(), scene.told, scene.stalled()) == (["rolled_back"], ORIGINAL, [CLEAN], [])


def test_teardowns_that_are_all_killed_leave_the_saga_to_the_sweeper(scene):
    run = scene.start("""
        def kill_teardowns(context):
            if context["task"].is_teardown:
                os.kill(os.getpid(), signal.SIGKILL)

        with SagaTaskGroup("s", owner="dana", undo_args={"pre_execute": kill_teardowns, "retries": 0}):
            add("a", 1, post_execute=fail)
    """)
    assert (run.ends(), run.tasks["s.undo_a"], run.tasks["s.settle"]) == ("failed", "failed", "failed")
    scene.sweeps_until_settled()
    eventually(lambda: scene.mails, "the owner to be told")  # perhaps by `settle`'s callback, in the DAG processor
    assert_rolled_back(scene, run, undone=["s.a"])


def test_a_held_saga_pages_again_until_it_is_acknowledged(scene):
    scene.settings["remind_minutes"] = 0.001
    run = scene.start(HELD, user="tom")
    assert (run.ends(), scene.states, scene.told) == ("failed", ["held"], [LIVE] * 2)
    assert sorted(mail.to for mail in scene.mails) == [["dana@example.com"], ["tom@example.com"]]

    scene.sweep()
    reminders = scene.mails[2:]
    assert ["dana@example.com"] in [mail.to for mail in reminders]
    assert all(mail.subject.startswith("Reminder") for mail in reminders)

    scene.command("airflow-rollback", "ack", scene.saga.id)
    scene.sweep()
    assert (scene.mails[2:], scene.states, scene.amounts()) == (reminders, ["held"], ORIGINAL | {1: 11})


def test_the_sweeper_delivers_what_the_mail_server_refused(scene):
    scene.mailbox.refusals = float("inf")
    run = scene.start(HELD)
    assert (run.ends(), scene.states, scene.mails) == ("failed", ["held"], [])
    scene.mailbox.refusals = 0
    scene.sweep()
    assert scene.told == [LIVE]


def test_the_sweep_command_knows_a_dead_run_command_from_a_live_one(scene):
    sql = "UPDATE raw.orders SET amount = 0 FROM stall()"
    process = scene.spawn("airflow-rollback", "run", "--conn-id", scene.name, "--sql", sql, "--owner", "dana")
    scene.stalls()
    scene.command("airflow-rollback", "sweep")
    assert (scene.states, len(scene.stalled())) == (["running"], 1)
    process.kill()
    scene.sweeps_until_settled(lambda: scene.command("airflow-rollback", "sweep"))
    assert (scene.states, scene.stalled(), scene.amounts()) == (["refused"], [], ORIGINAL)


def test_the_sweeper_warns_before_an_undo_expires_and_prunes_after(scene):
    past = Ledger(scene.settings["ledger_url"], clock=lambda: datetime.now(UTC) - timedelta(days=29))
    with closing(past):
        RollbackClient(past, actor="dana").run(scene.warehouse.url, "UPDATE raw.orders SET amount = 0 WHERE id = 1")
    run = scene.start('with SagaTaskGroup("s", owner="dana", retention_days=0): add("a", 2)')
    assert run.ends() == "success"
    scene.sweep()
    [warning], (expiring, expired) = scene.mails, scene.sagas
    assert warning.subject.startswith(f"The undo of saga {expiring.id} expires")
    assert (expiring.pruned, expired.pruned) == (False, True)
