"""Runs a step whose work happens outside our transaction: record, let it work, account for it, check it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from airflow_rollback_provider.backends.base import ABORTED
from airflow_rollback_provider.core.changes import Limits, SqlChange, Target
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.outside import Closing, Ending, Opening, OutsideStep, Protected, Report, Window
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.policy import Consequence
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.effects.processes import Custody
from airflow_rollback_provider.service.closing import abandoned, close, opening_key, patiently, recover
from airflow_rollback_provider.service.gate import ApprovalNeeded
from airflow_rollback_provider.service.journal import require_active
from airflow_rollback_provider.service.lineage import refuse_overlap
from airflow_rollback_provider.service.redaction import Secrets, why_unrecordable
from airflow_rollback_provider.service.steps import StepRunner
from airflow_rollback_provider.service.undoing import Undoer, UndoOptions

KEY_VARIABLE = "ROLLBACK_IDEMPOTENCY_KEY"


def idempotency_key(saga_id: str, name: str) -> str:
    """The same in every try of a step, and in no other step or saga."""
    return f"{saga_id}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


@dataclass
class Turn:
    """A worker's hold on a step. It ends with one call of `finish`, `fail` or `park`.

    :param done: how the step finished in an earlier try. The work must then not be done again.
    :param jobs: the warehouse's ids for the work, for the receipt.
    :param report: what the tool said of its run. With a failed check in it, the next try runs the tool again.
    """

    runner: OutsideRunner
    saga_id: str
    step: OutsideStep
    name: str
    done: Closing | None = None
    held: ExitStack = field(default_factory=ExitStack)
    custody: Custody | None = None
    jobs: tuple[str, ...] = ()
    report: Report | None = None

    @property
    def idempotency_key(self) -> str:
        return idempotency_key(self.saga_id, self.step.name)

    def finish(self, result: Any = None, skips: Any = None) -> StepState:
        """Raises if the step went beyond its slices, or fails its checks."""
        with self.held:
            if why := why_unrecordable(result, self.runner.journal.hide):
                self.runner.targets.progress(f"What {self.name} returned {why}, so the ledger does not keep it")
            self._close(Closing(Ending.DONE, None if why else result, skips))
            return self.runner.judge(self.saga_id, self.name, self.step.checks)

    def fail(self, ending: Ending = Ending.FAILED) -> None:
        with self.held:
            self._close(Closing(ending))

    def park(self, *, may_end: bool = False) -> None:
        """The work goes on elsewhere, and this worker leaves. With `may_end`, no worker need come back to it."""
        with self.held:
            self._end_custody(kill=False)
            journal = self.runner.journal
            journal.record(journal.load(self.saga_id), Action.STEP_PARKED, {"step": self.name, "may_end": may_end})

    def _close(self, closing: Closing) -> None:
        self._end_custody(kill=closing.ending != Ending.DONE)
        closing = replace(closing, jobs=self.jobs, report=self.report)
        close(self.runner.journal, self.runner.targets, self.saga_id, self.name, closing, self.step.limits)

    def _end_custody(self, *, kill: bool) -> None:
        custody, self.custody = self.custody, None
        if custody:
            custody.end(kill=kill)


class OutsideRunner:
    def __init__(self, steps: StepRunner, undoer: Undoer) -> None:
        self.journal, self.targets, self._checker = steps.journal, steps.targets, steps.checker
        self._steps = steps
        self._undoer = undoer

    def enter(self, saga_id: str, step: OutsideStep) -> Turn:
        """The caller may do the work once this returns. A refusal is recorded, and raised."""
        turn = Turn(self, saga_id, step, step.name)
        with ExitStack() as held:
            held.enter_context(self.journal.presence.attending(saga_id))
            known = self.journal.load(saga_id).current(step.name)
            if known and known.open and not known.parked:
                recover(self.journal, self.targets, saga_id, known.name, step.limits)
            lock = held.enter_context(self.journal.presence.alone(saga_id, step.name, step.limits.lock_timeout))
            try:
                environment = self._prepare(turn)
            except ApprovalNeeded:
                raise
            except RollbackError as error:
                self._steps.record_failure(self.journal.load(saga_id), turn.name, error)
                raise
            if not turn.done:
                turn.custody = Custody(step.token, {**environment, KEY_VARIABLE: turn.idempotency_key}, lock.fileno())
            turn.held = held.pop_all()
        return turn

    def finish_parked(self, saga_id: str, name: str, checks: Sequence[Check], limits: Limits) -> None:
        """For a step that ended well without coming back to a worker."""
        with self.journal.presence.alone(saga_id, name):
            saga = self.journal.load(saga_id)
            step = saga.current(name)
            if step and step.parked and _may_end(saga, step.name):
                step = close(self.journal, self.targets, saga_id, step.name, Closing(Ending.DONE), limits)
            if step and step.finished and not step.checked:
                self.judge(saga_id, step.name, checks)

    def judge(self, saga_id: str, name: str, checks: Sequence[Check]) -> StepState:
        saga = self.journal.load(saga_id)
        step = saga.steps[name]
        if step.error:
            raise RollbackError(Code(step.error.code), step.error.message, step.error.fix)
        require_active(saga)
        own = step.closing.checks if step.closing else ()
        if step.target and step.plan and (checks or step.checks):
            with self.targets.reopen(step) as backend:
                target = Target(conn_id=step.target.conn_id)
                results = self._checker.on_step(checks, target, backend.reading, step.plan.slices)
            self._steps.record_checks(saga, name, "after", [*own, *results])
        elif checks or step.checks:
            self._steps.record_checks(saga, name, "after", [*own, *self._checker.apart(checks)])
        return self.journal.load(saga_id).steps[name]

    def _prepare(self, turn: Turn) -> dict[str, str]:
        """Returns the variables that the work is to run with."""
        step, saga = turn.step, self.journal.load(turn.saga_id)
        require_active(saga)
        known = saga.current(step.name)
        turn.name = known.name if known else step.name
        if known and known.opening and known.parked and known.opening.token == step.token:
            return self._take_up(saga, known, known.opening)
        if known and known.open:
            known = close(self.journal, self.targets, saga.id, known.name, abandoned(known))
        if known and known.closing and known.finished and not any(result.blocks for result in known.closing.checks):
            if known.opening and known.opening.digest != step.digest:
                _not_again(saga, step, "has already run, with other arguments")
            turn.done = known.closing
            return {}
        if not isinstance(step.work, Protected):
            self._open_effect(saga, step, known)
            return {}
        replaces = None
        if known and known.plan:
            if step.work.rebuilds and known.objections:
                _not_again(saga, step, f"has a try that only a person may undo ({known.objections[0]})")
            self._take_back(saga.id, known)
            turn.name, replaces = f"{step.name}#{int(known.name.partition('#')[2] or 1) + 1}", known.name
        work = step.work
        return patiently(
            self.journal, self.targets, lambda: self._open_window(turn, work, replaces), step.limits.lock_timeout
        )

    def _take_up(self, saga: Saga, known: StepState, opening: Opening) -> dict[str, str]:
        environment = {}
        if opening.window:
            with self.targets.reopen(known) as backend:
                environment = backend.environment(opening.window)
        self._record_opened(saga, known.name, opening)
        return environment

    def _take_back(self, saga_id: str, earlier: StepState) -> None:
        """Undo what a failed try wrote, so that two tries have the effect of one, unless only a person may."""
        if earlier.objections or earlier.undone:
            return
        saga = self.journal.load(saga_id)
        options = UndoOptions(attempts=saga.spec.undo_attempts, reason="before the next try")
        outcome = self._undoer.undo_step(saga, earlier.name, options).last_undo
        if outcome and outcome.problem:
            problem = outcome.problem
            message = f"What the last try of {earlier.name} wrote must be undone first, and was not. {problem.message}"
            raise RollbackError(Code(problem.code), message, problem.fix)

    def _open_window(self, turn: Turn, work: Protected, replaces: str | None) -> dict[str, str]:
        step, saga = turn.step, self.journal.load(turn.saga_id)
        change = dump({"writes": work.writes, "sole_writer": work.sole_writer, "triggers": work.triggers})
        secrets = Secrets(change, self.journal.hide)
        source = self.targets.resolve(work.target)
        with self.targets.open(source, step.limits) as backend:
            self._checker.validate([*step.pre_checks, *step.checks], backend.dialect)
            if work.rebuilds and (work.triggers or any(piece.where or piece.volatile for piece in work.writes)):
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"{step.name} rebuilds its tables, so they are compared whole.",
                    "Leave out triggers=True, and each slice's where and volatile.",
                )
            slices = () if work.rebuilds else backend.survey(SqlChange("SELECT 1", work.writes))
            if any(table.where and secrets.text(table.where) != table.where for table in slices):
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    f"A slice of {step.name} seems to hold a credential, which the ledger must not.",
                    "Name the slice by other columns.",
                )
            target = self.targets.register(backend, source, work.target)
            state = self._steps.intend(
                saga, turn.name, target, _request("window", secrets.data(change), step), replaces
            )
            results = self._checker.on_step(step.pre_checks, work.target, backend.reading, slices)
            self._steps.record_checks(saga, turn.name, "before", results)
            windows: list[Window] = []

            def opened(window: Window) -> None:
                if saga.spec.on_overlap == "refuse":
                    refuse_overlap(self.journal, saga, target, UndoPlan(window.tables))
                if any(secrets.text(text) != text for text in window.definitions):
                    raise RollbackError(
                        Code.NOT_UNDOABLE,
                        f"A definition that the undo of {step.name} would restore seems to hold a credential, which "
                        "the ledger must not. The task was not run.",
                        "Take the credential out of that view, default or comment.",
                    )
                windows.append(window := replace(window, definitions=()))
                opening = Opening(step.token, step.digest, step.reaches_out, window, doubts=tuple(work.doubts))
                self._record_opened(saga, turn.name, opening)

            key = opening_key(saga, state)
            if backend.open_window(work, (saga.id, turn.name), step.token, key, opened) == ABORTED or not windows:
                raise RollbackError(Code.LOCKED, f"Another process was recovering {step.name}.", "Try again.")
            return backend.environment(windows[-1])

    def _open_effect(self, saga: Saga, step: OutsideStep, known: StepState | None) -> None:
        """The first capture stands through every try: a later one would see what an earlier try did."""
        assert not isinstance(step.work, Protected)
        if unplaced := [check.name for check in (*step.pre_checks, *step.checks) if not check.conn_id]:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{step.name} has no table for its check {unplaced[0]}.", "Give it a conn_id."
            )
        self._checker.validate([*step.pre_checks, *step.checks], "postgres")
        if known and known.opening and known.opening.effect:
            effect = known.opening.effect
            if known.opening.digest != step.digest and not (effect.reason and known.cleared):
                _not_again(saga, step, "was tried with other arguments", may_clear=bool(effect.reason))
            if effect.reason and known.outcome_unknown and not known.cleared:
                _not_again(
                    saga, step, "is irreversible, and it is not known whether its last try took effect", may_clear=True
                )
        else:
            self._steps.record_checks(saga, step.name, "before", self._checker.apart(step.pre_checks))
            effect = step.work(idempotency_key(saga.id, step.name))
            if effect.reason and not saga.grant_for(step.name):
                raise ApprovalNeeded(
                    replace(step, consequences=[Consequence.IRREVERSIBLE]), f"{step.name} is irreversible"
                )
            if why := why_unrecordable(effect.values, self.journal.hide):
                raise RollbackError(
                    Code.NOT_UNDOABLE,
                    f"What the undo of {step.name} would be given {why}, so the step was not run.",
                    "Have capture return small JSON data with no secret, such as an id or the path of a copy.",
                )
            change = {"reason": effect.reason} if effect.reason else {}
            kind = effect.kind or ("irreversible" if change else "python")
            self._steps.intend(saga, step.name, None, _request(kind, change, step))
        self._record_opened(saga, step.name, Opening(step.token, step.digest, step.reaches_out, effect=effect))

    def _record_opened(self, saga: Saga, name: str, opening: Opening) -> None:
        self.journal.record(saga, Action.STEP_OPENED, {"step": name, "opening": opening}, only_if=require_active)


def _may_end(saga: Saga, name: str) -> bool:
    """Otherwise a front can have seen it succeed only because a person marked it, while its work goes on."""
    parkings = (event.arguments for event in reversed(saga.events) if event.action == Action.STEP_PARKED)
    return bool(next(parking["may_end"] for parking in parkings if parking["step"] == name))


def _request(kind: str, change: dict[str, Any], step: OutsideStep) -> dict[str, Any]:
    change = step.asked | change
    request = {"kind": kind, "change": change, "digest": step.digest, "checks": [check.name for check in step.checks]}
    return request | {
        name: dump(list(known)) for name in ("reads", "downstream", "consequences") if (known := getattr(step, name))
    }


def _not_again(saga: Saga, step: OutsideStep, why: str, *, may_clear: bool = False) -> NoReturn:
    then = "keep or undo the saga, or clear the task" if may_clear else "keep or undo the saga, and run it anew"
    raise RollbackError(
        Code.WRONG_STATE,
        f"Step {step.name} of saga {saga.id} {why}, so it is not run again.",
        f"Look at what it did (airflow-rollback show {saga.id}). Then {then}.",
    )
