"""Approvals as the service judges them, for a command."""

from __future__ import annotations

import os
import pwd
import threading
from datetime import UTC, datetime, timedelta

import pytest

from airflow_rollback_provider import Batch, RollbackError, Slice
from airflow_rollback_provider.core.approvals import Answer
from airflow_rollback_provider.core.changes import Backfill, SqlChange, Step, Target
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.service.gate import ApprovalNeeded
from tests.airflow_front.warehouse import ORIGINAL
from tests.policy.office import RAISE
from tests.scheduler.waiting import eventually

ME = pwd.getpwuid(os.getuid()).pw_name
RAISED = ORIGINAL | {1: 11}


def test_an_approved_command_runs_once_and_its_receipts_name_the_approver(office, pager):
    office.warehouse.run("CREATE VIEW raw.paid AS SELECT * FROM raw.orders")
    office.rule("L2")
    saga_id = office.run().saga_id
    assert (office.run().saga_id, office.warehouse.amounts()) == (saga_id, ORIGINAL)
    [page] = pager.take()
    assert page.owner == "lee"
    for part in (RAISE, "0 inserted, 1 updated", "view raw.paid", "remove 0, revert 1", f"approve {saga_id}"):
        assert part in page.text

    office.answer(saga_id, comment="fine")
    assert [page.owner for page in pager.take()] == ["tom"]
    assert office.run(by="morgan").state == office.run(RAISE + "0").state == "awaiting_approval"
    assert (office.run().saga_id, office.warehouse.amounts()) == (saga_id, RAISED)
    named = {event.action for event in office.saga(saga_id).events if event.approver == "lee"}
    assert named == {"approval.granted", "step.intended", "step.prepared", "step.applied", "saga.settled"}
    assert (office.run().state, office.warehouse.amounts()) == ("awaiting_approval", RAISED)


@pytest.mark.parametrize("choice", ["reject", "send back"])
def test_a_refusal_ends_it_and_reaches_the_requester(office, pager, choice):
    office.rule("L2")
    saga_id = office.run().saga_id
    office.answer(saga_id, choice, comment="Not on a Friday")
    saga = office.saga(saga_id)
    assert (saga.state, saga.stop.cause.code) == ("refused", "RB605")
    assert (pager.pages[-1].owner, "Not on a Friday" in pager.pages[-1].text) == ("tom", True)
    with pytest.raises(RollbackError, match="RB504"):
        office.answer(saga_id)
    assert (office.run().state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)


@pytest.mark.parametrize(
    ("by", "more", "said"),
    [
        ("dana", {}, "not an approver"),
        ("LEE", {}, "not an approver"),
        ("tom", {}, "bars the requester"),
        ("morgan", {}, "not morgan's turn"),
        ("lee", {"plan": "p0"}, "is for the plan p0"),
        ("lee", {"at": datetime.now(UTC) + timedelta(days=9)}, "late answer"),
        ("lee", {"choice": "steer", "values": {"sql": "x"}}, "has not opened sql"),
    ],
)
def test_an_answer_that_does_not_count_leaves_it_waiting(office, by, more, said):
    office.rule("L2", approvers=["lee", "tom"], escalate_to=["morgan"], bar_requester=True)
    saga_id = office.run().saga_id
    with pytest.raises(RollbackError, match=f"RB607.*{said}"):
        office.answer(saga_id, by=by, **more)
    assert office.saga(saga_id).events[-1].action == "approval.ignored"
    assert (office.run().state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)


def test_an_approver_who_has_been_taken_out_of_the_policy_no_longer_counts(office):
    office.rule("L2")
    saga_id = office.run().saga_id
    office.rule("L2", approvers=["dana"])
    with pytest.raises(RollbackError, match="not an approver"):
        office.answer(saga_id)


def test_with_only_the_barred_requester_to_ask_it_is_refused_at_once(office):
    office.rule("L2", bar_requester=True)
    result = office.run(by="lee")
    assert (result.state, "Nobody can approve" in result.error.message) == ("refused", True)


def test_silence_goes_down_the_chain_and_then_expires(office, world, pager):
    office.rule("L2", escalate_to=["morgan", "pat"], answer_minutes=60)
    saga_id = office.run().saga_id
    assert world.sweep(minutes=59).running == {saga_id: "it waits for an approver"}
    for _ in range(2):
        world.sweep(minutes=61)
        with pytest.raises(RollbackError, match="not lee's turn"):
            office.answer(saga_id)
    assert [page.owner for page in pager.take()] == ["lee", "morgan", "pat"]
    world.sweep(minutes=61)
    assert (world.state(saga_id), office.saga(saga_id).approvals[0].verdict) == ("refused", "expired")
    with pytest.raises(RollbackError, match="RB504"):
        office.answer(saga_id, by="pat")
    assert office.warehouse.amounts() == ORIGINAL


def test_the_next_person_can_approve(office, world):
    office.rule("L2", escalate_to=["morgan"])
    saga_id = office.run().saga_id
    world.sweep(hours=5)
    office.answer(saga_id, by="morgan")
    assert (office.run().state, office.warehouse.amounts()) == ("committed", RAISED)


def test_a_grant_that_is_not_used_within_a_day_expires(office, world):
    office.rule("L2")
    saga_id = office.run().saga_id
    office.answer(saga_id)
    assert saga_id in world.sweep(hours=23).running
    world.sweep(hours=25)
    assert (world.state(saga_id), office.run().state) == ("refused", "awaiting_approval")


def test_a_request_that_reached_nobody_is_sent_again(office, world, pager):
    office.rule("L2")
    pager.down = True
    office.run()
    pager.down = False
    world.sweep(), world.sweep()
    assert [page.owner for page in pager.pages] == ["lee"]


def test_an_approval_is_void_for_other_sql_even_behind_a_mask(office, world):
    office.rule("L2")
    saga_id, client = world.begin(1), world.client

    def step(token: str) -> Step:
        change = SqlChange("UPDATE raw.orders SET amount = 0 WHERE status = :token", parameters={"token": token})
        return Step("zero", Target(office.warehouse.url), change)

    with pytest.raises(ApprovalNeeded) as needed:
        client.run_step(saga_id, step("pending"))
    assert "pending" not in client.ask(saga_id, needed.value).proposal.intents[0].text
    office.answer(saga_id)
    with pytest.raises(RollbackError, match="RB606"):
        client.run_step(saga_id, step("paid"))
    assert (client.settle(saga_id).state, office.warehouse.amounts()) == ("refused", ORIGINAL)


def test_a_reapply_is_a_change_like_any_other(office):
    done = office.run().saga_id
    office.rule("L2")
    assert office.person().undo(done).state == "rolled_back"
    waiting = office.person().reapply(done)
    assert (waiting.state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)
    office.answer(waiting.saga_id)
    assert (office.person().reapply(done).saga_id, office.warehouse.amounts()) == (waiting.saga_id, RAISED)


def test_an_unacknowledged_held_saga_goes_to_the_next_person_until_someone_acknowledges(office, world, mailbox):
    office.rule("L3", owner="lee", escalate_to=["morgan", "pat"], answer_minutes=30)
    office.path.write_text(office.path.read_text() + '[people.morgan]\nemail = "boss@example.org"')
    saga_id = world.hold(1)
    for minutes in (0, 29, 31, 31):
        world.sweep(minutes=minutes)
    office.person("morgan").ack(saga_id)
    world.sweep(minutes=90)
    assert [mail.to for mail in mailbox.mails] == [["dana@example.com"], ["lee@example.com"], ["boss@example.org"]]
    assert "passed on to: lee, then morgan" in mailbox.mails[-1].text


def test_on_the_command_line(office, cli, monkeypatch):
    office.rule("L2", approvers=[ME])
    run = ("run", "--db", office.warehouse.url, "--sql", RAISE)
    waiting = cli(*run)
    assert (waiting.status, waiting.code, RAISE in waiting.out) == (3, "RB604", True)
    assert cli.bare(*waiting.offered("approve")).status == 0
    assert (cli(*run).status, office.warehouse.amounts()) == (0, RAISED)

    saga_id = cli(*run, "--json").json["saga_id"]
    assert cli("reject", saga_id, "--send-back").code == "RB101"
    assert cli("reject", saga_id, "--send-back", "--comment", "Twice?", "--json").json["state"] == "refused"
    assert f"sent back by {ME} (Twice?)" in cli("show", saga_id).out

    office.rule("L2")
    monkeypatch.setenv("USER", "lee"), monkeypatch.setenv("LOGNAME", "lee")
    refused = cli("approve", cli(*run, "--json").json["saga_id"])
    assert (refused.status, refused.code) == (2, "RB607")


@pytest.mark.parametrize(("choice", "status", "amounts"), [("approve", 0, RAISED), ("reject", 2, ORIGINAL)])
def test_a_command_can_wait_for_the_answer(office, cli, monkeypatch, choice, status, amounts):
    monkeypatch.setattr("airflow_rollback_provider.service.approving.POLL_SECONDS", 0.05)
    office.rule("L2")

    def answer():
        [saga] = eventually(lambda: [saga for saga in office.person().sagas() if saga.awaited], "a request")
        office.answer(saga.id, choice)

    (approver := threading.Thread(target=answer)).start()
    ran = cli("run", "--db", office.warehouse.url, "--sql", RAISE, "--wait")
    approver.join()
    assert (ran.status, office.warehouse.amounts()) == (status, amounts)


@pytest.mark.parametrize(("level", "classes"), [("L2", []), (None, ["spend"])])
def test_a_reapply_needs_a_person_if_the_change_did(office, level, classes):
    office.rule("L3", needs_person=["spend"])
    step = Step("raise", Target(office.warehouse.url), SqlChange(RAISE), consequences=classes)
    office.answer(office.person().run_steps(SagaSpec("tom", level=level), [step]).saga_id)
    saga_id = office.person().run_steps(SagaSpec("tom", level=level), [step]).saga_id
    for _ in range(2):
        assert office.person().undo(saga_id).undone
        waiting = office.person().reapply(saga_id)
        assert (waiting.state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)
        office.answer(waiting.saga_id)
        saga_id = office.person().reapply(saga_id).saga_id
        assert office.warehouse.amounts() == RAISED


def test_an_approved_reload_that_turns_out_to_delete_asks_again(office):
    office.rule("L2", needs_person=["deletes"])
    reload = "DELETE FROM raw.orders; INSERT INTO raw.orders SELECT * FROM landing.orders"
    office.answer(office.run(reload).saga_id)
    office.warehouse.run("DELETE FROM landing.orders")
    again = office.run(reload)
    assert (again.state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)
    office.answer(again.saga_id)
    assert (office.run(reload).state, office.warehouse.amounts()) == ("committed", {})


def test_a_request_says_that_earlier_batches_are_in_place(office, pager):
    office.rule("L4", needs_person=["deletes"])
    office.warehouse.run("DELETE FROM landing.orders WHERE id > 6")
    office.warehouse.run("INSERT INTO raw.orders SELECT i, '2024-03-02', 'x', 1 FROM generate_series(20, 30) g(i)")
    before = office.warehouse.amounts()
    change = Backfill(Slice("raw.orders", "id >= 4"), "SELECT * FROM landing.orders", "replace", allow_empty=True)
    waiting = office.run(change, batch=Batch("id", 2))
    assert (office.warehouse.amounts() != before, "Already in place" in pager.pages[0].text) == (True, True)
    office.answer(waiting.saga_id, "reject")
    assert office.warehouse.amounts() == before


@pytest.mark.parametrize("answered", [True, False])
def test_the_same_command_takes_up_its_saga_after_the_level_is_raised(office, answered):
    office.rule("L2")
    saga_id = office.run().saga_id
    if answered:
        office.answer(saga_id)
    office.rule("L3")
    result = office.run()
    assert (result.saga_id, result.state, office.warehouse.amounts()) == (saga_id, "committed", RAISED)


def test_a_waiting_command_ends_at_a_rejection_that_has_not_stopped_its_saga_yet(office, monkeypatch):
    office.rule("L2")
    saga_id, approver = office.run().saga_id, office.person("lee")
    monkeypatch.setattr(approver, "_conclude", lambda *_: None)
    approver.answer(saga_id, Answer("reject"))
    assert office.person().wait_for_answer(saga_id).state == "refused"
