"""Seeded sagas that go wrong among other writers, recovered by us and by what people do today."""

from __future__ import annotations

from tests.benchmarks.recovery.figures import faults, sections
from tests.benchmarks.recovery.runner import play

__all__ = ["measure", "sections"]

EPISODES = 1000


def measure(quick: bool) -> dict:
    [episodes] = play((range(8 if quick else EPISODES), None))
    if broken := faults(episodes):
        raise AssertionError(f"Promises are broken, in the episodes with these seeds: {broken}")
    return {"episodes": episodes}
