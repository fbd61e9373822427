"""Narrows a search for sagas with the ledger's indexes. It may find more than was asked for, and never fewer."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Mapping
from datetime import date
from typing import Any

import sqlalchemy as sa

from airflow_rollback_provider.core.events import Action, Event
from airflow_rollback_provider.core.replay import RESTATING
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.ledger.ledger import Ledger
from airflow_rollback_provider.ledger.rows import decode
from airflow_rollback_provider.ledger.schema import (
    ENTRIES,
    IS_BEGINNING,
    IS_TELLING,
    IS_UNUSUAL,
    day_sql,
    field_sql,
    field_text,
)

_entry = ENTRIES.c
_STARTS = (Action.SAGA_BEGUN, Action.SAGA_RESUMED)
_STATING = (Action.SAGA_SETTLED, Action.SAGA_KEPT)
_SCREENFUL = 64
_COMMON = {State.COMMITTED, State.ROLLED_BACK}
_RARE_ENDINGS = {State.REFUSED, State.COMPENSATED}


def beginnings(
    ledger: Ledger,
    fields: Mapping[str, str | None],
    days: tuple[date, date] | None = None,
    states: Collection[State] = (),
    *,
    stopped: bool = False,
) -> Iterator[Event]:
    """The first entries of sagas, newest first. Only a replay tells whether one is in fact what was asked for.

    :param fields: of the spec or its origin, the most telling first. `None` asks for nothing.
    :param days: the first and last of the logical dates, each in its own zone, or else of the days of beginning.
    :param states: those that it is in, or would be in once its target had been looked at.
    """
    dialect = "sqlite" if ledger._address.path else "postgresql"
    begun = sa.text(IS_BEGINNING)
    given = [
        sa.literal_column(field_sql(name, dialect)) == field_text(value)
        for name, value in fields.items()
        if value is not None
    ]
    dated = [sa.literal_column(day_sql(dialect)).between(str(days[0]), str(days[1]))] if days else []
    query = sa.select(ENTRIES)
    # One condition picks the index, since SQLite has no statistics to choose by.
    if fields.get("run_id") is None and (few := _few(states)) is not None:
        query = query.where(_entry.seq.in_(_numbers(begun, _entry.saga_id.in_(few))))
    elif fields.get("run_id") is None and dated:
        query = query.where(_entry.seq.in_(_numbers(begun, *dated)))
    else:
        query = query.where(begun, *given[:1])
    query = query.where(*map(_unindexed, [*given, *dated]))
    if states:
        query = query.where(_may_be(states))
    if stopped:
        query = query.where(_has(Action.SAGA_STOPPED))
    return map(decode, ledger._paged(query, newest_first=True, size=_SCREENFUL))


def _numbers(*conditions: Any) -> sa.Select[Any]:
    return sa.select(_entry.seq).where(*conditions).correlate(None)


def _unindexed(condition: Any) -> sa.ColumnElement[bool]:
    return sa.case((condition, 1), else_=0) == 1


def _with(*actions: Action) -> sa.Select[Any]:
    return sa.select(_entry.saga_id).where(_entry.action.in_([action.value for action in actions])).correlate(None)


def _few(states: Collection[State]) -> sa.CompoundSelect[Any] | None:
    """Those that were ever in one of the states, if all of them are rare."""
    if not states or _COMMON.intersection(states):
        return None
    found, rare = [], _RARE_ENDINGS.intersection(states)
    if State.RUNNING in states:
        # In order, the two are merged and nothing is stored. Without a limit SQLite would drop the order.
        never = sa.except_(_with(Action.SAGA_BEGUN), _with(Action.SAGA_SETTLED)).order_by("saga_id").limit(sys.maxsize)
        found += [sa.select(never.subquery()), _with(Action.SAGA_RESUMED)]
    elif State.AWAITING_APPROVAL in states:
        asked = _with(Action.APPROVAL_REQUESTED).where(~_has(Action.SAGA_SETTLED))
        found += [asked, _with(Action.SAGA_RESUMED)]
    if rare or any(state.needs_person for state in states):
        outcomes = [state.value for state in State if state.needs_person or state in rare]
        settled = sa.select(_entry.saga_id).where(sa.text("action = 'saga.settled'"), _entry.outcome.in_(outcomes))
        found += [settled.correlate(None), _with(Action.STEP_ABORTED)]
    if rare or State.UNDO_INCOMPLETE in states:
        found.append(_with(*RESTATING))
    if State.KEPT in states:
        found.append(_with(Action.SAGA_KEPT))
    return sa.union_all(*found)


def _may_be(states: Collection[State]) -> sa.ColumnElement[bool]:
    """Judged by the saga's last entry that bears on its state."""
    waits = any(state.needs_person for state in states)
    ended = any(not state.open and state is not State.KEPT for state in states)
    # A look at the target of a saga that waits may find it undone by hand.
    stated = [state.value for state in State if state in states or (state.needs_person and (waits or ended))]
    restated: sa.ColumnElement[bool] = ~_all_undone()
    if _COMMON.intersection(states):
        restated = sa.true()
    elif _RARE_ENDINGS.intersection(states):
        restated |= _has(sa.text(IS_UNUSUAL))
    turn = ENTRIES.alias("turn").c
    verdict = sa.case(
        (turn.action.in_([action.value for action in _STATING]), turn.outcome.in_(stated)),
        (turn.action.in_([action.value for action in _STARTS]), any(state.unsettled for state in states)),
        else_=restated,
    )
    turns = turn.action.concat("").in_([action.value for action in (*_STARTS, *_STATING, *RESTATING)])
    last = sa.select(verdict).where(turn.saga_id == _entry.saga_id, sa.text(IS_TELLING), turns)
    return last.order_by(turn.seq.desc()).limit(1).correlate(ENTRIES).scalar_subquery()


def _all_undone() -> sa.ColumnElement[bool]:
    """It settled once and for all, and has a complete undo for each thing that it may have done."""
    own = ENTRIES.alias().c

    def count(*actions: Action) -> sa.ColumnElement[int]:
        return sa.func.count(sa.case({action.value: 1 for action in actions}, value=own.action))

    confirmed = sa.and_(own.action == Action.UNDO_APPLIED.value, own.outcome.like("confirmed%"))
    undone = sa.func.count(sa.case((confirmed, 1)))
    verdict = sa.and_(
        undone > 0,
        undone >= count(Action.STEP_PREPARED, Action.STEP_OPENED),
        count(Action.SAGA_SETTLED) > 0,
        count(Action.SAGA_RESUMED, Action.SAGA_KEPT) == 0,
    )
    query = sa.select(verdict).where(own.saga_id == _entry.saga_id, sa.text(IS_TELLING))
    return query.correlate(ENTRIES).scalar_subquery()


def _has(kind: Action | sa.TextClause) -> sa.Exists:
    """Whether the saga has such an entry."""
    own = ENTRIES.alias().c
    condition = own.action == kind.value if isinstance(kind, Action) else kind
    return sa.exists().where(own.saga_id == _entry.saga_id, condition).correlate(ENTRIES)
