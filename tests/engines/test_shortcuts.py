"""Where a step or an undo saves work by reading less. Each case is judged by what the tables then hold."""

from __future__ import annotations

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from airflow_rollback_provider import SqlCheck
from airflow_rollback_provider.backends.duckdb import races
from airflow_rollback_provider.backends.duckdb import session as duckdb_session
from airflow_rollback_provider.backends.rows.saved import MOST_FLAGS
from airflow_rollback_provider.backends.rows.scopes import MAX_COLUMNS
from airflow_rollback_provider.core.changes import Backfill, Batch, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, ROW1, ROW2, ROW3, S0, ZERO, ZEROED

FIRST = Slice("t", "id = 1")
MIXED = f"DELETE FROM t WHERE id = 1; {ZERO}; {ADD_ROW3}"
BAG = "CREATE TABLE bag (n INTEGER, s VARCHAR); INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (NULL, 'a'), (2, NULL)"
OF_SECOND = "(VALUES (2, 'x')) s (id, note)"
WRITES_THE_SECOND_ROW = {
    "cte": "WITH x AS (UPDATE t SET note = 'x' WHERE id = 2 RETURNING 1) SELECT * FROM x",
    "upsert": "INSERT INTO t (id) VALUES (2) ON CONFLICT DO /* nothing */ UPDATE SET note = 'x'",
    "replace": "insert or replace into t (id, note) values (2, 'x')",
    "merge": f"MERGE INTO t USING {OF_SECOND} USING (id) WHEN MATCHED THEN UPDATE BY NAME",
    "tuple": "UPDATE t SET (amt, NOTE) = (amt, 'x')",
    "list": "UPDATE main.T SET amt = [amt, 0][1], \"Note\" = 'x'",
    "from": f"UPDATE t SET note = s.note FROM {OF_SECOND}, range(1) WHERE s.id = t.id",
    "swap": "DELETE FROM t WHERE id = 2; INSERT INTO t (id) VALUES (2)",
    "move": "UPDATE t SET id = 5 WHERE id = 2",
}


@pytest.mark.parametrize("sql", WRITES_THE_SECOND_ROW.values(), ids=WRITES_THE_SECOND_ROW)
def test_a_write_to_another_column_is_seen(duck, sql):
    sql = f"UPDATE t SET amt = 0 WHERE id = 1; {sql}"
    duck.refuse(Code.OUTSIDE_SLICE, sql, FIRST)
    duck.undo(duck.commit(sql))
    assert duck.db.rows() == S0


@pytest.mark.parametrize(
    ("kind", "old", "new"), [("DECIMAL(38, 2)", "0", "-0.01"), ("HUGEINT", "1", "18446744073709551616")]
)
def test_wide_numbers_that_duckdb_hashes_alike_are_told_apart(duck, kind, old, new):
    duck.db.execute(f"CREATE TABLE w (id INTEGER PRIMARY KEY, v {kind}); INSERT INTO w VALUES (1, 5), (2, {old})")
    duck.refuse(Code.OUTSIDE_SLICE, f"UPDATE w SET v = {new}", Slice("w", "id = 1"))


@pytest.mark.parametrize("typed", ['"""A"""', "a\u00a0", "Éb"])
def test_columns_with_names_alike_are_told_apart(duck, typed):
    columns = ", ".join(f'"{name}" INTEGER' for name in ["a", '""a""', "a\u00a0", "ÉB", "éb"])
    duck.db.execute(f"CREATE TABLE odd (id INTEGER PRIMARY KEY, {columns}); INSERT INTO odd (id) VALUES (1)")
    duck.round_trip(f"UPDATE odd SET {typed} = 1")


def test_an_assignment_cannot_hide_in_a_continued_string(duck):
    duck.refuse(Code.BAD_SQL, "UPDATE t SET note = E'a'\n'\\', amt = 0 --'")
    duck.round_trip("UPDATE t SET note = E'a\\''\n'b', amt = 0")


def test_a_trigger_that_writes_another_column_is_seen(duck):
    duck.db.execute(
        "CREATE TABLE feed (id INTEGER)",
        "CREATE TRIGGER mark AFTER INSERT ON feed FOR EACH STATEMENT UPDATE t SET note = 'x' WHERE id = 2",
    )
    duck.refuse(
        Code.OUTSIDE_SLICE, "UPDATE t SET amt = 0 WHERE id = 1; INSERT INTO feed VALUES (1)", FIRST, Slice("feed")
    )
    duck.refuse(Code.OUTSIDE_SLICE, Backfill(Slice("feed"), "SELECT 1 AS id", "append", writes=[FIRST]))


def test_a_source_cannot_write(duck):
    select = "WITH x AS (UPDATE t SET note = 'x' RETURNING 1) SELECT 3 AS id"
    duck.refuse([Code.BAD_SQL, Code.NOT_UNDOABLE, Code.STATEMENT_FAILED], Backfill(Slice("t"), select, "append"))


def test_batches_record_each_assigned_column(duck):
    duck.round_trip(f"{ZERO}; UPDATE t SET NOTE = 'x' WHERE id = 2", batch=Batch("id", 1))


def test_a_delete_that_counts_in_a_file_do_not_show_yet_is_seen(duck_file):
    duck_file.db.execute("INSERT INTO t (id) SELECT * FROM range(3, 130000); CHECKPOINT")
    result = duck_file.run("DELETE FROM t WHERE id IN (1, 100)", FIRST)
    assert (result.state, duck_file.db.query("SELECT count(*) FROM t")) == (State.REFUSED, [(129999,)])


def test_an_update_under_our_delete_is_seen_on_any_page(duck, monkeypatch):
    unraced, theirs = duckdb_session.DuckDBSession.require_unraced, ["UPDATE t SET note = 'theirs' WHERE id = 2"]

    def raced(*arguments):
        duck.db.execute(*theirs)
        theirs.clear()
        unraced(*arguments)

    monkeypatch.setattr(races, "IDS_AT_ONCE", 1)
    monkeypatch.setattr(duckdb_session.DuckDBSession, "require_unraced", raced)
    duck.undo(duck.commit("DELETE FROM t"))
    assert duck.db.rows() == [ROW1, (*ROW2[:3], "theirs")]


@pytest.mark.parametrize("opened", ["before the step", "during it"])
def test_an_update_under_our_delete_is_seen_though_its_connection_has_closed(duck_file, monkeypatch, opened):
    unraced = duckdb_session.DuckDBSession.require_unraced
    racers = [duck_file.db.connect() if opened == "before the step" else None]

    def raced(*arguments):
        if racers:
            with racers.pop() or duck_file.db.connect() as theirs:
                theirs.execute("UPDATE t SET note = 'theirs' WHERE id = 2")
        unraced(*arguments)

    monkeypatch.setattr(duckdb_session.DuckDBSession, "require_unraced", raced)
    duck_file.undo(duck_file.commit("DELETE FROM t"))
    assert duck_file.db.rows() == [ROW1, (*ROW2[:3], "theirs")]


@pytest.mark.parametrize("theirs", ["a = b, b = a", "x = y, y = x", "a = 4294967295", "x = NULL"])
def test_their_edit_is_counted_beside_our_revert_whatever_the_cells_hash_to(pg, theirs):
    pg.db.execute(
        "CREATE TABLE w (id int PRIMARY KEY, ours int, a bigint, b bigint, x text, y text)",
        "INSERT INTO w VALUES (1, 1, -1, 2, '', 'y')",
    )
    saga_id = pg.commit("UPDATE w SET ours = 0")
    pg.db.execute(f"UPDATE w SET {theirs}")
    assert pg.undo(saga_id).steps[0].undo.tables[0].merged == 1


@pytest.mark.slow
@pytest.mark.parametrize(("width", "keyed"), [(MOST_FLAGS, True), (MAX_COLUMNS, True), (MAX_COLUMNS, False)])
def test_the_widest_rows_are_saved(pg, width, keyed):
    columns = ", ".join(f"{i} AS c{i}" for i in range(1, width))
    pg.db.execute(f"CREATE TABLE w AS SELECT 1 AS id, {columns}", *["ALTER TABLE w ADD PRIMARY KEY (id)"] * keyed)
    pg.round_trip("UPDATE w SET c7 = 0")


def test_a_reapply_from_the_steps_own_rows_keeps_their_writes_and_outlives_them(trial):
    saga_id = trial.commit(MIXED)
    trial.undo(saga_id)
    trial.undo(trial.reapply(saga_id))
    trial.db.execute("UPDATE t SET note = 'theirs' WHERE id = 2")
    between = datetime.now(UTC)
    again = trial.reapply(saga_id)
    assert trial.db.rows() == [(*ZEROED[1][:3], "theirs"), ROW3]
    trial.client.prune(older_than_days=0, now=between)
    trial.undo(again)
    assert trial.db.rows() == [ROW1, (*ROW2[:3], "theirs")]
    trial.client.prune(older_than_days=0, now=between + timedelta(days=1))
    assert not [name for name in trial.db.store_tables() if name[-1].isdigit() or name[-2] == "_"]


def test_a_reapply_sees_that_they_gave_a_restored_row_another_key(trial):
    saga_id = trial.commit("DELETE FROM t WHERE id = 1", Slice("t"))
    trial.undo(saga_id)
    trial.db.execute("UPDATE t SET id = 7 WHERE id = 1")
    assert trial.client.reapply(saga_id).state is State.REFUSED
    assert trial.db.rows() == [ROW2, (7, *ROW1[1:])]


@pytest.mark.parametrize("when", ["before the undo", "after it"])
def test_their_copy_of_a_keyless_row_survives_undo_and_reapply(trial, when):
    trial.db.execute(BAG)
    theirs = "INSERT INTO bag VALUES (1, 'a')"
    saga_id = trial.commit("INSERT INTO bag VALUES (1, 'a'), (1, 'a'), (NULL, 'a'); DELETE FROM bag WHERE n = 2")
    trial.db.execute(*[theirs] * (when == "before the undo"))
    trial.undo(saga_id)
    trial.db.execute(*[theirs] * (when == "after it"))
    before = trial.db.rows("bag")
    assert before == [(1, "a")] * 3 + [(2, None), (None, "a")]
    trial.undo(trial.reapply(saga_id))
    assert trial.db.rows("bag") == before


LOOKALIKES = {
    "duck": {
        "VARCHAR COLLATE NOCASE": ["'a'", "'A'", "''", "'0'"],
        "BLOB": [r"'\x00'", r"'\x00\x00'", r"'\x01'", "''"],
        "DOUBLE": ["'0.0'", "'-0.0'", "'nan'"],
        "INTERVAL": ["'1 month'", "'30 days'"],
        "VARCHAR[]": ["['a, b']", "['a', 'b']", "['NULL']", "[NULL]"],
        "TIMESTAMP_NS": ["'2000-01-01'", "'2000-01-01 00:00:00.000000001'", "'infinity'"],
        "UUID": [f"'{'0' * 32}'", f"'{'f' * 32}'"],
    },
    "pg": {
        "text COLLATE anycase": ["'a'", "'A'", "''", "'0'"],
        "bpchar": ["'a'", "'a '"],
        "char(3)": ["'0'", "''"],
        "numeric": ["1.0", "1.00", "'NaN'", "0", "0.0"],
        "float8": ["'0'", "'-0'", "'NaN'"],
        "interval": ["'1 month'", "'30 days'"],
        "code": ["'a'", "'A'"],
        "json": ["'{}'", "'{ }'", "'null'"],
    },
}
PG_TYPES = """
    CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE DOMAIN code AS varchar(2) COLLATE "C"
"""


def fill_with_lookalikes(trial, engine, table):
    """Each row is NULL but for one cell. One is NULL throughout."""
    kinds = LOOKALIKES[engine]
    trial.db.execute(
        *[PG_TYPES] * (engine == "pg"),
        f"CREATE TABLE {table} ({', '.join(f'v{i} {kind}' for i, kind in enumerate(kinds))})",
        f"INSERT INTO {table} DEFAULT VALUES",
        *(f"INSERT INTO {table} (v{i}) VALUES ({v})" for i, values in enumerate(kinds.values()) for v in values),
    )


@pytest.mark.parametrize("engine", LOOKALIKES)
def test_keyless_rows_that_only_compare_equal_are_told_apart(request, engine):
    trial = request.getfixturevalue(engine)
    fill_with_lookalikes(trial, engine, "bag")
    trial.round_trip("INSERT INTO bag SELECT * FROM bag")
    before = trial.db.snapshot()
    firsts = [f"INSERT INTO bag (v{i}) VALUES ({values[0]})" for i, values in enumerate(LOOKALIKES[engine].values())]
    saga_id = trial.commit("DELETE FROM bag; " + "; ".join(firsts * 2))
    trial.undo(saga_id)
    assert trial.db.snapshot() == before


def test_their_edit_of_a_wide_number_is_counted_beside_our_revert(duck):
    duck.db.execute("ALTER TABLE t ADD v DECIMAL(38, 0) DEFAULT 0")
    saga_id = duck.commit(ZERO)
    duck.db.execute("UPDATE t SET v = -1 WHERE id = 1")
    [step] = duck.undo(saga_id).steps
    assert (step.undo.tables[0].merged, duck.db.rows()) == (1, [(*ROW1, -1), (*ROW2, 0)])


def test_keyless_rows_are_found_after_their_columns_are_widened(trial):
    trial.db.execute(BAG, "ALTER TABLE bag ADD d DECIMAL(4, 1) DEFAULT 1.5")
    before = trial.db.rows("bag")
    saga_id = trial.commit("UPDATE bag SET s = 'x'")
    trial.db.execute("ALTER TABLE bag ALTER n TYPE BIGINT", "ALTER TABLE bag ALTER d TYPE DECIMAL(30, 1)")
    trial.undo(saga_id)
    assert trial.db.rows("bag") == before


def test_a_numeric_that_they_only_respelt_is_a_conflict(pg):
    pg.db.execute("CREATE TABLE m (id int PRIMARY KEY, v numeric); INSERT INTO m VALUES (1, 1.0), (2, 'NaN')")
    pg.round_trip("UPDATE m SET v = CASE id WHEN 1 THEN 1.00 END")
    saga_id = pg.commit("UPDATE m SET v = 2.0")
    pg.db.execute("UPDATE m SET v = 2.00 WHERE id = 1")
    pg.blocked(saga_id, Code.CONFLICT)


def test_their_row_in_the_same_place_of_another_partition_stays(pg):
    pg.db.execute(
        "CREATE TABLE p (n int) PARTITION BY LIST (n)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT",
    )
    saga_id = pg.commit("INSERT INTO p VALUES (1)")
    pg.db.execute("INSERT INTO p VALUES (2)")
    pg.undo(saga_id)
    assert pg.db.rows("p") == [(2,)]


def test_saved_rows_verify_after_a_dump_and_in_another_encoding_and_zone(own_pg, postgres_server):
    db = own_pg.db
    fill_with_lookalikes(own_pg, "pg", "bag")
    db.execute("ALTER TABLE bag ADD at timestamptz[] DEFAULT ARRAY[now()], ADD word text DEFAULT 'é'")
    before = db.snapshot()
    saga_id = own_pg.commit("DELETE FROM bag")
    dump = subprocess.check_output([postgres_server.bindir / "pg_dump", "-c", "-n", "_rollback", db.url], text=True)
    assert db.run_script(dump)
    own_pg.undo(saga_id, db=f"{db.url}{'&' if '?' in db.url else '?'}client_encoding=latin1&options=-cTimeZone%3DJapan")
    assert db.snapshot() == before


@pytest.mark.parametrize(("engine", "digest"), [("duck", "1:40087765405447806"), ("pg", "1:12251290907202476")])
def test_the_digest_in_a_receipt_keeps_its_meaning(request, engine, digest):
    """Rows that an earlier release saved must verify. On Postgres, this also pins the hash of the other cells."""
    trial = request.getfixturevalue(engine)
    change = "UPDATE t SET amt = 0 WHERE id = 1" if engine == "pg" else "DELETE FROM t WHERE id = 1"
    assert trial.run(change).steps[0].plan.written[0].digest == digest


PLANNER = """
    SELECT name FROM pg_settings WHERE setting <> reset_val
    AND name IN ('enable_nestloop', 'work_mem', 'random_page_cost', 'default_statistics_target')
"""


@pytest.mark.parametrize("sql", ["DELETE FROM bag WHERE n = 9", "UPDATE bag SET n = n", "UPDATE bag SET n = 5"])
def test_a_check_before_the_commit_is_planned_with_the_users_settings(pg, sql):
    pg.db.execute(BAG)
    pg.commit(sql, checks=[SqlCheck(PLANNER)], on_check_failure="rollback")
