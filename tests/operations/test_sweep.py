"""Abandoned sagas, expiry and pruning."""

from __future__ import annotations

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Ledger
from tests.airflow_front.warehouse import ORIGINAL, stocked
from tests.operations.world import World

RUN_AND_WAIT = """
import sys
from airflow_rollback_provider import RollbackClient, SqlCheck

class Waits(SqlCheck):
    def run(self, *_):
        print("applied", flush=True)
        sys.stdin.read()

RollbackClient().run(sys.argv[1], "UPDATE raw.orders SET amount = 0 WHERE id = 1", checks=[Waits("SELECT 1")])
"""
SWEEP = """
import sys
from airflow_rollback_provider.cli import main
status = main(["sweep", "--json", "--ledger", sys.argv[1]])
sys.exit(9 if "airflow" in sys.modules else status)
"""


def saved_tables(warehouse) -> int:
    return warehouse.run("SELECT count(*) FROM information_schema.tables WHERE table_schema = '_rollback'")[0][0]


def test_only_the_sagas_of_runs_that_are_over_are_settled_and_each_owner_is_told_once(world, pager):
    states = {1: "failed", 2: "success", 3: "deleted", 4: "running", 5: "queued"}
    sagas = {day: world.abandon(day, run=state) for day, state in states.items()}
    head = world.client.ledger.head()
    assert [each.saga_id for each in world.sweep(dry_run=True).settled] == [sagas[3], sagas[2], sagas[1]]
    assert (world.client.ledger.head(), pager.pages) == (head, [])
    report = world.sweep()
    assert ([each.state for each in report.settled], set(report.running)) == (["rolled_back"] * 3, {sagas[4], sagas[5]})
    assert (world.warehouse.amounts(), report.problems) == (ORIGINAL | {4: 41, 5: 51}, [])
    head = world.client.ledger.head()
    world.sweep()
    assert (world.client.ledger.head(), len(pager.pages)) == (head, 3)


def test_sagas_that_built_on_each_other_are_undone_newest_first(world, pager):
    first, _, _ = (world.abandon(day, 1) for day in (1, 2, 3))
    sweep = world.client.sweeper(world.runs)
    sweep.settle(first)  # the sweeper's tasks start in any order
    assert [each.state for each in sweep.report.settled] == ["rolled_back"] * 3
    assert world.warehouse.amounts() == ORIGINAL


def test_an_abandoned_saga_that_failed_its_check_is_held_and_a_resumed_one_is_found_again(world, pager):
    saga_id = world.hold(1)
    assert world.begin(1) == saga_id
    world.runs["run-1"] = "failed"
    assert [each.state for each in world.sweep().settled] == ["held"]
    assert ([page.state for page in pager.pages], world.warehouse.amounts()) == (["held"], ORIGINAL | {1: 11})


def test_a_saga_whose_step_outlives_its_run_is_left_until_that_has_gone(world, pager):
    saga_id = world.abandon(1)
    with world.client.presence.attending(saga_id):
        assert world.sweep().running == {saga_id: "a live process holds it"}
    assert [each.saga_id for each in world.sweep().settled] == [saga_id]


@pytest.mark.parametrize("question", [1, 2])
def test_a_run_that_is_cleared_while_the_sweep_looks_keeps_its_saga(world, pager, question):
    saga_id, asked = world.abandon(1), []

    def stale_answer() -> str:
        asked.append(True)
        if len(asked) == question:
            world.add(world.begin(1), 2, name="second")
        return "failed"

    world.runs["run-1"] = stale_answer
    assert world.sweep().settled == []
    assert (world.client.commit(saga_id).state, world.warehouse.amounts()) == ("committed", ORIGINAL | {1: 11, 2: 21})


@pytest.mark.slow
def test_one_sagas_trouble_does_not_stop_the_rest(world, pager, tmp_path):
    def unreachable():
        raise RollbackError(Code.NO_AIRFLOW, "It is down.", "Start it.")

    sound, unknown, buggy = world.abandon(1), world.abandon(2, run=unreachable), world.abandon(3, run=lambda: 1 / 0)
    gone = World(stocked(tmp_path / "gone.duckdb"), world.runs).abandon(4)
    (tmp_path / "gone.duckdb").unlink()
    report = world.sweep()
    assert {saga_id: problem.code for saga_id, problem in report.failed.items()} == {unknown: "RB509", buggy: "RB999"}
    assert [(page.saga_id, page.state) for page in pager.pages] == [(gone, "undo_incomplete"), (sound, "rolled_back")]
    assert world.warehouse.amounts() == ORIGINAL | {2: 21, 3: 31}


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_racing_sweeps_undo_and_page_once(world, pager):
    sagas = [world.abandon(1), world.abandon(2), world.hold(3)]
    with ThreadPoolExecutor(3) as pool:
        reports = list(pool.map(lambda _: world.sweep(), range(3)))
        world.sweep()  # sweeps that look at one saga in the same instant may all leave it
        assert (sorted(page.saga_id for page in pager.take()), world.warehouse.amounts()) == (
            sorted(sagas),
            ORIGINAL | {3: 31},
        )
    assert [report.failed for report in reports] == [{}] * 3
    assert [world.actions(saga_id).count("undo.applied") for saga_id in sagas] == [1, 1, 0]


@pytest.mark.parametrize("committed", [True, False])
def test_a_persons_undo_that_was_killed_at_its_commit_is_accounted_for(world, pager, monkeypatch, committed):
    saga_id = world.begin(1)
    world.add(saga_id, 1)
    world.add(saga_id, 2, name="second")
    world.client.commit(saga_id)
    append = Ledger.append

    def die(ledger, draft, guard=None):
        event = None if draft.action == "undo.applied" else append(ledger, draft, guard)
        if draft.action == ("undo.applied" if committed else "undo.prepared"):
            raise SystemExit
        return event

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Ledger, "append", die)
        world.client.undo(saga_id)
    faults = [len(world.sweep(minutes=minutes).failed) for minutes in (1, 11, 12)]
    found = (world.state(saga_id), world.warehouse.amounts()[2], len(pager.pages), faults)
    assert found == (("undo_incomplete", 20, 1, [0, 0, 0]) if committed else ("committed", 21, 0, [0, 1, 0]))


def test_an_ending_that_settle_died_before_sending_is_sent(world, pager):
    saga_id = world.abandon(1)
    world.client.settle(saga_id)
    world.sweep()
    assert [(page.saga_id, page.state) for page in pager.pages] == [(saga_id, "rolled_back")]


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_a_dead_run_command_is_told_from_a_live_one_without_airflow(world, warehouse, ledger_path):
    def sweep() -> dict:
        command = [sys.executable, "-c", SWEEP, str(ledger_path)]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RUN_AND_WAIT, warehouse.url], **pipes) as process:
        assert process.stdout.readline() == b"applied\n"
        assert (len(sweep()["running"]), warehouse.amounts()) == (1, ORIGINAL | {1: 0})
        process.kill()
    assert ([each["state"] for each in sweep()["settled"]], warehouse.amounts()) == (["rolled_back"], ORIGINAL)


def test_an_owner_gets_one_warning_for_all_that_expires_that_week_and_then_it_is_pruned(world, pager):
    first, second, far = world.commit(1), world.commit(2, days=35), world.commit(3, days=60)
    sams, undone, held = world.commit(4, owner="sam"), world.commit(5), world.hold(7)
    world.client.undo(undone)
    world.client.ack(held)
    assert world.sweep(days=26).warnings == []
    world.sweep(days=28)
    assert {page.owner: page.saga_ids for page in pager.take()} == {"dana": (first, second), "sam": (sams,)}
    saved = saved_tables(world.warehouse)
    assert (world.sweep(days=29).deliveries, len(world.sweep(True, days=33).pruned)) == ([], 3)
    assert saved_tables(world.warehouse) == saved
    assert (set(world.sweep(days=33).pruned), pager.pages) == ({first, sams, undone}, [])
    assert saved_tables(world.warehouse) < saved
    assert [world.client.undo(saga_id).state for saga_id in (first, far, held)] == ["committed", *["rolled_back"] * 2]


def test_a_short_retention_is_not_warned_of_at_once_and_a_failed_warning_is_tried_hourly(world, pager):
    world.commit(1, days=0.02)
    assert world.sweep().warnings == []
    pager.down = True
    assert [len(world.sweep(minutes=minutes).problems) for minutes in (15, 16)] == [1, 0]
    world.commit(2, days=1)
    pager.down = False
    assert [len(world.sweep(hours=hours).warnings) for hours in (13, 14)] == [1, 0]


def test_sagas_at_rest_are_not_replayed(world, pager, monkeypatch):
    pruned, _ = world.commit(1, days=0), world.commit(2)
    assert world.sweep().pruned == [pruned]
    running, read, events = world.begin(3), set(), Ledger.events
    monkeypatch.setattr(Ledger, "events", lambda ledger, saga_id: read.add(saga_id) or events(ledger, saga_id))
    world.sweep()
    assert read == {running}


@pytest.mark.slow
def test_the_survey_works_on_a_postgres_ledger(world, pager, postgres_url, monkeypatch):
    monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", postgres_url)
    abandoned, held, old = world.abandon(1), world.hold(2, run_type="backfill"), world.commit(3, days=0)
    report = world.sweep()
    assert ([each.saga_id for each in report.settled], report.waiting, report.pruned) == (
        [abandoned],
        {held: False},
        [old],
    )
    assert (len(pager.pages), world.sweep(days=8).failed) == (2, {})
