"""Keeps `make test` and CI within their limits. `make test-exhaustive` runs what CI leaves out.

The samples are fixed: they go by the tests' names. In each table, the first prefix that fits a test counts.
"""

from __future__ import annotations

import zlib
from collections import defaultdict

import pytest

from tests.support.thinning import SUITES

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
    "tests/migrations/duckdb/": 6,
    "tests/migrations/postgres/test_history.py": 1,
    "tests/migrations/postgres/test_scenarios.py": 1,
    "tests/migrations/postgres/test_busy_database.py": 2,
    "tests/migrations/postgres/test_other_writers.py": 6,
    "tests/migrations/postgres/": 12,
    "tests/scheduler/": 2,
    "tests/warehouses/migrations/test_scenarios.py": 1,
    "tests/warehouses/test_rebuilds.py": 1,
    "tests/warehouses/": 2,
}
"""Of a slow test's variants, CI runs one in so many."""

REPEATS = (*SUITES, "tests/conformance/test_duckdb.py", "tests/conformance/test_postgres.py", "tests/engines/")
"""Here the slow variants of a test that has quick ones mostly repeat them on the other engine. CI leaves them out."""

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

CORE_SAMPLE = {
    "tests/agents/": 8,
    "tests/airflow_front/test_graph.py": 1,
    "tests/airflow_front/test_client.py": 2,
    "tests/airflow_front/": 40,
    "tests/checks/": 4,
    "tests/cli/": 8,
    "tests/conformance/": 20,
    "tests/engines/": 20,
    "tests/files/test_dags.py::test_stock_operators[all in utf-16": 1,
    "tests/files/test_dags.py::test_the_providers_operators_and_checks[all with a bom": 1,
    "tests/ledger/": 6,
    "tests/lint/": 10,
    "tests/migrations/": 30,
    "tests/policy/test_playbooks.py": 0,
    "tests/policy/test_shown.py": 0,
    "tests/policy/": 20,
    "tests/sql/": 1,
}
"""Of the core suite, CI runs one test in so many on the oldest dependencies, or none for 0."""


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    variants: dict[str, list[pytest.Function]] = defaultdict(list)
    quick = {item.nodeid.partition("[")[0] for item in items if not _is_in_a_late_stage(item)}
    for item in items:
        if (every := _of(CORE_SAMPLE, item.nodeid)) and not zlib.crc32(item.nodeid.encode()) % every:
            item.add_marker(pytest.mark.core_sample)
        if item.nodeid.startswith("tests/lakes/"):
            item.add_marker(pytest.mark.slow)
        if _is_in_a_late_stage(item):
            variants[item.nodeid.partition("[")[0]].append(item)
        elif item.nodeid.startswith(LATER):
            item.add_marker(pytest.mark.slow)
    for name, group in variants.items():
        start, step, gap = zlib.crc32(name.encode()), min(len(group), _of(ONE_IN, name) or 1), _of(LEFT_OUT, name)
        for place, item in enumerate(group, start=start):
            if place % step or (gap and not start % gap) or (name in quick and name.startswith(REPEATS)):
                item.add_marker(pytest.mark.exhaustive)


def _of(table: dict[str, int], name: str) -> int:
    return next((number for prefix, number in table.items() if name.startswith(prefix)), 0)


def _is_in_a_late_stage(item: pytest.Function) -> bool:
    marks = {mark.name for mark in item.iter_markers()}
    if marks & {"snowflake", "bigquery"}:
        return not marks & {"slow", "smoke"}
    return bool(marks & {"slow", "scheduler"})
