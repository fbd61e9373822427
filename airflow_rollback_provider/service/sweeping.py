"""Upkeep from outside the runs: ends abandoned sagas, pages, warns of expiry, and prunes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Protocol

from airflow_rollback_provider.core.approvals import Verdict
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.downstream import Refresh
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError, unexpected
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service import notices, retention
from airflow_rollback_provider.service.approving import is_unused
from airflow_rollback_provider.service.dispatch import LEASE, Delivery, Dispatch, is_news, last_event
from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE
from airflow_rollback_provider.service.paging import Paging
from airflow_rollback_provider.service.refreshing import Refresher
from airflow_rollback_provider.service.survey import Survey

DELETED = "deleted"
_ENDED = {"failed": "failed or timed out", "success": "ended as a success", DELETED: "was deleted"}
_PUT_OFF = Problem(
    Code.UNDELIVERED.value,
    "Its route has been failing, and is tried again within the hour.",
    "Mend that route, then run `airflow-rollback sweep`.",
)


class Runs(Protocol):
    def state(self, dag_id: str, run_id: str) -> str:
        """Airflow's state for a DAG run, or `DELETED`. Raises a `RollbackError` if it cannot be learnt."""


def run_has_ended(state: str) -> bool:
    return state in _ENDED


def _cut_off(saga: Saga) -> Event | None:
    """The last undo, if it got as far as its commit or its function, and the ledger has not heard of it since."""
    last = last_event(saga, Action.UNDO_PREPARED, Action.UNDO_APPLIED, Action.UNDO_FAILED)
    return last if last and last.action == Action.UNDO_PREPARED else None


@dataclass(frozen=True)
class Abandoned:
    """`state` is how it ended; `None` in a dry run."""

    saga_id: str
    why: str
    state: State | None = None


@dataclass
class SweepReport:
    """What a sweep did, or in a dry run would do.

    :param running: the unsettled sagas that were left, each with the reason.
    :param waiting: the sagas that need a person, and whether each is acknowledged.
    :param failed: the sagas on which some of the work could not be done.
    :param refreshed: the asset events for undos. One that could not be sent is no failure of the sweep.
    """

    settled: list[Abandoned] = field(default_factory=list)
    running: dict[str, str] = field(default_factory=dict)
    escalations: list[Delivery] = field(default_factory=list)
    reminders: list[Delivery] = field(default_factory=list)
    warnings: list[Delivery] = field(default_factory=list)
    waiting: dict[str, bool] = field(default_factory=dict)
    pruned: list[str] = field(default_factory=list)
    failed: dict[str, Problem] = field(default_factory=dict)
    refreshed: list[Refresh] = field(default_factory=list)

    @property
    def deliveries(self) -> list[Delivery]:
        return [*self.escalations, *self.reminders, *self.warnings]

    @property
    def problems(self) -> list[Problem]:
        return [*self.failed.values(), *(delivery.problem for delivery in self.deliveries if delivery.problem)]


class Sweep:
    """One pass. Its parts may run in separate processes, and beside another pass.

    :param remind_after: `None` sends no reminders.
    :param warn_before: `None` sends no warnings of expiry.
    :param patient: try a route that keeps failing only hourly.
    """

    def __init__(
        self,
        service: Paging,
        runs: Runs,
        *,
        remind_after: timedelta | None,
        warn_before: timedelta | None,
        dry_run: bool = False,
        patient: bool = False,
        now: datetime | None = None,
    ) -> None:
        self.report = SweepReport()
        self._service = service
        self._runs = runs
        self._remind_after = remind_after
        self._warn_before = warn_before
        self._dry_run = dry_run
        self._patient = patient
        self._fixed_now = now
        self._silent: set[frozenset[str]] = set()

    def everything(self) -> SweepReport:
        """Pages go first, since an undo may wait for a lock."""
        self.page()
        for saga_id in self.abandoned():
            self.settle(saga_id)
        self.refresh()
        self.expire()
        return self.report

    def abandoned(self) -> list[str]:
        """Newest first, which is the order in which to undo them."""
        found = []
        for saga in self._loaded(Survey(self._service.ledger, self._now).unsettled()):
            with self._apart(saga.id):
                found += [saga.id] if self._why_abandoned(saga) else []
        return found

    def settle(self, saga_id: str) -> None:
        """End a saga and tell its owner, if it is abandoned at this moment."""
        service = self._service
        with self._apart(saga_id):
            if not self._dry_run and (later := self._settle_later_ones(service.saga(saga_id))):
                self.report.running[saga_id] = f"the later saga {later}, which built on it, is being settled first"
                return
            saga = service.saga(saga_id)
            if not (why := self._why_abandoned(saga)):
                return
            if self._dry_run:
                self.report.settled.append(Abandoned(saga.id, why))
                return
            # The saga was read before its run's state. An entry since is another sweeper's, or a cleared run's.
            if not service.journal.record(
                saga, Action.SAGA_ABANDONED, {"why": why}, only_if=lambda now: now.events[-1] == saga.events[-1]
            ):
                self.report.running[saga.id] = "another process has just taken it up"
                return
            service.targets.progress(f"Settling saga {saga.id}: {why}")
            cause = Problem(Code.ABANDONED.value, f"The saga was abandoned: {why}.", "Read the logs, and run it again.")
            result = service.settle(saga.id, cause)
            self.report.settled.append(Abandoned(saga.id, why, result.state))
            self._escalate(service.saga(saga.id))

    def page(self) -> None:
        """Send the escalations that were never sent or never delivered, then the reminders that are due."""
        paged, survey = [], Survey(self._service.ledger, self._now)
        for saga in self._loaded(survey.unsettled()):
            with self._apart(saga.id):
                self._chase(saga)
        for saga in self._loaded(reversed(survey.troubled())):
            with self._apart(saga.id):
                # A saga is undo_incomplete between the undos of its steps.
                if (saga.state.needs_person or _cut_off(saga)) and self._service.attended(saga):
                    continue
                if _cut_off(saga) and not self._dry_run:
                    with self._apart(saga.id):
                        saga = self._account_for_undo(saga)
                # An open step keeps other sagas off its tables until someone accounts for it.
                unsure = saga.in_doubt or (is_news(saga, self._now) and not Dispatch.of(saga).rounds)
                paged.append(self._escalate(self._caught_up(saga) if unsure else saga))
        due = {saga.id for notice in self._roundups(paged) for saga in notice.sagas}
        paged = [self._caught_up(saga) if saga.id in due else saga for saga in paged]
        self.report.waiting = {saga.id: bool(Dispatch.of(saga).ack) for saga in paged if saga.state.needs_person}
        self._send(self._roundups(paged), self.report.reminders)
        for saga_id in self.report.waiting:
            with self._apart(saga_id):
                saga = self._service.saga(saga_id)
                self.report.escalations += self._service.pass_on(saga, self._now, dry_run=self._dry_run)

    def refresh(self) -> None:
        """Send the asset events that whoever undid a saga could not."""
        service = self._service
        if service.assets is not None and service.asset_events:
            refresher = Refresher(service.journal, service.assets)
            pending = refresher.pending(self._now, anywhere=service.inside_airflow)
            self.report.refreshed += refresher.announce(pending, dry_run=self._dry_run, now=self._now)

    def expire(self) -> None:
        """Warn of the undos that expire soon, and prune those that have."""
        service, now = self._service, self._now
        survey = Survey(service.ledger, now)
        if self._warn_before:
            soon = list(self._loaded(survey.expiring(self._warn_before)))
            if any(notices.expiry_warnings(soon, now, self._warn_before, service.routes_of)):
                later = self._loaded(survey.expiring(self._warn_before + notices.DIGEST_SPAN))
                self._send(
                    notices.expiry_warnings(later, now, self._warn_before, service.routes_of), self.report.warnings
                )
        for saga in self._loaded(survey.expiring()):
            with self._apart(saga.id):
                result = retention.prune(service.journal, service.targets, now, None, self._dry_run, [saga])
                self.report.pruned += result.pruned
                self.report.failed |= result.failed

    @property
    def _now(self) -> datetime:
        return self._fixed_now or datetime.now(UTC)

    def _chase(self, saga: Saga) -> None:
        """A task wakes at the end of a turn by itself, and may bring an answer that was given in time."""
        if self._dry_run or not (saga.active and saga.approvals):
            return
        if saga.asked_by("") and self._service.chase(saga.id, now=self._now).verdict is Verdict.EXPIRED:
            state = self._service.saga(saga.id).state
            self.report.settled.append(Abandoned(saga.id, "its approval has expired", state))
        self.report.reminders += self._service.announce_again(self._service.saga(saga.id))

    def _settle_later_ones(self, saga: Saga) -> str | None:
        """Those that built on it go first, whichever task has them. Returns one that another sweep is settling."""
        own = saga.live[-1].order if saga.live else 0  # only the DAG run that it waits for may have written
        for other in self._service.built_on(saga.id) if saga.state.unsettled else ():
            if other.state.unsettled and other.live[-1].order > own:
                self.settle(other.id)
                other = self._service.saga(other.id)
                taken = last_event(other, Action.SAGA_ABANDONED, Action.SAGA_RESUMED)
                if other.state.unsettled and taken and taken.action == Action.SAGA_ABANDONED:
                    return other.id
        return None

    def _why_abandoned(self, saga: Saga) -> str | None:
        origin, left = saga.spec.origin, self.report.running
        if not saga.state.unsettled:
            return None
        if self._service.attended(saga):
            left[saga.id] = "a live process holds it"
        elif "dag_id" in origin:
            state = self._runs.state(origin["dag_id"], origin["run_id"])
            if run_has_ended(state):
                return f"its DAG run {_ENDED[state]}"
            left[saga.id] = f"its DAG run is {state}"
        elif saga.asked_by("") in saga.awaited or is_unused(saga):
            left[saga.id] = "it waits for an approver" if saga.awaited else "it is approved, and waits for its command"
        elif origin.get("process"):
            return "the process that ran it has died"
        else:
            left[saga.id] = "it names neither a DAG run nor a process"
        return None

    def _escalate(self, saga: Saga) -> Saga:
        service, dispatch = self._service, Dispatch.of(saga)
        if not is_news(saga, self._now) or (dispatch.rounds and not dispatch.unfinished):
            return saga
        routes = dispatch.waiting or service.routes_of(saga)
        # Whoever ran a command saw how it ended, unless it died. With no route, the report must do.
        worth_a_page = routes and (saga.state.needs_person or last_event(saga, Action.SAGA_ABANDONED))
        if not (dispatch.rounds or "dag_id" in saga.spec.origin or worth_a_page):
            return saga
        if self._patient and dispatch.routes and not service.retry_is_due(saga, self._now):
            self.report.escalations += [Delivery(saga.id, route.name, _PUT_OFF) for route in dispatch.waiting]
            return saga
        if self._dry_run:
            foreseen = [Delivery(saga.id, route.name) for route in routes]
            self.report.escalations += foreseen or [Delivery(saga.id, "", NO_ROUTE)]
            return saga
        self.report.escalations += service.retry_escalation(saga) if dispatch.rounds else service.escalate(saga.id)
        return service.saga(saga.id)

    def _account_for_undo(self, saga: Saga) -> Saga:
        """A person's undo was killed, perhaps after its commit. If the target shows none for long, there was none."""
        service = self._service
        saga = service.refresh(saga.id, limits=Limits(lock_timeout=1))
        if (prepared := _cut_off(saga)) and self._now - prepared.time > LEASE:
            step = saga.steps[prepared.arguments["step"]]
            calls_back = step.plan is not None and step.plan.calls_back
            extent = "Its function may have done some of its work." if calls_back else "It changed nothing."
            problem = Problem(Code.ABANDONED.value, f"The undo of {step.name} was cut off. {extent}", "Undo it again.")
            arguments = {"step": step.name, "outcome": UndoOutcome(applied=False, problem=problem)}
            if service.journal.record(
                saga, Action.UNDO_FAILED, arguments, outcome=problem.code, only_if=lambda now: _cut_off(now) == prepared
            ):
                self.report.failed[saga.id] = problem
        return service.saga(saga.id)

    def _roundups(self, sagas: Iterable[Saga]) -> Iterator[notices.Notice]:
        return notices.roundups(sagas, self._now, self._remind_after)

    def _caught_up(self, saga: Saga) -> Saga:
        """With its target: a step in doubt, or an undo run by hand. A target that does not answer is asked once."""
        targets = frozenset(step.target.id for step in saga.steps.values() if step.target)
        if saga.state.needs_person and not self._dry_run and targets not in self._silent:
            with self._apart(saga.id):
                saga, problem = self._service.look(saga.id)
                self._silent |= {targets} if problem else set()
        return saga

    def _send(self, due: Iterable[notices.Notice], sent: list[Delivery]) -> None:
        for notice in due:
            first, *others = (saga.id for saga in notice.sagas)
            with self._apart(first):
                if self._patient and notices.failed_lately(notice, self._now):
                    sent.append(Delivery(first, notice.route.name, _PUT_OFF, tuple(others)))
                elif self._dry_run:
                    sent.append(Delivery(first, notice.route.name, None, tuple(others)))
                else:
                    sent.extend(self._service.send_notice(notice, self._now))

    def _loaded(self, ids: Iterable[str]) -> Iterator[Saga]:
        for saga_id in ids:
            saga = None
            with self._apart(saga_id):
                saga = self._service.saga(saga_id)
            if saga is not None:
                yield saga

    @contextmanager
    def _apart(self, saga_id: str) -> Iterator[None]:
        """One saga's failure does not stop the rest."""
        try:
            yield
        except RollbackError as error:
            self.report.failed.setdefault(saga_id, error.problem)
        except Exception as error:
            self.report.failed.setdefault(saga_id, unexpected(error, "`airflow-rollback show` tells where it stands."))
