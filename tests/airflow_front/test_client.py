"""The client's defaults: settings, the ledger, connections and what `doctor` says of them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from airflow_rollback_provider import RollbackClient, RollbackError
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.hooks import AirflowConnections
from tests.airflow_front.inboxes import HOST
from tests.airflow_front.warehouse import ORIGINAL, both_engines
from tests.support import free_port
from tests.support.versions import AIRFLOW

BUMP = "UPDATE raw.orders SET amount = 11 WHERE id = 1"


def python(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def faults() -> list[str]:
    return [str(finding.problem) for finding in RollbackClient().findings() if finding.problem]


@pytest.fixture
def config(tmp_path, monkeypatch):
    """An airflow.cfg of the test's own. Airflow is imported first, so that it keeps the suite's."""
    import airflow  # noqa: F401

    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.delenv("AIRFLOW__ROLLBACK__LEDGER_URL")
    return tmp_path / "airflow.cfg"


def test_the_ledger_is_the_setting_else_the_connection_else_a_file_at_home(config, tmp_path, monkeypatch):
    def ledger() -> str:
        return RollbackClient().ledger.location.removeprefix(f"sqlite:///{tmp_path}/")

    assert ledger() == "rollback-ledger.db"
    monkeypatch.setenv("AIRFLOW_CONN_ROLLBACK_DEFAULT", json.dumps({"conn_type": "sqlite", "host": f"{tmp_path}/c.db"}))
    assert ledger() == "c.db"
    config.write_text(
        "[rollback]\nledger_url =\nledger_url_cmd = echo $AIRFLOW_HOME\n".replace("$AIRFLOW_HOME", f"{tmp_path}/cmd.db")
    )
    assert ledger() == "cmd.db"
    config.write_text("[rollback]\nledger_url = $AIRFLOW_HOME/file.db\n")
    assert ledger() == "file.db"
    monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_URL", f"{tmp_path}/env.db")
    assert ledger() == "env.db"


def test_a_postgres_ledger_from_the_connection_is_left_out_of_commands(config, postgres_url, warehouse, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_ROLLBACK_DEFAULT", postgres_url)
    saga_id = RollbackClient().run(warehouse.url, BUMP).saga_id
    assert RollbackClient(postgres_url).saga(saga_id).state == "committed"
    assert RollbackClient().escalation(saga_id).command == f"airflow-rollback undo {saga_id}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[rollback]\nretention_days = soon", "RB101.*retention_days cannot be 'soon'"),
        ("[rollback]\nlock_timeout = -1", "RB101.*lock_timeout"),
        ("[rollback]\nledger_key_cmd = false", "RB101.*command"),
        ("[rollback]\nledger_key = hunter2%", "RB105.*written %%"),
        ("hunter2", "RB105"),
    ],
)
def test_a_bad_setting_is_a_coded_error(config, text, words):
    config.write_text(text)
    with pytest.raises(RollbackError, match=words) as raised:
        RollbackClient()
    assert "hunter2" not in str(raised.value)


def test_with_a_ledger_and_a_url_airflow_is_not_imported_and_its_settings_apply(config, warehouse, ledger_path):
    config.write_text("[rollback]\nledger_key = sesame\nretention_days = 2\n")
    program = f"""
import sys
from airflow_rollback_provider import RollbackClient
client = RollbackClient({str(ledger_path)!r})
saga_id = client.run({warehouse.url!r}, {BUMP!r}).saga_id
client.escalation(saga_id), client.findings(), client.retry_escalations()
print(client.undo(saga_id).state, client.saga(saga_id).spec.retention_days, "airflow" in sys.modules)
"""
    assert python("-c", program).split() == ["rolled_back", "2.0", "False"]
    config.write_text("[rollback]\nledger_key = another\n")
    with pytest.raises(RollbackError, match="written with a key"):
        RollbackClient(ledger_path).ledger.probe()


@both_engines
def test_a_connection_in_airflows_database_works_outside_a_task(airflow_database, warehouse):
    from airflow.models import Connection
    from airflow.utils.session import create_session

    conn_id = f"stored_{warehouse.is_postgres}"
    given = {"uri": warehouse.url + "?cursor=dictcursor"} if warehouse.is_postgres else json.loads(warehouse.connection)
    with create_session() as session:
        session.add(Connection(conn_id, **given))
    client = RollbackClient()
    saga = client.saga(client.run(Target(conn_id=conn_id), BUMP).saga_id)
    assert warehouse.amounts() == ORIGINAL | {1: 11}
    password = urlsplit(warehouse.place).password
    assert saga.steps["change"].target.location == warehouse.place.replace(f":{password}@", "@")
    assert (RollbackClient().undo(saga.id).state, warehouse.amounts()) == ("rolled_back", ORIGINAL)
    assert "_AIRFLOW_PROCESS_CONTEXT" not in os.environ


@pytest.mark.parametrize(
    ("connection", "words"),
    [
        (None, "RB201.*no connection 'duckdb_default'"),
        ({"conn_type": "duckdb"}, "RB201.*in-memory"),
        ({"conn_type": "duckdb", "host": "a.duckdb", "extra": {"database": ":memory:x"}}, "RB201.*in-memory"),
        ({"conn_type": "duckdb", "host": "absent.duckdb"}, "RB201.*does not exist"),
        ({"conn_type": "duckdb", "password": "hunter2"}, "RB202.*MotherDuck"),
        ({"conn_type": "mysql", "password": "hunter2"}, "RB202.*'mysql'"),
    ],
)
def test_a_connection_that_could_not_hold_an_undo_is_refused(connection, words, monkeypatch):
    if connection:
        monkeypatch.setenv("AIRFLOW_CONN_DUCKDB_DEFAULT", json.dumps(connection))
    with pytest.raises(RollbackError, match=words) as raised:
        AirflowConnections().resolve("duckdb_default")
    assert "hunter2" not in str(raised.value)


def test_a_location_keeps_what_is_needed_to_connect_and_no_secret(monkeypatch):
    from psycopg.conninfo import conninfo_to_dict

    connection = {"conn_type": "postgres", "host": "/run/pg sock", "login": "a@b", "password": "p@ss", "schema": "d/b"}
    extra = {"sslmode": "require", "sslpassword": "hunter2"}
    monkeypatch.setenv("AIRFLOW_CONN_ODD", json.dumps({**connection, "port": 5, "extra": extra}))
    found = conninfo_to_dict(AirflowConnections().resolve("odd").location)
    assert found == {"host": "/run/pg sock", "port": "5", "user": "a@b", "dbname": "d/b", "sslmode": "require"}


def test_what_airflow_masks_stays_out_of_the_ledger(warehouse):
    from airflow.sdk.log import mask_secret

    mask_secret("from-a-variable")
    client = RollbackClient()
    result = client.run(warehouse.url, "UPDATE raw.orders SET status = 'from-a-variable' WHERE id = 1")
    assert result.state == "committed"
    assert "from-a-variable" not in repr(client.saga(result.saga_id).events)


def test_doctor_tries_the_default_route_and_sends_nothing(mailbox, monkeypatch):
    assert (faults(), mailbox.mails) == ([], [])
    closed = {**json.loads(mailbox.connection), "host": HOST, "port": free_port()}
    monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", json.dumps(closed))
    assert "Connection refused" in faults()[0]
    monkeypatch.delenv("AIRFLOW_CONN_SMTP_DEFAULT")
    assert "'smtp_default' does not exist" in faults()[0]
    monkeypatch.delenv("AIRFLOW__ROLLBACK__NOTIFY_EMAIL")
    assert faults()[0].startswith("[RB506] No route reaches the owner.")


def test_airflow_lists_the_provider_and_its_settings(monkeypatch):
    monkeypatch.setenv("AIRFLOW__ROLLBACK__LEDGER_KEY", "hunter2")
    assert "airflow-rollback-provider" in python("-m", "airflow", "providers", "list", "--output", "plain")
    shown = ["--show-values", "--hide-sensitive"] if AIRFLOW >= (3, 2) else []
    listed = python("-m", "airflow", "config", "list", "--section", "rollback", *shown)
    assert "[rollback]" in listed and "retention_days = 30" in listed
    assert not shown or "hunter2" not in listed  # Airflow 3.1's command has no way to hide a value
