"""One table in an undo: the saved rows, mapped onto the table as it is now."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.rows.multiset import Bounds, near
from airflow_rollback_provider.backends.rows.rules import Rules
from airflow_rollback_provider.backends.rows.saved import positions, saved_rows
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import Spelling, cells, commas, constant_default
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.tables import Column, Table


@dataclass(eq=False)
class Subject:
    """The table's stored columns are in the order saved, followed by those added since.

    :param sources: for each column that was saved, where it stood then.
    :param work: the temporary table that holds a verdict for each saved row.
    :param since: when the change began; a stamp from then on is not a difference.
    :param altered: columns were dropped, renamed or retyped, so old hashes and conditions no longer apply.
    :param written: the columns that the undo's UPDATE sets.
    :param replaces: some updated rows may have to be deleted and inserted instead.
    :param bounds: without a key, where in the table the saved rows can be.
    """

    spell: Spelling
    plan: TablePlan
    table: Table
    rules: Rules
    sources: list[int]
    key: list[int]
    work: str
    since: float
    altered: bool
    volatile: set[int]
    written: list[int]
    replaces: bool = False
    with_settled: bool = False
    bounds: Bounds | None = None
    stamped: set[int] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    @property
    def mapped(self) -> range:
        return range(len(self.sources))

    @property
    def added(self) -> range:
        return range(len(self.sources), len(self.table.stored))

    @property
    def strict(self) -> list[int]:
        return [i for i in self.mapped if i not in self.volatile | self.stamped]

    @property
    def is_loose(self) -> bool:
        return len(self.strict) < len(self.sources)

    @property
    def g(self) -> str:
        """The column with a row's fingerprint, less its volatile cells."""
        return "g" if self.is_loose else "f"

    @property
    def prints(self) -> list[str]:
        return sorted({"f", self.g})

    @property
    def key_is_enforced(self) -> bool:
        return bool(self.key) and set(self.key) == set(positions(self.table, self.table.key))

    def name(self, i: int) -> str:
        return quote(self.table.stored[i].name)

    def same(self, i: int, left: str, right: str) -> str:
        """Compares column `i` of two prefixes."""
        return self.spell.same(self.table.stored[i], f"{left}{i}", f"{right}{i}")

    def excused(self, i: int, value: str, since: float | None = None) -> str:
        """The cell escapes comparison."""
        if i in self.volatile:
            return "TRUE"
        if i in self.stamped:
            return self.spell.is_stamp(self.table.stored[i], value, self.since if since is None else since)
        return "FALSE"

    def saved(self, *, pending: bool = True) -> str:
        return saved_rows(self.spell, self.table, self.plan, self.sources, pending=pending and not self.with_settled)

    def fingerprint(self, prefix: str, *, loose: bool = False) -> str:
        return self.spell.likeness(cells(self.table, prefix, self.strict if loose else self.mapped))

    def fingerprinted(self, rows: str, prefix: str, kept: Sequence[str]) -> str:
        """The columns `kept` of the rows, and their `prints`."""
        prints = (f"{self.fingerprint(f'x.{prefix}', loose=name == 'g')} AS {name}" for name in self.prints)
        return self.spell.once(f"SELECT {commas([*kept, *prints])} FROM {rows} x")

    def candidates(self, rows: str, prefix: str) -> str:
        """The table's rows that might equal one of `rows`: their places, added cells and `prints`."""
        found = near(self.spell, self.table, rows, prefix, self.strict, self.rules.indexed, self.bounds)
        places = (f"r{i}" for i in range(self.spell.row_id_width))
        return self.fingerprinted(found, "c", [*places, *(f"c{i}" for i in self.added)])

    def untouched_value(self, i: int) -> str:
        """What a column added since holds in a row where nobody has written it."""
        return constant_default(self.table.stored[i])


def find_table(session: Session, plan: TablePlan) -> Table:
    table = session.find(plan.sql)
    elsewhere = (
        session.renamed(plan.identity) if plan.identity and (not table or table.identity != plan.identity) else None
    )
    if elsewhere:
        raise drift(plan, f"it has been renamed to {elsewhere}", "Rename it back, and undo again.")
    if table is None or table.is_view:
        raise drift(plan, "the table no longer exists", "Restore it, and undo again.")
    if (query := session.spell.detached(table, plan.partitions)) and (name := session.value(query)):
        raise drift(
            plan, f"the partition {name}, which holds our rows, was detached", "Attach or drop it, and undo again."
        )
    session.require_watchable(table)
    return table


def map_subject(session: Session, plan: TablePlan, since: float, volatile: Sequence[str] = ()) -> Subject:
    """Raises `SCHEMA_DRIFT` where the saved rows can no longer be told to mean the same."""
    table = find_table(session, plan)
    by_identity = plan.identity is not None and table.identity == plan.identity
    now: dict[int | str | None, Column] = {
        column.identity if by_identity else column.name: column for column in table.columns
    }
    if by_identity:
        # A column that a migration dropped, and its undo brought back, has a new identity under its old name.
        claimed = {old.identity for old in plan.columns}
        back = {(column.name, column.type): column for column in table.columns if column.identity not in claimed}
        for old in plan.columns:
            if (old.name, old.type) in back:
                now.setdefault(old.identity, back[old.name, old.type])
    pairs = [(i, old, now.get(old.identity if by_identity else old.name)) for i, old in enumerate(plan.columns)]
    kept = [(i, old, new) for i, old, new in pairs if new is not None]
    dropped = [old.name for _, old, new in pairs if new is None]
    mapped = [new for _, _, new in kept]
    added = [column for column in table.stored if column not in mapped]
    _require_mappable(session.spell, plan, kept, dropped, added)
    if table.identity is None and mapped != [column for column in table.stored if column in mapped]:
        raise drift(plan, "its columns have changed places or names", "Put them back, and undo again.")
    notes = [f"{plan.label}: column {name} was dropped since, and its saved values are not used." for name in dropped]
    notes += [f"{plan.label}: column {old.name} is now {new.name}." for _, old, new in kept if old.name != new.name]
    notes += [f"{plan.label}: column {new.name} was added since; restored rows take its default." for new in added]
    if plan.identity is not None and not by_identity:
        notes.append(f"{plan.label} was made anew since; its rows were matched by their values.")
    place = {old.name: i for i, (_, old, _) in enumerate(kept)}
    key = [place[name] for name in plan.key]
    extra = {i for i, new in enumerate(mapped) if new.name.lower() in {name.lower() for name in volatile}}
    table = replace(table, columns=(*mapped, *added, *(column for column in table.columns if column.generated)))
    return Subject(
        session.spell,
        plan,
        table,
        session.rules(table),
        sources=[i for i, _, _ in kept],
        key=key,
        work=session.temp_name(),
        since=since,
        altered=bool(dropped) or any((old.name, old.type) != (new.name, new.type) for _, old, new in kept),
        volatile=({place[name] for name in plan.volatile if name in place} | extra) - set(key),
        written=[place[name] for name in plan.changed if name in place],
        stamped={place[name] for name in plan.stamped if name in place},
        notes=notes,
    )


def _require_mappable(
    spell: Spelling, plan: TablePlan, kept: list[tuple[int, Column, Column]], dropped: list[str], added: list[Column]
) -> None:
    back = "Put the column back as it was, and undo again."
    for _, old, new in kept:
        if new.generated:
            raise drift(plan, f"column {new.name} is now generated", back)
        if old.type != new.type and not spell.widens(old.type, new.type):
            raise drift(plan, f"column {new.name} was {old.type} and is now {new.type}", back)
    if lost := [name for name in dropped if not plan.key or name in plan.key]:
        raise drift(plan, f"column {lost[0]}, by which its rows are matched, is gone", back)
    if dropped and added:
        raise drift(plan, f"column {dropped[0]} is gone, and {added[0].name} may now hold its values", back)


def drift(plan: TablePlan, what: str, fix: str) -> RollbackError:
    return RollbackError(Code.SCHEMA_DRIFT, f"{plan.label} is not as the change left it: {what}.", fix)
