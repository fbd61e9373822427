"""Levels and approvals in real DAG runs, answered by the test helper."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.testing import Answer, answering
from tests.airflow_front.runs import EXAMPLES, run_dag
from tests.airflow_front.warehouse import ORIGINAL, RELOADED

EVERY_KIND = """
    from airflow.providers.standard.operators.bash import BashOperator
    with SagaTaskGroup("s", owner="dana") as saga:
        tool = task(lambda order: write(f"UPDATE raw.orders SET amount = 0 WHERE id = {order}"), task_id="tool")
        (
            reload()
            >> stock("look", "SELECT 1")
            >> stock("stock", "UPDATE raw.orders SET amount = 1 WHERE id = {{ params.order }}")
            >> saga.protect(tool(2), "warehouse", Slice("raw.orders", "id = 2"))
            >> saga.step(undo=print, task_id="own", consequence="enrichment")(lambda: None)()
            >> saga.irreversible(BashOperator(task_id="send", bash_command="echo {{ ds }}"), "it is read")
        )
    saga >> EmptyOperator(task_id="publish")
"""


def test_one_approval_covers_every_kind_of_step(office, dags):
    office.rule("L2")
    with answering("approve") as plans:
        run = run_dag(dags.write(EVERY_KIND, "params={'order': 1}"), order=3)
    assert (run.state, office.warehouse.amounts()) == ("success", RELOADED | {2: 0, 3: 1}), run.saga.stop
    [plan] = plans
    assert {intent.name: intent.consequences[-1] for intent in plan.intents if intent.digest} == {
        **dict.fromkeys(["s.reload", "s.stock", "s.tool"], "compensable"),
        "s.own": "enrichment",
        "s.send": "irreversible",
    }
    assert "echo 2024-03-02" in plan.intents[-1].text
    assert {event.approver for event in run.saga.events if event.action == "step.intended"} == {"lee"}


@pytest.mark.parametrize(
    ("level", "answers", "said"),
    [
        ("L0", [], "written out"),
        ("L1", [], "raw.orders: 1 inserted, 1 updated"),
        ("L2", [Answer("send back", comment="Too wide")], "Too wide"),
        ("L3", [Answer("approve", by="tom")], "expired"),
    ],
)
def test_a_refusal_changes_nothing_tells_the_owner_and_lets_nothing_follow(office, dags, mailbox, level, answers, said):
    office.rule(level)
    with answering(*answers):
        run = run_dag(dags.write(EVERY_KIND, "params={'order': 1}"))
    assert (run.state, run.saga.state, run.tasks["publish"]) == ("failed", "refused", "upstream_failed")
    assert (office.warehouse.amounts(), mailbox.mails[-1].to) == (ORIGINAL, ["dana@example.com"])
    assert said in mailbox.mails[-1].text
    assert len(mailbox.mails[-1].files) == (4 if level == "L0" else 0)


def test_with_no_helper_a_test_fails_at_once_and_marking_the_task_grants_nothing(warehouse, dags):
    run = run_dag(dags.write('with SagaTaskGroup("s", owner="dana", level="L2"): add("a", 1)'))
    assert (run.saga.state, "testing.answering" in run.saga.stop.cause.fix) == ("refused", True)
    assert run.dag.test(mark_success_pattern="s.approve").state == "failed"
    assert warehouse.amounts() == ORIGINAL


LATE = """
    with SagaTaskGroup("s", owner="dana") as saga:
        pick = saga.read_only(task(lambda: 2, task_id="pick")())
        late = "{{ ti.xcom_pull('s.pick') }}"
        tool = task(lambda order: write(f"UPDATE raw.orders SET amount = 0 WHERE id = {order}"), task_id="tool")
        (
            add("first", 1)
            >> pick
            >> add("own", late)
            >> stock("stock", f"UPDATE raw.orders SET amount = amount + 1 WHERE id = {late} + 1")
            >> saga.protect(tool(pick), "warehouse", Slice("raw.orders", "id = 2"), sole_writer=True)
        )
"""


@pytest.mark.parametrize(("last", "amounts"), [("approve", ORIGINAL | {1: 11, 2: 0, 3: 31}), ("reject", ORIGINAL)])
def test_a_step_that_takes_an_earlier_result_is_approved_when_it_is_known(office, dags, last, amounts):
    office.rule("L2")
    with answering("approve", "approve", "approve", last) as plans:
        run = run_dag(dags.write(LATE))
    assert [[each.name for each in plan.intents if each.digest] for plan in plans] == [
        [f"s.{name}"] for name in ("first", "own", "stock", "tool")
    ]
    assert plans[1].intents[0].text.endswith("WHERE id = 2")
    assert (run.saga.state, office.warehouse.amounts()) == (
        "committed" if last == "approve" else "rolled_back",
        amounts,
    )


def test_steering_makes_a_new_plan_which_is_approved_in_its_turn(office, dags):
    office.path.write_text((EXAMPLES / "rollback-policy.toml").read_text())
    too_much, less = (Answer("steer", values={"below": below}) for below in (500, 15))
    with answering(too_much, less, "approve", by="tom") as plans:
        run = run_dag(dags.example("refund_orders"))
    assert [plan.intents[0].effects for plan in plans] == [
        (f"raw.orders: 0 inserted, {rows} updated, 0 deleted", "check none is large: passed") for rows in (2, 1)
    ]
    assert [(each.asker, each.verdict) for each in run.saga.approvals] == [
        ("refund.review", "steered"),
        ("refund.approve", "granted"),
    ]
    assert office.warehouse.run("SELECT id FROM raw.orders WHERE status = 'refunded'") == [(1,)]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("SagaTaskGroup('s', owner='d', steer=['day'])", "cannot be steered"),
        ("SagaTaskGroup('s', owner='d', pre_checks=[NO_NULLS])", "has no database"),
        ("with SagaTaskGroup('s', owner='d'): SagaTaskGroup('t', owner='d', domain='finance')", "a domain"),
        ("with SagaTaskGroup('s', owner='d'): add('a', 1, consequence='scary')", "not a consequence class"),
    ],
)
def test_what_could_not_be_enforced_is_refused_when_the_dag_is_parsed(dags, body, said):
    with pytest.raises(AssertionError, match=said):
        dags.write(body)
