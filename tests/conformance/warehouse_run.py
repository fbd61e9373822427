"""Which conformance cases `make test-warehouses` runs.

It runs `ON_BOTH` and a sixth of the other cases, in one variant each. Of those, local-bigquery, the slower emulator,
takes every third. `make test-warehouses-full` runs every variant of every case on both.
"""

from __future__ import annotations

import zlib
from collections import defaultdict

import pytest

ON_BOTH = {
    "test_a_backfill_is_undone_around_their_writes",
    "test_a_conflict_is_overwritten_and_what_it_held_is_saved",
    "test_a_conflict_stops_the_script_and_the_undo_and_is_skipped",
    "test_a_declared_slice_is_a_fence",
    "test_a_keyed_undo_agrees_with_the_model",
    "test_a_step_that_dies_after_its_commit_is_not_run_again",
    "test_conflicts_are_settled_row_by_row",
    "test_damaged_saved_rows_are_never_restored",
    "test_each_declared_capability_has_its_cases",
    "test_what_others_write_to_the_slice_during_a_change_is_not_ours",
    "test_a_change_in_batches_is_refused",
    "test_no_row_value_or_password_is_recorded_or_reported",
}
_CLASSES = ("TestSnowflake", "TestBigQuery")


def select(items: list[pytest.Function]) -> None:
    variants: dict[tuple[str, object], list[pytest.Function]] = defaultdict(list)
    for item in items:
        if item.path.name == "test_warehouses.py" and item.parent.name in _CLASSES:
            variants[item.parent.name, item.function].append(item)
    for (engine, case), group in variants.items():
        owner, name = case.__qualname__.split(".")
        place = [each for each in vars(case.__globals__[owner]) if each.startswith("test_")].index(name)
        chosen = None
        if name in ON_BOTH or (place % 6 == 0 and engine == _CLASSES[place % 9 == 3]):
            chosen = group[zlib.crc32(f"{engine} {name}".encode()) % len(group)]
        for item in group:
            if item is not chosen:
                item.add_marker(pytest.mark.slow)
