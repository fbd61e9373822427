"""Snowflake and Google connections as databases, through the official hooks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.extras import missing_extra
from airflow_rollback_provider.core.ports import Source
from airflow_rollback_provider.core.urls import SNOWFLAKE_OPTIONS, bigquery_location, snowflake_location
from airflow_rollback_provider.hooks.secrets import reading_connections

if TYPE_CHECKING:
    from airflow.sdk import Connection

GOOGLE_TYPES = ("gcpbigquery", "google_cloud_platform")


def snowflake(connection: Connection, hook_params: Mapping[str, Any]) -> Source:
    try:
        from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
    except ImportError:
        raise _missing(connection, "Snowflake", "snowflake") from None
    hook = SnowflakeHook(snowflake_conn_id=connection.conn_id, **hook_params)
    extra = _extra(connection, "snowflake")

    def connect() -> Any:
        with reading_connections():
            return hook.get_conn()

    options = {name: str(extra.get(f"rollback_{name}") or "") for name in SNOWFLAKE_OPTIONS}
    given = {**extra, "user": connection.login, "schema": connection.schema, **options}
    location = snowflake_location(given | {name: value for name, value in hook_params.items() if value})
    return Source("snowflake", location, connect, options)


def bigquery(connection: Connection, hook_params: Mapping[str, Any]) -> Source:
    """Beyond the hook's own, `hook_params` may have `project_id` and the default `dataset`."""
    try:
        from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
    except ImportError:
        raise _missing(connection, "Google", "google") from None
    extra, params = _extra(connection, "google_cloud_platform"), dict(hook_params)
    project, dataset = params.pop("project_id", None) or extra.get("project"), params.pop("dataset", None)
    with reading_connections():
        hook = BigQueryHook(**{**params, "gcp_conn_id": connection.conn_id, "use_legacy_sql": False})
    given = {name: extra.get(f"rollback_{name}") for name in ("store", "max_bytes", "transactions")}
    given |= {"dataset": dataset or extra.get("dataset") or connection.schema}
    given |= {"location": hook.location or extra.get("location")}
    options = {name: str(value) for name, value in given.items() if value is not None}

    def connect() -> Any:
        with reading_connections():
            return hook.get_client(project_id=project or hook.project_id, location=options.get("location"))

    return Source("bigquery", bigquery_location(project or "", options), connect, options)


def _extra(connection: Connection, kind: str) -> dict[str, Any]:
    return {name.removeprefix(f"extra__{kind}__"): value for name, value in connection.extra_dejson.items()}


def _missing(connection: Connection, provider: str, extra: str) -> RollbackError:
    return missing_extra(f"The connection {connection.conn_id!r} needs Airflow's {provider} provider.", extra)
