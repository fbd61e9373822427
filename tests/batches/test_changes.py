import subprocess
import sys

import pytest

from airflow_rollback_provider.backends.rows import ranges
from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Backfill, Batch, Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import CREATE_S0, ON_D2
from airflow_rollback_provider.testing.conformance.batches import AMOUNTS, BY_ID, INCREMENT, amounts, batched, watch
from airflow_rollback_provider.testing.duckdb_harness import DuckDBHarness
from airflow_rollback_provider.testing.faults import Killed, Probe, at_once, die
from airflow_rollback_provider.testing.trial import Trial, code_of
from tests.batches.engines import on_both, on_postgres


@pytest.mark.slow
@on_both
def test_a_file_is_loaded_in_batches_and_need_not_outlast_the_first(six, db, tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,amt\n100,3\n9,2\n3,1\n")
    watch(six, "Batch 1", path.unlink)
    six.commit(Backfill(Slice("t"), None, "append", source=str(path)), batch=BY_ID)
    assert amounts(db) == [10, 20, 1, 50, 60, 2, 70, 3, 80]


@pytest.mark.slow
@on_both
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("UUID", "md5(CAST(id AS VARCHAR))"),
        ("TIMESTAMPTZ", "TIMESTAMPTZ '2013-02-07 00:00:00.000001+05:30' + id * INTERVAL '1 hour'"),
        ("FLOAT8", "CASE id WHEN 1 THEN CAST('NaN' AS FLOAT8) ELSE CAST(id AS FLOAT8) / 7 END"),
    ],
    ids=["uuid", "timestamptz", "float"],
)
def test_a_table_with_no_key_goes_by_any_ordered_type(six, db, kind, value):
    db.execute(f'CREATE TABLE "A b" AS SELECT CAST({value} AS {kind}) AS "K", amt FROM t')
    before, whole = db.snapshot(), db.preview('UPDATE "A b" SET amt = amt + 1')
    saga_id = six.commit('UPDATE "A b" SET amt = amt + 1', batch=Batch("K", 3))
    assert db.snapshot() == whole
    six.undo(saga_id)
    assert db.snapshot() == before


def test_a_bad_source_is_refused_before_anything_is_deleted(six):
    into = Slice("t", ON_D2)
    six.refuse(Code.EMPTY_SOURCE, Backfill(into, "SELECT * FROM src WHERE FALSE", "replace"), batch=BY_ID)
    six.refuse(Code.OUTSIDE_SLICE, Backfill(into, "SELECT * FROM t WHERE id > 1", "replace"), batch=BY_ID)
    twice = "SELECT * FROM src UNION ALL SELECT * FROM src WHERE id = 5000"
    six.refuse(Code.BAD_SOURCE, Backfill(into, twice, "merge"), batch=BY_ID)


def test_a_table_of_the_same_name_elsewhere_may_be_read(six, db):
    db.execute("CREATE SCHEMA landing; CREATE TABLE landing.t AS SELECT * FROM src")
    six.commit("UPDATE t SET amt = l.amt FROM landing.t l WHERE l.id = t.id", batch=Batch("id", 6))
    assert amounts(db) == [10, -1, -1, 60, 70, 80]


@pytest.mark.parametrize(
    ("code", "options"),
    [(Code.OUTSIDE_SLICE, {"writes": [Slice("t", "id <> 40")]}), (Code.TOO_MANY_ROWS, {"max_rows": 5})],
    ids=["fence", "max_rows"],
)
def test_a_late_batch_that_is_refused_takes_the_earlier_back(six, db, code, options):
    result = six.client.run(db.url, INCREMENT, batch=BY_ID, **options)
    assert (result.state, code_of(result)) == (State.ROLLED_BACK, code)
    assert "had committed 4 rows" in str(result.error)
    assert amounts(db) == AMOUNTS


def test_checks_run_once_before_and_once_after_all_batches(six, db):
    seen = []

    def look(reader):
        seen.append(reader.query("SELECT sum(amt) FROM t")[0][0] - sum(AMOUNTS))
        return not seen[-1]

    probes = {"pre_checks": [Probe(look)], "checks": [Probe(look)]}
    result = six.run(INCREMENT, batch=BY_ID, on_check_failure="rollback", **probes)
    assert (seen, result.state, code_of(result)) == ([0, 6], State.ROLLED_BACK, Code.CHECK_FAILED)
    assert amounts(db) == AMOUNTS


@on_postgres
def test_each_batch_is_visible_at_once_and_later_keys_are_left(six, db):
    def meanwhile():
        assert amounts(db) == [11, 21, 50, 60, 70, 80]
        db.execute("INSERT INTO t (id, amt) VALUES (0, 0), (901, 0)", "UPDATE t SET amt = 100 WHERE id = 900")

    watch(six, "Batch 2 of 3", meanwhile)
    saga_id = six.commit(INCREMENT, batch=BY_ID)
    assert amounts(db) == [0, 11, 21, 51, 61, 71, 101, 0]
    six.undo(saga_id)
    assert amounts(db) == [0, 10, 20, 50, 60, 70, 100, 0]


@pytest.mark.slow
@on_postgres
def test_two_workers_run_each_batch_once(six, db):
    saga_id, step = six.begin(), batched(six, "INSERT INTO bag SELECT id FROM t")
    db.execute("CREATE TABLE bag (id INTEGER)")
    workers = [RollbackClient(six.ledger, actor="dana") for _ in range(2)]
    at_once(*(lambda worker=worker: worker.run_step(saga_id, step) for worker in workers))
    assert db.rows("bag") == db.query("SELECT id FROM t")
    assert six.client.commit(saga_id).state is State.COMMITTED


@on_postgres
def test_no_batch_commits_once_the_saga_has_stopped(six, db):
    saga_id = six.begin(on_failure="escalate")
    stop = {Action.STEP_PREPARED: lambda: six.client.stop(saga_id)}
    watch(six, "Batch 2", lambda: six.ledger.before.update(stop))
    with pytest.raises(RollbackError, match="takes no more steps"):
        six.client.run_step(saga_id, batched(six))
    assert six.client.settle(saga_id).state is State.HELD
    assert amounts(db) == [11, 21, 50, 60, 70, 80]
    six.undo(saga_id)
    assert amounts(db) == AMOUNTS


@pytest.mark.slow
def test_a_retry_must_be_the_same_step_once_a_batch_has_run(six, db):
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


@pytest.mark.slow
@on_both
def test_a_dry_run_keeps_nothing_and_says_when_it_tried_only_one_batch(six, db):
    before = db.snapshot()
    small = six.run(INCREMENT, batch=BY_ID, checks=[Probe(lambda _: False)], dry_run=True)
    big = six.run("INSERT INTO t (id, day) SELECT id + 1000, day FROM t", batch=Batch("day", 10**6), dry_run=True)
    assert (small.would_be, [step.plan.rows for step in small.steps if step.plan]) == (State.HELD, [6])
    assert (big.would_be, [step.plan.rows for step in big.steps if step.plan]) == (State.COMMITTED, [5])
    assert "only the first" in big.checks[0].observed
    assert six.run(INCREMENT, batch=Batch("amt", 2), dry_run=True).would_be is State.REFUSED
    assert (db.snapshot(), db.store_tables()) == (before, set())


def test_pruning_drops_the_bounds_and_the_source_of_an_unfinished_step(six, db):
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


@pytest.mark.parametrize(
    "arguments",
    [("", 1), (["a", "b"], 1), ("a", 0), ("a", 1.5), ("a", True), ("a", "9"), ("a", 1, -1), ("a", 1, float("nan"))],
)
def test_a_batch_refuses_arguments_that_make_no_sense(arguments):
    with pytest.raises(RollbackError, match="RB101"):
        Batch(*arguments)


def test_too_many_batches_are_refused(six, monkeypatch):
    monkeypatch.setattr(ranges, "MOST_BATCHES", 2)
    six.refuse(Code.PAST_LIMIT, INCREMENT, batch=BY_ID)


@pytest.mark.slow
def test_another_process_can_open_the_duckdb_file_between_batches(ledger, scratch):
    trial, seen = Trial(DuckDBHarness(scratch / "closed.duckdb"), ledger), []
    trial.db.execute(CREATE_S0)
    query = "SELECT sum(amt) FROM t"
    code = f"import duckdb; print(*duckdb.connect('{scratch}/closed.duckdb').execute({query!r}).fetchall()[0])"
    watch(trial, "Batch 2", lambda: seen.append(int(subprocess.check_output([sys.executable, "-c", code]))))
    trial.commit(INCREMENT, batch=Batch("id", 1))
    assert seen == [31]


@pytest.mark.slow
def test_batches_share_a_table_of_saved_rows_until_the_columns_change(six, db):
    watch(six, "Batch 3", lambda: db.execute("ALTER TABLE t ADD COLUMN extra INTEGER"))
    saga_id = six.commit(INCREMENT, batch=BY_ID)
    assert len(db.store_tables() - {"marker", "target", "reservation"}) == 2
    six.undo(saga_id)
    assert amounts(db) == AMOUNTS


@pytest.mark.slow
@on_postgres
def test_a_condition_that_fails_on_rows_which_the_statement_never_tests_is_no_hint(six, db):
    db.execute("UPDATE t SET note = '1' WHERE id = 5")
    guarded = "CASE WHEN random() < 2 THEN id = 5 END AND CAST(note || '' || '' || '' || '' AS INTEGER) = 1"
    six.commit(f"UPDATE t SET amt = 0 WHERE {guarded}", batch=Batch("id", 3))
    assert amounts(db) == [10, 20, 0, 60, 70, 80]
