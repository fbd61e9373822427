"""A long saga's history is replayed once, and then extended."""

import sqlite3
from contextlib import closing
from copy import deepcopy

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Batch
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.replay import advance, replay
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.ledger import ledger as ledger_module
from airflow_rollback_provider.service.journal import LONG_HISTORY
from airflow_rollback_provider.testing.conformance.batches import INCREMENT, batched


@pytest.fixture
def long(ledger):
    client = RollbackClient(ledger)
    saga = client.begin(SagaSpec("dana"))
    for number in range(LONG_HISTORY):
        client.journal.record(saga, Action.STEP_IDLE, {"step": f"step{number}"})
    return client, client.saga(saga.id)


def test_a_further_step_reads_only_what_is_new(long, monkeypatch):
    (client, saga), read, decode = long, [], ledger_module.decode
    monkeypatch.setattr(ledger_module, "decode", lambda row: read.append(row) or decode(row))
    client.pass_step(saga.id, "next")
    assert "next" in client.saga(saga.id).steps
    assert len(read) < 10
    assert "next" not in saga.steps


def test_a_guard_sees_what_another_process_has_just_written(long, ledger):
    client, saga = long
    ledger.before[Action.STEP_IDLE] = lambda: RollbackClient(ledger).stop(saga.id)
    with pytest.raises(RollbackError, match="takes no more steps"):
        client.pass_step(saga.id, "late")


def test_a_ledger_that_was_set_back_is_read_anew(long, scratch):
    client, saga = long
    client.stop(saga.id)
    with closing(sqlite3.connect(scratch / "ledger.db")) as connection, connection:
        connection.execute("DELETE FROM rollback_ledger WHERE seq > ?", [saga.events[-1].seq])
    assert client.journal.record(saga, Action.STEP_IDLE, {"step": "next"}, only_if=lambda now: now.active)
    assert client.saga(saga.id).active


@pytest.mark.slow
def test_extending_a_saga_equals_replaying_it_and_leaves_the_older_one_alone(six, db, ledger):
    saga_id = six.begin(key="run", on_failure="escalate")
    six.client.run_step(saga_id, batched(six, INCREMENT, Batch("id", 3)))
    six.client.settle(saga_id)
    six.client.begin(SagaSpec("dana", key="run"))
    six.client.commit(saga_id)
    db.execute("UPDATE t SET amt = 0 WHERE id = 1")
    for mode in ("skip", "stop", "overwrite"):
        six.client.undo(saga_id, mode)
    events = ledger.events(saga_id)
    whole = replay(events)
    for cut in range(1, len(events)):
        older = replay(events[:cut])
        kept = deepcopy(older)
        assert advance(older, events[cut:]) == whole
        assert older == kept
