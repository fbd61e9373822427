"""A backfill pages once for each cause."""

from __future__ import annotations

import shlex
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.errors import Problem
from tests.airflow_front.warehouse import ORIGINAL

BACKFILL = {"run_type": "backfill"}


def paged(world, day: int, **options) -> str:
    saga_id = world.hold(day, **BACKFILL | options)
    world.client.escalate(saga_id, retry=False)
    return saga_id


@pytest.mark.parametrize("ledger", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_ten_runs_that_end_at_once_page_once_and_a_summary_names_them_all(world, pager, ledger, request, monkeypatch):
    if ledger == "postgres":
        monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", request.getfixturevalue("postgres_url"))
    sagas, start = [world.begin(day, **BACKFILL) for day in range(1, 11)], Barrier(10)
    for saga_id in sagas:
        world.client.settle(saga_id, Problem("RB106", "The suite is broken.", "Mend it."))

    def escalate(saga_id: str) -> None:
        client = RollbackClient()
        start.wait()
        client.escalate(saga_id, retry=False)
        client.escalate(saga_id, retry=False)  # as settle's callback does

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(escalate, sagas))
    [page] = pager.take()
    assert sorted(world.actions(saga_id)[-1] for saga_id in sagas) == [
        "escalation.delivered",
        *["escalation.grouped"] * 9,
    ]
    assert [len(world.sweep(minutes=minutes).deliveries) for minutes in (1, 11, 500)] == [0, 1, 0]
    [summary] = pager.pages
    assert {page.saga_id, *summary.saga_ids} == set(sagas)
    assert all(saga_id in summary.text for saga_id in summary.saga_ids)


def test_other_causes_and_other_runs_page_on_their_own_and_one_reminder_has_the_one_command(world, pager, cli):
    same = [paged(world, day) for day in (1, 2, 3)]
    other_cause, scheduled = paged(world, 4, check="other"), paged(world, 5, run_type="scheduled")
    assert [page.saga_id for page in pager.take()] == [same[0], other_cause, scheduled]
    world.client.keep(same.pop(1), "this day is fine")
    world.sweep(hours=5)
    reminder, single = pager.take()
    assert (reminder.saga_ids, single.saga_ids) == ((*same, scheduled), (other_cause,))
    assert reminder.subject == "Reminder: BAD DATA IS LIVE: 3 sagas of daily/s are held, for the same cause"
    assert cli.bare(*shlex.split(reminder.command)[1:], "--yes").status == 0
    assert world.warehouse.amounts() == ORIGINAL | {2: 21, 4: 41}


def test_a_first_page_that_failed_is_tried_by_the_next_run_and_is_sent_once(world, pager):
    pager.down = True
    first, _ = paged(world, 1), paged(world, 2)
    pager.down = False
    paged(world, 3)
    paged(world, 4)
    assert [page.saga_id for page in pager.pages] == [first]


def test_grouped_sagas_are_not_lost_with_a_first_page_that_never_went(world, pager):
    pager.down = True
    first, *rest = (paged(world, day) for day in (1, 2, 3))
    world.client.undo(first)
    assert [problem.code for problem in world.sweep(minutes=11).problems][:1] == ["RB505"]
    pager.down = False
    world.sweep(minutes=12)
    assert [page.saga_ids for page in pager.pages] == [tuple(rest)]


def test_an_ack_keeps_the_backfill_quiet_but_an_undo_lets_the_next_failure_page(world, pager):
    first = paged(world, 1)
    world.client.ack(first)
    paged(world, 2)
    world.client.undo(first)
    third = paged(world, 3)
    assert [page.saga_id for page in pager.pages] == [first, third]
