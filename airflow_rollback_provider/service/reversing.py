"""An undo that a person asks for: with the later sagas that built on it, and their rulings on single rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.downstream import Refresh
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.rulings import MOST_RULINGS, UNDO_MODES, Rulings
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.assets import ran_through_airflow
from airflow_rollback_provider.service.commanding import Commanding
from airflow_rollback_provider.service.family import descendants
from airflow_rollback_provider.service.lineage import built_on
from airflow_rollback_provider.service.reapplying import standing_reapplies
from airflow_rollback_provider.service.refreshing import Refresher, with_children
from airflow_rollback_provider.service.results import Result, result_of
from airflow_rollback_provider.service.undo_requests import UndoOptions


class Reversing(Commanding):
    def undo(
        self,
        saga_id: str,
        on_conflict: str = "stop",
        dry_run: bool = False,
        *,
        cascade: bool = False,
        db: str | None = None,
        volatile: Sequence[str] = (),
        reason: str = "",
        rulings: Rulings | None = None,
        later: Sequence[str] | None = None,
    ) -> Result:
        """Undo a saga for a person. With `cascade`, the sagas that built on it go first.

        :param db: a URL with the credentials that the ledger does not keep.
        :param volatile: columns that triggers rewrite, beyond those that the slices named.
        :param rulings: single conflicts to keep or to overwrite. `on_conflict` decides the others.
        :param later: the only sagas that `cascade` may undo.
        """
        one_of("on_conflict", on_conflict, UNDO_MODES)
        if rulings and on_conflict == "skip":
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "Rulings on single rows cannot be combined with skip.",
                "Use stop, keep or overwrite for the other conflicts.",
            )
        options = UndoOptions(on_conflict, tuple(volatile), reason=reason, rulings=rulings or Rulings())
        result = self._undo_with_later(saga_id, options, dry_run, cascade, db, later)
        ids = [str(each.saga_id) for each in (*result.cascaded, result)]
        if dry_run:
            unasked = "the undo could not be tried" * (result.error is not None and not result.steps)
            return replace(result, downstream=self.blast_radius(*ids, unasked=unasked))
        return replace(result, refreshed=self._announce_at_once(ids))

    def announce(self, saga_ids: Iterable[str]) -> tuple[Refresh, ...]:
        """Send the asset events that are due for the sagas' undos or reapplies, each once. Never raises."""
        if self.assets is None or not self.asset_events:
            return ()
        due: list[str] = []
        for saga_id in saga_ids:
            with suppress(RollbackError):  # a sweep finds it
                due += (
                    saga.id
                    for saga in with_children(self.journal, self.saga(saga_id))
                    if self.inside_airflow or ran_through_airflow(saga)
                )
        return tuple(Refresher(self.journal, self.assets).announce(due))

    def _announce_at_once(self, saga_ids: Iterable[str]) -> tuple[Refresh, ...]:
        """A task does it itself, once it knows that it will succeed."""
        return self.announce(saga_ids) if self.assets and self.assets.at_once else ()

    def _undo_with_later(
        self,
        saga_id: str,
        options: UndoOptions,
        dry_run: bool = False,
        cascade: bool = False,
        db: str | None = None,
        agreed: Sequence[str] | None = None,
    ) -> Result:
        saga = self.saga(saga_id)
        try:
            saga = self.refresh(saga.id, db=db)
            later = [self.refresh(other.id) for other in built_on(self.journal, saga, transitive=cascade)]
        except RollbackError as error:
            return replace(result_of(self.saga(saga.id), error.problem), would_be=saga.state if dry_run else None)
        later = [other for other in later if other.live]
        queue = [*(later if cascade else []), saga]
        named = tuple(dict.fromkeys(other.id for other in later))
        problem = _unagreed(queue, agreed) or self._strange_rulings(queue, options)
        if options.rulings and not problem:
            options = replace(options, vouched=self._vouched(queue, options.rulings))
            problem = None if dry_run else self._unruled(queue, options)
        if problem:
            refused = result_of(self.saga(saga.id), problem)
            return replace(refused, would_be=saga.state if dry_run else None, later=named)
        if dry_run:
            *cascaded, result = self._foresee_undos(queue, options)
        else:
            cascaded = []
            for other in queue[:-1]:
                if all(done.state and done.state.undone for done in cascaded):
                    cascaded.append(self._undo(other, options))
            cleared = all(done.state and done.state.undone for done in cascaded)
            result = self._undo(saga, options) if cleared else Result(saga.id, saga.state)
        stuck = next((done for done in cascaded if done.error), None)
        if stuck and stuck.error:
            message = f"The later saga {stuck.saga_id} must be undone first, and was not. {stuck.error.message}"
            result = replace(result, error=replace(stuck.error, message=message))
        named += tuple(other.id for other in standing_reapplies(self.journal, saga))
        return replace(result, later=tuple(dict.fromkeys(named)), cascaded=tuple(cascaded))

    def _undo(self, saga: Saga, options: UndoOptions) -> Result:
        if saga.active:
            asked = Problem(Code.TASK_FAILED.value, f"{self.journal.actor} asked for its undo.", "Run it again.")
            saga = self.stop(saga.id, asked, hold=True)
        return self._undo_stopped(saga, options)

    def _foresee_undos(self, queue: Sequence[Saga], options: UndoOptions) -> list[Result]:
        results = self._undoer.rehearse(queue, options)
        if options.rulings and any(result.error and result.error.code == Code.CONFLICT for result in results):
            return [replace(result, would_be=result.state) for result in results]  # as `_unruled` would find
        return results

    def _strange_rulings(self, queue: Sequence[Saga], options: UndoOptions) -> Problem | None:
        """Under any other mode, a conflict that a wrong id has missed is not written."""
        if options.on_conflict != "overwrite" or not options.rulings.keep:
            return None
        sagas = [each for saga in queue for each in (saga, *descendants(self.journal, saga))]
        known = {one for saga in sagas for step in saga.applied for one in options.rulings.of(step.plan).keep}
        if strange := [one for one in options.rulings.keep if one not in known]:
            message = f"The row {strange[0].rpartition('-')[0]}, which is to be kept, is not one of this undo's."
            return Problem(Code.BAD_ARGUMENT.value, message, "Give the ids that a sample of the saga's rows has.")
        return None

    def _vouched(self, queue: Sequence[Saga], rulings: Rulings) -> frozenset[str]:
        """Our own undo of a later step may break a row's seal, so such seals are checked now."""
        vouched: set[str] = set()
        written: set[str] = set()
        for saga in queue:
            exposed: set[str] = set()
            for step in reversed(folded(saga).live):
                parts = [part for part in saga.live if step.name in {part.name, part.batch_of} and part.plan]
                for plan in (part.plan for part in parts if part.plan):
                    tokens = tuple(table.token for table in plan.written if table.label in written)
                    exposed.update(one for one in rulings.restore if one.startswith(tokens))
                written.update(step.plan.labels if step.plan else ())
            if exposed:
                with suppress(RollbackError):  # the undo meets the same error, and records it
                    tables = (rows for step in self.sample(saga.id, MOST_RULINGS).values() for rows in step.values())
                    vouched |= exposed.intersection(row.id for rows in tables for row in rows)
        return frozenset(vouched)

    def _unruled(self, queue: Sequence[Saga], options: UndoOptions) -> Problem | None:
        """With rulings, a conflict in any step stops them all."""
        if sum(len(folded(saga).live) for saga in queue) < 2:
            return None
        if (found := self._undoer.stops_at_conflict(queue, options)) is None:
            return None
        saga, problem = found
        where = f"The later saga {saga.id} must be undone first, and was not. " * (saga is not queue[-1])
        return replace(problem, message=where + problem.message)


def _unagreed(queue: Sequence[Saga], agreed: Sequence[str] | None) -> Problem | None:
    if agreed is None or not (more := [other.id for other in queue[:-1] if other.id not in set(agreed)]):
        return None
    return Problem(
        Code.WRONG_STATE.value,
        f"The cascade would also undo saga {', '.join(more)}, which was not agreed to. Nothing was changed.",
        "Look at the undo again, and name every later saga that is to go with it.",
    )
