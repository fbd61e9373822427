"""Keys of every shape, unique swaps and generated columns."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    S0,
)

UUID1, UUID2 = "'00000000-0000-4000-8000-000000000001'", "'ffffffff-0000-4000-8000-000000000002'"
KEYS = {
    "composite": ("a INTEGER, b VARCHAR, n INTEGER, PRIMARY KEY (b, a)", ["1, 'x'", "1, 'y'", "2, 'x'"], None),
    "uuid": ("a UUID PRIMARY KEY, n INTEGER", [UUID1, UUID2, "gen_random_uuid()"], None),
    "boolean and blob": (
        "a BOOLEAN, b BYTEA, n INTEGER, PRIMARY KEY (a, b)",
        ["true, 'a'", "false, 'a'", "true, ''"],
        None,
    ),
    "float": ("a FLOAT8 PRIMARY KEY, n INTEGER", ["'NaN'", "'-0.0'", "'Infinity'"], None),
    "unique and not null": ("a INTEGER NOT NULL UNIQUE, n INTEGER", ["1", "2", "3"], None),
    "declared": ("a INTEGER, b INTEGER, n INTEGER", ["1, 1", "1, 2", "2, 1"], ["a", "b"]),
}
UNUSABLE = {
    "NULL before": ("(NULL, 1), (NULL, 2), (1, 3)", "UPDATE k SET n = 0 WHERE n = 1"),
    "NULL after": ("(1, 1), (2, 2)", "UPDATE k SET a = NULL"),
    "repeated before": ("(1, 1), (1, 2)", "DELETE FROM k WHERE n = 1"),
    "repeated after": ("(1, 1), (2, 2)", "INSERT INTO k VALUES (1, 3)"),
}


@pytest.mark.parametrize(("columns", "keys", "declared"), KEYS.values(), ids=list(KEYS))
def test_a_key_finds_its_row_after_their_edit(trial, columns, keys, declared):
    db = trial.db
    db.execute(
        f"CREATE TABLE k (note VARCHAR, {columns})", f"INSERT INTO k VALUES ('', {keys[0]}, 1), ('', {keys[1]}, 2)"
    )
    theirs = "UPDATE k SET note = 'x' WHERE n IN (1, 11)"
    expected = db.preview(theirs)
    ours = f"UPDATE k SET n = 11 WHERE n = 1; DELETE FROM k WHERE n = 2; INSERT INTO k VALUES ('', {keys[2]}, 3)"
    saga_id = trial.commit(ours, Slice("k", key=declared))
    db.execute(theirs)
    trial.undo(saga_id)
    assert db.snapshot() == expected


@pytest.mark.parametrize(("rows", "sql"), UNUSABLE.values(), ids=list(UNUSABLE))
def test_a_declared_key_that_is_not_one_falls_back_to_whole_rows(trial, rows, sql):
    trial.db.execute(f"CREATE TABLE k (a INTEGER, n INTEGER); INSERT INTO k VALUES {rows}")
    trial.round_trip(sql, Slice("k", key="a"))


def test_a_declared_key_that_repeats_outside_the_slice_spares_those_rows(trial):
    trial.db.execute("CREATE TABLE k (a INTEGER, part INTEGER, n INTEGER); INSERT INTO k VALUES (1, 1, 0), (2, 1, 0)")
    trial.db.execute("INSERT INTO k VALUES (1, 2, 5)")
    trial.round_trip(
        "UPDATE k SET n = 0 WHERE part = 2; INSERT INTO k VALUES (2, 2, 0)", Slice("k", "part = 2", key="a")
    )


def test_a_unique_column_with_nulls_is_not_taken_for_a_key(trial):
    trial.db.execute("CREATE TABLE k (a INTEGER UNIQUE, n INTEGER); INSERT INTO k VALUES (NULL, 1), (NULL, 2), (1, 3)")
    trial.round_trip("UPDATE k SET n = n + 1")


def test_a_table_that_is_all_key(trial):
    trial.db.execute("CREATE TABLE k (a INTEGER, b INTEGER, PRIMARY KEY (a, b)); INSERT INTO k VALUES (1, 1), (1, 2)")
    trial.round_trip("UPDATE k SET b = 3 WHERE b = 1")


SWAPS = {
    "unique values": "UPDATE k SET code = 0 WHERE id = 1; UPDATE k SET code = 1 WHERE id = 2;"
    "UPDATE k SET code = 2 WHERE id = 1",
    "a chain of unique values": "UPDATE k SET code = code + 100; UPDATE k SET code = code - 99",
    "keys": "UPDATE k SET id = id + 100; UPDATE k SET id = 104 - id",
    "from a deleted row to an updated one to a new one": (
        "DELETE FROM k WHERE id = 1; UPDATE k SET code = 1 WHERE id = 2; INSERT INTO k VALUES (4, 2)"
    ),
}
CODES = (
    "CREATE TABLE k (id INTEGER PRIMARY KEY, code INTEGER NOT NULL UNIQUE); INSERT INTO k VALUES (1, 1), (2, 2), (3, 3)"
)


@pytest.mark.parametrize("sql", SWAPS.values(), ids=list(SWAPS))
def test_a_swap_is_undone(trial, sql):
    trial.db.execute(CODES)
    trial.round_trip(sql)


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE"])
def test_undoing_a_swap_never_costs_a_child(pg, action):
    pg.db.execute(CODES, f"CREATE TABLE child (k INTEGER REFERENCES k {action}); INSERT INTO child VALUES (1), (2)")
    before = pg.db.snapshot()
    result = pg.run(SWAPS["unique values"])
    if result.state is not State.REFUSED:
        pg.undo(result.saga_id)
    assert pg.db.snapshot() == before


def test_a_swap_under_a_deferrable_constraint(pg):
    pg.db.execute(CODES.replace("UNIQUE", "UNIQUE DEFERRABLE"))
    pg.round_trip("UPDATE k SET code = 4 - code")


@pytest.mark.parametrize(
    ("index", "theirs"),
    [
        ("CREATE UNIQUE INDEX ON t (lower(note))", "(3, NULL, 0, 'A')"),
        ("CREATE UNIQUE INDEX ON t (note) WHERE amt > 5", "(3, NULL, 6, 'a')"),
    ],
    ids=["expression", "partial"],
)
def test_their_row_in_the_way_of_an_unusual_index_is_one_conflict(pg, index, theirs):
    pg.db.execute(index)
    saga_id = pg.commit("DELETE FROM t")
    pg.db.execute(f"INSERT INTO t VALUES {theirs}")
    assert pg.blocked(saga_id, Code.CONFLICT).conflicts == 1
    pg.client.undo(saga_id, "skip")
    assert pg.db.query("SELECT id FROM t") == [(2,), (3,)]


def test_their_row_in_the_way_of_an_exclusion_constraint_holds_the_whole_step(pg):
    pg.db.execute("ALTER TABLE t ADD EXCLUDE USING gist (int4range(amt, amt + 5) WITH &&)")
    saga_id = pg.commit("DELETE FROM t")
    pg.db.execute("INSERT INTO t VALUES (3, NULL, 12, 'c')")
    assert pg.blocked(saga_id, Code.CONFLICT, "skip").conflicts == 1


def test_a_row_outside_a_partial_index_is_not_in_the_way(pg):
    pg.db.execute("CREATE UNIQUE INDEX ON t (note) WHERE amt > 5")
    saga_id = pg.commit("DELETE FROM t")
    pg.db.execute("INSERT INTO t VALUES (3, NULL, 0, 'a')")
    pg.undo(saga_id)
    assert pg.db.rows() == [*S0, (3, None, 0, "a")]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_generated_column_follows_its_sources(trial, key):
    stored = "STORED" if trial.db.url.startswith("postgres") else "VIRTUAL"
    trial.db.execute(
        f"CREATE TABLE g (id INTEGER {key}, twice INTEGER GENERATED ALWAYS AS (n * 2) {stored}, n INTEGER)",
        "INSERT INTO g (id, n) VALUES (1, 1), (2, 2)",
    )
    trial.round_trip("UPDATE g SET n = 5 WHERE id = 1; DELETE FROM g WHERE id = 2; INSERT INTO g (id, n) VALUES (3, 3)")


def test_a_key_from_a_sequence_comes_back_as_it_was(trial):
    trial.db.execute(
        "CREATE SEQUENCE ids; CREATE TABLE g (id INTEGER PRIMARY KEY DEFAULT nextval('ids'), n INTEGER)",
        "INSERT INTO g (n) VALUES (1), (2)",
    )
    trial.round_trip("DELETE FROM g; INSERT INTO g (n) VALUES (1)")
