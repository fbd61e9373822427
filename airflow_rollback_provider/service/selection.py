"""Picks sagas by their backfill, DAG, date or cause."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.ledger.sifting import beginnings
from airflow_rollback_provider.service.dispatch import cause_of
from airflow_rollback_provider.service.journal import Journal

OPEN = "open"


@dataclass(frozen=True)
class BackfillRun:
    """A DAG run, for as long as it was one backfill's. A deleted run has no `run_id`."""

    dag_id: str
    run_id: str | None
    logical_date: datetime | None
    since: datetime
    until: datetime | None = None


@dataclass(frozen=True)
class Selection:
    """The sagas that meet every condition that is given.

    :param start: with `end`, bounds the logical date, or where there is none the time when the saga began. Both are
        inclusive, and in UTC unless they have a zone.
    :param like: a saga's id: those of its group that were stopped by the same cause.
    :param states: names of states, or `open`.
    :param backfill: from `RollbackClient.backfill`.
    """

    dag_id: str | None = None
    run_id: str | None = None
    group: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    like: str | None = None
    states: tuple[str, ...] = ()
    owner: str | None = None
    domain: str | None = None
    backfill: tuple[BackfillRun, ...] | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and _aware(self.start) > _aware(self.end):
            raise RollbackError(Code.BAD_ARGUMENT, "The range of dates ends before it starts.", "Swap its ends.")
        if unknown := set(self.states) - {*State, OPEN}:
            raise RollbackError(Code.BAD_ARGUMENT, f"{min(unknown)!r} is not a state.", f"Use {', '.join(State)}.")

    def admits(self, state: State) -> bool:
        return not self.states or state in self.states or (OPEN in self.states and state.open)


def candidates(journal: Journal, selection: Selection) -> Iterator[Saga]:
    """Newest first. Their states are yet to be judged. Only the sagas whose first entry fits are replayed."""
    model = journal.load(selection.like) if selection.like else None
    if model and (model.stop is None or "dag_id" not in model.spec.origin):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"Saga {model.id} has no cause to share: it was not stopped in a DAG run.",
            "Select by DAG and dates.",
        )
    for begun in _beginnings(journal, selection, model):
        origin = begun.arguments.get("origin", {})
        if not _fits(begun, origin, selection) or (model and origin.get("dag_id") != model.spec.origin["dag_id"]):
            continue
        runs = [run for run in selection.backfill or () if _is_of(run, origin)]
        if selection.backfill is not None and not runs:
            continue
        saga = journal.load(begun.saga_id)
        if (not runs or any(_ran_during(saga, run) for run in runs)) and not (
            model and cause_of(saga) != cause_of(model)
        ):
            yield saga


def date_of(saga: Saga) -> datetime:
    return _logical_date(saga.spec.origin) or saga.begun_at


def _beginnings(journal: Journal, selection: Selection, model: Saga | None) -> Iterator[Event]:
    dags = {model.spec.origin["dag_id"]} if model else {run.dag_id for run in selection.backfill or ()}
    fields = {
        "run_id": selection.run_id,
        "dag_id": dags.pop() if len(dags) == 1 else selection.dag_id,
        "name": selection.group,
        "owner": selection.owner,
        "domain": selection.domain,
    }
    days = None
    if selection.start or selection.end:
        days = (_day(selection.start or datetime.min, -1), _day(selection.end or datetime.max, 1))
    states = [state for state in State if selection.states and selection.admits(state)]
    return beginnings(journal.ledger, fields, days, states, stopped=model is not None)


def _day(time: datetime, margin: int) -> date:
    """A logical date is stored in its own zone, which is less than a day from UTC."""
    try:
        return date.fromordinal(_aware(time).astimezone(UTC).toordinal() + margin)
    except (OverflowError, ValueError):
        return date.min if margin < 0 else date.max


def _fits(begun: Event, origin: dict[str, Any], selection: Selection) -> bool:
    spec, when = begun.arguments, _logical_date(origin) or begun.time
    return (
        selection.dag_id in {None, origin.get("dag_id")}
        and selection.run_id in {None, origin.get("run_id")}
        and selection.group in {None, spec.get("name")}
        and selection.owner in {None, spec.get("owner")}
        and selection.domain in {None, spec.get("domain")}
        and _aware(selection.start or when) <= when <= _aware(selection.end or when)
    )


def _is_of(run: BackfillRun, origin: dict[str, Any]) -> bool:
    if origin.get("dag_id") != run.dag_id:
        return False
    if run.run_id is not None:
        return run.run_id == origin.get("run_id")
    return origin.get("run_type") == "backfill" and _logical_date(origin) == run.logical_date


def _ran_during(saga: Saga, run: BackfillRun) -> bool:
    starts = (event.time for event in saga.events if event.action in {Action.SAGA_BEGUN, Action.SAGA_RESUMED})
    return any(run.since <= time and (run.until is None or time < run.until) for time in starts)


def _logical_date(origin: dict[str, Any]) -> datetime | None:
    return _aware(datetime.fromisoformat(origin["logical_date"])) if origin.get("logical_date") else None


def _aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)
