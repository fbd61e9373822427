"""URLs, formats, and ledgers that cannot be used."""

from __future__ import annotations

import socket
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Ledger
from tests.support.ledgers import draft, fill, raw_connection, raw_sql

SECRET = "hunter2"


def failure(call, secret=SECRET):
    with pytest.raises(RollbackError) as raised:
        call()
    error = raised.value
    assert (error.__cause__, error.__context__) == (None, None)
    assert secret not in "".join(traceback.format_exception_only(error))
    return error.code


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_each_postgres_scheme_works(postgres_url, scheme):
    Ledger(postgres_url.replace("postgresql", scheme, 1)).append(draft())
    assert raw_sql(postgres_url, "SELECT saga_id FROM rollback_ledger") == [("saga",)]


def test_the_location_holds_no_password():
    url = f"postgres://dana:{SECRET}%40@127.0.0.1:1/db?password={SECRET}&sslmode=require&sslpassword={SECRET}"
    assert Ledger(url).location == "postgresql://dana@127.0.0.1:1/db?sslmode=require"


@pytest.mark.parametrize(
    ("given", "name"), [("l.db", "l.db"), ("sqlite:///l.db", "l.db"), ("new/é ?%41#.db", "new/é ?%41#.db")]
)
def test_a_path_is_fixed_when_the_ledger_is_built(tmp_path, monkeypatch, given, name):
    monkeypatch.chdir(tmp_path)
    ledger = Ledger(given)
    monkeypatch.chdir(tmp_path.parent)
    event = ledger.append(draft())
    assert (tmp_path / name).is_file()
    assert Ledger(ledger.location).events("saga") == [event]


@pytest.mark.parametrize(
    "text",
    [
        "",
        ":memory:",
        "sqlite://",
        "sqlite:///:memory:",
        "sqlite:///file:l?mode=memory&uri=true",
        "file::memory:",
        "nul\0.db",
        f"mysql://dana:{SECRET}@127.0.0.1/db",
        f"host=127.0.0.1 password={SECRET}",
        f"postgresql://dana:a@{SECRET}@127.0.0.1/db",
        f"postgresql://dana:{SECRET}/db",
        f"postgresql://127.0.0.1:1/db?password=a@{SECRET}",
    ],
)
def test_other_urls_are_refused(text):
    assert failure(lambda: Ledger(text)) is Code.BAD_ARGUMENT


def test_reading_creates_nothing_and_probing_adds_no_entry(ledger, url, tmp_path):
    assert (ledger.events("saga"), list(ledger.saga_ids()), ledger.verify().entries) == ([], [], 0)
    if url.startswith("sqlite"):
        assert list(tmp_path.iterdir()) == []
    else:
        assert raw_sql(url, "SELECT relname FROM pg_stat_user_tables") == []
    ledger.probe()
    assert raw_sql(url, "SELECT count(*) FROM rollback_ledger") == [(0,)]
    ledger.close()
    assert ledger.append(draft()).seq == 1


def test_it_shares_a_database_with_another_alembic_user(ledger, url):
    raw_sql(url, "CREATE TABLE alembic_version (version_num text)", "INSERT INTO alembic_version VALUES ('theirs')")
    assert ledger.append(draft()).seq == 1
    assert raw_sql(url, "SELECT * FROM alembic_version") == [("theirs",)]


def test_a_current_ledger_imports_neither_alembic_nor_airflow(ledger, url):
    ledger.probe()
    script = (
        "import sys; from airflow_rollback_provider.ledger import Ledger; Ledger(sys.argv[1]).probe();"
        "print(sorted({'airflow', 'alembic'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, url], text=True) == "[]\n"


def test_a_ledger_stored_in_format_1_is_still_read_verified_and_extended(tmp_path):
    ledger = Ledger(str(tmp_path / "ledger.db"), key=b"format 1")
    with raw_connection(ledger.location) as connection:
        connection.executescript((Path(__file__).parent / "format_1.sql").read_text())
    assert [(event.resource, event.arguments) for event in ledger.events("saga")] == [("雪", {"rows": 930}), ("", {})]
    assert ledger.append(draft()).seq == 4
    assert ledger.verify().ok


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE rollback_ledger_version SET version_num = '99'",
        "DELETE FROM rollback_ledger_version",
        "DROP TABLE rollback_ledger_version",
        "DROP TABLE rollback_ledger",
    ],
)
def test_a_newer_or_broken_format_is_refused_even_by_a_running_process(ledger, open_ledger, url, damage):
    fill(ledger, 1)
    raw_sql(url, damage)
    for each in (ledger, open_ledger()):
        assert {failure(each.verify), failure(each.probe)} == {Code.LEDGER_FORMAT}


def test_a_file_that_is_not_a_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text(SECRET * 100)
    ledger = Ledger(str(path))
    assert {failure(ledger.probe), failure(ledger.head)} == {Code.LEDGER_FORMAT}
    assert path.read_text() == SECRET * 100


@pytest.mark.parametrize("name", ["file/ledger.db", "no/such/ledger.db", "."])
def test_a_path_that_cannot_be_written(tmp_path, name):
    (tmp_path / "file").touch()
    assert failure(Ledger(str(tmp_path / name)).probe) is Code.LEDGER_UNAVAILABLE


def test_a_server_that_is_not_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        ledger = Ledger(f"postgresql://dana:{SECRET}@127.0.0.1:{reserved.getsockname()[1]}/db")
        assert {failure(ledger.probe), failure(ledger.head)} == {Code.LEDGER_UNAVAILABLE}


@pytest.mark.parametrize("option", ["password", "no_such_option", "connect_timeout", "port"])
def test_a_wrong_password_or_option(postgres_url, option):
    value = SECRET if option == "password" else "x"
    ledger = Ledger(f"{postgres_url}?{option}={value}")
    secret = SECRET if option == "password" else urlsplit(postgres_url).password
    assert failure(ledger.probe, secret) is Code.LEDGER_UNAVAILABLE


def test_a_role_needs_only_select_and_insert(postgres_url, postgres_admin_url):
    role = urlsplit(postgres_url).username
    fill(Ledger(postgres_admin_url), 1)
    ledger = Ledger(postgres_url)
    raw_sql(postgres_admin_url, f"GRANT SELECT ON rollback_ledger, rollback_ledger_version TO {role}")
    assert ledger.verify().entries == 1
    assert failure(ledger.probe) is Code.LEDGER_UNAVAILABLE
    raw_sql(postgres_admin_url, f"GRANT INSERT ON rollback_ledger TO {role}")
    assert ledger.append(draft()).seq == 2


def test_commits_are_synchronous_whatever_the_servers_default(postgres_url):
    Ledger(postgres_url).probe()
    raw_sql(
        postgres_url,
        "ALTER ROLE CURRENT_USER SET synchronous_commit = off",
        "ALTER TABLE rollback_ledger ADD durability text DEFAULT current_setting('synchronous_commit')",
    )
    Ledger(postgres_url).append(draft())
    assert raw_sql(postgres_url, "SELECT durability FROM rollback_ledger") == [("on",)]
