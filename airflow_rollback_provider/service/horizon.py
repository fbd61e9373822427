"""How far into the ledger a look for later sagas goes."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.replay import replay
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.outline import histories, mentioning, nth_step

MOST_WORDS = 200


@dataclass(frozen=True)
class Horizon:
    """The first `sagas` that name one of some tables, among the next `steps` on their database."""

    sagas: int
    steps: int | None = None

    def later(
        self,
        ledger: Ledger,
        target_id: str,
        span: tuple[int, float],
        words: Collection[str],
        named_in: Action,
        other_than: Collection[str],
    ) -> tuple[list[Saga], bool]:
        """Those with a step in the span of entries, oldest first, and whether there may be more beyond."""
        after, before = span
        edge = (self.steps and nth_step(ledger, target_id, after, self.steps + 1)) or math.inf
        words = words if len(words) <= MOST_WORDS else ()
        found = mentioning(ledger, target_id, after, min(before, edge), words, named_in)
        ids = list(islice((other for other in found if other not in other_than), self.sagas + 1))
        sagas = {events[0].saga_id: replay(events) for events in histories(ledger, ids[: self.sagas])}
        return [sagas[each] for each in ids[: self.sagas]], len(ids) > self.sagas or edge < before


THOROUGH = Horizon(100)
GLANCE = Horizon(25, 2000)
"""For a look that must take no longer as the ledger grows. No undo depends on one."""
