"""`prune`, `doctor` and `sweep`."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from airflow_rollback_provider.client import RollbackClient
from tests.cli.driver import DOUBLED, ORIGINAL, Database

received: list[str] = []
NOTIFY = "AIRFLOW__ROLLBACK__NOTIFY"


def pager(context) -> None:
    if Path("pager-is-down").exists():
        raise ConnectionError
    received.append(context["escalation"].command)


def saved_tables(db) -> int:
    return db.sql("SELECT count(*) FROM information_schema.tables WHERE table_schema = '_rollback'")[0][0]


def faults(ran) -> list[str]:
    return [finding["problem"]["code"] for finding in ran.json["findings"] if not finding["ok"]]


def test_prune_drops_old_saved_rows_but_never_an_open_sagas(cli, either):
    old = cli.change(either, "UPDATE orders SET amount = 0 WHERE day = 2")
    held = cli.hold(either)
    saved, prune = saved_tables(either), ["prune", "--db", either.url, "--json"]
    assert cli(*prune).json["pruned"] == []
    assert (cli(*prune, "--older-than", "0", "--dry-run").json["pruned"], saved_tables(either)) == ([old], saved)
    ran = cli(*prune, "--older-than", "0")
    assert (ran.status, ran.json["pruned"], ran.json["still_open"]) == (0, [old], [held])
    assert saved_tables(either) < saved
    assert cli("audit", old, "--json").json["receipts"][-1]["action"] == "saga.pruned"
    late = cli("undo", old, "--db", either.url)
    assert (late.status, late.code, cli("undo", held, "--db", either.url).status) == (3, "RB405", 0)
    assert either.amounts() == [10, 20, 0]


def test_prune_reports_a_target_that_it_cannot_reach(cli, db):
    saga_id = cli.change(db)
    Path(db.path).rename("moved.duckdb")
    ran = cli("prune", "--older-than", "0")
    assert (ran.status, saga_id in ran.out) == (1, True)
    Path("moved.duckdb").rename(db.path)
    assert (cli("undo", saga_id).status, db.orders()) == (0, ORIGINAL)


def test_doctor_passes_a_sound_database_and_leaves_it_alone(cli, either):
    ran = cli("doctor", "--db", either.url, "--table", "orders", "--json")
    assert (ran.status, faults(ran), either.orders(), saved_tables(either)) == (0, [], ORIGINAL, 0)
    ran = cli("doctor", "--db", either.url, "--table", "nowhere")
    assert (ran.status, "RB205" in ran.out, "Fix: " in ran.out) == (1, True, True)


def test_doctor_finds_a_missing_privilege(cli, pg, postgres_admin_url):
    Database(postgres_admin_url).sql(
        "CREATE TABLE theirs (id INT PRIMARY KEY); GRANT SELECT, INSERT ON theirs TO PUBLIC"
    )
    ran = cli("doctor", "--db", pg.url, "--table", "theirs", "--json")
    assert (ran.status, set(faults(ran))) == (1, {"RB207"})


def test_doctor_revisits_the_targets_in_the_ledger(cli, db):
    shutil.copy(db.path, "before.duckdb")
    cli.change(db)
    ran = cli("doctor")
    assert (ran.status, db.path in ran.out, db.orders()) == (0, True, DOUBLED)
    shutil.copy("before.duckdb", db.path)
    assert faults(cli("doctor", "--json")) == ["RB208"]


def test_doctor_finds_an_unwritable_ledger(cli, db):
    cli.ledger = "no/such/folder/ledger.db"
    ran = cli("doctor", "--db", db.url, "--json")
    assert (ran.status, faults(ran)) == (1, ["RB501"])


def test_doctor_fails_when_airflow_has_no_route_to_an_owner(cli, monkeypatch):
    monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", cli.ledger)
    ran = cli.bare("doctor", "--json")
    assert (ran.status, faults(ran)) == (1, ["RB506"])


def test_sweep_delivers_what_could_not_be_sent_once(cli, db, monkeypatch):
    monkeypatch.setenv(NOTIFY, f"{__name__}:pager")
    monkeypatch.setattr("airflow_rollback_provider.service.escalation_delivery.PAUSES", ())
    received.clear()
    saga_id = cli.hold(db)
    Path("pager-is-down").touch()
    RollbackClient(cli.ledger).escalate(saga_id)
    assert (cli("sweep").status, faults(cli("doctor", "--json")), received) == (1, ["RB505"], [])
    Path("pager-is-down").unlink()
    assert [cli("sweep", "--json").json["delivered"] for _ in range(2)] == [1, 0]
    (command,) = received
    assert (cli("doctor").status, cli.bare(*shlex.split(command)[1:]).status, db.orders()) == (0, 0, ORIGINAL)
