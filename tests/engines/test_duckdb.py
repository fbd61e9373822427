"""What only DuckDB has: its foreign keys, its triggers and its file."""

from __future__ import annotations

import subprocess
import sys
from contextlib import contextmanager

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    ROW3,
    S0,
    ZERO,
    ZEROED,
    every_way,
)
from airflow_rollback_provider.testing.duckdb_harness import DuckDBHarness
from airflow_rollback_provider.testing.trial import BY_CALL, BY_FAILURE, BY_HAND, code_of

FAMILY = """
    CREATE TABLE parent (id INTEGER PRIMARY KEY, code INTEGER UNIQUE, note VARCHAR);
    CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES parent (id), n INTEGER);
    CREATE TABLE node (id INTEGER PRIMARY KEY, up INTEGER REFERENCES node (id));
    INSERT INTO parent VALUES (1, 1, 'a'), (2, 2, 'b'); INSERT INTO child VALUES (1, 1, 0);
    INSERT INTO node VALUES (1, NULL)
"""
HOLD = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print('held', flush=True); sys.stdin.read()"


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE parent SET note = 'x'; UPDATE child SET n = 1",
        "DELETE FROM child; INSERT INTO child VALUES (2, 1, 0)",
        "DELETE FROM parent WHERE id = 2; INSERT INTO parent VALUES (3, 3, 'c')",
        "UPDATE child SET parent = 2",
    ],
)
def test_related_tables_can_be_changed_where_the_undo_is_safe(duck, sql):
    duck.db.execute(FAMILY)
    duck.round_trip(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO parent VALUES (3, 3, 'c'); INSERT INTO child VALUES (2, 3, 0)",
        "INSERT INTO parent VALUES (3, 3, 'c'); UPDATE child SET parent = 3",
        "UPDATE parent SET code = 9 WHERE id = 2; INSERT INTO child VALUES (2, 2, 0)",
        "INSERT INTO node VALUES (2, 1); INSERT INTO node VALUES (3, 2)",
    ],
)
def test_a_change_whose_undo_duckdb_would_reject_is_refused(duck, sql):
    """DuckDB still sees a deleted child when its parent is deleted in the same transaction."""
    duck.db.execute(FAMILY)
    duck.refuse(Code.NOT_UNDOABLE, sql)


def test_parent_and_child_in_separate_steps_are_undone(duck):
    duck.db.execute(FAMILY)
    before = duck.db.snapshot()
    saga_id = duck.begin("INSERT INTO parent VALUES (3, 3, 'c')", "INSERT INTO child VALUES (2, 3, 0)")
    assert duck.end(saga_id, BY_FAILURE).state is State.ROLLED_BACK
    assert duck.db.snapshot() == before


def test_their_child_of_a_row_whose_unique_value_we_changed(duck):
    duck.db.execute(FAMILY)
    saga_id = duck.commit("UPDATE parent SET code = 9 WHERE id = 2")
    duck.db.execute("INSERT INTO child VALUES (2, 2, 0)")
    result = duck.client.undo(saga_id)
    assert duck.db.rows("child") == [(1, 1, 0), (2, 2, 0)]
    assert (result.state, code_of(result), duck.db.query("SELECT code FROM parent WHERE id = 2")) in [
        (State.ROLLED_BACK, None, [(2,)]),
        (State.COMMITTED, Code.CONFLICT, [(9,)]),
    ]


TOTAL = """
    CREATE TABLE total (id INTEGER PRIMARY KEY, amt INTEGER); INSERT INTO total VALUES (1, 30);
    CREATE TRIGGER add_up AFTER UPDATE ON t REFERENCING OLD TABLE AS o NEW TABLE AS n FOR EACH STATEMENT
    UPDATE total SET amt = amt + (SELECT coalesce(sum(amt), 0) FROM n) - (SELECT coalesce(sum(amt), 0) FROM o)
"""


def logged(event, table="t", log="log"):
    return f"""
        CREATE TABLE IF NOT EXISTS {log} (id INTEGER);
        CREATE TRIGGER {log}_{event} AFTER {event} ON {table}
        REFERENCING {"OLD" if event == "DELETE" else "NEW"} TABLE AS r
        FOR EACH STATEMENT INSERT INTO {log} SELECT id FROM r
    """


@every_way
def test_a_total_kept_by_a_trigger_is_restored_once(duck, way):
    duck.db.execute(TOTAL)
    saga_id = duck.begin("UPDATE t SET amt = 1")
    assert duck.db.rows("total") == [(1, 2)]
    duck.end(saga_id, way)
    assert (duck.db.rows(), duck.db.rows("total")) == (S0, [(1, 30)])


def test_a_trigger_does_not_pass_a_fence(duck):
    duck.db.execute(TOTAL)
    assert "total" in duck.refuse(Code.OUTSIDE_SLICE, ZERO, Slice("t"))


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
def test_an_audit_log_keeps_only_their_entries(duck, way):
    duck.db.execute(*map(logged, ["INSERT", "UPDATE", "DELETE"]))
    saga_id = duck.begin(f"{ZERO}; DELETE FROM t WHERE id = 1; {ADD_ROW3}")
    duck.db.execute("INSERT INTO t (id) VALUES (7)")
    duck.end(saga_id, way)
    assert (duck.db.rows(), duck.db.rows("log")) == ([*S0, (7, None, None, None)], [(7,)])


def test_a_chain_of_triggers_is_followed(duck):
    duck.db.execute(logged("UPDATE"), logged("INSERT", "log", "copy_of_log"))
    duck.round_trip(ZERO)


def test_a_log_that_only_the_undo_writes_to_is_left_as_it_was(duck):
    duck.db.execute(logged("DELETE"))
    duck.undo(duck.commit(ADD_ROW3))
    assert (duck.db.rows(), duck.db.rows("log")) == (S0, [])


@pytest.mark.parametrize("way", [BY_CALL, BY_HAND])
def test_a_trigger_that_the_undo_fires_does_not_cost_their_rows(duck, way):
    duck.db.execute(
        "CREATE TABLE notes (id INTEGER)",
        "CREATE TRIGGER tidy AFTER DELETE ON t REFERENCING OLD TABLE AS o FOR EACH STATEMENT "
        "DELETE FROM notes WHERE id IN (SELECT id FROM o)",
    )
    saga_id = duck.begin(ADD_ROW3)
    duck.db.execute("INSERT INTO notes VALUES (3)")
    undone = duck.end(saga_id, way).state is State.ROLLED_BACK
    assert (duck.db.rows(), duck.db.rows("notes")) == (S0 if undone else [*S0, ROW3], [(3,)])


@contextmanager
def held_by_another_process(path):
    with subprocess.Popen([sys.executable, "-c", HOLD, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        yield holder


def test_a_locked_file_is_reported(duck_file):
    saga_id = duck_file.commit(ADD_ROW3)
    impatient = RollbackClient(duck_file.ledger, actor="dana", lock_timeout=0.2)
    with held_by_another_process(duck_file.db.path):
        change, undo = impatient.run(duck_file.db.url, ZERO), impatient.undo(saga_id)
    assert (change.state, code_of(change)) == (State.REFUSED, Code.LOCKED)
    assert (undo.state, code_of(undo)) == (State.COMMITTED, Code.LOCKED)
    assert duck_file.db.rows() == [*S0, ROW3]


def test_a_locked_file_is_waited_for(duck_file):
    with held_by_another_process(duck_file.db.path) as holder:

        def let_go_once_it_waits(phase):
            if "wait" in phase.lower():
                holder.stdin.close()

        result = RollbackClient(duck_file.ledger, actor="dana", progress=let_go_once_it_waits).run(
            duck_file.db.url, ZERO
        )
    assert (result.state, duck_file.db.rows()) == (State.COMMITTED, ZEROED)


def test_a_missing_file_is_not_created(duck_file, scratch):
    result = duck_file.client.run(f"duckdb:///{scratch}/typo.duckdb", ZERO)
    assert result.state is State.REFUSED
    assert not (scratch / "typo.duckdb").exists()


def test_a_moved_file_is_undone_at_its_new_place(duck_file, scratch):
    saga_id = duck_file.commit(ZERO)
    moved = DuckDBHarness(duck_file.db.path.rename(scratch / "moved.duckdb"))
    duck_file.undo(saga_id, db=moved.url)
    assert moved.rows() == S0


@pytest.mark.parametrize("name", ["my-data.v2.duckdb", "t.duckdb", "main.duckdb"])
def test_the_files_name_does_not_matter(trial_on, scratch, name):
    trial_on(DuckDBHarness(scratch / name)).round_trip(ZERO)
