"""`verify`, on both kinds of ledger."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import pytest

from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.schema import ENTRIES
from tests.cli.driver import ORIGINAL
from tests.support.ledgers import fill, raw_sql

TABLE = ENTRIES.name
KEY = "AIRFLOW__ROLLBACK__LEDGER_KEY"


@pytest.fixture(params=["sqlite", "postgres"])
def ledger(request, cli) -> str:
    cli.ledger = f"sqlite:///{cli.ledger}" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with closing(Ledger(cli.ledger)) as opened:
        fill(opened, 5)
    return cli.ledger


@pytest.mark.parametrize(
    "damage",
    [
        [f"UPDATE {TABLE} SET actor = 'mallory' WHERE seq = 2"],
        [f"DELETE FROM {TABLE} WHERE seq = 2"],
        [f"UPDATE {TABLE} SET seq = {new} WHERE seq = {old}" for old, new in ((2, 99), (3, 2), (99, 3))],
    ],
    ids=["edited", "removed", "reordered"],
)
def test_damage_is_found(cli, ledger, damage):
    assert cli("verify").status == 0
    raw_sql(ledger, *damage)
    ran = cli("verify", "--export-head", "head.txt", "--json")
    assert (ran.status, ran.code, ran.json["faults"][0]["seq"]) == (1, "RB502", 2)
    assert not Path("head.txt").exists()
    assert cli("doctor").status == 1


def test_a_cut_off_tail_shows_against_an_exported_head(cli, ledger):
    printed = cli("verify", "--export-head", "head.txt").out
    head = Path("head.txt").read_text().strip()
    assert head.startswith("5:") and head in printed
    assert cli("verify", "--head", "head.txt", "--export-head", "head.txt").status == 0
    raw_sql(ledger, f"DELETE FROM {TABLE} WHERE seq > 3")
    assert [cli("verify", *flags).status for flags in ([], ["--head", head], ["--head", "head.txt"])] == [0, 1, 1]


def test_a_saga_lives_in_a_postgres_ledger(cli, db, postgres_url):
    cli.ledger = postgres_url
    saga_id = cli.change(db)
    shown = cli("show", saga_id).out + cli("verify").out
    assert (cli("undo", saga_id).status, db.orders()) == (0, ORIGINAL)
    assert "postgresql://" in shown and postgres_url.split(":")[2].split("@")[0] not in shown


@pytest.mark.parametrize(("head", "code"), [("12:abc", "RB101"), ("missing.txt", "RB105")])
def test_a_bad_head_is_bad_usage(cli, head, code):
    ran = cli("verify", "--head", head)
    assert (ran.status, ran.code) == (2, code)


def test_the_head_is_never_exported_over_another_file(cli, db):
    cli.change(db)
    assert [cli("verify", "--export-head", path).code for path in (cli.ledger, ".", "no/folder")] == ["RB105"] * 3
    assert cli("verify", "--json").json["entries"] > 0


def test_a_key_makes_the_chain_an_hmac_and_seal_vouches_for_older_entries(cli, db, monkeypatch):
    cli.change(db)
    monkeypatch.setenv(KEY, "first-key-of-this-ledger")
    assert cli("verify").status == 1
    assert cli("verify", "--seal", "--json").json["keyed"]
    cli.change(db)
    assert cli("verify").status == 0
    monkeypatch.setenv(KEY, "another-key-altogether")
    assert cli("verify").status == 1
