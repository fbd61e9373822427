"""`list`, `show` and `audit`."""

from __future__ import annotations

import subprocess
from pathlib import Path

import pytest

from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL


def listed(cli, *flags: str) -> list[str]:
    return [saga["saga_id"] for saga in cli("list", *flags, "--json").json["sagas"]]


def test_list_filters_and_limits(cli, db):
    held = cli.hold(db, "--owner", "dana", "--domain", "shop")
    good = cli.change(db, DOUBLE, "--owner", "erik", "--domain", "shop")
    refused = cli.change(db, "DELETE FROM nowhere", "--owner", "dana", state="refused")
    assert listed(cli) == [refused, good, held]
    assert listed(cli, "--owner", "dana") == [refused, held]
    assert listed(cli, "--domain", "shop") == [good, held]
    assert listed(cli, "--state", "open") == listed(cli, "--state", "held") == [held]
    assert listed(cli, "--state", "committed", "--state", "refused") == [refused, good]
    assert listed(cli, "--domain", "shop", "--limit", "1") == [good]
    assert "--limit" in cli("list", "--limit", "2").err


def test_reading_an_absent_ledger_does_not_make_one(cli):
    assert (listed(cli), cli("audit").status, Path(cli.ledger).exists()) == ([], 0, False)


def test_show_reads_rows_only_when_asked(cli, db):
    saga_id = cli.change(db, "DELETE FROM orders")
    plain = cli("show", saga_id)
    assert ("DELETE FROM orders" in plain.out, "apricot" in plain.out) == (True, False)
    assert "note=apricot" in cli("show", saga_id, "--sample").out
    (rows,) = cli("show", saga_id, "--sample", "2", "--json").json["sample"]["change"].values()
    assert [(row["after"], row["now"]) for row in rows] == [(None, None)] * 2
    assert b"apricot" not in b"".join(path.read_bytes() for path in Path().glob("ledger.db*"))


@pytest.mark.parametrize("command", ["show", "list", "audit"])
def test_the_ledger_catches_up_with_an_undo_run_by_hand(cli, db, command):
    saga_id = cli.hold(db)
    script = cli("show", saga_id, "--sql").out
    db.sql("UPDATE orders SET note = 'theirs' WHERE id = 1")
    db.sql(script)
    assert db.orders() == [(1, 1, 10, "theirs"), *ORIGINAL[1:]]
    before = cli("verify", "--json").json["entries"]
    assert cli(command, *([saga_id] if command == "show" else [])).status == 0
    assert cli("verify", "--json").json["entries"] == before + 1
    assert cli.state(saga_id) == "rolled_back"


def test_the_printed_sql_runs_in_psql(cli, pg, postgres_server):
    saga_id = cli.change(pg)
    script = cli("show", saga_id, "--sql", "--db", pg.url).out
    subprocess.run([postgres_server.bindir / "psql", "-Xq", pg.url], input=script, text=True, check=True)
    assert pg.orders() == ORIGINAL
    assert cli("show", saga_id, "--db", pg.url, "--json").json["state"] == "rolled_back"


def test_a_target_that_is_gone_is_a_note_unless_rows_are_wanted(cli, db):
    saga_id = cli.hold(db)
    Path(db.path).rename("moved.duckdb")
    for command in (["show", saga_id], ["list"], ["audit"], ["audit", saga_id]):
        ran = cli(*command, "--json")
        assert (ran.status, len(ran.json["notes"]), ran.json["error"]) == (0, 1, None)
    assert cli("show", saga_id, "--sample").status == 1
    Path("moved.duckdb").rename(db.path)
    assert db.orders() == DOUBLED


def test_audit_prints_linked_receipts(cli, db):
    first, second = cli.change(db, DOUBLE, "--domain", "shop"), cli.change(db)
    receipts = cli("audit", "--json").json["receipts"]
    assert [receipt["previous_hash"] for receipt in receipts[1:]] == [receipt["hash"] for receipt in receipts[:-1]]
    own = cli("audit", first, "--json").json["receipts"]
    assert {(receipt["saga_id"], receipt["tool"], receipt["tenant"]) for receipt in own} == {(first, "cli", "shop")}
    assert (own[0]["action"], own[-1]["outcome"]) == ("saga.begun", "committed")
    _, line = cli("audit", "--limit", "1").out.splitlines()
    assert second in line and line.endswith(receipts[-1]["hash"])
