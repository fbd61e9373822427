"""What others define, between a migration and its undo, is never dropped or overwritten."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.trial import reasons_of
from tests.migrations.postgres.cases import ENUM, FUNCTION, GENERATED, PARTITIONS, SHOUT, VIEWS, each

NEW_COLUMN, NEW_TABLE = "ALTER TABLE t ADD a int", "CREATE TABLE n (id int PRIMARY KEY, note text)"

DEPENDENTS = {
    "a view of our column": (NEW_COLUMN, "CREATE VIEW o AS SELECT a FROM t"),
    "an index on our column": (NEW_COLUMN, "CREATE INDEX o ON t (amt) WHERE a > 0"),
    "a check on our column": (NEW_COLUMN, "ALTER TABLE t ADD CONSTRAINT o CHECK (a > amt)"),
    "statistics on our column": (NEW_COLUMN, "CREATE STATISTICS o ON a, amt FROM t"),
    "a sequence that our column owns": (NEW_COLUMN, "CREATE SEQUENCE o OWNED BY t.a"),
    "a key to our table": (NEW_TABLE, "CREATE TABLE o (id int REFERENCES n)"),
    "a column in our table": (NEW_TABLE, "ALTER TABLE n ADD o int"),
    "a trigger on our table": (
        NEW_TABLE,
        f"{SHOUT}; CREATE TRIGGER o BEFORE INSERT ON n FOR EACH ROW EXECUTE FUNCTION shout()",
    ),
    "a policy on our table": (NEW_TABLE, "CREATE POLICY o ON n USING (true)"),
    "a partition of our table": (
        "CREATE TABLE n (a int) PARTITION BY LIST (a)",
        "CREATE TABLE o PARTITION OF n DEFAULT; INSERT INTO n VALUES (1)",
    ),
    "a table in our schema": ("CREATE SCHEMA n", "CREATE TABLE n.o AS SELECT 1"),
    "a collation in our schema": ("CREATE SCHEMA n", 'CREATE COLLATION n.o FROM "C"'),
    "a column of our type": ("CREATE TYPE n AS ENUM ('x')", "ALTER TABLE t ADD o n DEFAULT 'x'"),
    "a column of our extension's type": ("CREATE EXTENSION citext", "ALTER TABLE t ADD o citext DEFAULT 'x'"),
    "a default from our function": (FUNCTION, "ALTER TABLE t ALTER amt SET DEFAULT f()"),
    "a key on our index": (
        "CREATE UNIQUE INDEX CONCURRENTLY n ON t (amt)",
        "CREATE TABLE o (a int REFERENCES t (amt))",
    ),
}


@each("ours, theirs", DEPENDENTS, {"an index on our column"})
def test_an_object_that_depends_on_ours_is_a_conflict(pg, ours, theirs):
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    assert Reason.DEPENDENT in reasons_of(pg.stopped(saga_id, Code.CONFLICT))


DRIFT = {
    "our column retyped": ("", NEW_COLUMN, "ALTER TABLE t ALTER a TYPE text"),
    "our column renamed": ("", NEW_COLUMN, "ALTER TABLE t RENAME a TO b"),
    "our column commented": ("", NEW_COLUMN, "COMMENT ON COLUMN t.a IS 'theirs'"),
    "our default changed": ("", "ALTER TABLE t ALTER amt SET DEFAULT 1", "ALTER TABLE t ALTER amt SET DEFAULT 2"),
    "our table granted": ("", NEW_TABLE, "GRANT SELECT ON n TO PUBLIC"),
    "our function replaced": ("", FUNCTION, "CREATE OR REPLACE FUNCTION f(n int = 1) RETURNS int RETURN 7"),
    "another label added": (ENUM, "ALTER TYPE mood ADD VALUE 'meh'", "ALTER TYPE mood ADD VALUE 'theirs'"),
    "the dropped column's name taken": (
        "",
        "ALTER TABLE t DROP note",
        "ALTER TABLE t ADD note varchar DEFAULT 'theirs'",
    ),
    "the dropped table's name taken": ("", "DROP TABLE t", "CREATE TABLE t AS SELECT 1"),
    "the old name taken": ("", "ALTER TABLE t RENAME TO u", "CREATE TABLE t AS SELECT 1"),
    "the table dropped": ("", "ALTER TABLE t DROP note", "DROP TABLE t"),
    "our index's name on theirs": (
        "",
        "CREATE INDEX CONCURRENTLY i ON t (amt)",
        "DROP INDEX i; CREATE INDEX i ON t (day)",
    ),
    "the dropped index's name taken": (
        "CREATE INDEX i ON t (amt)",
        "DROP INDEX CONCURRENTLY i",
        "CREATE INDEX i ON t (day)",
    ),
}


@each("setup, ours, theirs", DRIFT, {"our default changed"})
def test_a_later_change_to_what_we_touched_is_drift(pg, setup, ours, theirs):
    pg.db.execute(setup)
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    pg.stopped(saga_id, Code.SCHEMA_DRIFT)


IN_THE_WAY = {
    "a grant on a view that is rebuilt": (
        VIEWS,
        "CREATE OR REPLACE VIEW v AS SELECT id, amt, note, day FROM t",
        "GRANT SELECT ON w TO PUBLIC",
    ),
    "a new text for a view that is rebuilt": (
        VIEWS,
        "CREATE OR REPLACE VIEW v AS SELECT id, amt, note, day FROM t",
        "CREATE OR REPLACE VIEW w AS SELECT max(amt)::bigint AS total FROM v",
    ),
    "an index on a retyped column": ("", "ALTER TABLE t ALTER amt TYPE bigint", "CREATE INDEX o ON t (amt)"),
    "a view of a retyped column": (
        "",
        "ALTER TABLE t ALTER amt TYPE bigint",
        "CREATE VIEW o AS SELECT id FROM t WHERE amt IS NULL",
    ),
    "a column of a rebuilt enum": (ENUM, "ALTER TYPE mood ADD VALUE 'meh'", "ALTER TABLE t ADD o mood DEFAULT 'glad'"),
    "an index on a column that is generated again": (
        GENERATED,
        "ALTER TABLE t ALTER twice DROP EXPRESSION",
        "CREATE INDEX o ON t (twice)",
    ),
    "a partition under a dropped column": (
        PARTITIONS,
        "ALTER TABLE p DROP v",
        "CREATE TABLE o PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 99)",
    ),
}


@each("setup, ours, theirs", IN_THE_WAY)
def test_what_stands_in_the_way_is_kept_or_stops_the_undo(pg, setup, ours, theirs):
    twin = pg.twin(setup, theirs)
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    before = pg.dump()
    result = pg.client.undo(saga_id)
    if result.state is State.ROLLED_BACK:
        pg.assert_is(twin, result)
    else:
        assert result.error.code in {Code.CONFLICT, Code.SCHEMA_DRIFT, Code.UNCONFIRMED}, result.error
        pg.assert_is(before)


@pytest.mark.slow
def test_overwrite_does_not_drop_their_objects(pg):
    before = pg.dump()
    saga_id = pg.migrate(NEW_COLUMN)
    pg.db.execute("CREATE INDEX o ON t (a)")
    pg.stopped(saga_id, Code.CONFLICT, on_conflict="overwrite")
    pg.db.execute("DROP INDEX o")
    pg.restore(saga_id, before)


@pytest.mark.slow
def test_a_table_that_they_made_anew_does_not_pass_as_restored(pg):
    saga_id = pg.migrate("DROP TABLE t")
    pg.db.execute("CREATE TABLE t (id int PRIMARY KEY, day date, amt int, note varchar)")
    pg.stopped(saga_id, Code.SCHEMA_DRIFT)
