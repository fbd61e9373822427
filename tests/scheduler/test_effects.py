"""Python steps and irreversible tasks, whose effects are files here."""

from __future__ import annotations

import pytest

from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, SPOILED
from tests.scheduler.judging import assert_rolled_back

SWITCH = """
    def restore(captured):
        mark("switch").write_text(captured)

    def restored(captured):
        return mark("switch").read_text() == captured

    with SagaTaskGroup("s", owner="dana") as saga:
        @saga.step(undo=restore, capture=lambda: mark("switch").read_text(), {arguments})
        def switch(idempotency_key):
            note("keys", idempotency_key)
            mark("switch").write_text("new")
            die_once()

        add("a", 1) >> switch()
"""


def switching(scene, arguments: str):
    (scene.folder / "switch").write_text("old")
    return scene.start(SWITCH.format(arguments=arguments))


def test_a_killed_python_step_is_undone_from_what_it_captured(scene):
    run = switching(scene, "confirm=restored")
    assert_rolled_back(scene, run, undone=["s.switch", "s.a"])
    assert (scene.notes("switch"), len(scene.notes("keys"))) == (["old"], 1)


def test_without_confirm_it_ends_compensated(scene):
    run = switching(scene, "")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["compensated"], ORIGINAL)
    assert (scene.notes("switch"), len(scene.mails)) == (["old"], 1)


def test_a_retry_keeps_the_key_and_the_first_capture_and_a_later_undo_reports_changed_code(scene):
    run = switching(scene, "confirm=restored, **RETRY")
    assert (run.ends(), scene.states, scene.notes("switch")) == ("success", ["committed"], ["new"])
    first, second = scene.notes("keys")
    assert first == second

    edited = SWITCH.replace("def restore(captured):", 'def restore(captured):\n        note("edited", "ran")')
    scene.write(edited.format(arguments="confirm=restored"))
    output = scene.command("airflow-rollback", "undo", scene.saga.id)
    assert (scene.states, scene.notes("switch"), scene.notes("edited")) == (["rolled_back"], ["old"], ["ran"])
    assert "has changed" in " ".join(output.split())


@pytest.mark.parametrize("rule", ["all_success", "all_done"])
def test_an_irreversible_task_does_not_run_after_a_failed_check(scene, rule):
    body = f"""
        with SagaTaskGroup("s", owner="dana") as saga:
            send = task(lambda: note("sent", "mail"), task_id="send", trigger_rule="{rule}")
            reload(checks=[NO_NULLS]) >> saga.irreversible(send(), "It mails the customers.")
    """
    run = scene.start(body, day=BAD_DAY)
    run.answer("s.approve", "Approve")
    assert (run.ends(), scene.states, scene.amounts(), scene.notes("sent")) == ("failed", ["held"], SPOILED, [])


def test_an_irreversible_task_of_unknown_outcome_runs_again_only_when_a_person_clears_it(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            send = task(lambda: note("sent", "mail") or die_once(), task_id="send", **RETRY)
            add("a", 1) >> saga.irreversible(send(), "It mails the customers.")
    """)
    run.answer("s.approve", "Approve")
    assert (run.ends(), scene.states, scene.notes("sent"), len(scene.mails)) == ("failed", ["held"], ["mail"], 2)
    assert run.task("s.send")["try_number"] == 2
    run.clear("s.send")
    assert (run.ends(), scene.states, scene.notes("sent")) == ("success", ["committed"], ["mail"] * 2)
    assert scene.amounts() == ORIGINAL | {1: 11}


def test_an_irreversible_task_is_not_retried_with_other_arguments(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            send = task(lambda text: note("sent", text) or fail(), task_id="send", **RETRY)
            saga.irreversible(send("try {{ ti.try_number }}"), "It mails the customers.")
    """)
    run.answer("s.send", "Approve")
    assert (run.ends(), scene.states, scene.notes("sent")) == ("failed", ["held"], ["try 1"])


def test_a_failure_after_an_irreversible_task_is_never_called_rolled_back(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            send = task(lambda: note("sent", "mail"), task_id="send")
            add("a", 1) >> saga.irreversible(send(), "It mails the customers.") >> add("b", 2, post_execute=fail)
    """)
    run.answer("s.approve", "Approve")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["compensated"], ORIGINAL)
    assert "It mails the customers" in scene.mails[-1].text
