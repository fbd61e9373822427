"""Postgres 13 and later, through psycopg 3."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from airflow_rollback_provider.backends.base import Capabilities
from airflow_rollback_provider.backends.postgres import stragglers
from airflow_rollback_provider.backends.postgres.capture.triggers import TAG
from airflow_rollback_provider.backends.postgres.lookout import PostgresLookout
from airflow_rollback_provider.backends.postgres.schema import PostgresSchema
from airflow_rollback_provider.backends.postgres.session import PostgresSession
from airflow_rollback_provider.backends.postgres.views import dependent_views
from airflow_rollback_provider.backends.transactional import TransactionalBackend
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.ports import Progress, Source

CONNECT_TIMEOUT = "10"
_SECRET = re.compile(r"password|secret|scram_\w+_key")


class PostgresBackend(TransactionalBackend):
    dialect = "postgres"
    capabilities = Capabilities(row_triggers=True, cascading_keys=True, concurrent_processes=True)

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        self.session = session = PostgresSession(source, limits, progress)
        self.schema = PostgresSchema(session)
        self.lookout = PostgresLookout(session)

    def instance(self) -> str:
        may_ask = self.session.value("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")
        cluster = self.session.value("SELECT system_identifier FROM pg_control_system()") if may_ask else ""
        database = self.session.value("SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()")
        return f"{cluster}:{database}"

    def enlist(self, saga_id: str) -> None:
        stragglers.enlist(self.session, saga_id)

    def cancel(self, saga_id: str) -> None:
        stragglers.cancel(self.session, saga_id)

    def environment(self, window: Window) -> dict[str, str]:
        variables = {"PGAPPNAME": stragglers.application_name(window)}
        if window.triggers:
            variables["PGOPTIONS"] = f"{os.environ.get('PGOPTIONS', '')} -c {TAG}={window.token}".lstrip()
        return variables

    def close_window(
        self, window: Window, key: str, attempt: str, sealed: Callable[[UndoPlan], None], *, interrupted: bool
    ) -> str:
        stragglers.outlast(self.session, window, interrupted=interrupted)
        return super().close_window(window, key, attempt, sealed, interrupted=interrupted)

    def dependent_views(self, labels: Sequence[str]) -> BlastRadius:
        return dependent_views(self.session, labels)

    @classmethod
    def source(cls, url: str) -> Source:
        try:
            parts = {
                name: str(value) for name, value in conninfo_to_dict("postgresql" + url[url.index("://") :]).items()
            }
        except psycopg.Error:
            parts = None
        # A stray @ or / in a password would leave part of it in the host or the database's name.
        if (
            parts is None
            or "@" in parts.get("host", "") + parts.get("dbname", "")
            or not re.fullmatch(r"[\d,]*", parts.get("port", ""))
        ):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "The Postgres URL cannot be read.",
                "Write postgresql://user:password@host:port/database, and percent-encode any @, / or % in it.",
            )
        conninfo = psycopg.conninfo.make_conninfo(**{"connect_timeout": CONNECT_TIMEOUT, **parts})
        return Source("postgres", _location(parts), lambda: psycopg.connect(conninfo))


def _location(parts: dict[str, str]) -> str:
    public = {name: value for name, value in parts.items() if not _SECRET.search(name)}
    place = f"{quote(public.pop('user'), safe='')}@" if "user" in public else ""
    if re.fullmatch(r"[\w.-]+", public.get("host", "")):
        place += public.pop("host") + (f":{public.pop('port')}" if "port" in public else "")
    database = quote(public.pop("dbname", ""), safe="")
    return f"postgresql://{place}/{database}{'?' if public else ''}{urlencode(public, quote_via=quote)}"
