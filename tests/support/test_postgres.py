from __future__ import annotations

import subprocess
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support import missing

WHO = "SELECT current_database(), rolsuper FROM pg_roles WHERE rolname = current_user"


def test_the_owner_is_ordinary_and_shares_its_database_with_the_admin(postgres_url, postgres_admin_url):
    with psycopg.connect(postgres_url) as owner, psycopg.connect(postgres_admin_url) as admin:
        name = urlsplit(postgres_url).path[1:]
        assert owner.execute(WHO).fetchone() == (name, False)
        assert admin.execute(WHO).fetchone() == (name, True)
        assert owner.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)


def test_the_password_is_checked(postgres_url):
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(postgres_url, password="wrong")


def test_the_client_programs_reach_the_database(postgres_server, postgres_url):
    subprocess.run([postgres_server.bindir / "psql", "-Xqc", "CREATE TABLE made (n int)", postgres_url], check=True)
    assert "public.made" in subprocess.check_output([postgres_server.bindir / "pg_dump", postgres_url], text=True)


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_a_missing_program_fails_only_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        missing("No such program.")
    assert raised.type is outcome
