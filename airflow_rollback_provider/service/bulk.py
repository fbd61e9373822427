"""Undoes, keeps or acknowledges many sagas, newest first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.rulings import CONFLICT_MODES
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.dispatch import Dispatch
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.lineage import built_on
from airflow_rollback_provider.service.paging import Paging
from airflow_rollback_provider.service.results import Result, result_of
from airflow_rollback_provider.service.sagas import require_reason
from airflow_rollback_provider.service.selection import Selection, candidates
from airflow_rollback_provider.service.undoing import Undoer, UndoOptions

_RUNNING = Problem(
    Code.WRONG_STATE.value,
    "It is still running, and was left.",
    "Let its run end, or cancel the backfill, and give this command again.",
)


@dataclass(frozen=True)
class _Remembering(Journal):
    """For planning, which reads the same sagas over and over and changes none."""

    seen: dict[str, Saga] = field(default_factory=dict)

    def load(self, saga_id: str) -> Saga:
        return self.seen.get(saga_id) or self.seen.setdefault(saga_id, super().load(saga_id))


class Bulk(Paging):
    """Each call returns a result for each saga that it had work on. One saga's failure is its result's `error`."""

    def select(self, selection: Selection, refresh: Callable[[Saga], Saga] | None = None) -> Iterator[Saga]:
        """Newest first. `refresh` is given each open saga before its state is judged."""
        for saga in candidates(self.journal, selection):
            saga = refresh(saga) if refresh and saga.state.open else saga
            if selection.admits(saga.state):
                yield saga

    def keep_all(
        self, sagas: Iterable[Saga], reason: str, *, dry_run: bool = False, db: str | None = None
    ) -> list[Result]:
        """Those of the sagas that wait for a person."""
        require_reason(reason)
        self._supply(db)
        waiting = [saga for saga in sagas if saga.state.needs_person]
        if dry_run:
            return [replace(result_of(saga), would_be=State.KEPT) for saga in waiting]
        return [_attempt(saga, lambda it: self.keep(it.id, reason)) for saga in waiting]

    def ack_all(self, sagas: Iterable[Saga], reason: str = "", *, dry_run: bool = False) -> list[Result]:
        waiting = [saga for saga in sagas if saga.state.needs_person and not Dispatch.of(saga).ack]
        if dry_run:
            return [replace(result_of(saga), would_be=saga.state) for saga in waiting]
        return [_attempt(saga, lambda it: self.ack(it.id, reason)) for saga in waiting]

    def undo_all(
        self,
        sagas: Iterable[Saga],
        on_conflict: str = "stop",
        dry_run: bool = False,
        *,
        db: str | None = None,
        volatile: Sequence[str] = (),
        reason: str = "",
    ) -> list[Result]:
        """The last to write goes first. One that is not undone stops the earlier ones tied to it by overlaps."""
        one_of("on_conflict", on_conflict, CONFLICT_MODES)
        options = UndoOptions(on_conflict, tuple(volatile), reason=reason)
        self._supply(db)
        queue = sorted((s for s in sagas if s.live or s.in_doubt or s.state.open), key=_last_write, reverse=True)
        journal = _Remembering(**{each.name: getattr(self.journal, each.name) for each in fields(Journal) if each.init})
        later = {saga.id: tuple(other.id for other in built_on(journal, saga)) for saga in queue}
        chains = _chains(queue, later)
        results: dict[str, Result] = {}
        for number, saga in enumerate(queue, 1):
            chain = chains[saga.id]
            if stuck := next((other for other in chain if other.id in results and not results[other.id].undone), None):
                results[saga.id] = Result(saga.id, saga.state, _behind(stuck))
            elif saga.state.unsettled:
                results[saga.id] = Result(saga.id, saga.state, _RUNNING)
            elif not dry_run:
                self.targets.progress(f"Undoing saga {saga.id}, {number:,} of {len(queue):,}")
                results[saga.id] = _attempt(saga, lambda it: self._undo_as_selected(it, options))
            elif saga is chain[0]:
                self.targets.progress(f"Rehearsing the undo of saga {saga.id}, {number:,} of {len(queue):,}")
                results |= self._rehearse(replace(self._undoer, journal=journal), chain, options)
        # Once, at the end, so that no consumer starts on a table that is half undone.
        for refresh in () if dry_run else self._announce_at_once(results):
            if result := results.get(refresh.saga_id):
                results[refresh.saga_id] = replace(result, refreshed=(refresh,))
        undone = {saga_id for saga_id, result in results.items() if result.undone}
        return [
            replace(
                results[saga.id],
                would_be=(results[saga.id].would_be or saga.state) if dry_run else None,
                later=tuple(other for other in later[saga.id] if other not in undone),
            )
            for saga in queue
        ]

    def _undo_as_selected(self, selected: Saga, options: UndoOptions) -> Result:
        """Whoever has kept or resumed it since has decided later than the person who selected it."""
        saga = self.saga(selected.id)
        if saga.state is not selected.state and (saga.accepted or saga.state.unsettled):
            message = f"It has become {saga.state} since it was selected, and was left."
            return Result(saga.id, saga.state, Problem(Code.WRONG_STATE.value, message, "Look at it again."))
        return self._undo_with_later(saga.id, options)

    def _rehearse(self, undoer: Undoer, chain: Sequence[Saga], options: UndoOptions) -> dict[str, Result]:
        """As far as the first saga that would not be undone."""
        ready, results = [], {}
        for saga in chain:
            if saga.state.unsettled:
                break
            try:
                ready.append(self.refresh(saga.id))
            except RollbackError as error:
                results[saga.id] = Result(saga.id, saga.state, error.problem)
                break
        for saga, result in zip(ready, undoer.rehearse(ready, options), strict=True):
            results[saga.id] = result
            if not result.undone:
                break
        return results


def _attempt(saga: Saga, work: Callable[[Saga], Result]) -> Result:
    try:
        return work(saga)
    except RollbackError as error:
        return Result(saga.id, saga.state, error.problem)


def _last_write(saga: Saga) -> int:
    return saga.live[-1].order if saga.live else saga.events[-1].seq


def _behind(stuck: Saga) -> Problem:
    return Problem(
        Code.OVERLAP.value,
        f"It was left, since it is tied by overlapping writes to the later saga {stuck.id}, which is not undone.",
        "Deal with that one, and give this command again.",
    )


def _chains(queue: Sequence[Saga], later: dict[str, tuple[str, ...]]) -> dict[str, list[Saga]]:
    """For each saga, all those that overlap it directly or through others, itself included, in the queue's order."""
    tied = {saga.id: {saga.id} for saga in queue}
    for saga_id, others in later.items():
        for other in others:
            if other in tied and tied[other] is not tied[saga_id]:
                joined = tied[saga_id] | tied[other]
                tied |= dict.fromkeys(joined, joined)
    return {saga.id: [other for other in queue if other.id in tied[saga.id]] for saga in queue}
