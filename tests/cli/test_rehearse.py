"""`rehearse`, which keeps nothing."""

from __future__ import annotations

import sys
from pathlib import Path

import pytest

from tests.cli.driver import ORIGINAL, spawn
from tests.cli.test_migrations import DROP_NOTE, ROLE, shape

ADD = "ALTER TABLE orders ADD COLUMN channel text; UPDATE orders SET channel = 'web'"
RENAME = "ALTER TABLE orders RENAME COLUMN channel TO source"


def folder(**files: str) -> str:
    Path("history").mkdir()
    for name, text in files.items():
        Path("history", name).write_text(text)
    return "history"


def verdicts(ran):
    return [(each["name"], each["verdict"]) for each in ran.json["migrations"]]


def test_one_file_prints_its_whole_plan_and_keeps_nothing(cli, either):
    before = shape(either)
    Path("drop.sql").write_text(DROP_NOTE)
    ran = cli("rehearse", "--db", either.url, "drop.sql")
    assert ran.status == 0, ran
    assert "drop.sql: restored" in ran.out
    assert "compensable" in ran.out
    assert "orders: revert 3 rows" in ran.out
    assert "orders: 3 rows, with the values of note, matched by id" in ran.out
    assert "Proof" in ran.out
    assert "apricot" not in ran.out + ran.err
    assert (shape(either), either.orders()) == (before, ORIGINAL)
    assert either.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = '_rollback'") == []
    assert not Path(cli.ledger).exists()


def test_json_has_locks_blast_radius_and_notes(cli, pg):
    pg.sql("CREATE VIEW totals AS SELECT sum(amount) FROM orders")
    ran = cli("rehearse", "--db", pg.url, "--sql", "ALTER TABLE orders DROP COLUMN amount CASCADE", "--json")
    [part] = ran.json["migrations"][0]["parts"]
    assert (ran.status, ran.json["ok"], ran.json["error"]) == (0, True, None)
    assert any("orders" in lock and "exclusive" in lock.lower() for lock in part["locks"])
    assert any("totals" in dependent for dependent in part["dependents"])
    assert any("amount" in note for note in part["notes"])
    assert part["touched"]["public.orders"] == 3
    assert part["saved"] == [{"table": "public.orders", "rows": 3, "key": ["id"], "columns": ["amount"]}]
    assert any("CREATE" in text and "totals" in text for text in part["undo"]["finish"])
    assert pg.sql("SELECT * FROM totals") == [(60,)]


def test_a_folder_runs_in_order_with_a_line_for_each(cli, either):
    before = shape(either)
    path = folder(**{"V2__add.sql": ADD, "V10__rename.sql": RENAME, "V11__fill.java": ""})
    ran = cli("rehearse", "--db", either.url, path)
    assert ran.status == 0, ran
    assert [line.split()[:2] for line in ran.out.splitlines()[1:3]] == [
        ["V2__add.sql", "restored"],
        ["V10__rename.sql", "restored"],
    ]
    assert "V11__fill.java" in ran.err
    assert "renamed column" not in ran.out
    assert "renamed column" in cli("rehearse", "--db", either.url, path, "--verbose").out
    assert (shape(either), either.orders()) == (before, ORIGINAL)


def test_an_undo_file_that_loses_values_is_a_fault_that_stops_nothing(cli, either):
    down = "ALTER TABLE orders ADD COLUMN note integer"
    path = folder(**{"1_drop.up.sql": DROP_NOTE, "1_drop.down.sql": down, "2_add.up.sql": ADD})
    ran = cli("rehearse", "--db", either.url, path, "--json")
    assert (ran.status, verdicts(ran)) == (1, [("1_drop.up.sql", "bad_undo_file"), ("2_add.up.sql", "restored")])
    assert ran.json["error"]["message"].startswith("1_drop.up.sql: ")
    assert cli("rehearse", "--db", either.url, path, "--no-undo-files").status == 0
    assert cli("rehearse", "--db", either.url, "--sql", DROP_NOTE, "--undo-file", f"{path}/1_drop.down.sql").status == 1
    assert either.orders() == ORIGINAL


def test_the_undo_file_of_a_migration_in_parts_is_checked_and_not_used(cli, pg):
    sql = "ALTER TABLE orders ADD extra text; CREATE INDEX CONCURRENTLY by_day ON orders (day)"
    given = ["--db", pg.url, "--sql", sql, "--undo-file", "down.sql"]
    Path("down.sql").write_text("DROP INDEX CONCURRENTLY by_day")
    assert (cli("rehearse", *given).status, cli("run", *given).status) == (1, 2)
    Path("down.sql").write_text("DROP INDEX CONCURRENTLY by_day; ALTER TABLE orders DROP extra")
    ran = cli("rehearse", *given)
    assert (ran.status, "Part 2 of 2" in ran.out) == (0, True)
    assert "The given undo is not used" in ran.err
    assert pg.orders() == ORIGINAL


def test_a_failure_stops_the_rest(cli, pg):
    ran = cli("rehearse", "--db", pg.url, folder(**{"1.sql": RENAME, "2.sql": ADD}), "--json")
    assert (ran.status, ran.code, verdicts(ran)) == (1, "RB206", [("1.sql", "failed"), ("2.sql", "not_tried")])


def test_an_irreversible_statement_is_accepted_in_the_file_that_has_it(cli, pg, postgres_admin_url):
    path = folder(**{"1.sql": ADD, "2.sql": ROLE})
    refused = cli("rehearse", "--db", postgres_admin_url, path, "--json")
    assert (refused.status, verdicts(refused)) == (1, [("1.sql", "restored"), ("2.sql", "refused")])
    accepted = cli("rehearse", "--db", postgres_admin_url, path, "--accept", ROLE, "--json")
    assert (accepted.status, verdicts(accepted)) == (0, [("1.sql", "restored"), ("2.sql", "compensated")])
    assert pg.sql(f"SELECT 1 FROM pg_roles WHERE rolname = '{ROLE.split()[-1]}'") == []


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ([], "RB101"),
        (["history", "--sql", ADD], "RB101"),
        (["history", "--undo-file", "history/1.sql"], "RB101"),
        (["history", "--accept", "CREATE ROLE nobody"], "RB101"),
        (["missing.sql"], "RB105"),
        (["."], "RB105"),
    ],
)
def test_bad_usage(cli, db, flags, code):
    folder(**{"1.sql": ADD})
    ran = cli("rehearse", "--db", db.url, *flags)
    assert (ran.status, ran.code) == (2, code)


def test_it_needs_neither_a_ledger_nor_airflow(pg, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AIRFLOW_CONN_ROLLBACK_DEFAULT", f"sqlite:///{tmp_path}/home/ledger.db")
    script = (
        "import sys; from airflow_rollback_provider.cli import main;"
        "sys.exit(main(sys.argv[1:]) or 9 * ('airflow' in sys.modules))"
    )
    ran = spawn(sys.executable, "-c", script, "rehearse", "--db", pg.url, "--sql", DROP_NOTE)
    assert ran.status == 0, ran
    assert not (tmp_path / "home").exists()
