"""A few episodes of the recovery benchmark, and proof that its oracle notices an undo that is broken."""

from __future__ import annotations

from dataclasses import replace
from unittest.mock import patch

import pytest

from airflow_rollback_provider.backends.rows import undo
from airflow_rollback_provider.service import lifecycle
from tests.benchmarks.recovery import sections
from tests.benchmarks.recovery.figures import faults
from tests.benchmarks.recovery.runner import play

pytestmark = pytest.mark.slow

SOUND = (4, 13, 31)
"""A kill on DuckDB, a halt with a conflict, and a failed statement whose undo is reapplied."""


def writes_nothing():
    return patch.object(undo.Undo, "write", lambda _: None)


def overwrites_unasked():
    options = lifecycle.UndoOptions
    return patch.object(lifecycle, "UndoOptions", lambda _mode, **more: options("overwrite", **more))


def hides_what_it_left():
    ruled = undo.ruled
    return patch.object(undo, "ruled", lambda *arguments: replace(ruled(*arguments), remains=()))


BROKEN = {
    writes_nothing: (73, "false_rolled_back"),
    overwrites_unasked: (195, "lost"),
    hides_what_it_left: (194, "false_rolled_back"),
}


@pytest.fixture(scope="module")
def played():
    batches = {None: SOUND} | {sabotage: [seed] for sabotage, (seed, _) in BROKEN.items()}
    return dict(zip(batches, play(*((seeds, sabotage) for sabotage, seeds in batches.items())), strict=True))


def test_we_keep_our_promises_where_the_baselines_lose_writes(played):
    episodes = played[None]
    assert faults(episodes) == {}
    assert {"statement", "kill", "halt"} <= {each["stop"] for each in episodes}
    for method in ("snapshot", "delete", "reload"):
        assert any(each["methods"][method].get("lost") for each in episodes)
    assert "| Foreign writes lost | 0 |" in sections({"episodes": episodes})["recovery"]


@pytest.mark.parametrize("sabotage", BROKEN)
def test_the_oracle_catches_a_broken_undo(played, sabotage):
    seed, fault = BROKEN[sabotage]
    assert faults(played[sabotage]).get(fault) == [seed]
