"""SQL files, through `run` and `rehearse`."""

from __future__ import annotations

from pathlib import Path

import pytest

from tests.cli.driver import ORIGINAL
from tests.files.forms import SQL, each

CHANGE = "UPDATE orders\nSET amount = amount * 2, note = 'Café'\nWHERE day = 1;\nDELETE FROM orders WHERE id = 3;\n"
CHANGED = [(1, 1, 20, "Café"), (2, 1, 40, "Café")]
WIDEN = "ALTER TABLE orders\nADD COLUMN channel TEXT;\nUPDATE orders SET channel = 'Café' WHERE day = 1;\n"
NARROW = "ALTER TABLE orders\nDROP COLUMN channel;\n"


@each(SQL)
def test_a_change_is_made_and_undone(cli, either, form):
    Path("change.sql").write_bytes(form(CHANGE))
    ran = cli("run", "--db", either.url, "--file", "change.sql", "--json")
    assert (ran.status, either.orders()) == (0, CHANGED), ran
    undone = cli("undo", ran.json["saga_id"], "--db", either.url)
    assert (undone.status, either.orders()) == (0, ORIGINAL), undone.out + undone.err


@each(SQL)
def test_a_migration_is_rehearsed_made_and_undone_by_its_undo_file(cli, either, form):
    Path("widen.sql").write_bytes(form(WIDEN))
    Path("narrow.sql").write_bytes(form(NARROW))
    files = ("--db", either.url, "--file", "widen.sql", "--undo-file", "narrow.sql", "--json")
    rehearsed = cli("rehearse", *files)
    assert (rehearsed.status, either.orders()) == (0, ORIGINAL), rehearsed
    ran = cli("run", *files)
    assert (ran.status, [row[4] for row in either.orders()]) == (0, ["Café", "Café", None]), ran
    undone = cli("undo", ran.json["saga_id"], "--db", either.url)
    assert (undone.status, either.orders()) == (0, ORIGINAL), undone.out + undone.err


@each(SQL)
def test_a_rehearsal_of_a_folder_finds_the_wrong_undo_file(cli, db, form):
    Path("steps").mkdir()
    texts = {
        "1_widen.up.sql": WIDEN,
        "1_widen.DOWN.SQL": NARROW,
        "2_drop.UP.sql": "ALTER TABLE orders DROP COLUMN channel;\n",
        "2_drop.down.sql": "ALTER TABLE orders ADD COLUMN other TEXT;\n",
    }
    for name, text in texts.items():
        Path("steps", name).write_bytes(form(text))
    ran = cli("rehearse", "--db", db.url, "--file", "steps", "--json")
    assert (ran.status, db.orders()) == (1, ORIGINAL), ran
    assert ran.json["error"]["message"].startswith("2_drop.UP.sql")


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (CHANGE.encode("cp1252"), "'change.sql' is not UTF-8 text at line 2"),
        (CHANGE.encode("utf-16")[:-1], "'change.sql' is not UTF-16-LE text"),
        (b"-- nothing yet\r\n;\r\n", "there is no statement to run"),
    ],
    ids=["cp1252", "cut short", "only comments"],
)
def test_what_cannot_be_read_is_refused_with_its_cause(cli, either, saved, said):
    Path("change.sql").write_bytes(saved)
    ran = cli("run", "--db", either.url, "--file", "change.sql", "--json")
    assert (ran.status, either.orders()) == (2, ORIGINAL)
    assert said in ran.json["error"]["message"]


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (CHANGE.encode("utf-8-sig").replace(b"DELETE", "DELETE".encode("utf-8-sig")), "holds a byte order mark"),
        (CHANGE.replace("DELETE ", "DELETE\u00a0").encode(), "U+00A0 NO-BREAK SPACE"),
    ],
    ids=["two files joined", "pasted from a page"],
)
def test_an_invisible_character_is_a_space_to_duckdb_and_is_named_on_postgres(cli, db, pg, saved, said):
    Path("change.sql").write_bytes(saved)
    assert (cli("run", "--db", db.url, "--file", "change.sql").status, db.orders()) == (0, CHANGED)
    ran = cli("run", "--db", pg.url, "--file", "change.sql", "--json")
    assert (ran.status, pg.orders()) == (2, ORIGINAL)
    assert "line 4" in ran.json["error"]["message"] and said in ran.json["error"]["message"]
