"""One command for a backfill, a DAG's runs or a range of dates."""

from __future__ import annotations

import io
from datetime import UTC, datetime

import pytest

from airflow_rollback_provider.service.selection import Selection
from tests.airflow_front.warehouse import ORIGINAL


def ids(ran) -> list[str]:
    return [saga["saga_id"] for saga in ran.json["sagas"]]


@pytest.mark.parametrize("warehouse", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True)
def test_a_range_is_undone_last_write_first_after_a_true_preview(world, cli):
    before, late = world.commit(1, 5), world.begin(2)
    early = world.commit(3, 1, 2)
    world.add(late, 1)  # begun first, written last
    world.client.commit(late)
    held, after, other = world.hold(4, 1, 3), world.commit(5, 7), world.commit(3, 8, dag_id="other")
    changed, chosen = world.warehouse.amounts(), ["--dag", "daily", "--from", "2024-03-02", "--to", "2024-03-04"]
    assert ids(cli("list", *chosen, "--json")) == [held, early, late]
    dry, unasked = cli("undo", *chosen, "--dry-run", "--json"), cli("undo", *chosen)
    assert (dry.status, ids(dry), dry.json["counts"]) == (0, [held, late, early], {"rolled_back": 3})
    assert (unasked.status, unasked.code, world.warehouse.amounts()) == (2, "RB101", changed)
    ran = cli("undo", *chosen, "--yes", "--json")
    assert (ran.status, ids(ran), world.warehouse.amounts()) == (0, ids(dry), ORIGINAL | {5: 51, 7: 71, 8: 81})
    assert {world.state(saga_id) for saga_id in (before, after, other)} == {"committed"}
    again = cli("undo", *chosen, "--yes", "--json")
    assert (again.status, again.json["selected"], ids(again)) == (0, 3, [])


def test_a_conflict_stops_only_the_sagas_under_it_and_a_running_one_is_left(world, cli):
    apart, under, stuck, running = world.commit(1, 3), world.commit(2, 1), world.commit(3, 1, 2), world.abandon(4)
    world.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 2")
    for flag, ending in (("--dry-run", "would_be"), ("--yes", "state")):
        ran = cli("undo", "--dag", "daily", flag, "--json")
        found = {saga["saga_id"]: (saga[ending], saga["error"] and saga["error"]["code"]) for saga in ran.json["sagas"]}
        assert (ran.status, ran.json["conflicts"], ran.json["failed"]) == (3, 1, [running, stuck, under])
        assert found == {
            running: ("running", "RB504"),
            stuck: ("committed", "RB401"),
            under: ("committed", "RB307"),
            apart: ("rolled_back", None),
        }
    assert world.warehouse.amounts() == ORIGINAL | {1: 12, 2: 99, 4: 41}


@pytest.mark.parametrize(("answer", "status", "amount"), [("y", 0, 10), ("n", 2, 11)])
def test_a_person_sees_the_preview_and_only_what_they_saw_is_undone(world, cli, monkeypatch, answer, status, amount):
    class Terminal(io.StringIO):
        def isatty(self) -> bool:
            return True

        def readline(self) -> str:
            world.commit(2)
            return answer

    saga_id = world.commit(1)
    monkeypatch.setattr("sys.stdin", Terminal())
    ran = cli("undo", "--dag", "daily")
    assert (ran.status, world.warehouse.amounts()) == (status, ORIGINAL | {1: amount, 2: 21})
    assert "1 would be undone" in ran.err and saga_id in ran.err


def test_a_saga_that_someone_keeps_during_the_preview_is_not_undone(world):
    kept, _ = world.hold(1), world.hold(2)
    selected = list(world.client.select(Selection(dag_id="daily", states=("held",))))
    world.client.keep(kept, "fine")
    assert [result.state for result in world.client.undo_all(selected)] == ["rolled_back", "kept"]
    assert world.warehouse.amounts() == ORIGINAL | {1: 11}


def test_ack_and_keep_touch_only_the_sagas_that_wait(world, cli):
    sagas = [world.hold(1), world.commit(2), world.hold(3)]
    keep = ["keep", "--dag", "daily", "--reason", "storm"]
    assert (ids(cli(*keep, "--dry-run", "--json")), cli(*keep).status) == (sagas[::-2], 2)
    assert [ids(cli("ack", "--dag", "daily", "--yes", "--json")) for _ in range(2)] == [sagas[::-2], []]
    assert cli("keep", sagas[0], "--reason", "storm", "--dry-run").status == 0
    assert list(map(world.state, sagas)) == ["held", "committed", "held"]
    assert (cli(*keep, "--yes").status, list(map(world.state, sagas))) == (0, ["kept", "committed", "kept"])


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("", "RB101"),
        ("--state committed", "RB101"),
        ("s1234567 --dag daily", "RB101"),
        ("--from yesterday", "RB101"),
        ("--from 2024-03-02 --to 2024-03-01", "RB101"),
        ("--dag daily --cascade", "RB101"),
        ("--dag dayly", "RB503"),
        ("--dag dayly --state held", "RB503"),
    ],
)
def test_a_selection_that_is_not_clear_changes_nothing(world, cli, words, code):
    saga_id = world.client.commit(world.begin(1)).id
    ran = cli("undo", *words.split(), "--yes")
    assert (ran.status, ran.code, world.actions(saga_id)[-1]) == (2, code, "saga.settled")


@pytest.mark.slow
def test_a_backfill_has_only_the_sagas_that_ran_while_the_runs_were_its_own(dags, world, cli):
    from airflow.models.backfill import ReprocessBehavior, _create_backfill
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    schedule = "schedule='@daily', start_date=__import__('datetime').datetime(2024, 1, 1)"
    dag = dags.write('EmptyOperator(task_id="only")', schedule)
    dag.test(logical_date=datetime(2024, 3, 1, tzinfo=UTC))

    def saga(day: int, run_id: str) -> str:
        return world.commit(day, dag_id=dag.dag_id, run_id=run_id, run_type="backfill")

    def backfill(*days: int) -> tuple[str, list[str]]:
        first, last = (datetime(2024, 3, day, tzinfo=UTC) for day in (days[0], days[-1]))
        usual = {"max_active_runs": 10, "reverse": False, "dag_run_conf": None, "triggering_user_name": "sam"}
        made = _create_backfill(
            dag_id=dag.dag_id, from_date=first, to_date=last, reprocess_behavior=ReprocessBehavior.COMPLETED, **usual
        )
        with create_session(scoped=False) as session:
            runs = session.query(DagRun).filter_by(backfill_id=made.id).order_by(DagRun.logical_date).all()
            for run in runs:
                run.set_state("success")
            session.get(type(made), made.id).completed_at = datetime.now(UTC)
            return str(made.id), [run.run_id for run in runs]

    with create_session(scoped=False) as session:
        saga(1, session.query(DagRun).filter_by(dag_id=dag.dag_id).one().run_id)
    first, runs = backfill(1, 2)
    of_first = [saga(day, run_id) for day, run_id in enumerate(runs, 1)]
    second, runs = backfill(2, 3)
    of_second = [saga(day, run_id) for day, run_id in enumerate(runs, 2)]
    assert [ids(cli("list", "--backfill", each, "--json"))[::-1] for each in (first, second)] == [of_first, of_second]
    assert cli("undo", "--backfill", second, "--yes").status == 0
    assert (world.warehouse.amounts(), cli("list", "--backfill", "999").code) == (ORIGINAL | {1: 12, 2: 21}, "RB503")
