"""Undoes a DAG run: fences it, stops it, waits until it cannot write, and rolls back its sagas."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Protocol

from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.dag_runs import FINISHED, ChildRun, RunSight
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, Stop
from airflow_rollback_provider.effects.dag_run import Tasks
from airflow_rollback_provider.service import run_judging
from airflow_rollback_provider.service.family import children, note, notes, runs_of
from airflow_rollback_provider.service.fencing import stopped_by
from airflow_rollback_provider.service.foreseeing import Foresight
from airflow_rollback_provider.service.journal import Journal, new_id
from airflow_rollback_provider.service.receipts import record_undone
from airflow_rollback_provider.service.recovery import cancel_queries, catch_up
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.run_judging import control, title, to_undo, unfinished
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.service.undo_requests import UndoOptions

POLL = 2.0
GRACE = 20.0
"""Seconds in which a worker learns from its heartbeat that its task was marked failed, and kills it."""


class ChildUndo(Protocol):
    def __call__(self, saga: Saga, options: UndoOptions) -> Result:
        """Undo and settle a saga that takes no more steps."""


@dataclass(frozen=True)
class RunUndoer:
    journal: Journal
    targets: Targets
    undo_child: ChildUndo

    def halt_unfinished(self, saga: Saga) -> None:
        """Before any step is undone, since a run would go on while a later step's undo runs, or is stuck."""
        for step, run in runs_of(saga):
            if not step.finished and not notes(saga, Action.RUN_FENCED, run):
                self._halt(saga, step.name, run)

    def undo(self, saga_id: str, name: str, run: ChildRun, options: UndoOptions) -> UndoOutcome | None:
        """`None` if another process has done it."""
        journal = self.journal
        with journal.presence.alone(saga_id, name):
            saga = journal.load(saga_id)
            step = saga.steps[name]
            if not step.live:
                return None
            if not options.automatic and (stuck := self._stuck_at_once(saga, run, options)):
                return stuck
            started = {"step": name, "attempt": new_id(), "outcome": UndoOutcome(applied=True)}
            journal.record(saga, Action.UNDO_PREPARED, started)
            self._await_quiet(saga.id, run, self._halt(saga, name, run))
            outcome = self._roll_back(saga, run, options)
            if outcome.problem is None:
                outcome = self._confirmed(journal.load(saga.id), run, outcome)
                record_undone(journal, saga, step, outcome)
            return outcome

    def _stuck_at_once(self, saga: Saga, run: ChildRun, options: UndoOptions) -> UndoOutcome | None:
        """A person's undo of a run that has ended changes nothing, and sets no fence, if its first move would fail."""
        if not any(step.finished and other == run for step, other in runs_of(saga)):
            return None
        if control(self.targets).look(run).going or not (first := to_undo(self.journal, saga, run)[:1]):
            return None
        child = catch_up(self.journal, self.targets, first[0])
        [result] = Foresight(self.journal, self.targets).rehearse([child], options)
        moves = any(step.undo and step.undo.applied for step in result.steps)
        nested = any(not step.finished for step, _ in runs_of(child))
        if moves or nested or child.active or options.on_conflict == "skip" or result.error is None:
            return None
        return run_judging.summed(run, [(child, result)], (), options.on_conflict)

    def _halt(self, saga: Saga, name: str, run: ChildRun) -> str:
        """Also the runs that it has started in turn. Returns why Airflow did not stop it."""
        journal, cause = self.journal, stopped_by(saga.id)
        journal.record(
            saga,
            Action.RUN_FENCED,
            {"step": name, "logical_date": run.logical_date},
            resource=run.key,
            outcome="fenced",
            only_if=lambda now: not notes(now, Action.RUN_FENCED, run),
        )
        for child in children(journal, saga, run):
            stop = Stop(cause, hold=False)
            if journal.record(child, Action.SAGA_STOPPED, stop, outcome="undo", only_if=lambda now: now.active):
                child = journal.load(child.id)
                cancel_queries(self.targets, child)
            self.halt_unfinished(child)
        try:
            return self._stop_in_airflow(saga, name, run)
        except RollbackError as error:
            self.targets.progress(f"The {run} is fenced, but could not be stopped. {error}")
            return error.message

    def _stop_in_airflow(self, saga: Saga, name: str, run: ChildRun) -> str:
        runs = control(self.targets)
        if not (before := runs.look(run)).going:
            return ""
        if not runs.stop(run):
            return "A worker cannot stop a run unless the step has an api_conn_id."
        tasks = Tasks(run, children(self.journal, saga, run))
        unended = {task.task_id for task in before.tasks if task.state not in FINISHED and tasks.loose(task.task_id)}
        # Airflow marks a queued task skipped, with no lock against its starting at that moment.
        queued = unended & {task.task_id for task in before.tasks if task.state == "queued"}
        after = runs.look(run)
        killed = queued | (unended & {task.task_id for task in after.tasks if task.state == "failed" or task.started})
        ran = dict.fromkeys(sorted(killed), False) | {task: sure for task, sure in tasks.ran(before).items() if sure}
        note(self.journal, saga, Action.RUN_STOPPED, name, run, killed=sorted(killed), ran=ran)
        return ""

    def _await_quiet(self, saga_id: str, run: ChildRun, why: str) -> None:
        runs, saga = control(self.targets), self.journal.load(saga_id)
        deadline, said = time.monotonic() + run.stop_timeout * runs.may_wait, False
        while writers := self._writers(saga, run, runs.look(run)):
            if time.monotonic() >= deadline:
                raise RollbackError(
                    Code.WRONG_STATE,
                    f"The {run} may still be writing, in {', '.join(writers)}, so it is not undone. "
                    f"Its sagas can commit nothing more. {why}".rstrip(),
                    f"Mark that run failed in Airflow, or let it end. Then run `airflow-rollback undo {saga.id}`.",
                )
            if not said:
                self.targets.progress(f"Waiting up to {run.stop_timeout:g} s for {', '.join(writers)}, of the {run}")
            said = True
            time.sleep(min(POLL, run.stop_timeout))
        for event in notes(saga, Action.RUN_STOPPED, run):
            if event.arguments["killed"] and (left := GRACE - (datetime.now(UTC) - event.time).total_seconds()) > 0:
                self.targets.progress(f"Waiting for Airflow to kill {', '.join(event.arguments['killed'])}")
                time.sleep(min(left, GRACE))

    def _writers(self, saga: Saga, run: ChildRun, sight: RunSight) -> list[str]:
        return Tasks(run, children(self.journal, saga, run)).writers(sight)

    def _roll_back(self, saga: Saga, run: ChildRun, options: UndoOptions) -> UndoOutcome:
        journal = self.journal
        for child in filter(unfinished, children(journal, saga, run)):
            catch_up(journal, self.targets, child, Limits(lock_timeout=run.stop_timeout) if child.in_doubt else None)
        queue = to_undo(journal, saga, run)
        cautions = list(dict.fromkeys(run_judging.cautions(journal, saga, queue)))
        if cautions and options.automatic:
            raise RollbackError(
                Code.WRONG_STATE,
                f"Only a person may undo the {run}: {'; '.join(cautions)}.",
                f"Look at those sagas. Then run `airflow-rollback undo {saga.id}`, or keep this one.",
            )
        undos: list[tuple[Saga, Result]] = []
        for child in queue:
            self.targets.progress(f"Undoing {title(child)}")
            result = self.undo_child(journal.load(child.id), replace(options, reason=f"the undo of saga {saga.id}"))
            undos.append((child, result))
            if not run_judging.lets_go(result, options.on_conflict):
                break
        return run_judging.summed(run, undos, [f"Take care: {text}." for text in cautions], options.on_conflict)

    def _confirmed(self, saga: Saga, run: ChildRun, outcome: UndoOutcome) -> UndoOutcome:
        sight = control(self.targets).look(run)
        left = [title(child) for child in children(self.journal, saga, run) if unfinished(child)]
        if left := left or self._writers(saga, run, sight):
            raise RollbackError(Code.UNCONFIRMED, f"Read again, the {run} still has {left[0]}.", "Undo again.")
        idle = f"The {run} is still {sight.state}, but its remaining tasks are fenced or read-only."
        return replace(
            outcome,
            notes=(*outcome.notes, *([idle] if sight.going else ())),
            remains=run_judging.remains(self.journal, saga, run, sight),
        )
