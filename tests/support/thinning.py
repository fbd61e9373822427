"""Thins out what `make test` runs of the suites above the back ends, where the engine makes little difference.

A test that has a variant for each engine is quick on one of them, and slow on the other. `make test-exhaustive` runs
that. `tests/conformance/quick_run.py` does the like for the back ends' own suites.
"""

from __future__ import annotations

import zlib
from collections import defaultdict

import pytest

SUITES = (
    "tests/airflow_front/",
    "tests/checks/test_expectations",
    "tests/checks/test_suites",
    "tests/cli/",
    "tests/files/",
)
ENGINES = ("duckdb", "postgres")


def thin_out(items: list[pytest.Item]) -> None:
    twins: dict[str, dict[str, pytest.Item]] = defaultdict(dict)
    for item in items:
        if item.nodeid.startswith(SUITES) and hasattr(item, "callspec") and not item.get_closest_marker("slow"):
            words = item.callspec.id.split("-")
            for engine in set(ENGINES).intersection(words):
                twins["-".join([item.originalname, *(word for word in words if word != engine)])][engine] = item
    for name, by_engine in twins.items():
        if len(by_engine) == len(ENGINES):
            by_engine[ENGINES[zlib.crc32(name.encode()) % len(ENGINES)]].add_marker(pytest.mark.slow)
