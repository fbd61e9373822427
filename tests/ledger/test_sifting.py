"""Searches by index find all that a replay of every saga would, and do little more work in a longer ledger."""

from __future__ import annotations

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.ledger.schema import ENTRIES
from airflow_rollback_provider.service import horizon, journal
from airflow_rollback_provider.service.selection import Selection
from tests.benchmarks.histories import History, fill
from tests.benchmarks.ledger import call, commands

AWKWARD = ['quo"te', "back\\slash", "雪", "nul\0", "\ud800", "%_:x", "long" * 1000, '"dag_id":"other"']


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("short") / "ledger.db", 2000)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("long") / "ledger.db", 10_000)


@pytest.fixture
def client(ledger):
    return RollbackClient(ledger)


def found(client, **conditions):
    return [saga.id for saga in client.select(Selection(**conditions))]


def test_any_text_is_found_in_each_field(client):
    for text in AWKWARD:
        origin = {"nested": {"dag_id": "no", "run_id": "no", "x": float("nan")}, "dag_id": text, "run_id": text}
        saga_id = client.begin(SagaSpec(text, text, text, origin=origin)).id
        for field in ("dag_id", "run_id", "group", "owner", "domain"):
            assert found(client, **{field: text}) == [saga_id]
    assert found(client, dag_id="no") == found(client, dag_id="long" * 999) == []


def test_dates_are_found_in_any_zone(client):
    dates = ["2024-03-02T11:00:00+14:00", "2024-02-29T23:00:00-12:00", "2024-03-02T11:00:00+00:00", None]
    east, west, next_day, undated = (client.begin(SagaSpec("dana", origin={"logical_date": it})).id for it in dates)
    assert found(client, start=datetime(2024, 3, 1), end=datetime(2024, 3, 1, 23, 59)) == [west, east]
    assert found(client, start=datetime(2024, 3, 2, tzinfo=UTC), end=datetime.max) == [undated, next_day]
    assert found(client, start=datetime.min, end=datetime(2024, 3, 1, 12)) == [west]


def test_each_state_is_found_at_every_point_of_a_history(client, short):
    """Each of the histories is cut short after each of its entries, to make a saga."""
    with closing(sqlite3.connect(short.ledger)) as db:
        db.row_factory = sqlite3.Row
        query = f"SELECT * FROM {ENTRIES.name} WHERE saga_id = ? ORDER BY seq"
        models = [[*map(dict, db.execute(query, [History.id_of(number)]))] for number in (0, 11, 22, 63)]
    held = models[3][:-1]
    models.append([*held, held[-1] | {"action": Action.SAGA_RESUMED.value, "arguments": "{}"}, models[0][-1]])
    cuts = [model[:end] for model in models for end in range(1, len(model) + 1)]
    rows = [row | {"saga_id": f"s{number}"} for number, cut in enumerate(cuts) for row in cut]
    numbered = [row | {"seq": seq} for seq, row in enumerate(rows, 1)]
    client.ledger._store.write(lambda connection: connection.execute(sa.insert(ENTRIES), numbered))
    sagas = list(client.sagas())
    assert {saga.state for saga in sagas} >= {"running", "committed", "held", "kept", "rolled_back"}
    for states in (*((state.value,) for state in State), ("open",), ("held", "committed")):
        admits = Selection(states=states).admits
        assert found(client, states=states) == [saga.id for saga in sagas if admits(saga.state)], states


def test_a_saga_that_is_half_undone_is_open(tmp_path, short):
    shutil.copy(short.ledger.with_suffix(".duckdb"), tmp_path / "shop.duckdb")
    client = RollbackClient(tmp_path / "ledger.db")
    saga_id = client.run(
        f"duckdb:///{tmp_path}/shop.duckdb", "INSERT INTO sales_1 (id, n) VALUES (1, 1), (2, 2)"
    ).saga_id
    client.run(f"duckdb:///{tmp_path}/shop.duckdb", "UPDATE sales_1 SET n = 9 WHERE id = 2")
    assert client.undo(saga_id, "skip").state == "undo_incomplete"
    assert found(client, states=("open",)) == found(client, states=("undo_incomplete",)) == [saga_id]


@pytest.fixture
def work(monkeypatch):
    """Counts the sagas that a command replays, and the hundreds of instructions that SQLite runs for it."""
    counts = {}

    def count(what):
        counts[what] += 1

    def watch(connection, _):
        connection.set_progress_handler(lambda: count("instructions"), 100)

    def of(history, arguments):
        counts.update(replays=0, instructions=0)
        call(history, [*arguments, "--json"])
        return dict(counts)

    for module in (journal, horizon):
        monkeypatch.setattr(module, "replay", lambda events, replay=module.replay: count("replays") or replay(events))
    monkeypatch.setattr("airflow_rollback_provider.service.looking.GLANCE", horizon.Horizon(25, 300))
    monkeypatch.setattr("airflow_rollback_provider.service.blast_radius.GLANCE", horizon.Horizon(25, 300))
    sa.event.listen(sa.Engine, "connect", watch)
    yield of
    sa.event.remove(sa.Engine, "connect", watch)


@pytest.mark.parametrize("title", commands(History(None, 1, 1)))
def test_a_ledger_five_times_as_long_takes_no_more_work(work, short, long, title):
    few, many = (work(history, commands(history)[title][0]) for history in (short, long))
    assert many["replays"] <= few["replays"]
    # A search by state reads an index of the sagas that were ever in it, or a page that a short ledger cannot fill.
    if "--state" not in title:
        assert many["instructions"] <= 1.2 * few["instructions"] + 5


def test_show_says_when_it_has_not_looked_at_all_later_sagas(short):
    client = RollbackClient(short.ledger)
    old, recent = History.id_of(0), History.id_of(short.sagas - 40)
    shown = {each: json.loads(call(short, ["show", each, "--json"])) for each in (old, recent)}
    for saga_id, data in shown.items():
        assert data["later"] == [saga.id for saga in client.built_on(saga_id)] != []
    assert (shown[old]["more_later"], shown[recent]["more_later"]) == (True, False)
    assert f"undo {old} --dry-run" in call(short, ["show", old])


def test_a_glance_that_ends_before_any_later_saga_on_the_table_says_so(short):
    saga = RollbackClient(short.ledger).saga(History.id_of(0))
    [step], ledger = saga.live, RollbackClient(short.ledger).ledger
    arguments = (ledger, step.target.id, (step.order, float("inf")), {"sales_0"}, Action.STEP_PREPARED, {saga.id})
    assert horizon.Horizon(25, 10).later(*arguments) == ([], True)
    assert [each.id for each in horizon.Horizon(25, 11).later(*arguments)[0]] == [History.id_of(10)]
