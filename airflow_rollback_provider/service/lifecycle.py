"""A saga from its beginning to its settling, in the calls that a front's tasks make."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from airflow_rollback_provider.backends.base import Unstageable
from airflow_rollback_provider.core.changes import Limits, Step
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.outside import OutsideStep
from airflow_rollback_provider.core.ports import Connections, Progress
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State, StepState, Stop
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.service.checking import Checker, failure_of
from airflow_rollback_provider.service.gate import ApprovalNeeded, Gate, Standing
from airflow_rollback_provider.service.in_place import run_in_place
from airflow_rollback_provider.service.intents import Move
from airflow_rollback_provider.service.journal import Journal, new_id, require_active
from airflow_rollback_provider.service.outside import OutsideRunner, Turn
from airflow_rollback_provider.service.policies import PolicyFile
from airflow_rollback_provider.service.presence import Presence
from airflow_rollback_provider.service.recovery import cancel_queries, catch_up, resolve_doubts
from airflow_rollback_provider.service.results import Result, result_of
from airflow_rollback_provider.service.run_undoing import RunUndoer
from airflow_rollback_provider.service.steps import StepRunner
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.service.undo_requests import undo_problem
from airflow_rollback_provider.service.undoing import Undoer, UndoOptions

_UNEXPLAINED = Problem(
    Code.TASK_FAILED.value, "The saga ended before it could commit.", "Read the logs of its tasks, and run it again."
)


class Lifecycle:
    """
    :param actor: who acts, for the receipts.
    :param tool: through which front.
    :param hide: masks known secrets in text that users wrote.
    :param lock_timeout: seconds to wait for a lock, where a step sets none.
    :param policy_file: its path; without one, every domain is at L3.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        actor: str,
        tool: str,
        connections: Connections | None = None,
        progress: Progress | None = None,
        hide: Callable[[str], str] = str,
        lock_timeout: float | None = None,
        policy_file: str = "",
    ) -> None:
        self.ledger = ledger
        progress = progress or (lambda _: None)
        self.presence = Presence(ledger, progress, lock_timeout)
        self.journal = Journal(ledger, actor, tool, hide, self.presence, PolicyFile(policy_file))
        self.targets = Targets(connections, progress, lock_timeout)
        self.gate = Gate(self.journal, self.targets)
        self._checker = Checker(self.targets)
        self._runner = StepRunner(self.journal, self.targets, self._checker)
        self._undoer = Undoer(self.journal, self.targets, RunUndoer(self.journal, self.targets, self._undo_stopped))
        self._outside = OutsideRunner(self._runner, self._undoer)

    def saga(self, saga_id: str) -> Saga:
        """As the ledger has it. No target is opened."""
        return self.journal.load(saga_id)

    def sagas(self, key: str | None = None) -> Iterator[Saga]:
        """Newest first; with `key`, only those begun under it."""
        return self.journal.sagas(key)

    def attended(self, saga: Saga) -> bool:
        """Whether a live process is running the saga, one of its steps or its undo."""
        return self.presence.attended(saga.id)

    def begin(self, spec: SagaSpec) -> Saga:
        """Begin a saga. Under a `key`, one that is running is joined and one that is held is resumed."""
        spec = self.gate.resolved(spec)
        if not spec.key:
            return self.journal.begin(spec, new_id())
        last = next(self.sagas(spec.key), None)
        if last and last.state.open and not last.active:
            last = catch_up(self.journal, self.targets, last)
            if last.state.unsettled:
                self.settle(last.id)
            self.journal.record(last, Action.SAGA_RESUMED, {}, only_if=lambda now: now.state is State.HELD)
            last = self.saga(last.id)
        if last and last.active:
            return last
        if last and last.state.open:
            raise RollbackError(
                Code.WRONG_STATE,
                f"The last try, saga {last.id}, is {last.state}: part of it is still in place.",
                f"Finish its undo (airflow-rollback undo {last.id}) or keep it, then run again.",
            )
        # Workers that race to follow the same saga must arrive at the same id; other ledgers must not.
        first = next(self.ledger.entries(limit=1), None)
        seed = f"{spec.key}\n{last.id if last else ''}\n{first.hash if first else new_id()}"
        return self.journal.begin(spec, "s" + hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:14])

    def validate(self, checks: Sequence[Check], dialect: str = "postgres") -> None:
        """Raise if one of a group's checks is broken, before any step has run."""
        self._checker.validate(checks, dialect)

    def run_step(self, saga_id: str, step: Step) -> StepState:
        """Apply a step once, and run its checks. A failure is recorded, and raised. `ApprovalNeeded` is only raised."""
        saga = self.saga(saga_id)
        step = replace(step, vet=self.gate.vetting(saga, self._admit(saga, step), step))
        with self.presence.attending(saga.id):
            try:
                return self._runner.run(saga, step)
            except Unstageable as unstageable:
                obstacle = unstageable
            return run_in_place(self._runner, self._outside, saga, step, obstacle)

    def enter(self, saga_id: str, step: OutsideStep) -> Turn:
        """Record what undoes a step that the caller is about to do itself."""
        saga = self.saga(saga_id)
        self._admit(saga, step)
        return self._outside.enter(saga.id, step)

    def finish_parked(self, saga_id: str, name: str, checks: Sequence[Check], limits: Limits) -> None:
        """Close and check a step that a front knows to have ended well, with no worker."""
        self._outside.finish_parked(saga_id, name, checks, limits)

    def pass_step(self, saga_id: str, name: str) -> None:
        """Record that a step only read."""

        def allowed(now: Saga) -> bool:
            known = now.steps.get(name)
            return require_active(now) and not (known and (known.plan or known.in_doubt))

        self.journal.record(self.saga(saga_id), Action.STEP_IDLE, {"step": name}, outcome="read only", only_if=allowed)

    def fail_step(self, saga_id: str, name: str, error: RollbackError) -> None:
        """Record that a front refused a step before it reached `run_step`."""
        self._runner.record_failure(self.saga(saga_id), name, error)

    def check(
        self,
        saga_id: str,
        checks: Sequence[Check] = (),
        partial: Sequence[tuple[Sequence[Check], Collection[str]]] = (),
    ) -> None:
        """Run a group's checks, or raise. Each of `partial` judges only the steps that it names."""
        saga = folded(self.saga(saga_id))
        results = self._checker.on_group(checks, saga.live)
        for own, names in partial:
            results += self._checker.on_group(own, [step for step in saga.live if step.name in names])
        if results:
            self._record_checks(saga, {"results": results}, failure_of(results))

    def pre_check(self, saga_id: str, checks: Sequence[Check]) -> None:
        """Run what must hold before a saga's first step, or raise. Each check names its own connection."""
        if results := self._checker.apart(checks):
            arguments = {"results": results, "phase": "before"}
            self._record_checks(self.saga(saga_id), arguments, failure_of(results, "pre-check"))

    def commit(
        self,
        saga_id: str,
        checks: Sequence[Check] = (),
        partial: Sequence[tuple[Sequence[Check], Collection[str]]] = (),
    ) -> Saga:
        """Run the group's checks and commit, or raise."""
        saga = self.saga(saga_id)
        if saga.state is State.COMMITTED:
            return saga
        _require_passed(saga)
        self.check(saga.id, checks, partial)
        self.journal.record(
            saga,
            Action.SAGA_SETTLED,
            {},
            outcome=State.COMMITTED,
            only_if=lambda now: now.state is not State.COMMITTED and _require_passed(now),
        )
        return self.saga(saga.id)

    def release(self, saga_id: str) -> None:
        """Have the tasks of a committed or kept saga do nothing when its run is next cleared."""

        def allowed(now: Saga) -> bool:
            if not now.accepted:
                raise RollbackError(
                    Code.WRONG_STATE, f"Saga {now.id} is {now.state}, so nothing may go on after it.", "Keep it first."
                )
            return not now.released

        self.journal.record(self.saga(saga_id), Action.SAGA_RELEASED, {}, only_if=allowed)

    def passed_over(self, saga_id: str) -> None:
        """A release is used up."""
        self.journal.record(self.saga(saga_id), Action.SAGA_PASSED_OVER, {}, only_if=lambda now: now.released)

    def stop(
        self, saga_id: str, cause: Problem | None = None, *, hold: bool | None = None, limits: Limits | None = None
    ) -> Saga:
        """Let no more steps commit, and decide whether the saga is undone or held.

        `cause` is a failure that the ledger has not seen; with the code `CHECK_FAILED` it counts as a failed check.
        """
        saga = self.saga(saga_id)
        if saga.active:
            stop = _decide(saga, cause)
            stop = stop if hold is None else replace(stop, hold=hold)
            outcome = "hold" if stop.hold else "undo"
            self.journal.record(saga, Action.SAGA_STOPPED, stop, outcome=outcome, only_if=lambda now: now.active)
            saga = self.saga(saga.id)
            cancel_queries(self.targets, saga)
        try:
            return resolve_doubts(self.journal, self.targets, saga, limits)
        except RollbackError as error:
            self.targets.progress(f"Cannot learn yet whether a step committed: {error}")
            return self.saga(saga.id)

    def unwind(self, saga_id: str, step: str | None = None, cause: Problem | None = None) -> Saga:
        """Stop a saga that has not committed. Unless it is to be held, undo `step` and every step after it."""
        saga = self.stop(saga_id, cause)
        if not saga.state.unsettled or saga.stop is None or saga.holds or saga.in_doubt:
            return saga
        if step is not None and not (step in saga.steps and saga.steps[step].plan):
            return saga
        options = UndoOptions(
            saga.spec.on_conflict, attempts=saga.spec.undo_attempts, reason="automatic", automatic=True
        )
        with self.presence.attending(saga.id):
            return self._undoer.unwind(saga, options, saga.steps[step].order if step else 0, once=True)

    def settle(self, saga_id: str, cause: Problem | None = None) -> Result:
        """Finish what is left, and give the saga its ending. Does nothing to one that has ended."""
        saga = self.unwind(saga_id, cause=cause)
        while saga.state.unsettled and saga.stop:
            ending = saga.ending()
            self.journal.record(
                saga,
                Action.SAGA_SETTLED,
                {},
                outcome=ending,
                only_if=lambda now, ending=ending: now.state.unsettled and now.ending() is ending,  # type: ignore[misc]
            )
            saga = self.saga(saga.id)
            with suppress(RollbackError):
                self.gate.standing(saga.spec)  # the breaker must see this ending before a saga beside it commits
        return result_of(saga, saga.cause)

    def _record_checks(self, saga: Saga, arguments: object, failure: RollbackError | None) -> None:
        self.journal.record(saga, Action.CHECKS_RAN, arguments, outcome="failed" if failure else "passed")
        if failure:
            raise failure

    def _admit(self, saga: Saga, move: Move) -> Standing:
        require_active(saga)
        try:
            return self.gate.admit(saga, [move])
        except ApprovalNeeded:
            raise
        except RollbackError as error:
            self._runner.record_failure(saga, move.name, error)
            raise

    def _undo_stopped(self, saga: Saga, options: UndoOptions) -> Result:
        if not saga.in_doubt:
            with self.presence.attending(saga.id):
                saga = self._undoer.unwind(saga, options)
        result = self.settle(saga.id)
        unknown = Problem(
            Code.OUTCOME_UNKNOWN.value,
            "It is not known whether a step committed, or it is still running.",
            "Undo again when the target answers and the step's task has ended.",
        )
        return replace(result, error=unknown if saga.in_doubt else undo_problem(result.steps))


def _require_passed(saga: Saga) -> bool:
    require_active(saga)
    if unfinished := [step.name for step in saga.steps.values() if not step.passed]:
        raise RollbackError(
            Code.WRONG_STATE,
            f"Saga {saga.id} cannot commit: the ledger does not show {', '.join(unfinished)} as applied and checked.",
            "Run those steps again; marking does not pass them. If they are no longer to run, undo the saga first.",
        )
    return True


def _decide(saga: Saga, outside: Problem | None) -> Stop:
    steps = [step for step in saga.steps.values() if not step.replaced_by]
    failures = [step.error for step in steps if step.error and not step.withdrawn]
    judged = [result for step in steps if step.plan or step.withdrawn for result in step.checks]
    failed_checks = [error.problem] if (error := failure_of([*judged, *saga.checks])) else []
    halt = next((each for each in (outside, *failures) if each and each.code == Code.HALTED), None)
    if halt and not failed_checks:
        return Stop(halt, hold=True)
    if outside and outside.code == Code.CHECK_FAILED:
        failed_checks.append(outside)
    elif not failures and not failed_checks:
        failures.append(outside or _UNEXPLAINED)
    hold_for_checks = bool(failed_checks) and saga.spec.on_check_failure != "rollback"
    hold_for_failures = bool(failures) and saga.spec.on_failure == "escalate"
    # An irreversible step that was refused a second try waits for a person, who cannot retry it once it is undone.
    irreversible = (step for step in steps if step.plan and step.plan.effect and step.plan.effect.reason)
    waits = any(step.error and step.error.code in {Code.WRONG_STATE, Code.APPROVAL_VOID} for step in irreversible)
    return Stop([*failed_checks, *failures][0], hold_for_checks or hold_for_failures or waits)
