"""A Databricks connection as a database, through the official hook."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.extras import missing_extra
from airflow_rollback_provider.core.ports import Source
from airflow_rollback_provider.core.urls import DATABRICKS_OPTIONS, databricks_location
from airflow_rollback_provider.hooks.secrets import reading_connections

if TYPE_CHECKING:
    from airflow.sdk import Connection


def source(connection: Connection, hook_params: Mapping[str, Any]) -> Source:
    try:
        from airflow.providers.databricks.hooks.databricks_sql import DatabricksSqlHook
    except ImportError:
        raise missing_extra(
            f"The connection {connection.conn_id!r} needs Airflow's Databricks provider.", "databricks"
        ) from None
    extra = connection.extra_dejson
    # The hook lets the connection's catalog win over its own argument.
    given = {name: extra.get(name) or hook_params.get(name) for name in ("catalog", "schema")}
    given["http_path"] = hook_params.get("http_path") or extra.get("http_path")
    if not (given["http_path"] or hook_params.get("sql_endpoint_name")):
        raise RollbackError(
            Code.NO_CONNECTION,
            f"The connection {connection.conn_id!r} names no SQL warehouse.",
            "Put the warehouse's http_path in the connection's extra.",
        )

    def connect() -> Any:
        """A hook hands out the same connection even after it is closed, so each one has a hook of its own."""
        with reading_connections():
            return DatabricksSqlHook(databricks_conn_id=connection.conn_id, **hook_params).get_conn()

    options = {name: str(extra.get(f"rollback_{name}") or "") for name in DATABRICKS_OPTIONS}
    host = str(extra.get("host") or connection.host or "")
    host = urlsplit(host if "://" in host else f"//{host}").hostname or ""
    return Source("databricks", databricks_location(host, given | options), connect, options)
