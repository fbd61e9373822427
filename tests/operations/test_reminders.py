"""Paging again until someone acts, and telling whoever triggered the run."""

from __future__ import annotations

import math
import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from airflow_rollback_provider import RollbackClient, RollbackError, SqlCheck
from airflow_rollback_provider.service.notices import roundups
from tests.airflow_front.warehouse import ORIGINAL


def test_a_held_saga_pages_again_until_the_command_in_its_message_is_run(world, pager, cli):
    saga_id = world.hold(1)
    world.client.escalate(saga_id)
    assert [len(world.sweep(hours=hours).reminders) for hours in (3, 5, 0, 5)] == [0, 1, 0, 1]
    first, again, _ = pager.take()
    assert (again.subject, again.attachments.keys()) == (f"Reminder: {first.subject}", first.attachments.keys())
    [command] = [shlex.split(line)[1:] for line in again.text.splitlines() if "airflow-rollback ack" in line]
    assert (cli.bare(*command, "--dry-run").status, world.sweep().waiting) == (0, {saga_id: False})
    assert [cli.bare(*command, "--reason", "on it", "--json").json["state"] for _ in range(2)] == ["held"] * 2
    assert (world.sweep(days=9).waiting, pager.pages) == ({saga_id: True}, [])
    assert world.actions(saga_id).count("escalation.acknowledged") == 1
    assert ": on it" in cli("show", saga_id).out
    assert world.warehouse.amounts() == ORIGINAL | {1: 11}


def test_only_a_saga_that_waits_can_be_acknowledged(world, cli):
    ran = cli("ack", world.commit(1))
    assert (ran.status, ran.code) == (2, "RB504")


@pytest.mark.parametrize("way", ["keep", "undo", "by hand", "no reminders"])
def test_nobody_is_reminded_of_what_is_dealt_with(world, pager, way, monkeypatch):
    saga_id = world.hold(1)
    world.client.escalate(saga_id)
    [page] = pager.take()
    {
        "keep": lambda: world.client.keep(saga_id, "fine"),
        "undo": lambda: world.client.undo(saga_id),
        "by hand": lambda: world.warehouse.run(*page.attachments.values()),
        "no reminders": lambda: monkeypatch.setenv("AIRFLOW__ROLLBACK__REMIND_MINUTES", "0"),
    }[way]()
    assert (world.sweep(days=1).problems, pager.pages) == ([], [])


def test_each_new_ending_needs_a_new_ack(world, pager):
    saga_id = world.hold(1, 1, 2)
    world.client.ack(saga_id)
    world.client.settle(world.begin(1))  # its run is cleared, and fails again
    world.sweep()
    world.client.ack(saga_id)
    world.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 2")
    world.client.undo(saga_id, "skip")
    world.sweep()
    world.sweep(hours=5)
    world.client.ack(saga_id)
    world.sweep(hours=50)
    assert [page.state for page in pager.pages] == ["held", "undo_incomplete", "undo_incomplete"]


def test_a_committed_saga_whose_undo_a_person_left_incomplete_pages_but_not_while_it_runs(world, pager):
    saga_id = world.commit(1, 1, 2)
    world.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 2")
    with world.client.presence.attending(saga_id):
        world.client.undo(saga_id, "skip")
        assert world.sweep().deliveries == []
    world.sweep()
    assert [page.state for page in pager.pages] == ["undo_incomplete"]


def test_racing_sweeps_remind_once(world, pager):
    sagas = [world.hold(day) for day in (1, 2)]
    world.sweep()
    pager.take()
    [notice] = roundups(map(world.client.saga, sagas), datetime.now(UTC) + timedelta(days=1), timedelta(hours=1))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: list(RollbackClient().send_notice(notice, datetime.now(UTC))), range(4)))
    assert [page.saga_ids for page in pager.pages] == [tuple(sagas)]


def test_a_reminder_whose_route_has_died_is_a_fault_and_goes_by_the_default_route(world, mailbox, pager, monkeypatch):
    monkeypatch.delenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL")
    mail = {"name": "team", "address": {"kind": "email", "conn_id": "smtp_default", "to": ["team@example.com"]}}
    saga_id = world.hold(1, routes=[mail])
    world.client.escalate(saga_id)
    mailbox.refusals = math.inf
    assert [problem.code for problem in world.sweep(hours=5).problems] == ["RB505"]
    assert [page.saga_id for page in pager.pages] == [saga_id]
    assert [finding.problem.code for finding in world.client.findings() if finding.problem] == ["RB505"]
    mailbox.refusals = 0
    assert (world.sweep(hours=5).problems, len(mailbox.mails)) == ([], 2)


def test_a_scheduled_sweep_stops_filling_the_ledger_over_a_dead_route_but_still_reports_it(world, pager):
    saga_id, pager.down = world.hold(1), True
    faults = [len(world.client.sweeper(world.runs, patient=True).everything().problems) for _ in range(8)]
    assert (faults, world.actions(saga_id).count("escalation.failed")) == ([1] * 8, 5)
    pager.down = False
    assert (world.sweep().problems, len(pager.pages)) == ([], 1)


def test_whoever_triggered_the_run_or_ran_the_command_is_told_too(world, mailbox):
    world.client.escalate(world.hold(1, triggered_by="sam"))
    check = SqlCheck("SELECT * FROM {slice}")
    RollbackClient(actor="kim").run(
        world.warehouse.url, "UPDATE raw.orders SET amount = 0", checks=[check], owner="lee"
    )
    world.sweep()
    assert [mail.to for mail in mailbox.mails] == [[f"{name}@example.com"] for name in ("dana", "sam", "lee", "kim")]
    assert "Triggered by: sam" in mailbox.mails[0].text


def test_telling_only_whoever_triggered_it_does_not_count_as_telling_the_owner(world, mailbox, monkeypatch):
    monkeypatch.delenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL")
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY_USER_EMAIL", "{user}@example.com")
    world.hold(1, triggered_by="sam")
    assert [[problem.code for problem in world.sweep().problems] for _ in range(2)] == [["RB506"]] * 2
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL", "oncall@example.com")
    assert (world.sweep().problems, [mail.to[0] for mail in mailbox.mails]) == (
        [],
        ["sam@example.com", "oncall@example.com"],
    )


@pytest.mark.parametrize(
    ("owners", "users", "user", "address"),
    [
        ("{owner}@a.example", "", "sam", "sam@a.example"),
        ("{owner}@a.example", "", "sam@b.example", "sam@b.example"),
        ("{owner}@a.example", "{user}@b.example", "sam", "sam@b.example"),
        ("{owner}@a.example", "admin=ops@b.example", "admin", "ops@b.example"),
        ("{owner}@a.example", "robot=", "robot", None),
        ("{owner}@a.example", "robot=", "sam", "sam@a.example"),
        ("{owner}@a.example", "", "dana", None),
        ("{owner}@a.example", "", "Sam Smith, x@b.example", None),
        ("{owner}@a.example, sam@a.example", "", "Sam", None),
        ("oncall@a.example", "", "sam", None),
        ("", "", "sam@b.example", None),
    ],
)
def test_a_user_name_becomes_an_address(monkeypatch, owners, users, user, address):
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL", owners)
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY_USER_EMAIL", users)
    courier = RollbackClient().courier
    routes = courier.copy_routes(user, "dana", courier.default_routes("dana"))
    assert [route.address["to"] for route in routes] == ([[address]] if address else [])


def test_a_bad_interval_is_refused(monkeypatch):
    monkeypatch.setenv("AIRFLOW__ROLLBACK__REMIND_MINUTES", "-5")
    with pytest.raises(RollbackError, match="remind_minutes cannot be"):
        RollbackClient()
