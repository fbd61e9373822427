"""Approvals through Airflow's own form, a halt, and a remediation."""

from __future__ import annotations

import pytest

from tests.airflow_front.runs import EXAMPLES
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL
from tests.policy.office import policy_text
from tests.policy.test_playbooks import FEEDS
from tests.scheduler.waiting import eventually

pytestmark = pytest.mark.policy

SAGA = """
    with SagaTaskGroup("s", owner="dana", {options}) as saga:
        {steps}
    saga >> publish()
"""


def under(scene, level: str, **rules) -> None:
    """Tom approves. Dana starts the runs, and is an admin too."""
    path = scene.folder / "policy.toml"
    path.write_text(policy_text(level, **{"approvers": ["tom"]} | rules))
    scene.settings["policy_file"] = str(path)


def start(scene, steps: str = 'add("a", 1)', options: str = "", dag_args: str = ""):
    return scene.start(SAGA.format(steps=steps, options=options), dag_args)


def assert_refused(scene, run, code: str) -> None:
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["refused"], ORIGINAL)
    assert (scene.saga.stop.cause.code, run.tasks["publish"]) == (code, "upstream_failed")


def test_only_the_named_approver_lets_it_run_and_the_wait_holds_no_slot(scene):
    under(scene, "L2", approvers=["tom", "dana"], bar_requester=True)
    scene.cluster.api("POST", "pools", {"name": scene.name, "slots": 1})
    run = start(scene, options=f"undo_args={{'pool': '{scene.name}'}}")
    form = run.asks("s.approve")
    assert (scene.states, scene.cluster.api("GET", f"pools/{scene.name}")["open_slots"]) == (["awaiting_approval"], 1)
    assert "amount = amount + 1" in form["body"] and "1 updated" in form["body"]
    assert "Airflow's database failed" not in form["body"]
    assert [mail.to for mail in scene.mails] == [["tom@example.com"]]
    with pytest.raises(AssertionError, match="403"):
        run.answer("s.approve", "Approve", "dana")
    run.answer("s.approve", "Approve", "tom")
    assert (run.ends(), run.tasks["publish"], scene.amounts()) == ("success", "success", ORIGINAL | {1: 11})
    assert scene.saga.events[-1].approver == "tom"


def test_a_rejection_is_final_and_after_clearing_the_old_form_does_not_approve_a_new_plan(scene):
    under(scene, "L2")
    scene.cluster.api("POST", "variables", {"key": scene.name, "value": "1"})
    run = start(scene, f'add("a", "{{{{ var.value.{scene.name} }}}}")')
    run.answer("s.approve", "Reject", "tom", comment="The wrong order")
    assert_refused(scene, run, "RB605")
    assert "The wrong order" in scene.mails[-1].text

    scene.cluster.api("PATCH", f"variables/{scene.name}", {"key": scene.name, "value": "2"})
    run.clear("s.begin")
    run.answer("s.approve", "Approve", "tom")
    eventually(lambda: "did not count" in scene.mails[-1].text, "the approver to be told")
    assert (scene.states, scene.amounts()) == (["refused", "awaiting_approval"], ORIGINAL)
    run.answer("s.approve", "Approve", "tom", plan=scene.sagas[-1].awaited[0].proposal.id)
    assert (run.ends(), scene.amounts()) == ("success", ORIGINAL | {2: 21})


def test_silence_escalates_and_expires_and_a_late_answer_grants_nothing(scene):
    under(scene, "L2", approvers=["lee"], escalate_to=["tom"], answer_minutes=0.05)
    run = start(scene)
    assert_refused(scene, run, "RB605")
    assert [mail.to[0] for mail in scene.mails] == [f"{name}@example.com" for name in ("lee", "tom", "dana")]
    body = {"chosen_options": ["Approve"], "params_input": {}}
    scene.cluster.api("PATCH", f"{run.path}/taskInstances/s.approve/-1/hitlDetails", body, "tom")
    run.clear("s.approve")
    assert (run.ends(), scene.amounts(), scene.states) == ("failed", ORIGINAL, ["refused"] * 2)


def test_a_person_whom_airflow_lets_answer_out_of_turn_does_not_count(scene):
    under(scene, "L2", escalate_to=["dana"])
    run = start(scene)
    run.answer("s.approve", "Approve", "dana")
    eventually(lambda: scene.saga.events[-1].action == "approval.ignored", "the answer to be ignored")
    run.answer("s.approve", "Send back", "tom", comment="Narrower, please")
    assert_refused(scene, run, "RB605")


def test_an_approval_is_void_if_the_sql_changes_before_the_step_runs(scene):
    under(scene, "L2")
    scene.cluster.api("POST", "variables", {"key": scene.name, "value": "2"})
    run = start(scene, f'add("a", 1, pre_execute=gate("a")) >> add("b", "{{{{ var.value.{scene.name} }}}}")')
    run.answer("s.approve", "Approve", "tom")
    scene.reaches("a")
    scene.cluster.api("PATCH", f"variables/{scene.name}", {"key": scene.name, "value": "3"})
    scene.open("a")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["rolled_back"], ORIGINAL)
    assert scene.saga.stop.cause.code == "RB606"


def test_a_steered_plan_and_steps_that_are_known_late_each_get_a_form(scene):
    under(scene, "L2")
    steps = """pick = saga.read_only(task(lambda params: params["order"] + 1, task_id="pick")())
        tool = task(lambda order: write(raise_amount(order + 1)), task_id="tool", pre_execute=lambda _: note("hook", 1))
        add("a", "{{ params.order }}") >> pick >> add("b", "{{ ti.xcom_pull('s.pick') }}") >> saga.protect(
            tool(pick), warehouse(), Slice("raw.orders"))"""
    run = start(scene, steps, "steer=['order']", "params={'order': 1}")
    run.answer("s.review", "Steer", "tom", order=2)
    for task_id, shown in [("s.approve", "id = 2"), ("s.b", "id = 3"), ("s.tool", "op_args: [3]")]:
        assert shown in run.asks(task_id)["body"]
        run.answer(task_id, "Approve", "tom")
    assert (run.ends(), scene.amounts(), scene.notes("hook")) == ("success", ORIGINAL | {2: 21, 3: 31, 4: 41}, ["1"])


def test_a_halt_cancels_the_step_in_flight_holds_the_rest_and_clearing_resumes_it(scene):
    run = start(scene, 'add("a", 1) >> add("b", 2, stalls=True) >> add("c", 3)')
    scene.stalls()
    report = scene.answer("halt", "--domain", "default")
    assert [each["step"] for each in report["stopped"]] == ["s.b", "s.c", ""]
    assert [(each["step"], each["what"]) for each in report["happened"]] == [("s.a", "1 rows of raw.orders changed")]
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["held"], ORIGINAL | {1: 11})
    assert scene.told == ["PART OF A CHANGE IS LIVE"]
    scene.client.unhalt("default")
    scene.let_go()
    run.clear("s.b")
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"], ORIGINAL | {1: 11, 2: 21, 3: 31})


def test_in_the_example_the_first_playbook_fails_and_the_run_succeeds_by_the_second(scene):
    scene.warehouse.run(FEEDS)
    source = (EXAMPLES / "remediate_orders.py").read_text().replace('"warehouse"', repr(scene.name))
    source = source.replace('"remediate_orders"', repr(scene.name)).replace("suites/", f"{EXAMPLES}/suites/")
    scene.install(scene.name, source)
    run = scene.trigger(scene.name, BAD_DAY)
    assert (run.ends(), run.tasks["publish"], scene.amounts()) == ("success", "success", ORIGINAL)
    assert (scene.states, scene.mails) == (["committed", "rolled_back", "committed"], [])
