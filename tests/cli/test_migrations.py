"""Migrations through `run`, `show` and `undo`, and what their owner is told."""

from __future__ import annotations

import secrets
from pathlib import Path

import pytest

from airflow_rollback_provider import RollbackClient
from tests.cli.driver import ORIGINAL, Database, suite

DROP_NOTE = "ALTER TABLE orders DROP COLUMN note"
ROLE = "CREATE ROLE rehearsed_only"


def shape(db: Database):
    return db.sql(
        "SELECT table_name, column_name, data_type, is_nullable FROM information_schema.columns "
        "WHERE table_schema = current_schema() ORDER BY table_name, ordinal_position"
    )


def test_a_dropped_column_comes_back_with_its_values(cli, either):
    before = shape(either)
    dry = cli("run", "--db", either.url, "--sql", DROP_NOTE, "--dry-run")
    assert (dry.status, either.orders()) == (0, ORIGINAL), dry

    ran = cli("run", "--db", either.url, "--sql", DROP_NOTE)
    assert (ran.status, either.orders()) == (0, [row[:3] for row in ORIGINAL])
    undo = ran.offered("undo")
    shown = cli("show", undo[1])
    for out in (dry.out, ran.out, shown.out):
        assert all(words in out for words in ("compensable", 'ALTER TABLE "', "with the values of note", "Proof")), out
        assert "apricot" not in out
    [step] = cli("show", undo[1], "--json").json["steps"]
    assert [(change["action"], change["kind"]) for change in step["migration"]["changes"]] == [("dropped", "column")]

    either.sql("INSERT INTO orders VALUES (4, 2, 40)")
    undone = cli.bare(*undo, "--db", either.url)
    assert (undone.status, shape(either), either.orders()) == (0, before, [*ORIGINAL, (4, 2, 40, None)])
    assert "Reversed" in undone.out


@pytest.mark.slow
def test_an_undo_file_must_restore(cli, either):
    before, rename = shape(either), "ALTER TABLE orders RENAME COLUMN note TO remark"
    Path("wrong.sql").write_text("ALTER TABLE orders RENAME COLUMN remark TO comment")
    Path("right.sql").write_text("ALTER TABLE orders RENAME COLUMN remark TO note")
    refused = cli("run", "--db", either.url, "--sql", rename, "--undo-file", "wrong.sql")
    assert (refused.status, shape(either)) == (2, before)

    saga_id = cli.change(either, rename, "--undo-file", "right.sql")
    assert either.sql("SELECT min(remark) FROM orders") == [("apricot",)]
    assert "Given undo" in cli("show", saga_id).out
    assert (cli("undo", saga_id, "--db", either.url).status, shape(either), either.orders()) == (0, before, ORIGINAL)


@pytest.mark.slow
def test_table_names_what_the_suite_judges(cli, either, tmp_path):
    before = shape(either)
    flags = ("--table", "orders", "--suite", suite(tmp_path, 25), "--on-check-failure", "rollback")
    sql = f"CREATE TABLE other (id integer); {DROP_NOTE}"
    failed = cli("run", "--db", either.url, "--sql", sql, *flags)
    assert (failed.status, shape(either), either.orders()) == (1, before, ORIGINAL), failed
    assert "no fence" in failed.err
    cli.change(either, sql, *flags, "--where", "day = 1")
    assert either.orders() == [row[:3] for row in ORIGINAL]


def test_rehearse_rows_bounds_the_proof(cli, pg):
    def proof(*flags):
        ran = cli("run", "--db", pg.url, "--sql", DROP_NOTE, "--dry-run", "--json", *flags)
        return ran.json["steps"][0]["migration"]["proof"]

    assert proof("--rehearse-rows", "2") != proof("--rehearse-rows", "3") == proof()


def test_a_conflict_offers_no_skip(cli, pg):
    saga_id = cli.change(pg, "ALTER TABLE orders ADD COLUMN channel text")
    pg.sql("UPDATE orders SET channel = 'theirs' WHERE id = 1")
    ran = cli("undo", saga_id, "--db", pg.url)
    assert (ran.status, pg.orders()[0][-1]) == (3, "theirs")
    assert "overwrite" in ran.out
    assert "--on-conflict skip" not in ran.out
    assert "cannot be shown" in cli("undo", saga_id, "--db", pg.url, "--dry-run", "--sample").err


def test_an_accepted_statement_remains_and_everyone_is_told(cli, pg, postgres_admin_url):
    admin, role = Database(postgres_admin_url), f"app_{secrets.token_hex(4)}"
    sql = f"{DROP_NOTE}; CREATE ROLE {role}"
    refused = cli("run", "--db", admin.url, "--sql", sql)
    assert (refused.status, refused.code, pg.orders()) == (2, "RB104", ORIGINAL)

    saga_id = cli.change(admin, sql, "--accept", f"CREATE ROLE {role}", "--owner", "dana")
    undone = cli("undo", saga_id, "--db", admin.url, "--json")
    assert (undone.status, undone.json["state"], pg.orders()) == (3, "compensated", ORIGINAL)
    [remains] = undone.json["remains"]
    assert role in remains
    assert "dana" in remains
    again = cli("undo", saga_id, "--db", admin.url)
    assert (again.status, remains in again.out) == (3, True)
    message = RollbackClient(cli.ledger).escalation(saga_id).text
    assert message.startswith("Some of the change remains.")
    assert f"What remains:\n  - {remains}" in message
    assert pg.sql(f"SELECT 1 FROM pg_roles WHERE rolname = '{role}'") == [(1,)]
    admin.sql(f"DROP ROLE {role}")


def test_a_held_change_of_the_schema_alone_is_live(cli, pg, tmp_path):
    flags = ("--table", "orders", "--suite", suite(tmp_path, 25))
    saga_id = cli.change(pg, "ALTER TABLE orders RENAME COLUMN note TO remark", *flags, state="held")
    told = RollbackClient(cli.ledger).escalation(saga_id)
    assert told.text.startswith("BAD DATA IS LIVE.")
    assert "Schema changes:\n  - renamed column" in told.text
    assert "public.orders" in told.subject
    assert f"airflow-rollback undo {saga_id}" in told.command
    assert ("--sql" in told.text) == bool(told.attachments)
    assert cli("list", "--json").json["sagas"][0]["tables"] == ["public.orders"]
