"""Harms a task at each of its calls, then its recovery at each of that one's, and judges after every process."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.core.saga import State
from tests.crashes.calls import Call, Fault, Harm
from tests.crashes.forks import Forks, Job
from tests.crashes.promises import Evidence, judge
from tests.crashes.sights import Sight, Theirs, contest, contestable, write_beside
from tests.crashes.steps import LANDING, PARTS, Part
from tests.crashes.worlds import World

VARIABLE = "ROLLBACK_TEST_CRASHES"
DEPTH = os.environ.get(VARIABLE, "")
"""`wide` kills a task at every call. `all` kills each of its recoveries at every call too."""
assert DEPTH in ("", "wide", "all"), f"{VARIABLE} is wide, all or not set."

RETRY, SETTLE, SWEEP = "retry", "settle", "sweep"
UNDONE = (State.ROLLED_BACK, State.COMPENSATED, State.REFUSED)


@dataclass(frozen=True)
class Story:
    """A saga's tasks, and how it ends when nothing goes wrong."""

    tasks: Sequence[str]
    ending: State

    @property
    def parts(self) -> list[Part]:
        return [PARTS[name] for task in self.tasks for name in task.removeprefix("run:").split(",") if name in PARTS]


@dataclass(frozen=True)
class Moment:
    """The world between two processes. `saved` names its copy, if it has one."""

    sight: Sight
    theirs: Theirs
    trail: tuple[str, ...] = ()
    calls: Sequence[Call] = ()
    saved: str | None = None


Choice = Callable[[Call, bool], bool]
"""Whether to strike at a call: after it, or before it."""


def everywhere(_call: Call, _after: bool) -> bool:
    return True


def ledger_and_writes(call: Call, _after: bool) -> bool:
    return call.durable or call.to == "ledger"


def writes(call: Call, _after: bool) -> bool:
    return call.durable


def after_commits(call: Call, after: bool) -> bool:
    """Between two of these, every kill leaves the same behind, but for the lease on a slice."""
    return after and (call.commits or call.to == "outside")


def commits(call: Call, _after: bool) -> bool:
    return call.commits


def faults(calls: Sequence[Call], harm: Harm, chosen: Choice) -> Iterator[Fault]:
    """A kill after one call is the kill before the next, and is made once."""
    for number, call in enumerate(calls):
        if chosen(call, False) and not (harm is Harm.KILL and number and chosen(calls[number - 1], True)):
            yield Fault(harm, number, call, after=False)
        if chosen(call, True):
            yield Fault(harm, number, call, after=True)


@dataclass
class Matrix:
    """Each state that a fault leaves is recovered once, however many faults leave it. See `Sight.essence`."""

    world: World
    forks: Forks
    story: Story
    counts: Counter[str]
    sabotage: Callable[[], None] | None = None
    depth: str = DEPTH
    _met: set[object] = field(default_factory=set)

    def explore(
        self,
        task: str,
        recoveries: Collection[str],
        harm: Harm = Harm.KILL,
        at: Choice = after_commits,
        *,
        again: Collection[str] = (),
        until: str | None = None,
        contested: bool = False,
    ) -> list[Sight]:
        """Returns the states that the faults left.

        :param again: the recoveries that are killed in their turn, after each of their commits.
        :param until: the entry from which on they take a path that another test kills at every turn.
        :param contested: also recover each state after another writer has written over us.
        """
        if self.depth and harm is Harm.KILL:
            at = everywhere
            if self.depth == "all":
                again, until = recoveries, None
        place = self.story.tasks.index(task)
        start, rest = self._set_up(), self.story.tasks[place:]
        start = self._keep(self._run(start, self.story.tasks[:place]) if place else start)
        left = []
        for fault in faults(self._run(start, [task]).calls, harm, at):
            harmed = self._run(start, [task], fault)
            self.counts[harm.name.lower()] += 1
            if not self._is_new(harmed, "left"):
                continue
            left.append(harmed.sight)
            harmed = self._keep(harmed)
            for recovery in recoveries:
                tasks = rest if recovery == RETRY else [recovery]
                calls = self._recover(harmed, tasks, harm)
                if recovery in again:
                    self._kill_recovery(harmed, tasks, calls, until)
            if contested:
                self._contest(harmed)
        assert left, f"No call of {task} was chosen."
        return left

    def _kill_recovery(self, start: Moment, tasks: Sequence[str], calls: Sequence[Call], until: str | None) -> None:
        """Once a recovery stands where another stood, at the same call, the rest of its kills have been made."""
        whole = self.depth == "all"
        for fault in faults(calls, Harm.KILL, everywhere if whole else after_commits):
            killed = self._run(start, tasks[:1], fault)
            self.counts["kill in recovery"] += 1
            self._recover(killed, tasks, Harm.KILL, unless_met=True)
            if not whole and (not self._is_new(killed, fault.call) or (until and f"commit {until}" in fault.call.what)):
                return

    def _recover(self, start: Moment, tasks: Sequence[str], harm: Harm, *, unless_met: bool = False) -> Sequence[Call]:
        """Returns the calls of its first task."""
        first, *others = tasks
        if not self._is_new(start, "recovered", first) and unless_met:
            return ()
        start = start if start.saved else self._keep(start, save=False)
        endings = self._endings(start.sight, first, harm)
        moment = self._run(start, [first], endings=None if others else endings)
        self.counts["recoveries"] += 1
        calls = moment.calls
        if others:
            if not self._is_new(moment, *others):
                return calls
            moment = self._run(moment, others, endings=endings)
        if moment.sight.saga and self._is_new(moment, "ended", roughly=self.depth != "all"):
            self._go_on(moment)
        return calls

    def _endings(self, sight: Sight, recovery: str, harm: Harm) -> set[State]:
        """A mere kill is no reason to need a person, unless it hit one's own undo or an irreversible step."""
        state = sight.sagas[-1].state if sight.sagas else State.RUNNING
        if recovery in ("undo", "reapply"):
            return {self.story.ending}
        if state is State.RUNNING:
            endings = set(UNDONE) if recovery in (SETTLE, SWEEP) else {self.story.ending}
            return endings | ({State.HELD} if _mailing(sight) else set())
        if "undo" in self.story.tasks:
            return {state, State.UNDO_INCOMPLETE, State.ROLLED_BACK}
        if state.needs_person:
            return {*UNDONE, *((state,) if harm is not Harm.KILL or _mailing(sight) else ())}
        return {state}

    def _go_on(self, ended: Moment) -> None:
        """More recovery changes nothing. A person's undo then takes back all that can be, and once."""
        state = ended.sight.sagas[-1].state
        after = self._run(ended, [SETTLE, SWEEP], endings={state, *(UNDONE if state.needs_person else ())})
        if state not in UNDONE:
            self._run(after, ["undo", "undo"], endings=UNDONE, saga=-1)

    def _contest(self, start: Moment) -> None:
        saga, part = start.sight.saga, contestable(start.sight)
        if part is None or _mailing(start.sight):
            return
        self.world.restore(start.saved)
        with self.world.connection() as connection:
            theirs = contest(connection, part, start.theirs)
        start = replace(start, theirs=theirs, saved=None, trail=(*start.trail, f"they write over {part.name}"))
        # A person's undo that changes nothing leaves a saga committed, and its result tells them why.
        if saga.state is State.RUNNING:
            self._run(start, [SETTLE], endings=[State.UNDO_INCOMPLETE])
        else:
            self._run(start, ["undo"])
        self.counts["conflicts"] += 1

    def _set_up(self) -> Moment:
        with self.world.connection() as connection:
            for part in (LANDING, *self.story.parts):
                part.create(self.world.place, connection)
            if self.world.place.is_duckdb:
                connection.execute("CHECKPOINT")
            return Moment(Sight.of(self.world, connection, self.story.parts, Theirs(), None), Theirs())

    def _keep(self, moment: Moment, *, save: bool = True) -> Moment:
        """Have the other writer write, and save the world."""
        with self.world.connection() as connection:
            theirs = write_beside(connection, moment.sight)
        return replace(moment, theirs=theirs, saved=self.world.save() if save else None)

    def _run(
        self,
        start: Moment,
        tasks: Sequence[str],
        fault: Fault | None = None,
        endings: Collection[State] | None = None,
        saga: int = 0,
    ) -> Moment:
        """A `start` that was not saved must be the world as it stands."""
        world = self.world
        if start.saved:
            world.restore(start.saved)
        output = world.place.folder / "output"
        saga_id = start.sight.sagas[saga].id if start.sight.sagas else None
        job = Job(world.place, saga_id, tasks, output, fault, self.sabotage)
        trail = (*start.trail, f"{', '.join(tasks)}{f', with {fault}' if fault else ''}")
        try:
            calls = self.forks.run(job, lambda: self._meanwhile(job))
        except AssertionError as error:
            error.add_note("\n".join(["After:", *trail]))
            raise
        self.counts["processes"] += 1
        with world.connection() as connection:
            sight = Sight.of(world, connection, self.story.parts, start.theirs, start.sight.chain.head)
        judge(Evidence(sight, output.read_text(), endings), trail)
        return Moment(sight, start.theirs, trail, calls)

    def _meanwhile(self, job: Job) -> None:
        if job.fault.harm is Harm.RESTART:
            self.world.server.restart()
            if job.fault.call.to == "outside":
                self.forks.run(replace(job, tasks=[SWEEP], fault=None))
        elif job.fault.harm is Harm.FREEZE:
            self.forks.run(replace(job, tasks=["hurry", SETTLE], fault=None))

    def _is_new(self, moment: Moment, *purpose: object, roughly: bool = False) -> bool:
        size, sight = len(self._met), moment.sight
        self._met.add(((sight.sagas[-1].state, sight.essence[0]) if roughly else sight.essence, purpose))
        return len(self._met) > size


def _mailing(sight: Sight) -> bool:
    """It is not known whether an irreversible step took effect."""
    tries = [step for part in sight.parts if not part.reversible for step in sight.tries(part)]
    return any(step.open or step.outcome_unknown for step in tries)
