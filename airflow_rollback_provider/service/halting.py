"""The stop switch. It repairs nothing: what it stops is held for its owner."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.halts import Halt, Scope, standing_halts
from airflow_rollback_provider.core.saga import Saga, SagaSpec, StepState
from airflow_rollback_provider.core.step_names import task_id_of
from airflow_rollback_provider.service import breaker
from airflow_rollback_provider.service.bulk import Bulk
from airflow_rollback_provider.service.survey import Survey


@dataclass(frozen=True)
class Noted:
    """`step` is empty where it is about the whole saga."""

    saga_id: str
    step: str
    what: str


@dataclass
class HaltReport:
    """
    :param stopped: what will not happen.
    :param happened: what is in place, and stays until someone undoes it.
    :param unstoppable: work outside our transactions, which goes on to its end, and what could not be learnt.
    """

    halt: Halt
    stopped: list[Noted] = field(default_factory=list)
    happened: list[Noted] = field(default_factory=list)
    unstoppable: list[Noted] = field(default_factory=list)


class Halting(Bulk):
    def halt(
        self, domain: str | None = None, saga_id: str | None = None, reason: str = "", *, db: str | None = None
    ) -> HaltReport:
        """Let no step start or commit: in a domain, in one saga, or by default anywhere. Undos still run."""
        scope = self._scope(domain, saga_id)

        def own(events: list[Event]) -> Halt | None:
            return next((halt for halt in standing_halts(events) if halt.scope.key == scope.key), None)

        arguments = dump(scope) | {"reason": self.journal.hide(reason)}
        self.journal.note(Action.HALT_SET, arguments, scope.domain or "", scope.key, only_if=lambda now: not own(now))
        halt = next((halt for halt in self.halts() if halt.scope.key == scope.key), None)
        if halt is None:
            raise RollbackError(Code.WRONG_STATE, "Someone lifted the halt as it was set.", "Halt again.")
        report = HaltReport(halt)
        self._supply(db)
        ids = dict.fromkeys([*Survey(self.ledger, datetime.now(UTC)).unsettled(), *filter(None, [scope.saga_id])])
        for saga in map(self.saga, ids):
            if scope.covers(saga.spec, saga.id):
                self._stop(saga, report)
        return report

    def unhalt(self, domain: str | None = None, saga_id: str | None = None, reason: str = "") -> list[Halt]:
        """Lift the halt that has exactly this scope. Returns those that still stand. Nothing resumes by itself."""
        scope = self._scope(domain, saga_id)

        def stands(events: list[Event]) -> bool:
            return any(halt.scope.key == scope.key for halt in standing_halts(events))

        arguments = {"reason": self.journal.hide(reason)}
        lifted = self.journal.note(Action.HALT_LIFTED, arguments, scope.domain or "", scope.key, only_if=stands)
        if (others := self.halts()) and not lifted:
            raise RollbackError(
                Code.WRONG_STATE,
                f"There is no halt of {scope}, but of {', '.join(str(halt.scope) for halt in others)}.",
                "Lift each with the flags that set it.",
            )
        return others

    def halts(self) -> list[Halt]:
        return self.gate.halts()

    def reset_breaker(self, domain: str, reason: str) -> bool:
        """Give a domain its level back, and count anew. Returns whether the breaker had tripped."""
        if not reason.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "Resetting a breaker needs a reason.", "Say why, with --reason.")
        rules = self.gate.standing(SagaSpec(self.journal.actor, domain)).rules
        if tripped := bool(breaker.tripped_by(self.journal, domain, rules.trip_after)):
            self.journal.note(Action.BREAKER_RESET, {"reason": self.journal.hide(reason)}, domain)
        return tripped

    def _scope(self, domain: str | None, saga_id: str | None) -> Scope:
        if (domain is not None and (saga_id is not None or not domain.strip())) or saga_id == "":
            raise RollbackError(Code.BAD_ARGUMENT, "A halt is of one domain, one saga or everything.", "Name one.")
        saga = self.saga(saga_id) if saga_id else None
        return Scope(None, saga.id, saga.spec.key) if saga else Scope(domain and domain.strip())

    def _stop(self, saga: Saga, report: HaltReport) -> None:
        """A step that passed the ledger just before the halt may still commit. Stopping the saga settles that."""
        was_active = saga.active
        if saga.awaited and all(step.passed for step in saga.steps.values()):
            report.stopped.append(Noted(saga.id, "", "waits for approval, and will not run while the halt stands"))
        elif was_active:
            saga = self.stop(saga.id, report.halt.error.problem, limits=Limits(lock_timeout=2))
        halted = saga.state.unsettled and (was_active or bool(saga.stop and saga.stop.cause.code == Code.HALTED))
        steps = folded(saga).steps
        for step in steps.values():
            if not step.replaced_by and not step.idle:
                for kind, what in _fates(saga, step, halted):
                    getattr(report, kind).append(Noted(saga.id, step.name, what))
        if halted and not saga.active:
            waiting = [name for name in saga.spec.origin.get("steps", ()) if name not in {*map(task_id_of, steps)}]
            report.stopped += [Noted(saga.id, name, "will not start") for name in waiting]
            report.stopped.append(Noted(saga.id, "", "will not commit"))


def _fates(saga: Saga, step: StepState, halted: bool) -> Iterator[tuple[str, str]]:
    plan = step.plan
    if step.open:
        yield "unstoppable", "works outside our transaction, and goes on to its end; what it writes is recorded"
    elif step.in_doubt:
        yield "unstoppable", "may have committed just before the halt; its database did not say"
    elif plan is None:
        yield from [("stopped", "will not commit")] * (halted and not step.error)
    elif step.live:
        what = f"{plan.rows:,} rows of {', '.join(plan.labels)} changed" if plan.labels else "it has run"
        if plan.batch and not step.finished:
            done = sum(part.batch_of == step.name and not part.only_marks_ranges for part in saga.applied)
            what += f", in {done:,} of {plan.batch.count:,} batches"
            yield from [("stopped", f"the other {plan.batch.count - done:,} batches will not run")] * halted
        elif not step.finished and not step.error and not step.closing:
            yield "unstoppable", "has started a statement that runs outside a transaction"
        yield "happened", what
