"""Sagas that one call runs from beginning to end, with no scheduler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from airflow_rollback_provider.core.approvals import plan_id
from airflow_rollback_provider.core.changes import Step
from airflow_rollback_provider.core.checks import Check
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, SagaSpec, State
from airflow_rollback_provider.service import proposal_text
from airflow_rollback_provider.service.approving import Approving
from airflow_rollback_provider.service.dry_run import try_step
from airflow_rollback_provider.service.gate import ApprovalNeeded
from airflow_rollback_provider.service.intents import Move
from airflow_rollback_provider.service.journal import new_id
from airflow_rollback_provider.service.results import Result, result_of

_INTERRUPTED = Problem(Code.TASK_FAILED.value, "The run was interrupted.", "Run it again.")


class Commanding(Approving):
    def run_steps(self, spec: SagaSpec, steps: Sequence[Step], checks: Sequence[Check] = ()) -> Result:
        """Run steps in order as one saga, and settle it."""
        return self._command(spec, steps, lambda saga: self._run_all(saga, steps, checks))

    def _run_all(self, saga: Saga, steps: Sequence[Step], checks: Sequence[Check] = ()) -> Result:
        for step in steps:
            self.run_step(saga.id, step)
        self.commit(saga.id, checks)
        return self.settle(saga.id)

    def _command(self, spec: SagaSpec, moves: Sequence[Move], work: Callable[[Saga], Result]) -> Result:
        """A sweep may settle the saga as soon as this process is gone, unless it waits for an approver."""
        spec = self.gate.resolved(replace(spec, origin={**spec.origin, "process": True}))
        proposed = self._proposed(spec, moves)
        if proposed and not proposed.active:
            return self.settle(proposed.id)
        saga_id = proposed.id if proposed else self.begin(spec).id if spec.key else new_id()
        return self._attend(spec, saga_id, moves, work)

    def _attend(self, spec: SagaSpec, saga_id: str, moves: Sequence[Move], work: Callable[[Saga], Result]) -> Result:
        with self.presence.attending(saga_id):
            saga = self.journal.begin(spec, saga_id)
            try:
                try:
                    self.review(saga.id, moves)
                    return work(saga)
                except ApprovalNeeded as needed:
                    approval = self.ask(saga.id, needed, moves)
                    fix = f"The {proposal_text.standing(approval)}. Once it is approved, give the same command again."
                    return result_of(self.saga(saga.id), replace(needed.problem, fix=fix))
            except RollbackError as error:
                return self.settle(saga.id, error.problem)
            except BaseException:
                self.settle(saga.id, _INTERRUPTED)
                raise

    def _proposed(self, spec: SagaSpec, moves: Sequence[Move]) -> Saga | None:
        """The saga in which this actor has put the very same plan before the approvers."""
        with suppress(RollbackError):  # a new saga meets the same error, and records it
            if not any(self.ledger.saga_ids(action=Action.APPROVAL_REQUESTED)):
                return None
            plan = plan_id([*map(self.gate.intent, moves)], {})
            for saga in map(self.saga, self.ledger.saga_ids(action=Action.APPROVAL_REQUESTED, resource=plan)):
                if saga.active and saga.spec == spec and saga.events[0].actor == self.journal.actor:
                    self.chase(saga.id)
                    return self.saga(saga.id)
        return None

    def _foresee(self, spec: SagaSpec, step: Step) -> Result:
        """A dry run. It keeps nothing, so it runs at every level, and the policy decides only how it would end."""
        return self._judged(spec, step, try_step(self._runner, step, spec))

    def _judged(self, spec: SagaSpec, step: Step, tried: Result) -> Result:
        saga = Saga.imagined(spec)
        try:
            vet = self.gate.vetting(saga, self.gate.admit(saga, [step]), step)
            for report in tried.steps:
                if vet and report.plan:
                    vet(report.plan)
        except ApprovalNeeded as needed:
            return replace(tried, error=tried.error or needed.problem, would_be=State.AWAITING_APPROVAL)
        except RollbackError as error:
            return replace(tried, error=tried.error or error.problem, would_be=State.REFUSED)
        return tried
