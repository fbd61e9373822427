"""`run`, and the bad input that it refuses."""

from __future__ import annotations

import os
import pwd
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL, suite


def test_a_change_commits_and_the_printed_command_undoes_it(cli, db):
    ran = cli("run", "--db", db.url, "--sql", DOUBLE)
    assert (ran.status, ran.err, db.orders()) == (0, "", DOUBLED)
    assert cli.bare(*ran.offered("undo")).status == 0
    assert db.orders() == ORIGINAL


def test_json_counts_the_rows_and_the_owner_is_the_user(cli, either):
    sql = "INSERT INTO orders VALUES (4, 3, 1, 'x'); DELETE FROM orders WHERE id = 3; " + DOUBLE
    data = cli("run", "--db", either.url, "--sql", sql, "--json").json
    (table,) = data["steps"][0]["tables"]
    assert (data["state"], data["conflicts"], data["error"]) == ("committed", 0, None)
    assert (table["inserted"], table["updated"], table["deleted"]) == (1, 2, 1)
    assert either.orders() == [*DOUBLED[:2], (4, 3, 1, "x")]
    assert cli("list", "--json").json["sagas"][0]["owner"] == pwd.getpwuid(os.getuid()).pw_name


@pytest.mark.parametrize(
    ("most", "flags", "status", "state", "rows"),
    [
        (40, [], 0, "committed", DOUBLED),
        (30, [], 3, "held", DOUBLED),
        (30, ["--on-check-failure", "rollback"], 1, "rolled_back", ORIGINAL),
        (40, ["--max-rows", "1"], 2, "refused", ORIGINAL),
    ],
)
def test_each_ending_has_its_status_and_a_dry_run_foretells_it(cli, db, tmp_path, most, flags, status, state, rows):
    command = ["run", "--db", db.url, "--sql", DOUBLE, "--suite", suite(tmp_path, most), *flags, "--json"]
    dry = cli(*command, "--dry-run")
    assert (dry.status, dry.json["would_be"], dry.json["saga_id"], db.orders()) == (status, state, None, ORIGINAL)
    assert cli("audit", "--json").json["receipts"] == []
    ran = cli(*command)
    assert (ran.status, ran.json["state"], db.orders()) == (status, state, rows)


def test_a_held_run_names_the_check_and_offers_keep(cli, db, tmp_path):
    ran = cli("run", "--db", db.url, "--sql", DOUBLE, "--suite", suite(tmp_path, 30))
    assert (ran.code, "amount" in ran.out) == ("RB306", True)
    assert cli.bare(*ran.offered("keep"), "--json").json["state"] == "kept"


def test_a_parameter_stays_a_value_in_the_sql_and_the_fence(cli, either):
    note = "x'; DELETE FROM orders; -- a=b"
    sql = "UPDATE orders SET note = :note WHERE day = :day"
    cli.change(either, sql, "--table", "orders", "--where", "day = :day", "--param", f"note={note}", "--param", "day=2")
    assert either.orders() == [*ORIGINAL[:2], (3, 2, 30, note)]


def test_key_and_volatile_reach_the_undo(cli, db):
    db.sql("CREATE TABLE loose AS SELECT * FROM orders")
    sql = "INSERT INTO loose VALUES (4, 1, 1, 'ours')"
    saga_id = cli.change(db, sql, "--table", "loose", "--key", "id, day", "--volatile", "note")
    db.sql("UPDATE loose SET note = 'stamped' WHERE id = 4")
    assert cli("show", saga_id, "--json").json["steps"][0]["tables"][0]["key"] == ["id", "day"]
    assert cli("undo", saga_id).status == 0
    assert db.sql("FROM loose ORDER BY id") == ORIGINAL


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(cli, db, encoding):
    Path("fix.sql").write_bytes("-- día\r\nUPDATE orders SET note = 'né' WHERE id = 3;\r\n".encode(encoding))
    assert cli("run", "--db", db.url, "--file", "fix.sql").status == 0
    assert db.orders()[2] == (3, 2, 30, "né")


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--sql", "DELETE FROM nowhere"], "RB205"),
        (["--sql", DOUBLE, "--table", "nowhere"], "RB205"),
        (["--sql", DOUBLE, "--table", "orders", "--key", "nothing"], "RB206"),
        (["--sql", "UPDATE orders SET WHERE ("], "RB102"),
        (["--sql", f"{DOUBLE}; ROLLBACK"], "RB104"),
        (["--sql", f"{DOUBLE}; UPDATE orders SET id = 1"], "RB305"),
        (["--sql", DOUBLE, "--table", "orders", "--where", "id = 1"], "RB301"),
    ],
)
def test_what_the_database_cannot_take_is_refused(cli, either, flags, code):
    ran = cli("run", "--db", either.url, *flags, "--json")
    assert (ran.status, ran.code, ran.json["state"], either.orders()) == (2, code, "refused", ORIGINAL)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--sql", f"DELETE FROM orders WHERE {'(' * 5000}true{')' * 5000}"], "RB103"),
        (["--sql", f"{DOUBLE} -- {'x' * 1_000_000}"], "RB103"),
        (["--file", "missing.sql"], "RB105"),
        (["--file", "."], "RB105"),
        (["--sql", DOUBLE, "--suite", "broken.json"], "RB106"),
        (["--sql", DOUBLE, "--suite", "unknown.json"], "RB106"),
        (["--sql", DOUBLE, "--undo-file", "missing.sql"], "RB105"),
        (["--sql", DOUBLE, "--where", "day = 1"], "RB101"),
        (["--sql", DOUBLE, "--key", "id"], "RB101"),
        (["--sql", DOUBLE, "--volatile", "note"], "RB101"),
        (["--sql", DOUBLE, "--table", "orders", "--where", ""], "RB101"),
        (["--sql", DOUBLE, "--table", "orders", "--where", "id = 9", "--where", "true"], "RB101"),
        (["--sql", DOUBLE, "--table", "orders", "--key", "id,,day"], "RB101"),
        (["--sql", DOUBLE, "--param", "a=1", "--param", "a=2"], "RB101"),
        (["--sql", DOUBLE, "--param", "novalue"], "RB101"),
        (["--sql", DOUBLE, "--lock-timeout", "nan"], "RB101"),
        (["--sql", DOUBLE, "--max-rows", "-1"], "RB101"),
        (["--sql", DOUBLE, "--file", "both.sql"], "RB101"),
        (["--sql", DOUBLE, "--dry"], "RB101"),
    ],
)
def test_bad_input_is_refused(cli, db, flags, code):
    Path("broken.json").write_text('{"expectations": [')
    Path("unknown.json").write_text('{"expectations": [{"type": "expect_miracles", "kwargs": {}}]}')
    ran = cli("run", "--db", db.url, *flags)
    assert (ran.status, ran.code, db.orders()) == (2, code, ORIGINAL)


@pytest.mark.parametrize(
    ("url", "code"), [("shop.duckdb", "RB101"), ("oracle:///shop", "RB202"), ("duckdb:///typo.duckdb", "RB20")]
)
def test_a_database_that_is_not_there_is_refused_and_not_made(cli, db, url, code):
    ran = cli("run", "--db", url, "--sql", DOUBLE)
    assert (ran.status, ran.code[: len(code)], db.orders()) == (2, code, ORIGINAL)
    assert not Path("typo.duckdb").exists()


@pytest.mark.parametrize(("ledger", "code"), [("a-file/ledger.db", "RB501"), ("a-file", "RB502")])
def test_nothing_runs_without_a_ledger(cli, db, ledger, code):
    Path("a-file").write_text("not a ledger, and not a folder\n" * 10)
    ran = cli.bare("run", "--db", db.url, "--sql", DOUBLE, "--ledger", ledger, "--json")
    assert (ran.status, ran.code, ran.json["state"], db.orders()) == (2, code, "refused", ORIGINAL)


def test_a_locked_duckdb_file_is_waited_for_and_then_named(cli, db):
    holding = "import duckdb, sys; link = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    saga_id = cli.hold(db)
    with subprocess.Popen([sys.executable, "-c", holding, db.path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        began = time.monotonic()
        ran = cli("run", "--db", db.url, "--sql", DOUBLE, "--lock-timeout", "2.5")
        waited = time.monotonic() - began
        undone = cli("undo", saga_id, "--lock-timeout", "0", "--json")
        listed = cli("list", "--state", "held")
    assert (ran.status, ran.code, waited >= 2) == (2, "RB204", True)
    assert ran.err.startswith("... ") and "... " not in ran.out
    assert (undone.status, undone.code, undone.json["state"]) == (3, "RB204", "held")
    assert (listed.status, saga_id in listed.out, "RB204" in listed.err) == (0, True, True)
    assert db.orders() == DOUBLED


def test_a_slow_statement_is_stopped(cli, pg):
    sql = "UPDATE orders SET note = pg_sleep(20)::text WHERE id = 1"
    began = time.monotonic()
    ran = cli("run", "--db", pg.url, "--sql", sql, "--statement-timeout", "0.5")
    assert (ran.status, time.monotonic() - began < 15, pg.orders()) == (2, True, ORIGINAL)


def test_a_change_in_batches_commits_each_apart_and_is_pruned_whole(cli, db):
    lone = cli("run", "--db", db.url, "--sql", DOUBLE, "--batch-size", "1")
    ddl = cli("run", "--db", db.url, "--sql", "ALTER TABLE orders DROP note", "--batch-by", "id", "--batch-size", "1")
    assert (lone.status, lone.code, ddl.status, db.orders()) == (2, "RB101", 2, ORIGINAL)
    saga_id = cli.change(db, DOUBLE, "--batch-by", "id", "--batch-size", "1")
    commits = [each for each in cli("audit", saga_id, "--json").json["receipts"] if each["action"] == "step.applied"]
    assert (db.orders(), len(commits) > 2, len(cli("show", saga_id, "--json").json["steps"])) == (DOUBLED, True, 1)
    saved = "SELECT table_name FROM duckdb_tables() WHERE schema_name = '_rollback' AND table_name ~ '.*[0-9].*'"
    assert db.sql(saved)
    assert (cli("prune", "--older-than", "0").status, db.sql(saved)) == (0, [])
