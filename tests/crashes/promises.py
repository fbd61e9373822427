"""The eight promises, judged from the tables, the ledger and what the processes wrote out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from airflow_rollback_provider.backends.base import ABORTED
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State, StepState
from tests.crashes.sights import ABSENT, CONTESTED, GARBLED, PRESENT, Sight
from tests.crashes.steps import CANARY
from tests.crashes.worker import OWNER
from tests.crashes.worlds import PASSWORD


class BrokenPromiseError(AssertionError):
    pass


@dataclass(frozen=True)
class Evidence:
    """
    :param said: the processes' logs, progress, errors and results.
    :param endings: the states that the saga may be in, if its recovery has run to the end.
    """

    sight: Sight
    said: str
    endings: Collection[State] | None = None


def no_change_without_its_undo(evidence: Evidence) -> Iterator[str]:
    sight = evidence.sight
    for part in sight.parts:
        if sight.effect(part) != ABSENT and not any(_can_be_undone(step, sight) for step in sight.tries(part)):
            yield f"{part.name} has changed, and its intent, its plan or its saved rows are missing"


def _can_be_undone(step: StepState, sight: Sight) -> bool:
    opening = step.opening
    if opening and opening.effect and opening.effect.reason:
        return True  # it was said beforehand to have none
    if not step.request or step.undone:
        return False
    if opening and opening.effect:
        return "captured" in opening.effect.values
    copies = [plan.written for _, plan in step.prepared.values()]
    copies += [opening.window.tables] if opening and opening.window else []
    return any(tables and all(table.saved in sight.store for table in tables) for tables in copies)


def only_our_own_writes_are_undone(evidence: Evidence) -> Iterator[str]:
    tables, theirs = evidence.sight.tables, evidence.sight.theirs
    for name, id in theirs.added:
        if [(row["n"], row["note"]) for row in tables[name] if row["id"] == id] != [(0, CANARY)]:
            yield f"their row {id} of {name} is gone or changed"
    for name, note in theirs.notes.items():
        if [row["note"] for row in tables[name] if row["id"] == 1] != [note]:
            yield f"their edit in {name} is lost"


def a_conflict_goes_to_a_person(evidence: Evidence) -> Iterator[str]:
    sight, name = evidence.sight, evidence.sight.theirs.contested
    conflicts = sum(saga.conflicts for saga in sight.sagas)
    if name and [row["n"] for row in sight.tables[name] if row["id"] == 2] != [CONTESTED]:
        yield f"their value in our cell of {name} was overwritten"
    if name and evidence.endings and not (conflicts and sight.saga.state.needs_person):
        yield f"the conflict in {name} reached nobody"
    if conflicts and not name:
        yield "a conflict is reported where nobody wrote over us"


def rolled_back_means_re_read(evidence: Evidence) -> Iterator[str]:
    """It also holds the other states to what they say of the data."""
    sight = evidence.sight
    for part in sight.parts:
        effect, tries = sight.effect(part), sight.tries(part)
        placed = any(step.live or step.in_doubt for step in tries)
        if effect != ABSENT and not placed and part.reversible:
            yield f"the ledger has nothing of {part.name} in place, but it is {effect}"
        state = sight.sagas[-1].state if sight.sagas else None
        gone = state in (State.ROLLED_BACK, State.REFUSED) or (state is State.COMPENSATED and part.reversible)
        if (gone and effect != ABSENT) or (_stands_whole(sight) and effect != PRESENT):
            yield f"the saga is {state}, but {part.name} is {effect}"


def _stands_whole(sight: Sight) -> bool:
    """A person's undo leaves the state as it is until the first step's receipt."""
    last = sight.sagas[-1] if sight.sagas else None
    return bool(last and last.state is State.COMMITTED and not any(step.undo_prepared for step in last.live))


def twice_is_once(evidence: Evidence) -> Iterator[str]:
    sight = evidence.sight
    for part in sight.parts:
        if sight.effect(part) == GARBLED:
            yield f"{part.name} holds what neither one run nor none would leave: {sight.tables[part.name]}"


def every_saga_ends(evidence: Evidence) -> Iterator[str]:
    sight = evidence.sight
    if evidence.endings is None or not sight.sagas:
        return
    if (state := sight.sagas[-1].state) not in evidence.endings:
        yield f"the saga is {state}, not {' or '.join(evidence.endings)}"
    for saga in sight.sagas:
        if saga.state is State.RUNNING or (saga.state.needs_person and saga.spec.owner != OWNER):
            yield f"a saga is {saga.state}, with nobody to answer for it"
        if saga.in_doubt and not saga.state.needs_person:
            yield f"a saga is {saga.state}, with a step in doubt"
    if sight.reservations and not any(saga.in_doubt for saga in sight.sagas):
        yield "a table is still reserved"


def everything_leaves_a_receipt(evidence: Evidence) -> Iterator[str]:
    """The chain was verified against its head of one process earlier, so it has only been added to."""
    sight = evidence.sight
    yield from (fault.message for fault in sight.chain.faults)
    found = Counter((entry.action, entry.saga_id, entry.arguments.get("step")) for entry in sight.entries)
    for (action, _, step), count in found.items():
        if count > 1 and action in (Action.SAGA_BEGUN, Action.STEP_APPLIED, Action.UNDO_APPLIED):
            yield f"{action} of {step or 'the saga'} is recorded {count} times"
    if evidence.endings is None or any(saga.state.needs_person for saga in sight.sagas):
        return
    for name, attempt in sight.markers:
        saga_id, step, kind, *rest = name.split("/")
        action = Action.STEP_APPLIED if kind == "apply" else Action.UNDO_APPLIED
        if attempt != ABORTED and len(rest) == 1 and not found[action, saga_id, step]:
            yield f"the target committed the {kind} of {step}, and the ledger has no {action}"


def data_stays_where_it_lives(evidence: Evidence) -> Iterator[str]:
    for where, text in (("the ledger", repr(evidence.sight.entries)), ("the output", evidence.said)):
        for what, value in (("a row's value", CANARY), ("the password", PASSWORD)):
            if value in text:
                yield f"{what} is in {where}"


PROMISES = (
    no_change_without_its_undo,
    only_our_own_writes_are_undone,
    a_conflict_goes_to_a_person,
    rolled_back_means_re_read,
    twice_is_once,
    every_saga_ends,
    everything_leaves_a_receipt,
    data_stays_where_it_lives,
)


def judge(evidence: Evidence, trail: Collection[str]) -> None:
    if broken := [f"{promise.__name__}: {how}" for promise in PROMISES for how in promise(evidence)]:
        entries = ", ".join(f"{e.action} {e.arguments.get('step', '')}".strip() for e in evidence.sight.entries)
        lines = [*broken, "After:", *(f"  {each}" for each in trail), f"Ledger: {entries}", evidence.said[-800:]]
        raise BrokenPromiseError("\n".join(lines))
