"""`airflow`, with what tasks import already loaded. Each task is a fork of this process, and so starts at once."""

from __future__ import annotations

import gc
import os
import pkgutil
import sys
from importlib import import_module

import airflow_rollback_provider

OURS = ("backends", "checks", "effects", "ledger", "notifications", "operators", "service")
THEIRS = (
    "airflow.dag_processing.processor",
    "airflow.providers.duckdb.hooks.duckdb",
    "airflow.providers.smtp.notifications.smtp",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.execution_time.task_runner",
    "sqlalchemy.dialects.postgresql.psycopg",
    "sqlalchemy.dialects.sqlite",
    "tests.scheduler.kit",
)


def preload(*, expectations: bool) -> None:
    for name in THEIRS:
        import_module(name)
    prefix = f"{airflow_rollback_provider.__name__}."
    for module in pkgutil.walk_packages(airflow_rollback_provider.__path__, prefix):
        parts = module.name.split(".")
        if parts[1] in OURS and parts[-1] != "env" and (expectations or "gx" not in parts):
            import_module(module.name)
    gc.freeze()


if __name__ == "__main__":
    from airflow.__main__ import main

    preload(expectations=sys.argv[1] == "scheduler")
    os.nice(10)  # or on a slow machine the tasks starve the API server, and their heartbeats pile up
    main()
