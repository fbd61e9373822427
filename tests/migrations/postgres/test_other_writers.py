"""What others write, between a migration and its undo, is never lost."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, S0
from airflow_rollback_provider.testing.trial import reasons_of
from tests.migrations.postgres.cases import (
    BAG,
    CHILD,
    COMPOSITE,
    ENUM,
    FAMILY,
    GENERATED,
    PARTITIONS,
    SERIAL,
    TRIGGER,
    each,
    table_of,
)
from tests.migrations.postgres.dumps import notes_of
from tests.migrations.postgres.migration_trial import schema_plan

NUMBERS = table_of("numeric", "1.5", "2.25")
NEW_TABLE = "CREATE TABLE n (id int PRIMARY KEY, v text); INSERT INTO n VALUES (1, 'ours')"
NEW_PARTITION = "CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (30)"

# The setup, our migration, and their writes: which would have worked just as well without it.
SURVIVING = {
    "beside a dropped column": ("", "ALTER TABLE t DROP note", "INSERT INTO t (id) VALUES (3); UPDATE t SET amt = 99"),
    "a row deleted beside a dropped column": ("", "ALTER TABLE t DROP note", "DELETE FROM t WHERE id = 1"),
    "without a dropped column's default": (
        "ALTER TABLE t ALTER note SET DEFAULT 'd', ALTER note SET NOT NULL",
        "ALTER TABLE t DROP note",
        "INSERT INTO t (id) VALUES (3)",
    ),
    "keyless, beside a dropped column": (BAG, "ALTER TABLE bag DROP b", "INSERT INTO bag (a) VALUES (7)"),
    "beside a new column": ("", "ALTER TABLE t ADD a int", f"{ADD_ROW3}; UPDATE t SET amt = 99"),
    "beside a new column's default": ("", "ALTER TABLE t ADD a int NOT NULL DEFAULT 5", ADD_ROW3),
    "beside a new generated column": (
        "",
        "ALTER TABLE t ADD a int GENERATED ALWAYS AS (amt) STORED",
        f"{ADD_ROW3}; UPDATE t SET amt = 99",
    ),
    "in a retyped column": (NUMBERS, "ALTER TABLE x ALTER v TYPE int", "INSERT INTO x VALUES (9, 9)"),
    "in a truncated table": ("", "TRUNCATE t; CREATE INDEX ON t (amt)", ADD_ROW3),
    "with a trigger that would change them": (
        TRIGGER,
        "ALTER TABLE t DROP amt",
        "INSERT INTO t (id, note) VALUES (3, 'c')",
    ),
    "in a rebuilt enum's column": (
        ENUM,
        "ALTER TYPE mood ADD VALUE 'meh'",
        "INSERT INTO e VALUES (4, 'glad', '{ok}'); UPDATE e SET m = 'ok'",
    ),
    "in an old partition": (PARTITIONS, f"{NEW_PARTITION}; ALTER TABLE p DROP v", "INSERT INTO p VALUES (5, 5)"),
    "in a detached partition": (PARTITIONS, "ALTER TABLE p DETACH PARTITION p2", "INSERT INTO p2 VALUES (5, 15)"),
    "their own table and column": (
        "",
        "ALTER TABLE t ADD a int",
        "CREATE TABLE o AS SELECT id FROM t; ALTER TABLE t ADD theirs int DEFAULT 4; CREATE INDEX ON t (amt)",
    ),
    "their column beside a retype": (
        "",
        "ALTER TABLE t ALTER amt TYPE int2 USING 0",
        "ALTER TABLE t ADD theirs serial",
    ),
    "their view of other columns": ("", "ALTER TABLE t ADD a int, DROP note", "CREATE VIEW o AS SELECT id FROM t"),
    "their children, beside a retyped key": (
        CHILD,
        "ALTER TABLE t ALTER id TYPE bigint",
        "INSERT INTO child VALUES (4, 1)",
    ),
}


@each("setup, ours, theirs", SURVIVING, {"beside a dropped column"})
def test_the_undo_ends_as_a_twin_in_which_only_they_wrote(pg, setup, ours, theirs):
    twin = pg.twin(setup, theirs)
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    pg.restore(saga_id, twin)


WOULD_DROP = {
    "a value in a new column": ("", "ALTER TABLE t ADD a int", "UPDATE t SET a = 7 WHERE id = 1"),
    "a new row's value there": ("", "ALTER TABLE t ADD a int DEFAULT 5", "INSERT INTO t (id, a) VALUES (3, 7)"),
    "a null over our value": (
        "",
        "ALTER TABLE t ADD a int; UPDATE t SET a = amt",
        "UPDATE t SET a = NULL WHERE id = 1",
    ),
    "the default over our value": (
        "",
        "ALTER TABLE t ADD a int DEFAULT 5; UPDATE t SET a = amt",
        "UPDATE t SET a = 5 WHERE id = 1",
    ),
    "our values, swapped": ("", "ALTER TABLE t ADD a int; UPDATE t SET a = id", "UPDATE t SET a = 3 - a"),
    "a value that only compares equal": ("", "ALTER TABLE t ADD a numeric DEFAULT 1.0", "UPDATE t SET a = 1.000"),
    "a row of nulls as a value": (
        "CREATE TYPE pair AS (a int, b int)",
        "ALTER TABLE t ADD a pair",
        "UPDATE t SET a = (NULL, NULL)",
    ),
    "a value in a keyless table": (BAG, "ALTER TABLE bag ADD c int", "UPDATE bag SET c = 7 WHERE a = 2"),
    "a value in an inheriting table": (FAMILY, "ALTER TABLE t ADD a int", "UPDATE kid SET a = 7"),
    "a value in a partition": (PARTITIONS, "ALTER TABLE p ADD a int", "UPDATE p2 SET a = 7"),
    "a value in a column made anew": ("", "ALTER TABLE t DROP note, ADD note varchar", "UPDATE t SET note = 'theirs'"),
    "a row in a new table": ("", NEW_TABLE, "INSERT INTO n VALUES (2, 'theirs')"),
    "an edit in a new table": ("", NEW_TABLE, "UPDATE n SET v = 'theirs'"),
    "a twin of our row": ("", "CREATE TABLE n AS SELECT 1 AS a", "INSERT INTO n VALUES (1)"),
    "a row of defaults": ("", "CREATE TABLE n (a int)", "INSERT INTO n DEFAULT VALUES"),
    "a row in a new partition": (PARTITIONS, NEW_PARTITION, "INSERT INTO p VALUES (1, 25, 'theirs')"),
    "a row in a table made anew": (
        "",
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, day date, amt int, note varchar)",
        ADD_ROW3,
    ),
}


@each("setup, ours, theirs", WOULD_DROP, {"a value in a new column", "a row in a new table"})
def test_values_that_the_undo_would_drop_stop_it_until_a_person_overwrites(pg, setup, ours, theirs):
    pg.db.execute(setup)
    before = pg.dump()
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    with_theirs = pg.dump()
    assert Reason.WOULD_DROP in reasons_of(pg.stopped(saga_id, Code.CONFLICT))
    pg.undo(saga_id, "overwrite")
    assert pg.dump().objects == before.objects
    pg.reapply(saga_id)
    assert not with_theirs.differences(pg.dump())


MISFITS = {
    "an edit of a retyped value": (NUMBERS, "ALTER TABLE x ALTER v TYPE int", "UPDATE x SET v = 9 WHERE id = 0"),
    "too large for the old type": (
        "",
        "ALTER TABLE t ALTER amt TYPE bigint",
        "INSERT INTO t (id, amt) VALUES (3, 1e12)",
    ),
    "a fraction that would be rounded": (
        "",
        "ALTER TABLE t ALTER amt TYPE numeric",
        "INSERT INTO t (id, amt) VALUES (3, 1.5)",
    ),
    "a scale that would be rounded": (
        table_of("numeric(5, 1)", "1"),
        "ALTER TABLE x ALTER v TYPE numeric(9, 4)",
        "INSERT INTO x VALUES (9, 1.2345)",
    ),
    "text that would be cut": (
        table_of("varchar(2)", "'ab'"),
        "ALTER TABLE x ALTER v TYPE text",
        "INSERT INTO x VALUES (9, 'abcdef')",
    ),
    "an array that would be cut": (
        table_of("varchar(2)[]", "'{ab}'"),
        "ALTER TABLE x ALTER v TYPE text[]",
        "INSERT INTO x VALUES (9, '{abcdef}')",
    ),
    "a time that would be cut": (
        "",
        "ALTER TABLE t ALTER day TYPE timestamp",
        "INSERT INTO t VALUES (3, '2020-01-01 12:30')",
    ),
    "digits that would be lost": (
        table_of("real", "1"),
        "ALTER TABLE x ALTER v TYPE float8",
        "INSERT INTO x VALUES (9, 0.123456789012)",
    ),
    "a new label": (ENUM, "ALTER TYPE mood ADD VALUE 'meh'", "INSERT INTO e VALUES (4, 'meh')"),
    "a new label in an array": (ENUM, "ALTER TYPE mood ADD VALUE 'meh'", "UPDATE e SET ms = '{meh}'"),
    "a new attribute": (COMPOSITE, "ALTER TYPE pair ADD ATTRIBUTE z int", "UPDATE c SET p.z = 7"),
    "a null under the old rule": (
        "ALTER TABLE t ALTER amt SET NOT NULL",
        "ALTER TABLE t ALTER amt DROP NOT NULL",
        "INSERT INTO t VALUES (3)",
    ),
    "no value for a required column": (
        "ALTER TABLE t ALTER amt SET NOT NULL",
        "ALTER TABLE t DROP amt",
        "INSERT INTO t VALUES (3)",
    ),
    "a twin under the old key": ("", "ALTER TABLE t DROP CONSTRAINT t_pkey", "INSERT INTO t VALUES (1)"),
    "an orphan under the old key": (CHILD, "ALTER TABLE child DROP CONSTRAINT child_t_id_fkey", "DELETE FROM t"),
    "a dropped child's parent deleted": (CHILD, "DROP TABLE child", "DELETE FROM t"),
    "a key of the truncated rows": ("", "TRUNCATE t; CREATE INDEX ON t (amt)", "INSERT INTO t VALUES (1)"),
    "an edited key beside a dropped column": ("", "ALTER TABLE t DROP note", "UPDATE t SET id = 7 WHERE id = 1"),
    "an edited key beside an enum": (ENUM, "ALTER TABLE e DROP ms", "UPDATE e SET id = 7 WHERE id = 1"),
    "an edited key beside a dropped composite": (COMPOSITE, "ALTER TABLE c DROP p", "UPDATE c SET id = 7 WHERE id = 1"),
    "a keyless edit beside a dropped column": (BAG, "ALTER TABLE bag DROP b", "UPDATE bag SET a = 7 WHERE a = 1"),
    "a child of our new row": (CHILD, f"ALTER TABLE t ADD a int; {ADD_ROW3}", "INSERT INTO child VALUES (9, 3)"),
    "outside a detached partition's bounds": (
        PARTITIONS,
        "ALTER TABLE p DETACH PARTITION p2",
        "INSERT INTO p2 VALUES (5, 99)",
    ),
    "in a default partition": (
        f"{PARTITIONS}; CREATE TABLE rest PARTITION OF p DEFAULT",
        "DROP TABLE p2",
        "INSERT INTO p VALUES (5, 15)",
    ),
    "in a column that was generated": (
        GENERATED,
        "ALTER TABLE t ALTER twice DROP EXPRESSION",
        "INSERT INTO t (id, amt, twice) VALUES (3, 1, 7)",
    ),
}


@each("setup, ours, theirs", MISFITS, {"text that would be cut", "an edited key beside an enum"})
def test_a_row_that_does_not_fit_the_old_schema_is_a_conflict(pg, setup, ours, theirs):
    pg.db.execute(setup)
    saga_id = pg.migrate(ours)
    pg.db.execute(theirs)
    pg.stopped(saga_id, Code.CONFLICT)


def test_skip_acts_as_stop_and_the_undo_passes_once_their_value_is_gone(pg):
    before = pg.dump()
    saga_id = pg.migrate("ALTER TABLE t ADD a int, DROP note")
    pg.db.execute("UPDATE t SET a = 7 WHERE id = 1")
    assert pg.client.undo(saga_id, dry_run=True).conflicts == 1
    assert pg.stopped(saga_id, Code.CONFLICT, on_conflict="skip").conflicts == 1
    pg.db.execute("UPDATE t SET a = NULL")
    pg.restore(saga_id, before)


@pytest.mark.slow
def test_a_reapply_does_not_drop_what_they_wrote_after_the_undo(pg):
    saga_id = pg.migrate("ALTER TABLE t DROP note")
    pg.undo(saga_id)
    pg.db.execute(ADD_ROW3)
    before = pg.dump()
    assert pg.client.reapply(saga_id).state is State.REFUSED
    pg.assert_is(before)


@pytest.mark.slow
def test_a_second_undo_spares_the_column_that_they_added_under_our_name(pg):
    saga_id = pg.migrate("ALTER TABLE t ADD a int")
    pg.undo(saga_id)
    pg.db.execute("ALTER TABLE t ADD a int")
    before = pg.dump()
    assert pg.client.undo(saga_id).state is State.ROLLED_BACK
    pg.assert_is(before)


@pytest.mark.slow
def test_their_rows_follow_a_renamed_table_and_column(pg):
    saga_id = pg.migrate("ALTER TABLE t RENAME amt TO n; ALTER TABLE t RENAME TO u")
    pg.db.execute("INSERT INTO u (id, n) VALUES (3, 30)")
    pg.undo(saga_id)
    assert pg.db.rows() == [*S0, (3, None, 30, None)]


SEQUENCES = {
    "rows added": "ALTER TABLE s ADD a int; INSERT INTO s (v) VALUES ('ours')",
    "restarted ahead": "ALTER SEQUENCE s_id_seq RESTART 50 INCREMENT 2",
    "replaced": "DROP SEQUENCE s_id_seq CASCADE; ALTER TABLE s ALTER id ADD GENERATED BY DEFAULT AS IDENTITY (START 4)",
    "widened": "ALTER TABLE s ALTER id TYPE bigint; ALTER SEQUENCE s_id_seq AS bigint",
}


@each("ours", SEQUENCES, {"replaced"})
def test_a_sequence_never_rewinds_under_their_rows(pg, ours):
    pg.db.execute(SERIAL)
    saga_id = pg.migrate(ours)
    pg.db.execute("INSERT INTO s (v) VALUES ('theirs'), ('theirs')")
    pg.undo(saga_id)
    assert pg.db.query("SELECT count(*), nextval('s_id_seq') > max(id) FROM s") == [(5, True)]


def test_the_plan_says_beforehand_which_column_will_move(pg):
    middle, last = (pg.run(Migration(f"ALTER TABLE t DROP {name}"), dry_run=True) for name in ("day", "note"))
    assert [note for note in notes_of(middle) if "day" in note and "last" in note]
    assert not schema_plan(last).notes


@pytest.mark.slow
def test_the_plan_says_how_rows_without_a_key_are_matched(pg):
    pg.db.execute(BAG)
    assert [note for note in notes_of(pg.run(Migration("ALTER TABLE bag DROP b"), dry_run=True)) if "key" in note]
