"""Apply, undo and apply again: files that mix DDL with DML, or hide their work in a block or a function."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from tests.migrations.postgres.cases import AUDIT, BAG, CHILD, SERIAL, each

MIXED = {
    "add, fill, require": (
        "",
        "ALTER TABLE t ADD a int; UPDATE t SET a = amt, amt = 0; ALTER TABLE t ALTER a SET NOT NULL",
    ),
    "split a table": (
        "",
        "CREATE TABLE notes (id serial PRIMARY KEY, body text); INSERT INTO notes (body) SELECT note FROM t; "
        "ALTER TABLE t ADD note_id int REFERENCES notes; UPDATE t SET note_id = n.id FROM notes n WHERE body = note; "
        "ALTER TABLE t DROP note",
    ),
    "write around a drop": (
        "",
        "UPDATE t SET note = 'x'; DELETE FROM t WHERE id = 1; ALTER TABLE t DROP note; INSERT INTO t VALUES (3)",
    ),
    "write under a new name": (
        "",
        "ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME amt TO n; UPDATE u SET n = 0, id = id + 10",
    ),
    "write keyless around a drop": (
        BAG,
        "DELETE FROM bag WHERE b = 'y'; ALTER TABLE bag DROP b, ADD c int; INSERT INTO bag VALUES (1, 1)",
    ),
    "a cascade": (CHILD, "ALTER TABLE t ADD a int; DELETE FROM t WHERE id = 1"),
    "an audit trigger": (AUDIT, "ALTER TABLE t ADD a int; UPDATE t SET a = 1, amt = 0"),
    "serial rows": (SERIAL, "ALTER TABLE s ADD a int; INSERT INTO s (v) VALUES ('new')"),
    "a temporary table": (
        "",
        "CREATE TEMP TABLE k AS SELECT id, amt FROM t; ALTER TABLE t DROP amt, ADD n int; "
        "UPDATE t SET n = k.amt FROM k WHERE k.id = t.id",
    ),
    "its own transaction": (
        "",
        "-- why; not\nBEGIN; SET LOCAL lock_timeout = '5s'; /* a; b */ ALTER TABLE t DROP note; COMMIT;",
    ),
    "other output settings": (
        "ALTER TABLE t ADD f float8; UPDATE t SET f = 1 / 3.0",
        "SET datestyle = 'SQL, DMY'; ALTER TABLE t DROP day, DROP f",
    ),
}

HIDDEN = {
    "guarded": ("", "DO $$ BEGIN IF to_regclass('t') IS NOT NULL THEN ALTER TABLE t DROP note; END IF; END $$"),
    "every table": (
        f"{BAG}; {CHILD}",
        "DO $$ DECLARE n text; BEGIN FOR n IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP "
        "EXECUTE format('DROP TABLE %I CASCADE', n); END LOOP; END $$",
    ),
    "a computed retype": (BAG, "DO $$ BEGIN EXECUTE 'ALTER TABLE b' || 'ag ALTER a TYPE int USING 0'; END $$"),
    "a computed truncate": (BAG, "DO $$ BEGIN EXECUTE 'TRUNC' || 'ATE b' || 'ag'; END $$; CREATE INDEX ON t (amt)"),
    "a caught error": (
        "",
        "DO $$ BEGIN ALTER TABLE t DROP day; BEGIN DROP TABLE t; PERFORM 1 / 0; "
        "EXCEPTION WHEN OTHERS THEN UPDATE t SET amt = 0; END; END $$",
    ),
    "in a function": (
        f"{BAG}; CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'ALTER TABLE bag DROP b'",
        "SELECT f()",
    ),
    "in a trigger": (
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN EXECUTE format('CREATE TABLE log_%s (a int)', NEW.id); RETURN NULL; END $$; "
        "CREATE TRIGGER f AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
        "INSERT INTO t VALUES (3)",
    ),
}


@each("setup, sql", MIXED, {"write around a drop"})
def test_ddl_with_dml(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", HIDDEN, {"every table"})
def test_hidden_ddl(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


def test_plain_text_with_ddl_is_a_migration(pg):
    before = pg.dump()
    pg.finish_cycle(pg.commit("UPDATE t SET amt = 0; ALTER TABLE t DROP note"), before)


@pytest.mark.slow
def test_parameters_are_bound(pg):
    pg.cycle("ALTER TABLE t ADD a text; UPDATE t SET note = %(note)s", parameters={"note": "it's"})
    assert pg.db.query("SELECT DISTINCT note FROM t") == [("it's",)]


@pytest.mark.slow
def test_undoing_what_was_there_already_leaves_it(pg):
    pg.db.execute("CREATE INDEX i ON t (amt)")
    before = pg.dump()
    saga_id = pg.migrate(
        "CREATE TABLE IF NOT EXISTS t (a int); ALTER TABLE t ADD IF NOT EXISTS note text; "
        "CREATE INDEX CONCURRENTLY IF NOT EXISTS i ON t (day); DROP INDEX CONCURRENTLY IF EXISTS absent"
    )
    pg.restore(saga_id, before)


def test_a_failing_statement_takes_the_earlier_ones_with_it(pg):
    pg.refused(Code.STATEMENT_FAILED, "ALTER TABLE t DROP note; UPDATE t SET amt = amt / 0")


EARLY_COMMITS = {
    "in the file": "ALTER TABLE t DROP note; COMMIT; SELECT 1 / 0",
    "in a block": "DO $$ BEGIN ALTER TABLE t DROP note; COMMIT; PERFORM 1 / 0; END $$",
}


@each("sql", EARLY_COMMITS)
def test_a_commit_midway_keeps_nothing_of_a_failed_migration(pg, sql):
    before = pg.dump()
    assert pg.attempt(sql).state in {State.REFUSED, State.ROLLED_BACK}
    pg.assert_is(before)
