"""Trials on Postgres. Every database starts with the conformance suite's table `t`."""

from __future__ import annotations

from urllib.parse import urlsplit

import psycopg
import pytest

from tests.conformance.databases import harness_at, postgres_harness, reused_postgres, scratch, trial_on, watched_ledger
from tests.migrations.postgres.migration_trial import MigrationTrial

__all__ = ["postgres_harness", "reused_postgres", "scratch", "trial_on", "watched_ledger"]


@pytest.fixture
def trial_class():
    return MigrationTrial


@pytest.fixture
def pg(trial_on, postgres_harness):
    return trial_on(postgres_harness)


@pytest.fixture
def own_pg(trial_on, postgres_server, postgres_url):
    """In a database of its own, for a test that leaves something outside the schemas."""
    return trial_on(harness_at(postgres_server, postgres_url))


@pytest.fixture
def admin_pg(trial_on, postgres_server, postgres_admin_url):
    """As a superuser, whom no missing privilege stops."""
    return trial_on(harness_at(postgres_server, postgres_admin_url))


@pytest.fixture
def app_role(postgres_server, postgres_database):
    """A second role for `own_pg`, whose owner is a member of it."""
    owner = urlsplit(postgres_database.url).username
    role = f"{owner}_app"
    with psycopg.connect(postgres_database.admin_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} ROLE {owner}; GRANT ALL ON SCHEMA public TO {role}")
        yield role
        admin.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")
