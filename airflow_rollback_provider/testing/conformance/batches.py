"""A change in batches comes to what it does in one piece, or is refused."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Backfill, Batch, Slice, Step
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import D1, D2, ON_D2, Cases
from airflow_rollback_provider.testing.faults import Killed, die
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Change, Trial

BY_ID = Batch("id", 2)
INCREMENT = "UPDATE t SET amt = amt + 1"
SIX_ROWS = f"""
    INSERT INTO t VALUES (5, '{D2}', 50, 'it''s'), (6, NULL, 60, NULL), (40, '{D1}', 70, 'a'), (900, '{D2}', 80, 'Z');
    CREATE TABLE src AS SELECT * FROM t WHERE id IN (2, 5);
    UPDATE src SET amt = -1;
    INSERT INTO src VALUES (-7, '{D2}', -1, 'low'), (5000, '{D2}', -1, 'high')
"""
AMOUNTS = [10, 20, 50, 60, 70, 80]


def amounts(db: Harness, plus: int = 0) -> list[int]:
    return [amt - plus for _, amt in sorted(db.query("SELECT id, amt FROM t"))]


def batched(trial: Trial, change: Change = INCREMENT, batch: Batch = BY_ID, name: str = "change") -> Step:
    return replace(trial.step(change, name), batch=batch)


def watch(trial: Trial, start: str, work: Any) -> None:
    """Call `work` once, when the progress that starts so is reported: between two batches."""
    waiting = [work]

    def progress(line: str) -> None:
        if waiting and line.startswith(start):
            waiting.pop()()

    trial.client.targets.progress = progress


class BatchCases(Cases):
    @pytest.fixture
    def six(self, trial: Trial) -> Trial:
        """By id, its table makes three batches."""
        trial.db.execute(SIX_ROWS)
        return trial

    @pytest.mark.parametrize(
        ("change", "by"),
        [
            (INCREMENT, "day"),
            ("UPDATE t AS x SET amt = x.amt + s.amt FROM src s WHERE s.id = x.id OR x.id = s.id + 35 -- ;", "id"),
            ("WITH s AS (SELECT id FROM src) DELETE FROM t USING s WHERE s.id = t.id RETURNING t.id", "note"),
            ("UPDATE t SET amt = amt * 2 WHERE amt < 65; DELETE FROM t WHERE amt = 100", "id"),
            ("WITH s AS (SELECT * FROM t) INSERT INTO t SELECT id + 1000, day, count(*) OVER (), note FROM s", "day"),
        ],
        ids=["ties_and_nulls", "from", "using", "two", "insert"],
    )
    def test_batches_add_up_to_the_whole_statement(self, six: Trial, db: Harness, change: str, by: str) -> None:
        before, whole = db.snapshot(), db.preview(change)
        saga_id = six.commit(change, batch=Batch(by, 2 if by == "id" else 3))
        assert db.snapshot() == whole != before
        assert "change#1" in six.client.saga(saga_id).steps
        six.undo(saga_id)
        assert db.snapshot() == before

    @pytest.mark.parametrize(
        "backfill",
        [
            Backfill(Slice("t", ON_D2), "SELECT * FROM src", "replace"),
            Backfill(Slice("t"), "SELECT id, day, sum(amt) OVER () AS amt FROM t WHERE id <> 900", "replace"),
            Backfill(Slice("t"), "SELECT id, amt FROM src", "merge"),
        ],
        ids=["replace", "from_itself", "merge"],
    )
    def test_batches_add_up_to_the_whole_backfill(self, six: Trial, db: Harness, backfill: Backfill) -> None:
        before, unbatched = db.snapshot(), six.commit(backfill)
        whole = db.snapshot()
        six.undo(unbatched)
        saga_id = six.commit(backfill, batch=Batch("id", 3))
        assert db.snapshot() == whole != before
        six.undo(saga_id)
        assert db.snapshot() == before

    def test_what_would_not_add_up_is_refused_before_any_batch(self, six: Trial, db: Harness) -> None:
        db.execute(
            "CREATE VIEW v AS SELECT * FROM t; CREATE VIEW w AS SELECT max(amt) AS top FROM v",
            "CREATE TABLE tree (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES tree (id))",
        )
        moved = "SELECT id, DATE '2020-01-01' AS day FROM t"
        refused: list[tuple[str | Backfill, str, str]] = [
            (INCREMENT, "amt", "it sets amt"),
            ("UPDATE t SET (note, id) = ('x', id + 1)", "day", "it sets id"),
            ("UPDATE t SET amt = amt - (SELECT min(amt) FROM t)", "id", "reads"),
            ("DELETE FROM t USING src, t AS o WHERE o.id < t.id", "id", "reads"),
            ("UPDATE t SET amt = top FROM w", "id", "(as w)"),
            (Backfill(Slice("t", "id < (SELECT max(id) FROM t)"), "SELECT * FROM src", "replace"), "id", "reads"),
            (f"{INCREMENT}; DELETE FROM src", "id", "more than one table"),
            (f"{INCREMENT}; INSERT INTO t SELECT 3, NULL, 0, ''", "id", "among other statements"),
            ("INSERT INTO t SELECT * FROM src ON CONFLICT DO NOTHING", "id", "merge"),
            ("INSERT INTO t (id) SELECT 3", "day", "does not give day"),
            ("TRUNCATE t", "id", "TRUNCATE"),
            ("DELETE FROM tree", "id", "refer to each other"),
            (Backfill(Slice("t"), moved, "replace"), "day", "another day"),
            (Backfill(Slice("t"), moved, "merge"), "day", "another day"),
            ("ALTER TABLE t ADD COLUMN c INTEGER", "id", "A migration"),
        ]
        for change, by, why in refused:
            assert why in six.refuse(Code.BAD_ARGUMENT, change, batch=Batch(by, 2))
        six.refuse(Code.NO_COLUMN, INCREMENT, batch=Batch("nothing", 2))
        six.refuse(Code.BAD_ARGUMENT, INCREMENT, batch=1000)

    def test_a_step_killed_in_every_batch_changes_each_row_once(self, six: Trial, db: Harness) -> None:
        saga_id, step = six.begin(), batched(six)
        uncommitted = partial(six.ledger.after.update, {Action.STEP_PREPARED.value: die})
        committed = partial(six.ledger.before.update, {Action.STEP_APPLIED.value: die})
        for turn in ("Marking", "Batch 1", "Batch 2", "Batch 3"):
            watch(six, turn, uncommitted if turn == "Batch 2" else committed)
            with pytest.raises(Killed):
                six.client.run_step(saga_id, step)
            if turn != "Batch 3":
                with pytest.raises(RollbackError, match="cannot commit"):
                    six.client.commit(saga_id)
        state = six.client.run_step(saga_id, step)
        assert state.plan and state.plan.rows == 6
        assert six.client.commit(saga_id).state is State.COMMITTED
        assert amounts(db, 1) == AMOUNTS

    def test_a_conflict_in_any_batch_stops_them_all_or_is_skipped(self, six: Trial, db: Harness) -> None:
        saga_id = six.commit(INCREMENT, batch=BY_ID)
        db.execute("UPDATE t SET amt = -1 WHERE id IN (1, 6)")
        foreseen = six.client.undo(saga_id, dry_run=True)
        assert (foreseen.would_be, foreseen.conflicts, len(foreseen.steps)) == (State.COMMITTED, 2, 1)
        assert six.blocked(saga_id, Code.CONFLICT).conflicts == 2
        ((rows,),) = (tables.values() for tables in six.client.sample(saga_id, 3).values())
        assert [row.verdict for row in rows] == ["edited", "edited", "clean"]

        skipped = six.client.undo(saga_id, "skip")
        assert (skipped.state, skipped.conflicts) == (State.UNDO_INCOMPLETE, 2)
        assert amounts(db) == [-1, 20, 50, -1, 70, 80]
        assert six.blocked(saga_id, Code.CONFLICT).conflicts == 2
        six.undo(saga_id, "overwrite")
        assert amounts(db) == AMOUNTS

    def test_no_bound_is_recorded_or_reported(self, six: Trial, db: Harness) -> None:
        db.execute("UPDATE t SET note = 'hush' || CAST(id AS VARCHAR)")
        told: list[object] = []
        six.client = RollbackClient(six.ledger, actor="dana", progress=told.append)
        batch = Batch("note", 3)
        told.append(six.run(INCREMENT, Slice("t", "id <> 6"), batch=batch))
        saga_id = six.commit(Backfill(Slice("t"), "SELECT id + 1000 AS id, note FROM t", "replace"), batch=batch)
        told += [six.script(saga_id), six.client.escalation(saga_id), six.undo(saga_id), *six.ledger.entries()]
        assert "hush" not in repr(told)
