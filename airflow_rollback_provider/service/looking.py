"""What people ask to see of a saga. None of it changes a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.outcomes import NO_CONFLICT, Reason, SampleRow
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.service import proposal_text
from airflow_rollback_provider.service.assets import Assets, ran_through_airflow
from airflow_rollback_provider.service.blast_radius import Tracer
from airflow_rollback_provider.service.escalation import Escalation, Wording, compose
from airflow_rollback_provider.service.horizon import GLANCE
from airflow_rollback_provider.service.lifecycle import Lifecycle
from airflow_rollback_provider.service.lineage import built_on, built_on_within
from airflow_rollback_provider.service.recovery import catch_up
from airflow_rollback_provider.service.undo_requests import UndoOptions, batch_requests, request_for

MOST_SCRIPTED = 100
"""Batches in one script."""


class Looking(Lifecycle):
    ledger_is_implied = False
    """Whether a command finds this ledger without `--ledger`."""

    assets: Assets | None = None
    inside_airflow = False
    """Whether to ask for assets even about a database that was given by URL."""

    asset_events = True
    dbt_manifests: Sequence[str] | None = None

    @property
    def wording(self) -> Wording:
        return Wording(None if self.ledger_is_implied else self.ledger.location, self.journal.hide)

    def refresh(self, saga_id: str, *, db: str | None = None, limits: Limits | None = None) -> Saga:
        """The saga, after the ledger has caught up with its targets: with an undo run by hand, for one."""
        saga = self.saga(saga_id)
        if db is not None:
            self.targets.supply(db, [step.target for step in saga.steps.values() if step.target])
        return catch_up(self.journal, self.targets, saga, limits)

    def look(self, saga_id: str, *, db: str | None = None) -> tuple[Saga, Problem | None]:
        """Like `refresh`, but a target that does not answer at once is reported, not waited for."""
        saga = self.saga(saga_id)
        try:
            return self.refresh(saga.id, db=db, limits=Limits(lock_timeout=1)), None
        except RollbackError as error:
            return self.saga(saga.id), error.problem

    def built_on(self, saga_id: str) -> list[Saga]:
        """The later sagas, still in place, whose slices overlap this one's. Newest first."""
        return built_on(self.journal, self.saga(saga_id))

    def blast_radius(self, *saga_ids: str, unasked: str = "") -> BlastRadius:
        """What is downstream of what the sagas wrote. What cannot be asked is among its `gaps`.

        :param unasked: why no target is to be opened, if none is.
        """
        sagas = [self.saga(saga_id) for saga_id in saga_ids]
        return self._tracer(any(map(ran_through_airflow, sagas))).of_sagas(sagas, unasked)

    def glance(self, saga_id: str, unasked: str = "") -> tuple[list[Saga], bool, BlastRadius]:
        """`built_on`, whether there may be more of them, and `blast_radius`, from the sagas that came soon after."""
        saga = self.saga(saga_id)
        later, more = built_on_within(self.journal, saga, GLANCE)
        return later, more, self._tracer(ran_through_airflow(saga)).of_sagas([saga], unasked, later)

    def _tracer(self, through_airflow: bool) -> Tracer:
        airflow = self.assets if through_airflow or self.inside_airflow else None
        return Tracer(self.journal, self.targets, airflow, self.dbt_manifests)

    def scripts(self, saga_id: str, limits: Limits | None = None) -> dict[str, str]:
        """What is left of the undo as SQL to run by hand, by file name: one file for each database.

        Past `MOST_SCRIPTED` batches it is only the next part.
        """
        saga = self.saga(saga_id)
        if saga.written and not saga.live:
            return proposal_text.scripts(saga.written, saga.id)
        live = [step for step in reversed(saga.live) if step.needs_undo]
        steps = _after_last_migration(list(takewhile(lambda step: step.target, live)))
        if any(step.open for step in saga.steps.values()) or (live and not live[0].target):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "The undo cannot be written as SQL: its last step is a function, or is still running.",
                f"Run `airflow-rollback undo {saga.id}`.",
            )
        if live and not steps:
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "The undo of a migration is not written out as a script, which could not confirm the schema.",
                f"Run `airflow-rollback undo {saga.id}`. `show` lists the statements that it runs.",
            )
        title = f"-- The undo of saga {saga.id}.\n"
        if len(steps) < len(live):
            title = f"-- PART of the undo of saga {saga.id}: its last steps. The command does the rest.\n"
        if (room := _past_the_batches(steps)) is not None:
            title = (
                f"-- PART of the undo of saga {saga.id}: {room:,} of the {len(live):,} batches and steps left.\n"
                "-- Once it has run, ask for the script again to get the next part.\n"
            )
            steps = steps[:room]
        targets = list(dict.fromkeys(step.target.id for step in steps if step.target))
        files = {}
        for number, target_id in enumerate(targets, 1):
            here = [step for step in steps if step.target and step.target.id == target_id]
            with self.targets.reopen(here[0], limits) as backend:
                text = backend.script([request_for(self.journal, saga, step, UndoOptions()) for step in here])
            suffix = f"-{number}" if len(targets) > 1 else ""
            files[f"undo-{saga.id}{suffix}.sql"] = title + text
        return files

    def escalation(self, saga_id: str) -> Escalation:
        """What its owner is told. It has no attachments if a target does not answer at once, or for many batches."""
        saga, unasked = self.saga(saga_id), ""
        try:
            fits = _past_the_batches([step for step in saga.live if step.plan and step.plan.rows]) is None
            scripts = self.scripts(saga.id, Limits(lock_timeout=5)) if fits else {}
        except RollbackError as error:
            scripts, unasked = {}, "the database did not answer" * error.transient
        return compose(folded(saga), scripts, self.wording, self.blast_radius(saga.id, unasked=unasked))

    def sample(
        self, saga_id: str, limit: int = 5, *, merged_only: bool = False
    ) -> dict[str, dict[str, list[SampleRow]]]:
        """Changed rows by step and table, read from the target. `merged_only`: rows that others have also edited."""
        saga = self.saga(saga_id)
        wholes: dict[str, list[StepState]] = {}
        for step in reversed(_after_last_migration(saga.applied[::-1])):
            if step.plan and step.plan.rows:
                wholes.setdefault(step.batch_of or step.name, []).append(step)
        return {name: self._sample(saga, parts[::-1], limit, merged_only) for name, parts in wholes.items()}

    def _sample(self, saga: Saga, parts: list[StepState], limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        """Of one step. Its batches are read, last first, until no row can be found that would go before those found."""
        found: dict[str, list[SampleRow]] = {}
        options = UndoOptions("skip")  # which also finds the rows that other conflicts hold back
        for step, request in zip(parts, batch_requests(self.journal, saga, parts, options), strict=True):
            if found and all(
                len(rows) >= limit and (merged_only or step.undone or not any(map(_is_quiet, rows)))
                for rows in found.values()
            ):
                continue
            with self.targets.reopen(step) as backend:
                tables = backend.sample(replace(request, with_settled=merged_only), limit, merged_only)
            for label, rows in tables.items():
                gone = Reason.KEY_MOVED if step.batch_of and step.undone else None  # removed by the undo itself
                more = [replace(row, verdict="done") if row.verdict == gone else row for row in rows]
                found[label] = sorted([*found.get(label, ()), *more], key=_is_quiet)[: max(limit, 0)]
        return found


def _after_last_migration(newest_first: list[StepState]) -> list[StepState]:
    """The steps whose rows fit the schema as it is now."""
    return list(takewhile(lambda step: not (step.plan and step.plan.schema), newest_first))


def _past_the_batches(newest_first: list[StepState]) -> int | None:
    """The index of the first step for which a script has no room."""
    batches = [index for index, step in enumerate(newest_first) if step.batch_of]
    return batches[MOST_SCRIPTED] if len(batches) > MOST_SCRIPTED else None


def _is_quiet(row: SampleRow) -> bool:
    return row.verdict in NO_CONFLICT
