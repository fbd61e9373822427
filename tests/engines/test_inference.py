"""Plain SQL with no declared slice does what the engine alone would do, and is undone."""

from __future__ import annotations

import tempfile
from pathlib import Path

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    D1,
    D2,
    ON_D1,
    ON_D2,
    ROW3,
    S0,
    ZERO,
)

SETUP = f"""
    CREATE TABLE src (id INTEGER PRIMARY KEY, day DATE, amt INTEGER, note VARCHAR);
    INSERT INTO src VALUES (2, '{D1}', 21, 'B'), (3, '{D2}', 30, 'c');
    CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT * FROM t
"""
BOTH = {
    "insert select": "INSERT INTO t (note, id) SELECT note, id + 10 FROM t",
    "insert returning": f"{ADD_ROW3} RETURNING *",
    "upsert": "INSERT INTO t SELECT * FROM src ON CONFLICT (id) DO UPDATE SET amt = excluded.amt, day = excluded.day",
    "upsert of values": f"INSERT INTO t VALUES (1, '{D2}', 5, 'z') ON CONFLICT (id) DO UPDATE SET amt = excluded.amt",
    "insert or nothing": "INSERT INTO t SELECT * FROM src ON CONFLICT DO NOTHING",
    "update from": f"UPDATE t AS x SET amt = s.amt FROM src s WHERE s.id = x.id AND s.{ON_D1} AND x.{ON_D2}",
    "update of its own condition": "UPDATE t SET amt = amt + 10 WHERE amt = 10",
    "update of the key": "UPDATE t SET id = id + 10 WHERE id = 1",
    "update by subquery": "UPDATE t SET amt = 0 WHERE amt = (SELECT max(amt) FROM t)",
    "delete using": f"DELETE FROM t USING src WHERE src.id = t.id AND src.{ON_D1}",
    "delete by a table that changes next": "DELETE FROM t WHERE id IN (SELECT id FROM src); DELETE FROM src",
    "merge": """MERGE INTO t USING src s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET amt = s.amt WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.day, s.amt, s.note)""",
    "merge that deletes": "MERGE INTO t USING src s ON t.id = s.id WHEN MATCHED AND s.amt > 0 THEN DELETE",
    "truncate and reload": "TRUNCATE t; INSERT INTO t SELECT * FROM src",
    "a CTE named like a table": "WITH src AS (SELECT 1 AS id) DELETE FROM t WHERE id IN (SELECT id FROM src)",
    "one name in two schemas": "UPDATE raw.t SET amt = 1 WHERE id = 1; DELETE FROM t WHERE id = 2",
    "rows written twice": f"{ADD_ROW3}; {ZERO}; UPDATE t SET amt = 10 WHERE id < 3; DELETE FROM t WHERE id = 3",
    "comments and semicolons": "/* DELETE FROM src; */ UPDATE t SET note = '; DROP TABLE t; --' WHERE id = 1 -- end;",
}
POSTGRES = {
    "writable CTEs": """WITH gone AS (DELETE FROM src WHERE id = 3 RETURNING *), zeroed AS (UPDATE raw.t SET amt = 0)
        INSERT INTO t SELECT * FROM gone""",
    "a select that writes": "WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING id) SELECT count(*) FROM gone",
    "truncate of several": "TRUNCATE t, raw.t",
    "a DO block": "DO $$ BEGIN UPDATE t SET amt = 0; EXECUTE 'DELETE FROM raw.' || 't'; END $$",
    "a caught error": f"DO $$ BEGIN {ZERO}; BEGIN {ADD_ROW3}; {ADD_ROW3}; EXCEPTION WHEN others THEN NULL; END; END $$",
    "a search path": "SET search_path = raw; UPDATE t SET amt = 0 WHERE id = 1",
    "a row of columns": "UPDATE t SET (amt, note) = (SELECT amt, note FROM src WHERE src.id = t.id) WHERE amt = 20",
}
DUCKDB = {
    "insert or replace": "INSERT OR REPLACE INTO t SELECT * FROM src",
    "insert or ignore": "INSERT OR IGNORE INTO t FROM src",
    "insert by name": "INSERT INTO t BY NAME SELECT 'n' AS note, 7 AS id",
    "merge by source": """MERGE INTO t USING src USING (id)
        WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT WHEN NOT MATCHED BY SOURCE THEN DELETE""",
    "a name with its catalog": "DELETE FROM warehouse.raw.t WHERE id = 1; UPDATE warehouse.t SET amt = 0",
    "a variable": "SET VARIABLE wanted = 1; DELETE FROM t WHERE id = getvariable('wanted')",
    "a row id": "DELETE FROM raw.t WHERE rowid = 0",
}


def cases(forms):
    return pytest.mark.parametrize("sql", forms.values(), ids=list(forms))


def run_and_undo(trial, sql):
    trial.db.execute(SETUP)
    before, expected = trial.db.snapshot(), trial.db.preview(sql)
    saga_id = trial.commit(sql)
    assert trial.db.snapshot() == expected != before
    trial.undo(saga_id)
    assert trial.db.snapshot() == before


@cases(BOTH)
def test_a_form_of_both_engines(trial, sql):
    run_and_undo(trial, sql)


@cases(POSTGRES)
def test_a_postgres_form(pg, sql):
    run_and_undo(pg, sql)


@cases(DUCKDB)
def test_a_duckdb_form(duck, sql):
    run_and_undo(duck, sql)


def test_a_condition_that_answers_differently_each_time(trial):
    trial.db.execute("INSERT INTO t (id, amt) SELECT n, n FROM generate_series(3, 300) AS s(n)")
    trial.round_trip("DELETE FROM t WHERE random() < 0.5")


def test_a_slice_is_read_in_the_time_zone_that_the_change_set(trial):
    trial.db.execute(
        "CREATE TABLE e (id INTEGER PRIMARY KEY, seen TIMESTAMPTZ)",
        "INSERT INTO e VALUES (1, '2013-02-07 20:00+00'), (2, '2013-02-08 20:00+00')",
    )
    saga_id = trial.commit(f"SET TIME ZONE 'Asia/Tokyo'; DELETE FROM e WHERE CAST(seen AS DATE) = '{D2}'")
    assert trial.db.query("SELECT id FROM e") == [(2,)]
    trial.undo(saga_id)
    assert trial.db.query("SELECT id FROM e") == [(1,), (2,)]


def test_duckdb_copy(duck, tmp_path):
    (tmp_path / "rows.csv").write_text(f"3,{D2},30,c\n")
    run_and_undo(duck, f"COPY t FROM '{tmp_path}/rows.csv' (HEADER false)")


def test_postgres_copy(own_pg, postgres_admin_url):
    """Reading on the server's side takes a privileged role."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(f"3,{D2},30,c", file=file, flush=True)
        Path(file.name).chmod(0o644)
        result = own_pg.client.run(postgres_admin_url, f"COPY t FROM '{file.name}' (FORMAT csv)")
    assert own_pg.db.rows() == [*S0, ROW3], result.error
    own_pg.undo(result.saga_id)
    assert own_pg.db.rows() == S0


def test_copy_from_standard_input_is_refused(pg):
    pg.refuse([Code.NOT_UNDOABLE, Code.BAD_SQL], f"{ZERO}; COPY t FROM STDIN")


def test_a_write_through_a_view_reaches_its_table(pg):
    pg.db.execute(f"CREATE VIEW recent AS SELECT id, amt AS amount FROM t WHERE {ON_D2}")
    pg.round_trip("UPDATE recent SET amount = 0 WHERE amount = 20")


def test_a_procedure_is_followed_but_cannot_commit(pg):
    pg.db.execute(
        f"CREATE PROCEDURE fix(split boolean) LANGUAGE plpgsql AS $$ BEGIN {ZERO}; IF split THEN COMMIT; END IF; END $$"
    )
    pg.refuse([Code.STATEMENT_FAILED, Code.NOT_UNDOABLE], "CALL fix(true)")
    pg.round_trip("CALL fix(false)")


@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE t DROP COLUMN note",
        "CREATE TABLE copied AS SELECT * FROM t",
        "CREATE TEMP TABLE scratch (n int)",
        "DROP TABLE t",
        "GRANT SELECT ON t TO PUBLIC",
    ],
)
def test_ddl_hidden_in_a_block_is_refused_in_a_change_to_rows(pg, ddl):
    pg.refuse(Code.NOT_UNDOABLE, f"DO $$ BEGIN {ZERO}; EXECUTE '{ddl}'; END $$", Slice("t"))
