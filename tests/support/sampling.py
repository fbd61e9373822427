"""Keeps `make test` and CI within their limits. `make test-exhaustive` runs what CI leaves out.

The samples are fixed: they go by the tests' names. In each table, the first prefix that fits a test counts.
"""

from __future__ import annotations

import zlib
from collections import defaultdict

import pytest

ONE_IN = {
    "tests/conformance/test_duckdb.py": 4,
    "tests/conformance/test_postgres.py": 4,
    "tests/crashes/test_kills.py": 3,
    "tests/crashes/test_outages.py": 3,
    "tests/dbt/test_profiles.py": 2,
    "tests/dbt/test_across_systems.py": 2,
    "tests/dbt/test_checks.py::test_errors": 2,
    "tests/engines/": 2,
    "tests/lakes/test_conformance.py": 100,
    "tests/lakes/test_s3.py": 1,
    "tests/lakes/test_second_process.py": 1,
    "tests/lakes/": 6,
    "tests/migrations/duckdb/": 3,
    "tests/migrations/postgres/test_history.py": 1,
    "tests/migrations/postgres/test_scenarios.py": 1,
    "tests/migrations/postgres/test_busy_database.py": 2,
    "tests/migrations/postgres/test_other_writers.py": 3,
    "tests/migrations/postgres/": 6,
    "tests/scheduler/": 2,
    "tests/warehouses/migrations/test_scenarios.py": 1,
    "tests/warehouses/test_rebuilds.py": 1,
    "tests/warehouses/": 2,
}
"""Of a slow test's variants, CI runs one in so many."""

LEFT_OUT = {
    "tests/lakes/test_conformance.py": 2,
    "tests/scheduler/test_assets.py": 0,
    "tests/scheduler/test_backfills.py": 0,
    "tests/scheduler/test_dag_runs.py": 0,
    "tests/scheduler/test_inbox.py": 0,
    "tests/scheduler/test_policy.py": 0,
    "tests/scheduler/": 4,
    "tests/warehouses/migrations/test_scenarios.py": 0,
    "tests/warehouses/test_rebuilds.py": 0,
    "tests/warehouses/": 3,
}
"""Of the tests that need a cluster, an emulator or a lake, CI leaves out one in so many, or none for 0."""

LATER = (
    *(f"tests/airflow_front/test_{name}.py" for name in ("assets", "clearing", "escalation_runs", "shapes")),
    *(f"tests/airflow_front/test_{name}.py" for name in ("migration_alembic", "protect", "python_steps", "stock_sql")),
    *(f"tests/engines/test_{engine}_types.py" for engine in ("duckdb", "postgres")),
    *(f"tests/migrations/{engine}/test_rebuilds.py" for engine in ("duckdb", "postgres")),
    "tests/effects/test_git_undo.py",
    *(f"tests/policy/test_{name}.py" for name in ("dags", "playbooks")),
)
"""`make test-slow` runs what `make test` would of these."""


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    variants: dict[str, list[pytest.Function]] = defaultdict(list)
    for item in items:
        if item.nodeid.startswith("tests/lakes/"):
            item.add_marker(pytest.mark.slow)
        if _is_in_a_late_stage(item):
            variants[item.nodeid.partition("[")[0]].append(item)
        elif item.nodeid.startswith(LATER):
            item.add_marker(pytest.mark.slow)
    for name, group in variants.items():
        start, step, gap = zlib.crc32(name.encode()), min(len(group), _of(ONE_IN, name) or 1), _of(LEFT_OUT, name)
        for place, item in enumerate(group, start=start):
            if place % step or (gap and not start % gap):
                item.add_marker(pytest.mark.exhaustive)


def _of(table: dict[str, int], name: str) -> int:
    return next((number for prefix, number in table.items() if name.startswith(prefix)), 0)


def _is_in_a_late_stage(item: pytest.Function) -> bool:
    marks = {mark.name for mark in item.iter_markers()}
    if marks & {"snowflake", "bigquery"}:
        return not marks & {"slow", "smoke"}
    return bool(marks & {"slow", "scheduler"})
