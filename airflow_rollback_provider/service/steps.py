"""Runs one step: intent, change, receipt, checks."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import ABORTED, Backend, Occupied, Unstageable
from airflow_rollback_provider.core.changes import Backfill, BatchPart, Change, Step
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.migrations import Migration, MigrationPart, Mode
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import Saga, StepState, TargetRef
from airflow_rollback_provider.service import batching
from airflow_rollback_provider.service.checking import Checker, failure_of
from airflow_rollback_provider.service.closing import patiently
from airflow_rollback_provider.service.gate import ApprovalNeeded
from airflow_rollback_provider.service.journal import Journal, new_id, require_active
from airflow_rollback_provider.service.lineage import refuse_overlap
from airflow_rollback_provider.service.receipts import record_applied, with_jobs
from airflow_rollback_provider.service.redaction import Secrets
from airflow_rollback_provider.service.rehearsing import split_with_probe
from airflow_rollback_provider.service.targets import Targets


class _Withdrawn(RollbackError):
    """The change ran and failed its checks before it was committed."""


@dataclass(frozen=True)
class StepRunner:
    journal: Journal
    targets: Targets
    checker: Checker

    def run(self, saga: Saga, step: Step) -> StepState:
        """A migration whose statements cannot share a transaction is a step for each part. The last has its name."""
        require_active(saga)
        try:
            self._require_same_way(saga, step)
            resumed = _applied(saga, step.name, f"{step.name}#1")
            *earlier, last = self.parts(step, resumed=resumed)
        except RollbackError as error:
            self.record_failure(saga, step.name, error)
            raise
        for part in earlier:
            self._run_when_free(saga.id, part)
        state = self._run_when_free(saga.id, last)
        if step.batch is None:
            return state
        for part in batching.later_parts(self.journal, self.targets.progress, saga.id, step):
            self._run_when_free(saga.id, part)
        return folded(self.journal.load(saga.id)).steps[step.name]

    def _require_same_way(self, saga: Saga, step: Step) -> None:
        """What has run in batches must not run again in one piece, nor the other way round."""
        for known in filter(None, map(saga.steps.get, (step.name, f"{step.name}#0"))):
            if (known.plan or known.in_doubt) and bool(known.batch_of) != (step.batch is not None):
                raise _not_the_same(saga, step.name)

    def _run_when_free(self, saga_id: str, step: Step) -> StepState:
        def work() -> StepState:
            return self._run(self.journal.load(saga_id), step)

        try:
            return patiently(self.journal, self.targets, work, step.limits.lock_timeout)
        except Occupied as error:
            self.record_failure(self.journal.load(saga_id), step.name, error)
            raise

    def parts(self, step: Step, *, resumed: bool = False) -> list[Step]:
        if step.batch is not None:
            first = batching.first_part(step)
            self.checker.validate(step.checks, backend_for(self.targets.resolve(step.target).engine).dialect)
            return [first]
        if not isinstance(step.change, Migration):
            return [step]
        source = self.targets.resolve(step.target)
        dialect = backend_for(source.engine).dialect
        self.checker.validate(step.checks, dialect)
        probes, parts = split_with_probe(step.change, dialect)
        if probes and not resumed:
            with self.targets.open(source, step.limits) as backend:
                (tried,) = backend.try_out(probes, lambda _: None)
                if problem := tried.error or tried.given_error:
                    raise RollbackError(Code(problem.code), problem.message, problem.fix)
        return [
            replace(
                step,
                name=step.name if number == len(parts) else f"{step.name}#{number}",
                change=part,
                pre_checks=step.pre_checks if number == 1 else (),
                checks=step.checks if number == len(parts) else (),
                asked=step.change,
            )
            for number, part in enumerate(parts, 1)
        ]

    def _run(self, saga: Saga, step: Step) -> StepState:
        require_active(saga)
        try:
            source = self.targets.resolve(step.target)
            with self.targets.open(source, step.limits) as backend:
                self.checker.validate([*step.pre_checks, *step.checks], backend.dialect)
                backend.enlist(saga.id)
                if step.listener:
                    backend.listen(step.listener)
                request = self.describe(step)
                known = saga.steps.get(step.name)
                if known and known.opening:
                    backend.survey(change_of(step))  # which raises `Unstageable` again, unless the step has changed
                    raise _not_the_same(saga, step.name)
                elsewhere = bool(known and known.target and self.targets.mismatch(backend, source, known.target))
                if known and known.in_doubt:
                    _require_same(saga, known, request, elsewhere)
                    if (attempt := backend.marker(saga.apply_key(known))) in known.prepared:
                        record_applied(self.journal, saga, known, str(attempt))
                        known = self.journal.load(saga.id).steps[step.name]
                if known and known.plan:
                    _require_same(saga, known, request, elsewhere)
                    checked = False
                else:
                    self.record_checks(saga, step.name, "before", self.pre_checks(step, backend))
                    checked = self._apply(saga, step, backend, self.targets.register(backend, source, step.target))
                state = self.journal.load(saga.id).steps[step.name]
                assert state.plan is not None
                if not state.finished:
                    assert isinstance(step.change, MigrationPart)
                    expects = backend.finish(step.change, state.plan, saga.undo_key(replace(state, undos=[])))
                    arguments = {"step": step.name, "expects": expects, **with_jobs(backend.jobs())}
                    self.journal.record(saga, Action.STEP_FINISHED, arguments, outcome="finished")
                if not checked and (step.checks or state.checks):
                    plan = folded(self.journal.load(saga.id)).steps[step.name].plan if step.checks else state.plan
                    assert plan is not None
                    results = self.checker.on_step(step.checks, step.target, backend.reading, plan.slices)
                    self.record_checks(saga, step.name, "after", results)
        except (Occupied, Unstageable, ApprovalNeeded):
            raise
        except RollbackError as error:
            error.message = self._secrets(step).text(error.message)
            if isinstance(step.change, BatchPart) and error.code is not Code.CHECK_FAILED:
                error.message = batching.in_batch(step.change, error.message)
            self.record_failure(saga, step.name, error)
            raise
        return self.journal.load(saga.id).steps[step.name]

    def intend(
        self, saga: Saga, name: str, target: TargetRef | None, request: dict[str, Any], replaces: str | None = None
    ) -> StepState:
        self.journal.record(
            saga,
            Action.STEP_INTENDED,
            {"step": name, "target": target, "request": request, **({"replaces": replaces} if replaces else {})},
            resource=target.location if target else "",
            only_if=lambda now: require_active(now) and not _applied(now, name),
        )
        return self.journal.load(saga.id).steps[name]

    def record_prepared(self, saga: Saga, name: str, attempt: str, plan: UndoPlan) -> None:
        """The last thing before the commit. It fails once the saga has stopped, which fences a late worker."""

        def allowed(now: Saga) -> bool:
            known = now.steps[name]
            if known.replaced_by or (known.batch_of and not plan.batch):
                raise _not_the_same(saga, name)
            return require_active(now)

        self.journal.record(
            saga,
            Action.STEP_PREPARED,
            {"step": name, "attempt": attempt, "plan": plan},
            resource=", ".join(plan.labels),
            outcome=f"{plan.rows} rows saved",
            only_if=allowed,
        )

    def record_failure(self, saga: Saga, name: str, error: RollbackError) -> None:
        problem = replace(error.problem, message=self.journal.hide(error.message))
        self.journal.record(
            saga,
            Action.STEP_FAILED,
            {"step": name, "problem": problem, "withdrawn": isinstance(error, _Withdrawn)},
            outcome=problem.code,
            only_if=lambda now: now.active and not (name in now.steps and now.steps[name].finished),
        )

    def pre_checks(self, step: Step, backend: Backend) -> list[CheckResult]:
        slices = backend.survey(change_of(step))
        return self.checker.on_step(step.pre_checks, step.target, backend.reading, slices)

    def _apply(self, saga: Saga, step: Step, backend: Backend, target: TargetRef) -> bool:
        """Returns whether the step's checks have run."""
        if isinstance(step.change, BatchPart) and not step.change.number:
            # From here on the saga has a step that only the last batch can pass.
            self.journal.record(
                saga,
                Action.STEP_INTENDED,
                {"step": step.change.step, "target": target, "request": self.describe(step)},
                resource=target.location,
                only_if=lambda now: require_active(now) and not _applied(now, step.name, step.name.removesuffix("#0")),
            )
        unbatched = saga.steps.get(f"{step.name}#0") if step.batch is None else None
        state = self.intend(saga, step.name, target, self.describe(step), unbatched.name if unbatched else None)
        attempt = new_id()
        at_once = not isinstance(step.change, MigrationPart) or step.change.mode is Mode.TRANSACTION
        check_first = saga.spec.on_check_failure == "rollback" and bool(step.checks) and at_once and not step.batch

        def sealed(plan: UndoPlan) -> None:
            if saga.spec.on_overlap == "refuse":
                refuse_overlap(self.journal, saga, target, plan)
            if step.vet:
                step.vet(plan)
            if check_first:
                results = self.checker.on_step(step.checks, step.target, backend.inspecting, plan.slices)
                if backend.inspected_all():  # or else they run again, once it has committed
                    self.record_checks(saga, step.name, "after", results, _Withdrawn)
            self.record_prepared(saga, step.name, attempt, self._secrets(step).plan(plan))

        winner = backend.apply(change_of(step), saga.apply_key(state), attempt, sealed)
        if winner == ABORTED:
            raise RollbackError(
                Code.WRONG_STATE,
                f"Saga {saga.id} was stopped while step {step.name} ran, so the step changed nothing.",
                "Run it again from its beginning.",
            )
        record_applied(self.journal, saga, state, winner, backend.jobs() if winner == attempt else ())
        return check_first and winner == attempt and backend.inspected_all()

    def record_checks(
        self, saga: Saga, name: str, phase: str, results: list[CheckResult], kind: type[RollbackError] = RollbackError
    ) -> None:
        if not results and phase == "before":
            return
        failure = failure_of(results, "pre-check" if phase == "before" else "check")
        arguments = {"step": name, "phase": phase, "results": results}
        self.journal.record(saga, Action.CHECKS_RAN, arguments, outcome="failed" if failure else "passed")
        if failure:
            raise kind(failure.code, failure.message, failure.fix)

    def _secrets(self, step: Step) -> Secrets:
        return Secrets(dump(step.asked or step.change), self.journal.hide)

    def describe(self, step: Step) -> dict[str, Any]:
        asked = step.asked or step.change
        change = self._secrets(step).data(dump(asked))
        part = step.change if isinstance(step.change, BatchPart) else None
        same = [change, part.batch.by] if part else change
        request = {
            "kind": "migration"
            if isinstance(asked, Migration)
            else "backfill"
            if isinstance(asked, Backfill)
            else "sql",
            "change": {} if part and part.number and step.name != part.step else change,
            "digest": hashlib.sha256(json.dumps(same, sort_keys=True).encode()).hexdigest(),
            "checks": [check.name for check in step.checks],
            **({"consequences": list(step.consequences)} if step.consequences else {}),
        }
        return request | {"batch_of": part.step, "batch": dump(part.batch)} if part else request


def _applied(saga: Saga, *names: str) -> bool:
    return any(name in saga.steps and saga.steps[name].plan for name in names)


def change_of(step: Step) -> Change:
    assert not isinstance(step.change, Migration)
    return step.change


def _require_same(saga: Saga, known: StepState, request: dict[str, Any], elsewhere: bool) -> None:
    if known.request["digest"] != request["digest"] or elsewhere:
        raise _not_the_same(saga, known.batch_of or known.name)


def _not_the_same(saga: Saga, name: str) -> RollbackError:
    return RollbackError(
        Code.WRONG_STATE,
        f"Step {name} of saga {saga.id} has already run, with other SQL, parameters, batches or database.",
        f"Undo or keep that saga first (airflow-rollback show {saga.id}), then run it again from its beginning.",
    )
