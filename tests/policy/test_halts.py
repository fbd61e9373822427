"""The stop switch."""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from airflow_rollback_provider import Batch, RollbackClient, RollbackError, Slice
from airflow_rollback_provider.core.changes import SqlChange, Step, Target
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.ledger import Ledger
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL, both_engines
from tests.policy.office import RAISE
from tests.scheduler.waiting import eventually

ALL = "UPDATE raw.orders SET amount = amount + 100"


@both_engines
def test_a_halt_at_each_point_of_a_saga_lets_nothing_more_commit_and_reports_what_has(office, monkeypatch):
    """The halt comes just after the saga's nth receipt, for every n. So one falls between the ledger and the commit."""
    warehouse, target = office.warehouse, Target(office.warehouse.url)
    steps = [Step("one", target, SqlChange(RAISE)), Step("many", target, SqlChange(ALL), batch=Batch("id", 3))]
    append, endings = Ledger.append, set()
    for point in itertools.count(1):
        runner, seen, halts = office.person(), itertools.count(1), []

        def halting(ledger, draft, guard=None, runner=runner, seen=seen, halts=halts, point=point):
            event = append(ledger, draft, guard)
            if ledger is runner.ledger and draft.saga_id and next(seen) == point:
                halts += [office.person("dana").halt("shop"), warehouse.amounts()]
            return event

        monkeypatch.setattr(Ledger, "append", halting)
        result = runner.run_steps(SagaSpec("tom", "shop"), steps)
        report, at_the_halt = halts
        assert warehouse.amounts() == at_the_halt, point
        if result.state == "committed":
            assert (report.stopped, report.happened) == ([], [])
            break
        rows = sum(int(each.what.split()[0]) for each in report.happened)
        assert rows == sum((now - ORIGINAL[key]) % 99 for key, now in at_the_halt.items()), point
        assert (result.state, result.error.code) == ("held" if rows else "refused", "RB608"), point
        assert report.stopped and not report.unstoppable
        endings.add(rows)
        assert runner.undo(result.saga_id).undone
        assert (warehouse.amounts(), runner.unhalt("shop")) == (ORIGINAL, [])
    assert endings == {0, 1, 4, 7, 8}


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_a_statement_in_flight_is_cancelled(office):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with ThreadPoolExecutor(1) as pool, psycopg.connect(office.warehouse.url) as other:
        other.execute("SELECT FROM raw.orders WHERE id = 8 FOR UPDATE")
        running = pool.submit(office.run, ALL)
        eventually(lambda: office.warehouse.run(waiting), "the statement to wait")
        report = office.person("dana").halt()
        result = running.result(timeout=60)
    assert (result.state, result.error.code, office.warehouse.amounts()) == ("refused", "RB608", ORIGINAL)
    assert ([each.step for each in report.stopped], report.happened) == (["change", ""], [])


def test_another_tools_work_cannot_be_stopped_and_is_reported_so(office, world):
    saga_id, work = world.begin(1), Protected(Target(office.warehouse.url), [Slice("raw.orders")], sole_writer=True)
    turn = world.client.enter(saga_id, OutsideStep("tool", "token", work))
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(RollbackClient().halt, saga_id=saga_id).result()
    assert [each.step for each in report.unstoppable] == ["tool"]
    office.warehouse.run(RAISE)
    with pytest.raises(RollbackError, match="RB608"):
        turn.finish()
    assert world.client.settle(saga_id).state == "held"
    assert (world.client.undo(saga_id).state, office.warehouse.amounts()) == ("rolled_back", ORIGINAL)


def test_a_halted_saga_is_resumed_only_after_the_halt_is_lifted(office, world):
    saga_id, other = world.begin(1), world.begin(2)
    world.add(saga_id, 1)
    world.client.halt(saga_id=saga_id[:8])
    world.add(other, 2)
    assert (world.client.settle(saga_id).state, world.client.commit(other).state) == ("held", "committed")
    with pytest.raises(RollbackError, match="RB608"):
        world.begin(1)
    world.client.unhalt(saga_id=saga_id)
    world.add(world.begin(1), 3, name="second")
    assert (world.client.commit(saga_id).state, office.warehouse.amounts()) == (
        "committed",
        ORIGINAL | {1: 11, 2: 21, 3: 31},
    )


def test_an_approval_does_not_get_past_a_halt(office):
    office.rule("L2")
    saga_id = office.run().saga_id
    assert "waits for approval" in office.person().halt().stopped[0].what
    office.answer(saga_id)
    assert (office.run().error.code, office.warehouse.amounts()) == ("RB608", ORIGINAL)


def test_on_the_command_line_a_halt_leaves_other_domains_and_undos_alone(office, cli):
    def run(domain: str):
        return cli("run", "--db", office.warehouse.url, "--sql", RAISE, "--domain", domain, "--json")

    done = run("shop").json["saga_id"]
    halted = cli("halt", "--domain", "Shop", "--reason", "bad feed")
    assert (halted.status, halted.err) == (0, "")
    refused = run("shop")
    assert (refused.status, refused.code, "bad feed" in refused.json["error"]["message"]) == (2, "RB608", True)
    assert (cli("undo", done).status, cli("reapply", done).code, office.warehouse.amounts()) == (0, "RB608", ORIGINAL)
    assert run("finance").status == 0
    assert "Check its spelling" in cli("halt", "--domain", "shpo").err
    assert cli("unhalt").code == "RB504"
    assert "shpo" in cli.bare(*halted.offered("unhalt")).out
    assert run("shop").status == 0

    office.path.write_text("[")
    assert (cli("halt").status, cli("unhalt", "--domain", "shop").code, cli("unhalt").status) == (0, "RB504", 0)


def test_the_halt_of_a_saga_covers_its_reapply(office):
    saga_id = office.run().saga_id
    office.person().halt(saga_id=saga_id)
    assert office.person().undo(saga_id).undone
    assert (office.person().reapply(saga_id).state, office.warehouse.amounts()) == ("refused", ORIGINAL)


def test_the_halt_of_a_saga_covers_the_one_that_clearing_its_task_begins(office, dags, monkeypatch):
    def halt_the_first(*_):
        client = RollbackClient()
        if len(sagas := list(client.sagas())) == 1:
            client.halt(saga_id=sagas[0].id)

    monkeypatch.setattr("builtins.halt_the_first", halt_the_first, raising=False)
    run = run_dag(dags.write('with SagaTaskGroup("s", owner="dana"): add("a", 1, pre_execute=halt_the_first)'))
    halted = run.saga.id
    run.clear("s.a")
    assert ([saga.state for saga in run.sagas], office.warehouse.amounts()) == (["refused"] * 2, ORIGINAL)
    office.person().unhalt(saga_id=halted)
    run.clear("s.a")
    assert run.saga.state == "committed"
