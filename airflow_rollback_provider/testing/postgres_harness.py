"""The harness for a Postgres database."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.harness import STORE, Harness, Row

# A writer that the back end blocks by mistake must fail the test, not hang it.
_OPTIONS = "-c lock_timeout=20s -c extra_float_digits=3 -c timezone=UTC -c datestyle=ISO -c intervalstyle=postgres"
_TABLES = """
    SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind = 'r' AND nspname !~ '^(pg_|information_schema$)'
"""


class PostgresHarness(Harness):
    """
    :param url: logs in as an ordinary role that owns the database.
    :param new_database: gives the URL of another such database, for the length of a block.
    """

    def __init__(self, url: str, psql: Path, new_database: Callable[[], AbstractContextManager[str]]) -> None:
        super().__init__(url)
        self.psql = psql
        self._new_database = new_database

    def connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(self.url, autocommit=True, options=_OPTIONS)

    def tables(self, connection: Any) -> list[tuple[str, str]]:
        return list(connection.execute(_TABLES).fetchall())

    def exact_rows(self, connection: Any, schema: str, name: str) -> list[Row]:
        return list(connection.execute(f"SELECT ROW(r.*)::text FROM ONLY {quote(schema, name)} r").fetchall())

    def run_script(self, script: str) -> bool:
        done = subprocess.run(
            [self.psql, "--no-psqlrc", "--file=-", self.url],
            input=script,
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PGCLIENTENCODING": "UTF8"},
            timeout=120,
        )
        return done.returncode == 0 and "ERROR:" not in done.stderr

    def freeze_store(self) -> None:
        self.execute(f"REVOKE CREATE ON SCHEMA {STORE} FROM CURRENT_USER")

    @contextmanager
    def another(self) -> Iterator[PostgresHarness]:
        with self._new_database() as url:
            yield PostgresHarness(url, self.psql, self._new_database)
