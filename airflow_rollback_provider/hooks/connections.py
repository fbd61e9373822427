"""Airflow connections as databases, through the official hooks."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.extras import missing_extra
from airflow_rollback_provider.core.ports import Source
from airflow_rollback_provider.hooks import databricks, git, lakes, warehouses
from airflow_rollback_provider.hooks.secrets import find_connection, reading_connections

if TYPE_CHECKING:
    from airflow.sdk import Connection

_PLAIN_OPTIONS = (
    *("host", "hostaddr", "port", "dbname", "user", "service", "options", "target_session_attrs", "connect_timeout"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "gssencmode", "channel_binding", "passfile"),
)
_SECRET_OPTIONS = ("password", "sslpassword")


class AirflowConnections:
    def resolve(self, conn_id: str, hook_params: Mapping[str, Any] | None = None) -> Source:
        connection = find_connection(conn_id) if isinstance(conn_id, str) and conn_id else None
        if connection is None:
            raise RollbackError(
                Code.NO_CONNECTION,
                f"Airflow has no connection {conn_id!r}.",
                "Add it with `airflow connections add`, or correct the conn_id.",
            )
        if hook_params == git.AS_GIT:
            return git.source(connection)
        if connection.conn_type == "duckdb":
            return _duckdb(conn_id, hook_params or {})
        if _is_postgres(connection):
            return _postgres(connection, hook_params or {})
        if connection.conn_type == "snowflake":
            return warehouses.snowflake(connection, hook_params or {})
        if connection.conn_type in warehouses.GOOGLE_TYPES:
            return warehouses.bigquery(connection, hook_params or {})
        if lakes.format_of(connection):
            return lakes.source(connection)
        if connection.conn_type == "databricks":
            return databricks.source(connection, hook_params or {})
        raise RollbackError(
            Code.UNKNOWN_ENGINE,
            f"The connection {conn_id!r} is of type {connection.conn_type!r}, where a change could not be undone.",
            "Use a connection of type duckdb, postgres, snowflake, gcpbigquery, delta, iceberg or databricks.",
        )

    def ledger_url(self, conn_id: str) -> str | None:
        """The ledger that a connection names, with its password. `None` if there is no such connection."""
        connection = find_connection(conn_id)
        if connection is None:
            return None
        if _is_postgres(connection):
            return _postgres_url(connection, with_secrets=True)
        if connection.conn_type == "sqlite" and (path := connection.host or connection.schema):
            return path
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"The connection {conn_id!r}, of type {connection.conn_type!r}, does not name a ledger.",
            "Make it a postgres connection, or a sqlite one with the file's path as its host.",
        )


def dialect_of(conn_id: str) -> str:
    from airflow_rollback_provider.backends import backend_for

    return backend_for(AirflowConnections().resolve(conn_id).engine).dialect


def _is_postgres(connection: Connection) -> bool:
    return connection.conn_type in {"postgres", "postgresql"}


def _duckdb(conn_id: str, hook_params: Mapping[str, Any]) -> Source:
    from airflow.providers.duckdb.hooks.duckdb import DuckDBHook

    hook = DuckDBHook(duckdb_conn_id=conn_id, **hook_params)
    with reading_connections():
        database = str(hook.get_database())
    if database.lower().startswith(("md:", "motherduck:")):
        raise RollbackError(
            Code.UNKNOWN_ENGINE,
            f"The connection {conn_id!r} leads to MotherDuck, where a change could not be undone.",
            "Use a DuckDB file. A password on the connection is taken for a MotherDuck token.",
        )
    if database.startswith(":memory:"):
        raise RollbackError(
            Code.NO_CONNECTION,
            f"The connection {conn_id!r} is an in-memory DuckDB, which would lose the change and its undo.",
            "Put the path of a DuckDB file in the connection's host.",
        )
    path = Path(database).expanduser().resolve()
    if not path.is_file():
        raise RollbackError(
            Code.NO_CONNECTION,
            f"The connection {conn_id!r} names the DuckDB file {path}, which does not exist.",
            "Put the file's absolute path in the connection's host.",
        )
    hook.database = str(path)
    return Source("duckdb", str(path), hook.get_conn)


def _postgres(connection: Connection, hook_params: Mapping[str, Any]) -> Source:
    try:
        import psycopg  # noqa: F401
        from airflow.providers.postgres.hooks.postgres import PostgresHook
    except ImportError:
        raise missing_extra(
            f"The connection {connection.conn_id!r} needs Airflow's Postgres provider and psycopg.", "postgres"
        ) from None
    hook = PostgresHook(postgres_conn_id=connection.conn_id, connection=connection, **hook_params)

    def connect() -> Any:
        with reading_connections():
            return hook.get_conn()

    return Source("postgres", _postgres_url(connection, with_secrets=False, hook=hook), connect)


def _postgres_url(connection: Connection, *, with_secrets: bool, hook: Any = None) -> str:
    extra = ({"options": hook.options} if hook and hook.options else {}) | connection.extra_dejson
    database = (hook and hook.database) or connection.schema or ""
    options = {name: extra[name] for name in _PLAIN_OPTIONS + _SECRET_OPTIONS * with_secrets if name in extra}
    host = connection.host or ""
    if host.startswith("/") or "," in host:
        options = {"host": host, **({"port": connection.port} if connection.port else {}), **options}
        address = ""
    else:
        address = f"[{host}]" if ":" in host and not host.startswith("[") else quote(host, safe="[]:")
        address += f":{connection.port}" if connection.port else ""
    user = quote(connection.login or "", safe="")
    if with_secrets and connection.password:
        user += ":" + quote(connection.password, safe="")
    query = "?" + urlencode(options, quote_via=quote) if options else ""
    return f"postgresql://{user}{'@' * bool(user)}{address}/{quote(database, safe='')}{query}"
