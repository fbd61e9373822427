"""What can be seen once a process has ended, and what another writer does then."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_rollback_provider.backends.base import ABORTED
from airflow_rollback_provider.backends.rows.spelling import MARKERS, RESERVATIONS
from airflow_rollback_provider.core.events import Event
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.core.replay import replay
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.ledger.verification import Head, Verification
from tests.crashes.steps import CANARY, Part, Row
from tests.crashes.worlds import World

ABSENT, PARTLY, PRESENT, GARBLED = "absent", "partly there", "present", "garbled"
CONTESTED = 7
_STORE = "SELECT table_name FROM information_schema.tables WHERE table_schema = '_rollback'"


@dataclass(frozen=True)
class Theirs:
    """The other writer's doings, by table.

    :param notes: what they last wrote in the row with id 1, in a cell that no step changes.
    :param contested: where they wrote `CONTESTED` over a cell of ours, in the row with id 2.
    """

    rounds: int = 0
    notes: dict[str, str] = field(default_factory=dict)
    added: frozenset[tuple[str, int]] = frozenset()
    contested: str | None = None


@dataclass
class Sight:
    """`sagas` are oldest first. Any after the first reapply it."""

    parts: list[Part]
    theirs: Theirs
    tables: dict[str, list[Row]]
    store: set[str]
    markers: list[tuple[str, str]]
    reservations: int
    entries: list[Event]
    chain: Verification
    sagas: list[Saga]

    @classmethod
    def of(cls, world: World, connection: Any, parts: list[Part], theirs: Theirs, head: Head | None) -> Sight:
        store = {name for (name,) in connection.execute(_STORE).fetchall()}

        def stored(table: str, columns: str = "1") -> list[Any]:
            return connection.execute(f"SELECT {columns} FROM _rollback.{table}").fetchall() if table in store else []

        with closing(world.ledger) as ledger:
            entries, chain = list(ledger.entries()), ledger.verify(head)
        ids = dict.fromkeys(entry.saga_id for entry in entries)
        return cls(
            parts,
            theirs,
            {part.name: part.read(world.place, connection) for part in parts},
            store,
            stored(_table(MARKERS), "name, attempt"),
            len(stored(_table(RESERVATIONS))),
            entries,
            chain,
            [replay(entry for entry in entries if entry.saga_id == id) for id in ids],
        )

    @property
    def saga(self) -> Saga | None:
        return self.sagas[0] if self.sagas else None

    def tries(self, part: Part) -> list[StepState]:
        """The part's steps in the ledger: its tries, its batches, and their reapplying."""
        return [step for saga in self.sagas for step in saga.steps.values() if step.name.split("#")[0] == part.name]

    def effect(self, part: Part) -> str:
        """How much of the step is in place, by the rows alone."""
        contested = self.theirs.contested == part.name

        def ours(table: list[Row]) -> list[str]:
            kept = [dict(row) for row in table if (part.name, row["id"]) not in self.theirs.added]
            for row in kept:
                if row["id"] == 1 and part.name in self.theirs.notes:
                    del row["note"]
                if row["id"] == 2 and contested:
                    del row["n"]
            return sorted(repr(sorted(row.items())) for row in kept)

        now, before, after = ours(self.tables[part.name]), ours(part.before), ours(part.after)
        if now in (before, after):
            return ABSENT if now == before else PRESENT
        mixed = len(now) == len(before) and set(now) <= {*before, *after}
        return PARTLY if mixed and not part.atomic else GARBLED

    @property
    def essence(self) -> tuple[Any, ...]:
        """All that a recovery decides by, without made-up ids, times and repeated entries."""
        return (
            tuple(map(self.effect, self.parts)),
            tuple(sorted((name.partition("/")[2], attempt == ABORTED) for name, attempt in self.markers)),
            (len(self.store), self.reservations, self.theirs.contested),
            tuple(
                (saga.state, saga.stop and saga.stop.hold, bool(saga.checks), len(saga.reapplied), _steps(saga))
                for saga in self.sagas
            ),
        )


def _table(name: str) -> str:
    return split_name(name)[-1].text


def _steps(saga: Saga) -> tuple[Any, ...]:
    return tuple(
        (
            (step.name, step.aborts, len(step.prepared), bool(step.plan), step.finished, bool(step.error)),
            (bool(step.opening), step.closing and step.closing.ending),
            (len(step.undo_prepared), len(step.undos), step.undo_status),
        )
        for step in saga.steps.values()
    )


def write_beside(connection: Any, sight: Sight) -> Theirs:
    """Add a row to each table and edit a cell that is not ours, wherever no step is entitled to overwrite that."""
    theirs = sight.theirs
    number, notes, added = theirs.rounds + 1, dict(theirs.notes), set(theirs.added)
    for part in sight.parts:
        if not _may_write(part, sight):
            continue
        ids, saga = [100 + number], sight.saga
        if part.replaces and sight.effect(part) == PRESENT:
            ids.append(50 + number)
        if part.keyed and (not part.replaces or sight.effect(part) == PRESENT or (saga and saga.stop)):
            notes[part.name] = f"{CANARY}-of-theirs-{number}"
            connection.execute(f"UPDATE {part.name} SET note = '{notes[part.name]}' WHERE id = 1")
        for id in ids:
            connection.execute(f"INSERT INTO {part.name} (id, n, note) VALUES ({id}, 0, '{CANARY}')")
            added.add((part.name, id))
    return replace(theirs, rounds=number, notes=notes, added=frozenset(added))


def contestable(sight: Sight) -> Part | None:
    """The last step whose rows are in place, which is the one that the crash may have left in doubt."""
    placed = [part for part in sight.parts if _may_write(part, sight) and sight.effect(part) == PRESENT]
    return placed[-1] if placed else None


def _may_write(part: Part, sight: Sight) -> bool:
    """An open window takes their writes for its own. So do capture triggers, until they have seen a tagged one."""
    is_open = any(step.open for step in sight.tries(part))
    return part.is_table and not (is_open and (part.sole_writer or sight.effect(part) == ABSENT))


def contest(connection: Any, part: Part, theirs: Theirs) -> Theirs:
    connection.execute(f"UPDATE {part.name} SET n = {CONTESTED} WHERE id = 2")
    return replace(theirs, contested=part.name)
