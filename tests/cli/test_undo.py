"""`undo`, `reapply` and `keep`."""

from __future__ import annotations

import io
import os
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from airflow_rollback_provider.core.outcomes import REASONS, Reason
from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL


class Keyboard(io.StringIO):
    def isatty(self) -> bool:
        return True


@pytest.fixture
def contested(cli, db) -> str:
    """Another writer has changed one of the two cells that the saga wrote."""
    saga_id = cli.change(db)
    db.sql("UPDATE orders SET amount = 77 WHERE id = 1")
    return saga_id


def test_other_writers_keep_their_rows_and_cells(cli, either):
    saga_id = cli.change(either)
    either.sql("UPDATE orders SET note = 'theirs' WHERE id = 2; INSERT INTO orders VALUES (9, 1, 90, 'late')")
    ran = cli("undo", saga_id[:8], "--db", either.url, "--reason", "wrong rate")
    assert (ran.status, "1 reverted row," in ran.out) == (0, True)
    assert either.orders() == [ORIGINAL[0], (2, 1, 20, "theirs"), ORIGINAL[2], (9, 1, 90, "late")]
    merged = cli.bare(*ran.offered("--merged"), "--db", either.url, "--json").json
    assert [row["now"]["id"] for rows in merged["sample"]["change"].values() for row in rows] == ["2"]
    assert "wrong rate" in [receipt["arguments"].get("reason") for receipt in cli("audit", "--json").json["receipts"]]


def test_twice_is_once(cli, db):
    saga_id = cli.change(db)
    cli("undo", saga_id)
    db.sql(DOUBLE)
    ran = cli("undo", saga_id)
    assert (ran.status, "already" in ran.out, db.orders()) == (0, True, DOUBLED)


def test_a_refused_saga_has_nothing_to_undo(cli, db):
    saga_id = cli.change(db, "DELETE FROM nowhere", state="refused")
    for flags in ([], ["--dry-run"]):
        ran = cli("undo", saga_id, *flags, "--json")
        assert (ran.status, ran.json["state"], ran.json["error"]) == (0, "refused", None)


def test_a_conflict_stops_the_undo_and_is_explained(cli, db, contested):
    ran = cli("undo", contested)
    assert (ran.status, ran.code, db.amounts(), cli.state(contested)) == (3, "RB401", [77, 40, 30], "committed")
    assert REASONS[Reason.EDITED] in ran.out and "amount=" not in ran.out
    sample = cli.bare(*ran.offered("--sample"))
    assert (sample.status, "amount=77" in sample.out, db.amounts()) == (3, True, [77, 40, 30])


@pytest.mark.parametrize(
    ("mode", "status", "state", "conflicts", "amounts"),
    [
        ("stop", 3, "committed", 1, [77, 40, 30]),
        ("skip", 3, "undo_incomplete", 1, [77, 20, 30]),
        ("overwrite", 0, "rolled_back", 0, [10, 20, 30]),
    ],
)
def test_each_conflict_mode_and_its_dry_run(cli, db, contested, mode, status, state, conflicts, amounts):
    dry = cli("undo", contested, "--on-conflict", mode, "--dry-run", "--json")
    assert (dry.status, dry.json["would_be"], dry.json["conflicts"]) == (status, state, conflicts)
    assert (dry.json["state"], db.amounts()) == ("committed", [77, 40, 30])
    ran = cli("undo", contested, "--on-conflict", mode, "--json", *(["--yes"] if mode == "overwrite" else []))
    assert (ran.status, ran.json["state"], ran.json["conflicts"], db.amounts()) == (status, state, conflicts, amounts)


@pytest.mark.parametrize("flags", [["--on-conflict", "overwrite"], ["--cascade"]])
def test_without_a_terminal_consent_is_a_flag(cli, db, contested, monkeypatch, flags):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    ran = cli("undo", contested, *flags, "--json")
    assert (ran.status, ran.code, ran.json["saga_id"], db.amounts()) == (2, "RB101", contested, [77, 40, 30])
    assert "--yes" in ran.json["error"]["fix"]


@pytest.mark.parametrize(("typed", "status", "amounts"), [("y\n", 0, [10, 20, 30]), ("\n", 2, [77, 40, 30])])
def test_a_terminal_is_asked_after_a_preview(cli, db, contested, monkeypatch, typed, status, amounts):
    monkeypatch.setattr("sys.stdin", Keyboard(typed))
    ran = cli("undo", contested, "--on-conflict", "overwrite", "--json")
    assert (ran.status, ran.json["saga_id"], db.amounts()) == (status, contested, amounts)
    assert ran.err.index("Overwritten") < ran.err.index("[y/N]")


def test_later_sagas_are_named_and_cascade_undoes_them_first(cli, db):
    first, second = cli.change(db), cli.change(db)
    apart = cli.change(db, "UPDATE orders SET amount = 0 WHERE day = 2")
    ran = cli("undo", first)
    assert (ran.status, second in ran.out, apart in ran.out, db.amounts()) == (3, True, False, [40, 80, 0])
    cascade = cli.bare(*ran.offered("--cascade"), "--yes", "--json")
    assert [(other["saga_id"], other["state"]) for other in cascade.json["cascaded"]] == [(second, "rolled_back")]
    assert (cascade.status, db.amounts()) == (0, [10, 20, 0])


def test_volatile_excuses_a_column_at_undo_time(cli, db):
    saga_id = cli.change(db, "INSERT INTO orders VALUES (4, 1, 1, 'ours')")
    db.sql("UPDATE orders SET note = 'stamped' WHERE id = 4")
    assert cli("undo", saga_id).status == 3
    assert (cli("undo", saga_id, "--volatile", "note").status, db.orders()) == (0, ORIGINAL)


def test_a_relative_path_is_remembered_in_full(cli, db, tmp_path):
    saga_id = cli("run", "--db", "duckdb:///shop.duckdb", "--sql", DOUBLE, "--json").json["saga_id"]
    (tmp_path / "elsewhere").mkdir()
    os.chdir("elsewhere")
    assert (cli("undo", saga_id).status, db.orders()) == (0, ORIGINAL)


def test_the_password_is_never_kept_or_shown_and_db_supplies_it(cli, pg):
    password = urlsplit(pg.url).password
    saga_id = cli.change(pg)
    wrong = pg.url.replace(password, "hunter2wrong")
    calls = [cli("undo", saga_id), cli("undo", saga_id, "--db", wrong), cli("run", "--db", wrong, "--sql", DOUBLE)]
    assert ([ran.status for ran in calls], pg.orders()) == ([3, 3, 2], DOUBLED)
    for command in (["show", saga_id], ["audit"], ["list"], ["doctor", "--db", pg.url], ["undo", pg.url], [pg.url]):
        calls += [cli(*command), cli(*command, "--json")]
    calls += [cli("list", pg.url), cli("verify", "--head", pg.url), cli("undo", saga_id, "--db", pg.url)]
    assert pg.orders() == ORIGINAL
    files = b"".join(path.read_bytes() for path in Path().glob("ledger.db*")).decode("latin-1")
    seen = files + "".join(ran.out + ran.err for ran in calls)
    assert saga_id in files
    assert not [secret for secret in (password, "hunter2wrong", "apricot") if secret in seen]


def test_an_undo_pointed_at_another_database_changes_nothing(cli, db, pg):
    saga_id = cli.change(db)
    pg.sql(DOUBLE)
    ran = cli("undo", saga_id, "--db", pg.url)
    assert (ran.status, ran.code, db.orders(), pg.orders()) == (3, "RB208", DOUBLED, DOUBLED)


@pytest.mark.parametrize("command", [["undo"], ["reapply"], ["show"], ["audit"], ["keep", "--reason", "fine"]])
def test_an_unknown_saga_is_bad_usage(cli, command):
    ran = cli(*command, "s0000000000")
    assert (ran.status, ran.code) == (2, "RB503")


def test_reapply_is_a_new_linked_saga(cli, db):
    saga_id = cli.change(db)
    assert cli("reapply", saga_id).code == "RB504"
    cli("undo", saga_id)
    ran = cli("reapply", saga_id, "--json")
    assert (ran.status, ran.json["reapplies"], db.orders()) == (0, saga_id, DOUBLED)
    assert cli("show", saga_id, "--json").json["reapplied_by"] == [ran.json["saga_id"]]
    assert (cli("undo", ran.json["saga_id"]).status, db.orders()) == (0, ORIGINAL)


def test_reapply_stops_at_a_conflict_until_a_person_overwrites(cli, db):
    saga_id = cli.change(db)
    cli("undo", saga_id)
    db.sql("UPDATE orders SET amount = 77 WHERE id = 1")
    ran = cli("reapply", saga_id)
    assert (ran.status, cli.bare(*ran.offered("overwrite")).status, db.amounts()) == (3, 2, [77, 20, 30])
    assert (cli.bare(*ran.offered("overwrite"), "--yes").status, db.orders()) == (0, DOUBLED)


def test_keep_needs_a_reason_and_a_saga_that_waits(cli, db):
    held = cli.hold(db)
    assert (cli("keep", held).status, cli.state(held)) == (2, "held")
    assert cli("keep", held, "--reason", "prices did double").status == 0
    assert ("prices did double" in cli("show", held).out, cli.state(held), db.orders()) == (True, "kept", DOUBLED)
    ran = cli("keep", cli.change(db), "--reason", "no need")
    assert (ran.status, ran.code) == (2, "RB504")
