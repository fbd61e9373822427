"""`airflow backfill create`, ten runs at once."""

from __future__ import annotations

import pytest

from tests.airflow_front.warehouse import DAY, ORIGINAL
from tests.scheduler.dag_runs import Run
from tests.scheduler.flights import flights, load_flights
from tests.scheduler.waiting import eventually

DAILY = 'schedule="@daily", start_date=datetime(2013, 1, 1, tzinfo=UTC)'
RELOAD_FLIGHTS = """
    departed = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "dep_time", "mostly": 0.9}}
    with SagaTaskGroup("s", owner="dana") as saga:
        reload(
            table="raw.flights",
            where="flight_date = '{{ ds }}'",
            select="SELECT * FROM landing.flights WHERE flight_date = '{{ ds }}'",
            checks=[Expectations([departed])],
            pre_execute=gate("reload"),
        )
    saga >> publish()
"""
BLIZZARD = ["2013-02-08", "2013-02-09"]


def backfill(scene, dag_id: str, first: str, last: str) -> dict[str, Run]:
    """Its runs, by day."""
    scene.command("airflow", "backfill", "create", "--dag-id", dag_id, "--from-date", first, "--to-date", last)
    found = scene.cluster.api("GET", f"dags/{dag_id}/dagRuns?limit=100&order_by=logical_date")["dag_runs"]
    return {run["logical_date"][:10]: Run(scene.cluster, dag_id, run["dag_run_id"]) for run in found}


def to_dana(scene) -> list:
    """Whoever made the backfill gets copies."""
    return [mail for mail in scene.mails if mail.to == ["dana@example.com"]]


@pytest.mark.parametrize("engine", ["postgres", "duckdb"])
def test_february_2013_commits_26_days_and_holds_the_blizzard(scene, engine):
    load_flights(scene.warehouse, scene.folder)
    before = flights(scene.warehouse, "raw")
    dag_id = scene.write(RELOAD_FLIGHTS, DAILY)
    runs = backfill(scene, dag_id, "2013-02-01", "2013-02-28")
    at_the_gate = "SELECT FROM task_instance WHERE (dag_id, task_id, state) = (%s, 's.reload', 'running')"
    eventually(lambda: len(scene.cluster.peek(at_the_gate, dag_id)) == 10, "ten steps at once")
    scene.open("reload")

    days = [f"2013-02-{day:02}" for day in range(1, 29)]
    assert {day: run.ends() for day, run in runs.items()} == {
        day: "failed" if day in BLIZZARD else "success" for day in days
    }
    sagas = {saga.spec.origin["run_id"]: saga for saga in scene.sagas}
    assert [sagas[run.run_id].state for run in runs.values()] == [
        "held" if day in BLIZZARD else "committed" for day in days
    ]
    assert flights(scene.warehouse, "raw") == flights(scene.warehouse, "landing") != before
    assert scene.cluster.peek("SELECT max(try_number) FROM task_instance WHERE dag_id = %s", dag_id) == [(1,)]
    if engine == "postgres":
        assert scene.warehouse.run("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == [
            (0,)
        ]
    [page] = to_dana(scene)
    assert "dep_time" in page.text

    [number] = [each["id"] for each in scene.cluster.api("GET", f"backfills?dag_id={dag_id}")["backfills"]]
    selection = ("--backfill", str(number))
    assert len(scene.answer("list", *selection)["sagas"]) == 28
    theirs = "INSERT INTO raw.flights (flight_date, carrier, flight, origin) VALUES ('2013-02-08', 'ZZ', 1, 'JFK')"
    scene.warehouse.run(theirs)
    with_theirs = flights(scene.warehouse, "raw")
    preview = scene.answer("undo", *selection, "--dry-run")
    assert (preview["counts"], flights(scene.warehouse, "raw")) == ({"rolled_back": 28}, with_theirs)
    scene.answer("undo", *selection, "--yes")
    assert scene.states == ["rolled_back"] * 28
    assert flights(scene.warehouse, "raw") == before | (with_theirs - flights(scene.warehouse, "landing"))
    by_undo = sorted(scene.sagas, key=lambda saga: saga.steps["s.reload"].undos[0][0])
    assert by_undo == sorted(by_undo, key=lambda saga: saga.steps["s.reload"].order, reverse=True)


def test_one_broken_check_pages_once_and_a_range_of_dates_is_kept_or_undone(scene):
    dag_id = scene.write(
        """
        with SagaTaskGroup("s", owner="dana"):
            SqlChangeOperator(
                task_id="insert",
                conn_id=warehouse(),
                sql="INSERT INTO raw.orders VALUES (100 + {{ logical_date.day }}, '{{ ds }}', 'new', NULL)",
                writes=[Slice("raw.orders", "order_date = '{{ ds }}'")],
                checks=[NO_NULLS],
            )
        """,
        DAILY,
    )
    runs = backfill(scene, dag_id, "2013-02-01", "2013-02-05")
    assert ([run.ends() for run in runs.values()], scene.states) == (["failed"] * 5, ["held"] * 5)
    assert len(to_dana(scene)) == 1
    scene.settings["remind_minutes"] = 0.001
    scene.sweep()
    [_, roundup] = to_dana(scene)
    assert all(saga.id in roundup.text for saga in scene.sagas)

    scene.answer("undo", "--dag", dag_id, "--from", "2013-02-03", "--to", "2013-02-05", "--yes")
    scene.answer("keep", "--dag", dag_id, "--state", "held", "--reason", "known gaps", "--yes")
    assert sorted(scene.states) == ["kept"] * 2 + ["rolled_back"] * 3
    assert scene.amounts() == ORIGINAL | {101: None, 102: None}


def test_an_empty_data_interval_is_an_error_and_no_empty_success(scene):
    dag_id = scene.write(
        """
        with SagaTaskGroup("s", owner="dana"):
            SqlChangeOperator(
                task_id="a",
                conn_id=warehouse(),
                sql="UPDATE raw.orders SET amount = 0 WHERE order_date >= '{{ data_interval_start }}'"
                " AND order_date < '{{ data_interval_end }}'",
            )
        """,
        DAILY,
    )
    [run] = backfill(scene, dag_id, DAY, DAY).values()
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["refused"], ORIGINAL)
    assert "interval" in to_dana(scene)[0].text


def test_a_run_with_no_logical_date_is_an_error(scene):
    run = scene.start('with SagaTaskGroup("s", owner="dana"): reload()', day=None)
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["refused"], ORIGINAL)
    assert "logical date" in scene.mails[0].text
