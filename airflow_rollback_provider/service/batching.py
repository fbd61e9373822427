"""Turns a batched step into ledger steps: `name#0` marks out the ranges, `name#1`, ... and last `name` change them."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from airflow_rollback_provider.core.changes import Backfill, Batch, BatchPart, SqlChange, Step
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import BatchPlace
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.service.journal import Journal

MOST_REHEARSED = 100_000
"""A dry run of up to this many rows runs whole, in one transaction."""


class Pace:
    """Pauses between batches, and says how far they have come."""

    def __init__(self, progress: Progress, doing: str) -> None:
        self._progress = progress
        self._doing = doing
        self._began = self._ran = 0.0

    def before(self, place: BatchPlace, turn: int, detail: str = "") -> None:
        """`turn` counts up to `place.count`, whichever way the batches are gone through."""
        left = ""
        if self._ran:
            time.sleep(place.pause)
            minutes = round((time.monotonic() - self._began) / self._ran * (place.count - turn + 1) / 60)
            left = f", about {minutes:,} min left" if minutes else ""
        else:
            self._began = time.monotonic()
        self._ran += 1
        self._progress(f"{self._doing} {turn:,} of {place.count:,} of {place.step}{detail}{left}")


def first_part(step: Step) -> Step:
    if not isinstance(step.batch, Batch):
        raise RollbackError(Code.BAD_ARGUMENT, f"batch cannot be {step.batch!r}.", "Give Batch(by, size).")
    if not isinstance(step.change, SqlChange | Backfill):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            "A migration cannot run in batches: its statements and their undo belong in one transaction.",
            "Change the schema in the migration, and fill the rows in a batched step after it.",
        )
    part = BatchPart(step.name, step.change, step.batch)
    return replace(step, name=f"{step.name}#0", change=part, checks=(), asked=step.change)


def later_parts(journal: Journal, progress: Progress, saga_id: str, step: Step) -> Iterator[Step]:
    """The batches that are left, and always the last. Each must have run before the next is asked for."""
    first = first_part(step)
    saga = journal.load(saga_id)
    ranges = saga.steps[first.name].plan
    assert isinstance(first.change, BatchPart) and ranges is not None and ranges.batch is not None
    place = replace(ranges.batch, pause=first.change.batch.pause)
    count, written, pace = place.count, 0, Pace(progress, "Batch")
    for number in range(1, count + 1):
        name = step.name if number == count else f"{step.name}#{number}"
        if number == count or not (name in saga.steps and saga.steps[name].plan):
            pace.before(place, number, f": {written:,} rows changed so far")
            part = replace(first.change, ranges=ranges, number=number, written=written)
            yield replace(first, name=name, change=part, pre_checks=(), checks=step.checks if number == count else ())
            saga = journal.load(saga_id)
        plan = saga.steps[name].plan
        written += plan.rows if plan else 0


def in_batch(part: BatchPart, message: str) -> str:
    """An error's message, which speaks of one transaction."""
    if part.ranges is None or part.ranges.batch is None or not part.written:
        return message
    cause = re.sub(r" Nothing was changed\.|, so nothing was changed", "", message)
    return (
        f"Batch {part.number:,} of {part.ranges.batch.count:,} failed, after the earlier ones had committed "
        f"{part.written:,} rows. {cause}"
    )


def too_big_to_rehearse(place: BatchPlace, batch: Batch) -> CheckResult | None:
    if place.count == 1 or place.count * batch.size <= MOST_REHEARSED:
        return None
    observed = "only the first was tried, and no check was run"
    return CheckResult("dry run", False, f"all {place.count:,} batches to be tried", observed, severity="warning")
