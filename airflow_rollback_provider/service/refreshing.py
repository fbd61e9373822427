"""The asset events that tell consumers of an undo or a reapply, each sent once.

A sender first records its claim. If it then dies, the next one asks Airflow whether the event arrived.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_rollback_provider.core.codec import load
from airflow_rollback_provider.core.downstream import AssetLink, Refresh
from airflow_rollback_provider.core.errors import Problem, RollbackError, unexpected
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.effects.dag_run import run_of
from airflow_rollback_provider.ledger.outline import unannounced
from airflow_rollback_provider.service import assets
from airflow_rollback_provider.service.dispatch import LEASE, NEWS_LASTS, last_event
from airflow_rollback_provider.service.family import children
from airflow_rollback_provider.service.journal import Journal

_ACCEPTED = (State.COMMITTED, State.KEPT)
_CLOCKS_DIFFER = timedelta(hours=1)


@dataclass(frozen=True)
class News:
    """How a saga's steps have changed since its consumers were last told, as far as the entry `upto`."""

    saga: Saga
    state: State
    steps: tuple[StepState, ...]
    upto: int
    links: list[AssetLink] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.saga.id}/{self.upto}"

    def concerns(self, link: AssetLink, task_ids: Iterable[str]) -> bool:
        """`task_ids` are those of the steps. The outlet of any other task stands for the whole saga."""
        # An outlet is no signal of a failed run that has put everything back by itself.
        if link.tasks and not _has_been(self.saga, *_ACCEPTED, State.HELD, State.UNDO_INCOMPLETE):
            return False
        writers = {*task_ids} - {assets.task_of(step) for step in self.saga.steps.values() if step.idle}

        def touched_by(steps: Iterable[StepState]) -> bool:
            return any(
                assets.task_of(step) in link.tasks
                or not writers.issuperset(link.tasks)
                or not set(link.tables).isdisjoint(assets.written(step.plan))
                for step in steps
            )

        # An event would have consumers read rows that never passed their checks.
        unchecked = () if _has_been(self.saga, *_ACCEPTED) else self.saga.live
        return touched_by(self.steps) and not touched_by(unchecked)


def news_of(saga: Saga) -> News | None:
    state = saga.ending() if saga.state.unsettled and saga.stop else saga.state
    if saga.state.unsettled and not state.undone:
        return None
    told = max((event.arguments["upto"] for event in saga.events if event.action == Action.ASSETS_EMITTED), default=0)
    # A try that was undone before the next is no news while that next one stands.
    changes = [
        (step.undos[-1][0], step) for step in saga.applied if step.undos and (state.undone or not step.replaced_by)
    ]
    changes += [(step.order, step) for step in saga.live if saga.spec.reapplies and saga.accepted]
    fresh = [(seq, step) for seq, step in changes if seq > told]
    if not any(step.needs_undo for _, step in fresh):
        return None
    return News(saga, state, tuple(step for _, step in fresh), max(seq for seq, _ in changes))


def with_children(journal: Journal, saga: Saga) -> Iterator[Saga]:
    """It, and the sagas of the DAG runs that it started, which its undo takes back too."""
    yield saga
    for run in filter(None, map(run_of, saga.steps.values())):
        for child in children(journal, saga, run):
            yield from with_children(journal, child)


@dataclass(frozen=True)
class Refresher:
    journal: Journal
    airflow: assets.Assets

    def pending(self, now: datetime, *, anywhere: bool) -> list[str]:
        """The sagas that may have news. Unless `anywhere`, only those for which it is worth loading Airflow."""

        def counts(saga_id: str) -> bool:
            with suppress(RollbackError):  # `announce` reports it
                return anywhere or assets.ran_through_airflow(self.journal.load(saga_id))
            return True

        return list(filter(counts, unannounced(self.journal.ledger, now - NEWS_LASTS)))

    def announce(self, saga_ids: Iterable[str], *, dry_run: bool = False, now: datetime | None = None) -> list[Refresh]:
        """One event for each asset, however many of the sagas it stands for. Never raises.

        :param now: given by a sweep, which also records that a saga has no asset, so as not to ask again.
        """
        reports, claimed = [], []
        for saga_id in dict.fromkeys(saga_ids):
            try:
                news, problem = self._claim(saga_id, dry_run, now)
            except Exception as error:
                news, problem = None, _problem(error)
            claimed += [news] if news and not problem else []
            if problem:
                reports.append(Refresh(saga_id, _titles(news) if news else (), problem))
        problem = None
        try:
            if claimed and not dry_run:
                self.airflow.emit(_events(claimed), lambda: self._confirm(claimed))
        except Exception as error:
            problem = _problem(error)
        return [*reports, *(Refresh(news.saga.id, _titles(news), problem) for news in claimed)]

    def _confirm(self, claimed: Iterable[News]) -> None:
        for news in claimed:
            with suppress(RollbackError):  # a sweep finds the event in Airflow, and records it
                self._record_emitted(news)

    def _claim(self, saga_id: str, dry_run: bool, now: datetime | None) -> tuple[News | None, Problem | None]:
        saga = self.journal.load(saga_id)
        claim = _open_claim(saga)
        if claim and (now or datetime.now(UTC)) - claim.time > LEASE:
            saga, claim = self._account_for(saga, claim, dry_run), None
        news = news_of(saga)
        if news is None or (claim and claim.arguments["upto"] == news.upto):
            return None, None
        if now and self.journal.presence.attended(saga.id):
            return None, None
        first = assets.first_of(self.journal, saga)
        # An event on one of these would start the saga's own DAG, to fail or to make the change again.
        inputs = load(tuple[AssetLink, ...], first.spec.origin.get("scheduled_on", ()))

        def concerned(links: Iterable[AssetLink]) -> list[AssetLink]:
            steps = first.spec.origin.get("steps", ())
            return [link for link in links if news.concerns(link, steps) and not any(map(link.is_same, inputs))]

        known = assets.recorded(first)
        try:
            wanted = assets.merged([*known, *assets.possible(saga)])
            found = self.airflow.find(wanted, consumers=False).links if wanted else ()
        except RollbackError as error:
            news.links.extend(concerned(known))
            return (news, error.problem) if news.links else (None, None)
        news.links.extend(concerned(assets.merged(found)))
        if not news.links:
            if now and not dry_run:
                self._record_emitted(news)
            return None, None
        arguments = {"upto": news.upto, "assets": [{"name": link.name, "uri": link.uri} for link in news.links]}
        seen = last_event(saga, Action.ASSETS_CLAIMED, Action.ASSETS_EMITTED)
        mine = dry_run or self.journal.record(
            saga,
            Action.ASSETS_CLAIMED,
            arguments,
            outcome=news.state,
            only_if=lambda now: last_event(now, Action.ASSETS_CLAIMED, Action.ASSETS_EMITTED) == seen,
        )
        return news if mine else None, None

    def _account_for(self, saga: Saga, claim: Event, dry_run: bool) -> Saga:
        """Its sender has not reported. Airflow takes all of one sender's events, or none."""
        links = list(load(tuple[AssetLink, ...], claim.arguments["assets"]))
        news = News(saga, State(claim.outcome), (), claim.arguments["upto"], links)
        extras = (extra for link in links for extra in self.airflow.extras(link, claim.time - _CLOCKS_DIFFER))
        if not dry_run and any(news.key in extra.get("receipts", ()) for extra in extras):
            self._record_emitted(news)
        return self.journal.load(saga.id)

    def _record_emitted(self, news: News) -> None:
        def is_first(now: Saga) -> bool:
            return not any(e.action == Action.ASSETS_EMITTED and e.arguments["upto"] >= news.upto for e in now.events)

        arguments = {"upto": news.upto, "assets": [{"name": link.name, "uri": link.uri} for link in news.links]}
        self.journal.record(
            news.saga,
            Action.ASSETS_EMITTED,
            arguments,
            resource=", ".join(_titles(news)),
            outcome=news.state if news.links else "no asset",
            only_if=is_first,
        )


def _events(claimed: Sequence[News]) -> list[tuple[AssetLink, dict[str, Any]]]:
    """Airflow takes one event for an asset from a task, so it names the saga that changed last, and lists them all."""
    events = []
    for link in assets.merged(link for news in claimed for link in news.links):
        own = sorted((news for news in claimed if any(map(link.is_same, news.links))), key=lambda news: -news.upto)
        last = own[0]
        extra = {
            "saga_id": last.saga.id,
            "state": last.state.value,
            **({"reapplies": last.saga.spec.reapplies} if last.saga.spec.reapplies else {}),
            "sagas": {news.saga.id: news.state.value for news in own},
            "receipts": [news.key for news in own],
        }
        events.append((link, extra))
    return events


def _open_claim(saga: Saga) -> Event | None:
    last = last_event(saga, Action.ASSETS_CLAIMED, Action.ASSETS_EMITTED)
    return last if last and last.action == Action.ASSETS_CLAIMED else None


def _has_been(saga: Saga, *states: State) -> bool:
    return any(
        event.action in {Action.SAGA_SETTLED, Action.SAGA_KEPT} and event.outcome in states for event in saga.events
    )


def _titles(news: News) -> tuple[str, ...]:
    return tuple(link.title for link in news.links)


def _problem(error: Exception) -> Problem:
    return error.problem if isinstance(error, RollbackError) else unexpected(error, "The next sweep tries again.")
