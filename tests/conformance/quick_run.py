"""Thins out what `make test` runs. Most undo SQL is shared, so the engines take turns at a test's variants.

Every test still runs on both engines, and every variant on one. `make test-exhaustive` runs the others.
"""

from __future__ import annotations

from collections import defaultdict

import pytest

from tests.conformance import warehouse_run

ALWAYS_ON_BOTH = {
    "test_a_backfill_is_undone_around_their_writes",
    "test_a_conflict_stops_the_script_and_the_undo_and_is_skipped",
    "test_a_constraint_conflict_stays_until_a_person_mends_it",
    "test_a_declared_slice_is_a_fence",
    "test_a_second_undo_spares_our_value_written_by_another",
    "test_an_empty_source_fails_the_step",
}
_ENGINE_OF_CLASS = {"TestDuckDB": "duck", "TestPostgres": "pg"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    warehouse_run.select(items)
    variants: dict[tuple[object, str], list[pytest.Function]] = defaultdict(list)
    for item in items:
        if item.path.parent.name in {"conformance", "engines"} and hasattr(item, "callspec"):
            engine = _ENGINE_OF_CLASS.get(item.parent.name) or item.callspec.params.get("trial")
            if engine and item.originalname not in ALWAYS_ON_BOTH:
                variants[item.function, engine].append(item)
    for (_, engine), group in variants.items():
        if len(group) > 2:
            for item in group[engine == "duck" :: 2]:
                item.add_marker(pytest.mark.slow)
