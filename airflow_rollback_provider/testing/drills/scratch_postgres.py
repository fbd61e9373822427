"""A scratch database on a Postgres server that the user names. No other database there is written."""

from __future__ import annotations

import json
import secrets
from contextlib import AbstractContextManager, closing
from typing import Any
from urllib.parse import urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.drills.scratch import Scratch

__tracebackhide__ = True

_FIX = "Give postgres= the URL of a test server, such as postgresql://user:password@localhost/postgres."


class ScratchPostgres(Scratch):
    columns_query = """
        SELECT nspname, relname, attname, concat(format_type(atttypid, atttypmod),
               CASE WHEN attnotnull THEN ' NOT NULL' END, ' DEFAULT ' || pg_get_expr(adbin, adrelid))
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = attnum
        WHERE relkind IN ('r', 'p', 'm') AND relispopulated AND nspname !~ '^(pg_|information_schema$)'
        ORDER BY nspname, relname, attnum
    """
    objects_query = """
        SELECT kind, nspname, name, detail, definition FROM (
            SELECT 'schema' AS kind, oid AS space, '' AS name, '' AS detail, '' AS definition FROM pg_namespace
            UNION ALL SELECT 'view', relnamespace, relname::text, '', pg_get_viewdef(oid) FROM pg_class
                WHERE relkind IN ('v', 'm')
            UNION ALL SELECT 'sequence', relnamespace, relname, '', '' FROM pg_class WHERE relkind = 'S'
            UNION ALL SELECT 'index on', relnamespace, relname, indexrelid::regclass::text, pg_get_indexdef(indexrelid)
                FROM pg_index JOIN pg_class c ON c.oid = indrelid
            UNION ALL SELECT 'constraint on', relnamespace, relname, conname, pg_get_constraintdef(k.oid)
                FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid WHERE contype <> 'n'
        ) found JOIN pg_namespace n ON n.oid = space WHERE nspname !~ '^(pg_|information_schema$)'
    """
    digest = "md5(CAST({} AS text))"

    def __init__(self, label: str, server: str) -> None:
        super().__init__(label)
        self.name = f"rollback_drill_{secrets.token_hex(6)}"
        self._saved = f"{self.name}_seed"
        try:
            given = conninfo_to_dict(server)
        except psycopg.Error:  # its text quotes the URL
            raise RollbackError(Code.BAD_ARGUMENT, "postgres= is not a Postgres URL.", _FIX) from None
        try:
            with closing(psycopg.connect(server, autocommit=True, connect_timeout=30)) as connection:
                # The drill's Airflow sees no PG… variable, so it is given what they came to.
                info = connection.info
                found = {"host": info.host, "port": info.port, "user": info.user, "password": info.password}
                self._server: dict[str, Any] = {**given, **info.get_parameters(), **found, "dbname": info.dbname}
                self._server.pop("service", None)
                connection.execute(f"CREATE DATABASE {quote(self.name)}")
        except psycopg.errors.InsufficientPrivilege:
            raise RollbackError(
                Code.NO_PRIVILEGE,
                f"The role in postgres= may not create a scratch database for {label}.",
                "Give it CREATEDB.",
            ) from None
        except psycopg.OperationalError as error:
            reason = str(error).splitlines()[0]
            raise RollbackError(Code.UNREACHABLE, f"No scratch database for {label}: {reason}.", _FIX) from None
        self.url = f"postgresql:///{self.name}?{urlencode(self._options('dbname', 'options'))}"
        self.connection = json.dumps(
            {"conn_type": "postgres", "schema": self.name, "login": found.pop("user"), **found}
            | {"extra": self._options("dbname", "user", *found)}
        )

    def connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(**self._server | {"dbname": self.name}, autocommit=True)

    def save(self) -> None:
        self._clone(self.name, self._saved)

    def restore(self) -> None:
        self._clone(self._saved, self.name)

    def close(self) -> None:
        self._on_server(*(f"DROP DATABASE IF EXISTS {quote(name)} WITH (FORCE)" for name in (self.name, self._saved)))

    def _reading(self) -> AbstractContextManager[Any]:
        connection = self.connect()
        connection.execute("SET lock_timeout = '30s'; SET extra_float_digits = 3")
        return closing(connection)

    def _options(self, *but: str) -> dict[str, Any]:
        return {name: value for name, value in self._server.items() if name not in but and value}

    def _clone(self, source: str, target: str) -> None:
        self._on_server(
            f"DROP DATABASE IF EXISTS {quote(target)} WITH (FORCE)",
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{source}' AND usename = user",
            f"CREATE DATABASE {quote(target)} TEMPLATE {quote(source)}",
        )

    def _on_server(self, *statements: str) -> None:
        with closing(psycopg.connect(**self._server, autocommit=True)) as connection:
            for statement in statements:
                connection.execute(statement)
