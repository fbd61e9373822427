"""What others wrote or made between a migration and its undo survives, or stops the undo."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.testing.trial import reasons_of
from tests.migrations.duckdb.cases import MACRO, SERIAL, each


@each(
    "sql, theirs, note",
    {
        "added column": ("ALTER TABLE t ADD c INTEGER DEFAULT 5", "t", None),
        "dropped column": ("ALTER TABLE t ALTER note SET DEFAULT 'new'; ALTER TABLE t DROP note", "t", None),
        "renamed table": ("ALTER TABLE t RENAME TO u; ALTER TABLE u ALTER note SET DEFAULT 'new'", "u", "new"),
        "retyped column": ("ALTER TABLE t ALTER note TYPE BLOB", "t", None),
    },
    quick=("dropped column",),
)
def test_their_rows_and_cells_survive(duck, sql, theirs, note):
    saga_id = duck.migrate(sql)
    duck.db.execute(f"INSERT INTO {theirs} (id, amt) VALUES (3, 30); UPDATE {theirs} SET amt = 11 WHERE id = 1")
    duck.undo(saga_id)
    assert duck.db.query("SELECT id, amt, note FROM t") == [(1, 11, "a"), (2, 20, "b"), (3, 30, note)]


def test_their_value_in_a_new_column_is_a_conflict_and_an_overwrite_saves_it(duck):
    before = duck.export()
    saga_id = duck.migrate("ALTER TABLE t ADD c INTEGER")
    duck.db.execute("UPDATE t SET c = 7 WHERE id = 2")
    theirs = duck.export()
    assert reasons_of(duck.stopped(saga_id, Code.CONFLICT)) == {"would_drop": 1}
    duck.restore(saga_id, before, "overwrite")
    duck.reapply(saga_id)
    duck.assert_is(theirs)


@each(
    "sql, theirs",
    {
        "row in a new table": ("CREATE TABLE n AS FROM t", "INSERT INTO n (id) VALUES (NULL)"),
        "row deleted from a rebuilt table": ("CREATE OR REPLACE TABLE t AS FROM t", "DELETE FROM t WHERE id = 1"),
        "value erased": ("ALTER TABLE t ADD c VARCHAR; UPDATE t SET c = note", "UPDATE t SET c = NULL WHERE id = 1"),
        "retyped cell edited": ("ALTER TABLE t ALTER amt TYPE BIGINT USING amt * 2", "UPDATE t SET amt = 1"),
        "value too fine": ("ALTER TABLE t ALTER amt TYPE DOUBLE", "INSERT INTO t (id, amt) VALUES (3, 0.5)"),
        "index": ("ALTER TABLE t ADD c INTEGER", "CREATE INDEX theirs ON t (amt)"),
        "foreign key": ("CREATE TABLE n (id INTEGER PRIMARY KEY)", "CREATE TABLE o (n_id INTEGER REFERENCES n (id))"),
        "table in a new schema": ("CREATE SCHEMA s", "CREATE TABLE s.o AS FROM t"),
        "column of a new type": ("CREATE TYPE e AS ENUM ('a')", "CREATE TABLE o (v e)"),
        "view of a new column": ("ALTER TABLE t ADD c INTEGER", "CREATE VIEW theirs AS SELECT c FROM t"),
        "later column": ("ALTER TABLE t DROP note", "ALTER TABLE t ADD theirs INTEGER"),
        "macro replaced": (MACRO, "CREATE OR REPLACE MACRO plus(a, b := 7) AS b + a"),
        "name taken": ("DROP TABLE t", "CREATE TABLE t AS SELECT 1 AS theirs"),
    },
    quick=("row in a new table", "index"),
)
def test_what_the_undo_would_lose_stops_it(duck, sql, theirs):
    saga_id = duck.migrate(sql)
    duck.db.execute(theirs)
    duck.stopped(saga_id, Code.CONFLICT, Code.SCHEMA_DRIFT)


@pytest.mark.slow
def test_an_overwrite_never_drops_their_index(duck):
    saga_id = duck.migrate("ALTER TABLE t ADD c INTEGER")
    duck.db.execute("CREATE INDEX theirs ON t (amt)")
    assert "theirs" in str(duck.stopped(saga_id, Code.CONFLICT, on_conflict="overwrite").error)


@each("sql", {"sequence": "COMMENT ON SEQUENCE seq IS 'ids'", "table": "ALTER TABLE q ADD c INTEGER"})
def test_a_sequence_never_rewinds_under_their_rows(duck, sql):
    duck.db.execute(SERIAL)
    saga_id = duck.migrate(sql)
    duck.db.execute("INSERT INTO q (v) VALUES ('b'), ('c')")
    duck.undo(saga_id)
    duck.db.execute("INSERT INTO q (v) VALUES ('d')")
    assert duck.db.query("SELECT count(*), count(DISTINCT id) FROM q") == [(4, 4)]
