"""The index behind the inbox's lists, and the check of one saga's receipts."""

from __future__ import annotations

import sqlite3
from contextlib import closing

import pytest

from airflow_rollback_provider import RollbackClient, SqlCheck
from airflow_rollback_provider.service import index
from airflow_rollback_provider.service.index import Index, Query

pytestmark = pytest.mark.ui

FAILING = {"checks": [SqlCheck("SELECT * FROM {slice}")]}


def listed(made: Index, limit: int = 50, **query) -> list[tuple[str, str]]:
    while not (made.follow() and made.fill()):
        pass
    return [(row["saga_id"], row["state"]) for row in made.sagas(Query([""], **query), limit)]


def test_it_follows_the_ledger_from_before_it_was_made_and_after(office, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "SAGAS_AT_ONCE", 2)
    monkeypatch.setattr(index, "ENTRIES_AT_ONCE", 3)
    client = office.person()
    made = Index(client.ledger, tmp_path / "index")
    ids = [office.run().saga_id for _ in range(3)]
    assert listed(made) == [(saga_id, "committed") for saga_id in reversed(ids)]
    client.undo(ids[-1]), office.run(**FAILING), client.halt()
    assert listed(made) == [(saga.id, saga.state) for saga in client.sagas()]
    assert listed(Index(client.ledger, tmp_path / "other")) == listed(made)


def test_search_filters_and_pages(office, tmp_path):
    made = Index(office.person().ledger, tmp_path / "index")
    first, second = office.run(domain="Finance", owner="100%_sure").saga_id, office.run(**FAILING).saga_id
    both = [(second, "held"), (first, "committed")]
    assert listed(made, text="RAW.orders tom") == both
    assert listed(made, text="%_") == listed(made, domain="finance ") == both[1:]
    assert listed(made, states=["held"]) == listed(made, 1) == both[:1]
    assert listed(made, before=made.sagas(Query([""]), 1)[0]["seq"]) == both[1:]
    assert (listed(made, text="'; --\ud800"), made.sagas(Query(["another_dag"]), 5)) == ([], [])


def test_it_is_built_anew_for_a_ledger_that_was_replaced(office, tmp_path):
    path, ids = tmp_path / "own.db", []
    for _ in range(2):
        path.unlink(missing_ok=True)
        with closing((client := RollbackClient(path)).ledger):
            ids.append(client.run(office.warehouse.url, "UPDATE raw.orders SET amount = amount + 1").saga_id)
            assert listed(Index(client.ledger, tmp_path / "index")) == [(ids[-1], "committed")]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("UPDATE rollback_ledger SET actor = 'eve' WHERE seq = ?", "does not match its hash"),
        ("DELETE FROM rollback_ledger WHERE seq = ?", "is missing"),
    ],
)
def test_a_sagas_receipts_show_an_edit(office, tmp_path, edit, said):
    client = RollbackClient(tmp_path / "own.db")
    ids = [client.run(office.warehouse.url, "UPDATE raw.orders SET amount = amount + 1").saga_id for _ in range(3)]
    assert [client.ledger.verify_saga(saga_id) for saga_id in ids] == [[], [], []]
    seq = client.saga(ids[1]).events[2].seq
    with closing(sqlite3.connect(tmp_path / "own.db")) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f'DROP TRIGGER "{trigger}"')
        db.execute(edit, [seq])
    faults = [client.ledger.verify_saga(saga_id) for saga_id in ids]
    assert (faults[0], faults[2], [(each.seq, said in each.message) for each in faults[1]]) == ([], [], [(seq, True)])


def test_a_message_links_to_the_inbox_only_if_that_shows_its_ledger(office, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://airflow.example/team/")
    saga_id, other = office.run(**FAILING).saga_id, RollbackClient(tmp_path / "own.db")
    link = f"https://airflow.example/team/rollback/sagas/{saga_id}?preview=1"
    assert link in office.person().escalation(saga_id).text
    elsewhere = other.run(office.warehouse.url, "UPDATE raw.orders SET amount = 1", **FAILING)
    assert "airflow.example" not in other.escalation(elsewhere.saga_id).text
