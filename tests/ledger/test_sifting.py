"""Searches by index find all that a replay of every saga would, and do little more work in a longer ledger."""

from __future__ import annotations

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest
import sqlalchemy as sa

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.approvals import Proposal
from airflow_rollback_provider.core.errors import Problem
from airflow_rollback_provider.core.events import Action, Draft
from airflow_rollback_provider.core.migrations import SchemaPlan
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import BatchPlace, Effect
from airflow_rollback_provider.core.replay import RESTATING, replay
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.ledger.rows import decode, encode
from airflow_rollback_provider.ledger.schema import ENTRIES, IS_TELLING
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


def entry(like, action, outcome="", /, **arguments):
    return like | encode(
        Draft(saga_id="", action=action, actor="", tool="", tenant="", arguments=arguments, outcome=outcome)
    )


def amended(model, action, part, **fields):
    """With these fields in one part of an entry's arguments."""

    def amend(row):
        arguments = json.loads(row["arguments"])
        return entry(row, action, row["outcome"], **arguments | {part: arguments[part] | fields})

    return [amend(row) if row["action"] == action else row for row in model]


@pytest.fixture(scope="module")
def models(short):
    """Histories as rows, each with the state that it ends in. Those of the benchmark, and each way to a rare state."""
    with closing(sqlite3.connect(short.ledger)) as db:
        db.row_factory = sqlite3.Row
        query = f"SELECT * FROM {ENTRIES.name} WHERE saga_id = ? ORDER BY seq"
        committed, refused, compensated, undone, held_and_undone, kept = (
            [*map(dict, db.execute(query, [History.id_of(number)]))] for number in (0, 13, 14, 11, 22, 63)
        )
    new, with_plan = partial(entry, committed[0]), partial(amended, undone, Action.STEP_PREPARED, "plan")
    held, resumed, problem = kept[:-1], new(Action.SAGA_RESUMED), Problem("RB999", "", "")
    in_doubt = [*committed[:3], new(Action.SAGA_STOPPED, cause=problem, hold=False)]
    in_doubt.append(new(Action.SAGA_SETTLED, "undo_incomplete"))
    late = new(Action.UNDO_FAILED, step="change", outcome=UndoOutcome(False, problem=problem, touched=True))
    asked = new(
        Action.APPROVAL_REQUESTED, proposal=Proposal("L2", "", ()), people=["lee"], then=[], asker="", minutes=1
    )
    return [
        ("committed", [*held, resumed, committed[-1]]),
        ("committed", [committed[0], asked, *committed[1:]]),
        ("awaiting_approval", [*held, resumed, asked]),
        ("kept", kept),
        ("rolled_back", undone),
        ("rolled_back", held_and_undone),
        ("refused", refused),
        ("refused", [*in_doubt, new(Action.STEP_ABORTED, step="change")]),
        ("refused", with_plan(batch=BatchPlace("change", "sales_1", 0, 1))),
        ("compensated", compensated),
        ("compensated", [committed[0], new(Action.SAGA_SETTLED, "compensated")]),
        ("compensated", with_plan(remains=["a sequence"])),
        ("compensated", with_plan(schema=SchemaPlan(remains=("a label",)))),
        ("compensated", with_plan(effect=Effect("it is sent"))),
        ("compensated", amended(undone, Action.UNDO_APPLIED, "outcome", remains=["a clone"])),
        ("compensated", [*undone, late]),
    ]


def test_each_state_is_found_at_every_point_of_a_history(client, models, monkeypatch):
    """Each of the histories is cut short after each of its entries, to make a saga."""
    assert [replay(map(decode, model)).state for _, model in models] == [state for state, _ in models]
    cuts = {repr(model[:end]): model[:end] for _, model in models for end in range(1, len(model) + 1)}
    rows = [row | {"saga_id": f"s{number}"} for number, cut in enumerate(cuts.values()) for row in cut]
    numbered = [row | {"seq": seq} for seq, row in enumerate(rows, 1)]
    client.ledger._store.write(lambda connection: connection.execute(sa.insert(ENTRIES), numbered))
    sagas = {saga.id: saga for saga in client.sagas()}
    assert {saga.state for saga in sagas.values()} == set(State)
    monkeypatch.setattr(journal.Journal, "load", lambda _, saga_id: sagas[saga_id])
    for states in (*((state.value,) for state in State), ("open",), ("held", "committed"), ("kept", "refused")):
        admits = Selection(states=states).admits
        assert found(client, states=states) == [saga.id for saga in sagas.values() if admits(saga.state)], states

    for state in (State.REFUSED, State.COMPENSATED, State.ROLLED_BACK):

        def look(saga, state=state):
            """Finds each saga that waits to have ended."""
            return replace(saga, state=state) if saga.state.needs_person else saga

        looked_at = [saga.id for saga in client.select(Selection(states=(state,)), look)]
        assert looked_at == [saga.id for saga in sagas.values() if look(saga).state is state], state


def test_the_index_has_every_entry_that_can_change_a_state():
    assert all(f"'{action}'" in IS_TELLING for action in RESTATING)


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
