"""The scripts that L0 writes out, and what a plan does not rehearse, judged by the database."""

from __future__ import annotations

from contextlib import closing, suppress

import duckdb
import psycopg
import pytest

from airflow_rollback_provider import Migration, Slice
from airflow_rollback_provider.core.changes import Backfill
from tests.airflow_front.warehouse import DAY, ORIGINAL, RELOADED, both_engines
from tests.policy.office import RAISE

on_postgres = pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
ON_DAY = f"order_date = '{DAY}'"
LANDED = f"SELECT * FROM landing.orders WHERE {ON_DAY}"
NOTHING = "SELECT * FROM landing.orders WHERE false"
ITEMS = "CREATE TABLE raw.items (id int PRIMARY KEY, o int REFERENCES raw.orders {})"
COPIES = "SELECT table_name FROM information_schema.tables WHERE table_schema = '_rollback_by_hand'"


def load(select: str, mode: str = "replace", **more) -> Backfill:
    return Backfill(Slice("raw.orders", ON_DAY), select, mode, **more)


def written(office, change, level: str = "L0", **options) -> tuple[list[str], str]:
    """The change's script and the undo's, and the plan's notes."""
    office.rule(level)
    saga = office.saga(office.run(change, **options).saga_id)
    plan = saga.written or saga.awaited[0].proposal
    files = office.person().scripts(saga.id) if level == "L0" else {}
    return [text for _, text in sorted(files.items())], " ".join(plan.intents[0].notes)


@both_engines
@pytest.mark.parametrize(
    "change",
    [
        load(f"SELECT id, order_date, status, amount * 2 AS amount FROM raw.orders WHERE {ON_DAY}"),
        load(f"SELECT amount, id, order_date FROM landing.orders WHERE {ON_DAY}; -- no status"),
        load(f"SELECT 60, '{DAY}', '$guard$', '6'", "append"),
        load(NOTHING, allow_empty=True),
        Backfill(
            Slice("raw.orders", "orders.order_date = :day"),
            "SELECT * FROM landing.orders WHERE order_date = :day",
            "replace",
            parameters={"day": DAY},
        ),
    ],
    ids=["reads itself", "fewer columns", "bare literals", "allowed to be empty", "shared parameters"],
)
def test_a_backfills_script_loads_what_the_real_one_does_and_is_undone(office, change):
    warehouse = office.warehouse
    before, real = warehouse.dump(), office.run(change)
    wanted = warehouse.dump()
    assert wanted != before, real.error
    assert office.person().undo(real.saga_id).undone

    (forward, undo), _ = written(office, change)
    warehouse.run(forward)
    assert warehouse.dump() == wanted
    warehouse.run(undo)
    assert warehouse.dump() == before


@both_engines
@pytest.mark.parametrize(
    ("select", "said"),
    [
        (NOTHING, "has no rows"),
        ("SELECT * FROM landing.orders WHERE id IN (4, 9)", "outside its slice"),
        ("SELECT 4 AS id", "outside its slice"),
    ],
)
def test_a_backfills_script_stops_where_the_real_one_is_refused(office, select, said):
    assert office.run(load(select)).state == "refused"
    (forward, _), _ = written(office, load(select))
    with pytest.raises((duckdb.Error, psycopg.Error), match=said):
        office.warehouse.run(forward)
    assert (office.warehouse.amounts(), office.warehouse.run(COPIES)) == (ORIGINAL, [])


@pytest.mark.parametrize("since", ["DELETE FROM landing.orders", "DROP TABLE landing.orders"])
def test_a_client_that_carries_on_after_an_error_keeps_nothing(office, since):
    (forward, _), _ = written(office, load(LANDED))
    office.warehouse.run(since)
    with closing(duckdb.connect(office.warehouse.place)) as connection:
        for statement in connection.extract_statements(forward):
            with suppress(duckdb.Error):
                connection.execute(statement.query)
    assert office.warehouse.amounts() == ORIGINAL


@both_engines
def test_odd_names_stay_names(office):
    table = 'raw."it\'s $guard$ {a} ""b"""'
    office.warehouse.run(f'CREATE TABLE {table} ("The Key" int PRIMARY KEY, password text)')
    office.warehouse.run(f"INSERT INTO {table} VALUES (1, 'a')")
    (forward, undo), _ = written(office, Backfill(Slice(table, '"The Key" < 5'), "SELECT 2, 'b'", "replace"))
    office.warehouse.run(forward)
    assert office.warehouse.run(f"SELECT * FROM {table}") == [(2, "b")]
    office.warehouse.run(undo)
    assert office.warehouse.run(f"SELECT * FROM {table}") == [(1, "a")]


@both_engines
def test_a_changes_own_commit_does_not_end_the_scripts_transaction(office):
    (forward, _), _ = written(office, f"BEGIN; {RAISE}; COMMIT")
    assert forward.count("COMMIT") == 1
    office.warehouse.run(forward)
    assert office.warehouse.amounts() == ORIGINAL | {1: 11}


@on_postgres
@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON UPDATE SET NULL"])
def test_no_script_is_written_for_a_table_that_cascades(office, action):
    office.warehouse.run(ITEMS.format(action))
    for change in (load(LANDED), "INSERT INTO raw.orders (id) VALUES (50)"):
        scripts, notes = written(office, change)
        assert (scripts, "raw.items cascades from raw.orders" in notes) == ([], True)


@on_postgres
def test_no_script_is_written_for_a_truncate_that_cascades(office):
    office.warehouse.run(ITEMS.format(""))
    scripts, notes = written(office, "TRUNCATE raw.orders CASCADE")
    assert (scripts, "TRUNCATE with CASCADE" in notes) == ([], True)


@on_postgres
def test_a_foreign_key_that_only_restricts_is_no_obstacle(office):
    office.warehouse.run(ITEMS.format("ON DELETE RESTRICT"))
    (forward, _), _ = written(office, load(LANDED))
    office.warehouse.run(forward)
    assert office.warehouse.amounts() == RELOADED


@on_postgres
@pytest.mark.parametrize("done", [0, 1], ids=["change", "undo"])
def test_a_cascade_added_since_stops_either_script(office, done):
    scripts, _ = written(office, load(LANDED))
    for script in scripts[:done]:
        office.warehouse.run(script)
    office.warehouse.run(ITEMS.format("ON DELETE CASCADE") + "; INSERT INTO raw.items SELECT id, id FROM raw.orders")
    theirs = office.warehouse.run("SELECT * FROM raw.items ORDER BY 1")
    with pytest.raises(psycopg.Error, match="now cascades"):
        office.warehouse.run(scripts[done])
    assert office.warehouse.run("SELECT * FROM raw.items ORDER BY 1") == theirs


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ("UPDATE raw.orders SET token = 'revoked-2024' WHERE id = 1", {}),
        ("UPDATE raw.orders SET status = :password WHERE id = 1", {"parameters": {"password": "revoked-2024"}}),
    ],
)
def test_no_script_is_written_if_masking_would_change_it(office, change, options):
    office.warehouse.run("ALTER TABLE raw.orders ADD COLUMN token text")
    scripts, notes = written(office, change, **options)
    assert (scripts, "seems to hold a secret" in notes) == ([], True)


@on_postgres
def test_the_copies_are_granted_to_nobody(office):
    office.warehouse.run("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    (forward, _), _ = written(office, RAISE)
    office.warehouse.run(forward)
    readable = "SELECT has_table_privilege('public', oid, 'SELECT') FROM pg_class WHERE relname ~ '_(before|after)$'"
    assert office.warehouse.run(readable) == [(False,), (False,)]


@both_engines
def test_both_scripts_end_with_how_to_drop_the_copies(office):
    (forward, undo), _ = written(office, RAISE)
    office.warehouse.run(forward)
    office.warehouse.run(undo)
    assert len(office.warehouse.run(COPIES)) == 2
    drops = undo.splitlines()[-2:]
    assert forward.splitlines()[-2:] == drops
    office.warehouse.run("".join(line.removeprefix("--") for line in drops))
    assert office.warehouse.run(COPIES) == []


@on_postgres
@pytest.mark.parametrize("level", ["L0", "L1", "L2"])
def test_sql_that_calls_setval_is_not_rehearsed(office, level):
    office.warehouse.run("CREATE SEQUENCE numbers; SELECT setval('numbers', 500)")
    _, notes = written(office, "UPDATE raw.orders SET amount = setval('numbers', 1) WHERE id = 1", level)
    assert office.warehouse.run("SELECT last_value FROM numbers") == [(500,)]
    assert "not rehearsed, since it calls setval" in notes


@on_postgres
@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE raw.orders ADD COLUMN c int; UPDATE raw.orders SET c = nextval('numbers')",
        "ALTER TABLE raw.orders ADD COLUMN c int; DO $$ BEGIN PERFORM nextval('numbers'); END $$",
        Migration(
            "ALTER TABLE raw.orders ADD COLUMN c int",
            undo_sql="UPDATE raw.orders SET c = nextval('numbers'); ALTER TABLE raw.orders DROP COLUMN c",
        ),
    ],
    ids=["dml", "block", "given undo"],
)
def test_l0_does_not_try_a_migration_that_has_statements_on_rows(office, change):
    office.warehouse.run("CREATE SEQUENCE numbers")
    scripts, notes = written(office, change)
    assert office.warehouse.run("SELECT is_called FROM numbers") == [(False,)]
    assert (scripts, "at L0 none is run" in notes) == ([], True)
