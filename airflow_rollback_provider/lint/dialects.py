"""Which SQL a connection speaks, as far as can be told without asking Airflow for it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from airflow_rollback_provider.lint.job import ANY_CONNECTION, DIALECTS

GUESSES = ("postgres", "duckdb", "snowflake", "bigquery")
_BY_TYPE = {
    **{name: name for name in DIALECTS},
    "postgresql": "postgres",
    "gcpbigquery": "bigquery",
    "google_cloud_platform": "bigquery",
    "delta": "duckdb",
    "iceberg": "duckdb",
}
_BY_ID = {f"{name}_default": name for name in DIALECTS} | {"google_cloud_default": "bigquery"}


def dialect_of(conn_id: Any, task: Any, given: Mapping[str, str]) -> str | None:
    conn_id = str(conn_id)
    names = [kind.__name__.lower() for kind in task.operator_class.__mro__] if task else []
    by_class = next((dialect for dialect in DIALECTS if any(dialect in name for name in names)), None)
    known = given.get(conn_id) or _BY_TYPE.get(type_of(conn_id))
    return known or by_class or given.get(ANY_CONNECTION) or _BY_ID.get(conn_id)


def type_of(conn_id: Any) -> str:
    """Of a connection in the environment. Empty for any other."""
    text = os.environ.get(f"AIRFLOW_CONN_{str(conn_id).upper()}", "").strip()
    with suppress(ValueError, AttributeError):
        return str(json.loads(text).get("conn_type") or "")
    return text.partition("://")[0].partition("+")[0].replace("-", "_").lower() if "://" in text else ""


def has_back_end(conn_type: str) -> bool:
    return conn_type in {*_BY_TYPE, "generic"}
