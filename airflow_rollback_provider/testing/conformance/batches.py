"""A change in batches comes to what it does in one piece, or is refused."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Backfill, Batch, Slice, Step
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import D1, D2, ON_D2, Cases
from airflow_rollback_provider.testing.faults import Killed, Probe, at_once, die
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Change, Trial, code_of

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


class SixRows(Cases):
    @pytest.fixture
    def six(self, trial: Trial) -> Trial:
        """By id, its table makes three batches."""
        trial.db.execute(SIX_ROWS)
        return trial


class BatchCases(SixRows):
    @pytest.mark.parametrize(
        ("change", "by"),
        [
            (INCREMENT, "day"),
            ("UPDATE t AS x SET amt = x.amt + s.amt FROM src s WHERE s.id = x.id OR x.id = s.id + 35 -- ;", "id"),
            ("WITH s AS (SELECT id FROM src) DELETE FROM t USING s WHERE s.id = t.id RETURNING t.id", "note"),
            ("UPDATE t SET amt = amt * 2 WHERE amt < 65; DELETE FROM t WHERE amt = 100", "id"),
            ("INSERT INTO t (amt, id) SELECT count(*) OVER (), id + 1000 FROM t", "id"),
            ("WITH s AS (SELECT * FROM t) INSERT INTO t SELECT id + 1000, day, amt, note FROM s", "day"),
        ],
        ids=["ties_and_nulls", "from", "using", "two", "insert", "by_position"],
    )
    def test_batches_add_up_to_the_whole_statement(self, six: Trial, db: Harness, change: str, by: str) -> None:
        before, whole = db.snapshot(), db.preview(change)
        saga_id = six.commit(change, batch=Batch(by, 2))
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
            Backfill(Slice("t"), "SELECT * FROM src WHERE id NOT IN (SELECT id FROM t)", "append"),
        ],
        ids=["replace", "from_itself", "merge", "append"],
    )
    def test_batches_add_up_to_the_whole_backfill(self, six: Trial, db: Harness, backfill: Backfill) -> None:
        before, unbatched = db.snapshot(), six.commit(backfill)
        whole = db.snapshot()
        six.undo(unbatched)
        saga_id = six.commit(backfill, batch=Batch("id", 1 if backfill.mode == "append" else 2))
        assert db.snapshot() == whole != before
        six.undo(saga_id)
        assert db.snapshot() == before

    def test_a_file_is_loaded_in_batches_and_need_not_outlast_the_first(
        self, six: Trial, db: Harness, tmp_path: Path
    ) -> None:
        (path := tmp_path / "rows.csv").write_text("id,amt\n100,3\n9,2\n3,1\n")
        watch(six, "Batch 1", path.unlink)
        six.commit(Backfill(Slice("t"), None, "replace", source=str(path)), batch=Batch("id", 3))
        assert amounts(db) == [1, 2, 3]

    @pytest.mark.parametrize(
        ("kind", "value"),
        [
            ("UUID", "md5(CAST(id AS VARCHAR))"),
            ("TIMESTAMPTZ", "TIMESTAMPTZ '2013-02-07 00:00:00.000001+05:30' + id * INTERVAL '1 hour'"),
            ("FLOAT8", "CASE id WHEN 1 THEN CAST('NaN' AS FLOAT8) ELSE CAST(id AS FLOAT8) / 7 END"),
        ],
        ids=["uuid", "timestamptz", "float"],
    )
    def test_a_table_with_no_key_goes_by_any_ordered_type(self, six: Trial, db: Harness, kind: str, value: str) -> None:
        db.execute(f'CREATE TABLE "A b" AS SELECT CAST({value} AS {kind}) AS "K", amt FROM t')
        before, whole = db.snapshot(), db.preview('UPDATE "A b" SET amt = amt + 1')
        saga_id = six.commit('UPDATE "A b" SET amt = amt + 1', batch=Batch("K", 3))
        assert db.snapshot() == whole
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

    def test_a_bad_source_is_refused_before_anything_is_deleted(self, six: Trial) -> None:
        into = Slice("t", ON_D2)
        six.refuse(Code.EMPTY_SOURCE, Backfill(into, "SELECT * FROM src WHERE FALSE", "replace"), batch=BY_ID)
        six.refuse(Code.OUTSIDE_SLICE, Backfill(into, "SELECT * FROM t WHERE id > 1", "replace"), batch=BY_ID)
        twice = "SELECT * FROM src UNION ALL SELECT * FROM src WHERE id = 5000"
        six.refuse(Code.BAD_SOURCE, Backfill(into, twice, "merge"), batch=BY_ID)

    def test_a_table_of_the_same_name_elsewhere_may_be_read(self, six: Trial, db: Harness) -> None:
        db.execute("CREATE SCHEMA landing; CREATE TABLE landing.t AS SELECT * FROM src")
        six.commit("UPDATE t SET amt = l.amt FROM landing.t l WHERE l.id = t.id", batch=Batch("id", 6))
        assert amounts(db) == [10, -1, -1, 60, 70, 80]

    @pytest.mark.parametrize(
        ("code", "options"),
        [(Code.OUTSIDE_SLICE, {"writes": [Slice("t", "id <> 40")]}), (Code.TOO_MANY_ROWS, {"max_rows": 5})],
        ids=["fence", "max_rows"],
    )
    def test_a_late_batch_that_is_refused_takes_the_earlier_back(
        self, six: Trial, db: Harness, code: Code, options: dict[str, Any]
    ) -> None:
        result = six.client.run(db.url, INCREMENT, batch=BY_ID, **options)
        assert (result.state, code_of(result)) == (State.ROLLED_BACK, code)
        assert "had committed 4 rows" in str(result.error)
        assert amounts(db) == AMOUNTS

    def test_checks_run_once_before_and_once_after_all_batches(self, six: Trial, db: Harness) -> None:
        seen: list[int] = []

        def look(reader: Any) -> bool:
            seen.append(reader.query("SELECT sum(amt) FROM t")[0][0] - sum(AMOUNTS))
            return not seen[-1]

        probes = {"pre_checks": [Probe(look)], "checks": [Probe(look)]}
        result = six.run(INCREMENT, batch=BY_ID, on_check_failure="rollback", **probes)
        assert (seen, result.state, code_of(result)) == ([0, 6], State.ROLLED_BACK, Code.CHECK_FAILED)
        assert amounts(db) == AMOUNTS

    def test_each_batch_is_visible_at_once_and_later_keys_are_left(self, six: Trial, db: Harness) -> None:
        def meanwhile() -> None:
            assert amounts(db) == [11, 21, 50, 60, 70, 80]
            db.execute("INSERT INTO t (id, amt) VALUES (0, 0), (901, 0)", "UPDATE t SET amt = 100 WHERE id = 900")

        watch(six, "Batch 2 of 3", meanwhile)
        saga_id = six.commit(INCREMENT, batch=BY_ID)
        assert amounts(db) == [0, 11, 21, 51, 61, 71, 101, 0]
        six.undo(saga_id)
        assert amounts(db) == [0, 10, 20, 50, 60, 70, 100, 0]

    @pytest.mark.parametrize("moment", ["before", "after"])
    @pytest.mark.parametrize("action", [Action.STEP_PREPARED, Action.STEP_APPLIED])
    def test_a_step_killed_in_every_batch_changes_each_row_once(
        self, six: Trial, db: Harness, action: Action, moment: str
    ) -> None:
        saga_id, step = six.begin(), batched(six)
        hooks = getattr(six.ledger, moment)
        for turn in ("Marking", "Batch 1", "Batch 2", "Batch 3"):
            watch(six, turn, lambda: hooks.update({action: die}))
            with pytest.raises(Killed):
                six.client.run_step(saga_id, step)
            if turn != "Batch 3":
                with pytest.raises(RollbackError, match="cannot commit"):
                    six.client.commit(saga_id)
        state = six.client.run_step(saga_id, step)
        assert state.plan and state.plan.rows == 6
        assert six.client.commit(saga_id).state is State.COMMITTED
        assert amounts(db, 1) == AMOUNTS

    def test_two_workers_run_each_batch_once(self, six: Trial, db: Harness) -> None:
        saga_id, step = six.begin(), batched(six, "INSERT INTO bag SELECT id FROM t")
        db.execute("CREATE TABLE bag (id INTEGER)")
        workers = [RollbackClient(six.ledger, actor="dana") for _ in range(2)]
        at_once(*(lambda worker=worker: worker.run_step(saga_id, step) for worker in workers))  # type: ignore[misc]
        assert db.rows("bag") == db.query("SELECT id FROM t")
        assert six.client.commit(saga_id).state is State.COMMITTED

    def test_no_batch_commits_once_the_saga_has_stopped(self, six: Trial, db: Harness) -> None:
        saga_id = six.begin(on_failure="escalate")
        stop = {Action.STEP_PREPARED: lambda: six.client.stop(saga_id)}
        watch(six, "Batch 2", lambda: six.ledger.before.update(stop))
        with pytest.raises(RollbackError, match="takes no more steps"):
            six.client.run_step(saga_id, batched(six))
        assert six.client.settle(saga_id).state is State.HELD
        assert amounts(db) == [11, 21, 50, 60, 70, 80]
        six.undo(saga_id)
        assert amounts(db) == AMOUNTS

    def test_a_retry_must_be_the_same_step_once_a_batch_has_run(self, six: Trial, db: Harness) -> None:
        saga_id = six.begin()
        with pytest.raises(RollbackError, match="it sets amt"):
            six.client.run_step(saga_id, batched(six, batch=Batch("amt", 2), name="first"))
        six.client.run_step(saga_id, six.step(INCREMENT, "first"))
        watch(six, "Batch 2", die)
        with pytest.raises(Killed):
            six.client.run_step(saga_id, batched(six))
        others = [six.step(INCREMENT), batched(six, batch=Batch("day", 2)), batched(six, "UPDATE t SET amt = 0")]
        for other in [*others, batched(six, name="first")]:
            with pytest.raises(RollbackError, match="has already run"):
                six.client.run_step(saga_id, other)
        six.client.run_step(saga_id, batched(six, batch=Batch("id", 5)))
        assert six.client.commit(saga_id).state is State.COMMITTED
        assert amounts(db, 2) == AMOUNTS

    def test_a_dry_run_keeps_nothing_and_says_when_it_tried_only_one_batch(self, six: Trial, db: Harness) -> None:
        before = db.snapshot()
        small = six.run(INCREMENT, batch=BY_ID, checks=[Probe(lambda _: False)], dry_run=True)
        big = six.run("INSERT INTO t (id, day) SELECT id + 1000, day FROM t", batch=Batch("day", 10**6), dry_run=True)
        assert (small.would_be, [step.plan.rows for step in small.steps if step.plan]) == (State.HELD, [6])
        assert (big.would_be, [step.plan.rows for step in big.steps if step.plan]) == (State.COMMITTED, [5])
        assert "only the first" in big.checks[0].observed
        assert six.run(INCREMENT, batch=Batch("amt", 2), dry_run=True).would_be is State.REFUSED
        assert (db.snapshot(), db.store_tables()) == (before, set())

    def test_no_bound_is_recorded_or_reported(self, six: Trial, db: Harness) -> None:
        db.execute("UPDATE t SET note = 'hush' || CAST(id AS VARCHAR)")
        told: list[object] = []
        six.client = RollbackClient(six.ledger, actor="dana", progress=told.append)
        batch = Batch("note", 3)
        told.append(six.run(INCREMENT, Slice("t", "id <> 6"), batch=batch))
        saga_id = six.commit(Backfill(Slice("t"), "SELECT id + 1000 AS id, note FROM t", "replace"), batch=batch)
        told += [six.script(saga_id), six.client.escalation(saga_id), six.undo(saga_id), *six.ledger.entries()]
        assert "hush" not in repr(told)

    def test_pruning_drops_the_bounds_and_the_source_of_an_unfinished_step(self, six: Trial, db: Harness) -> None:
        saga_id = six.begin("UPDATE t SET amt = amt", on_failure="escalate")
        bare = db.store_tables()
        watch(six, "Batch 2", die)
        with pytest.raises(Killed):
            six.client.run_step(saga_id, batched(six, Backfill(Slice("t"), "SELECT * FROM src", "replace")))
        six.client.settle(saga_id)
        six.client.keep(saga_id, "half will do")
        assert len(db.store_tables() - bare) == 3
        assert six.client.prune(older_than_days=0).pruned == [saga_id]
        assert db.store_tables() == bare
