"""One table in an undo: the saved rows, mapped by column name onto the table as it is now."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_rollback_provider.backends.rows.saved import positions
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.rows.subject import drift
from airflow_rollback_provider.backends.warehouse.patch import CHANGED
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.spelling import WarehouseSpelling
from airflow_rollback_provider.backends.warehouse.tables import WarehouseTable
from airflow_rollback_provider.core.plans import TablePlan


@dataclass(eq=False)
class Subject:
    """
    :param sources: for each column that was saved, in their order then: where it stands now, and where it stood.
    :param altered: columns were dropped or retyped, so old tallies and conditions no longer apply.
    """

    spell: WarehouseSpelling
    plan: TablePlan
    table: WarehouseTable
    sources: dict[int, int]
    volatile: set[int]
    altered: bool
    notes: list[str]
    with_settled: bool = False

    @property
    def key(self) -> list[int]:
        return positions(self.table, self.plan.key)

    @property
    def mapped(self) -> list[int]:
        return list(self.sources)

    @property
    def added(self) -> list[int]:
        return [i for i in range(len(self.table.stored)) if i not in self.sources]

    @property
    def written(self) -> list[int]:
        return positions(self.table, self.plan.changed)

    @property
    def store(self) -> str:
        return self.spell.stored(self.plan.saved or "")

    def same(self, i: int, left: str, right: str) -> str:
        return self.spell.same(self.table.stored[i], f"{left}{i}", f"{right}{i}")

    def saved(self, *, pending: bool = True) -> str:
        """`c<n>` is a row as it was, or else as it was made."""
        plan, pending = self.plan, pending and not self.with_settled
        before, after = ("a", "b") if plan.inverted else ("b", "a")
        op = "CASE op WHEN 'i' THEN 'd' WHEN 'd' THEN 'i' ELSE op END" if plan.inverted else "op"
        made = "'d'" if plan.inverted else "'i'"
        items = ["s.rid", f"{op} AS op", "s.nth", "s.unsure"]
        for i, source in self.sources.items():
            kind = self.table.stored[i].type
            form = "{}" if kind == plan.columns[source].type else f"CAST({{}} AS {kind})"
            old, new = (form.replace("{}", f"s.{side}{source}", 1) for side in (before, after))
            items += [f"{old} AS b{i}", f"{new} AS a{i}", f"CASE WHEN s.op = {made} THEN {new} ELSE {old} END AS c{i}"]
        return f"(SELECT {commas(items)} FROM {self.store} s WHERE s.{CHANGED}{' AND NOT s.undone' * pending})"


def map_subject(
    session: Warehouse, plan: TablePlan, volatile: Sequence[str] = (), table: WarehouseTable | None = None
) -> Subject:
    """Raises `SCHEMA_DRIFT` where the saved rows can no longer be told to mean the same."""
    table = table or session.find_planned(plan)
    if table is None:
        raise drift(plan, "the table no longer exists", "Restore it, and undo again.")
    session.require_restorable(table)
    places = {column.name: i for i, column in enumerate(table.stored)}
    sources = {places[old.name]: source for source, old in enumerate(plan.columns) if old.name in places}
    dropped = [old.name for old in plan.columns if old.name not in places]
    added = [column.name for i, column in enumerate(table.stored) if i not in sources]
    retyped = [(plan.columns[source], table.stored[i]) for i, source in sources.items()]
    retyped = [(old, new) for old, new in retyped if old.type != new.type]
    back = "Put the column back as it was, and undo again."
    for old, new in retyped:
        if not session.spell.widens(old.type, new.type):
            raise drift(plan, f"column {new.name} was {old.type} and is now {new.type}", back)
    if lost := [name for name in dropped if not plan.key or name in plan.key]:
        raise drift(plan, f"column {lost[0]}, by which its rows are matched, is gone", back)
    if dropped and added:
        raise drift(plan, f"column {dropped[0]} is gone, and {added[0]} may now hold its values", back)
    notes = [f"{plan.label}: column {name} was dropped since, and its saved values are not used." for name in dropped]
    notes += [f"{plan.label}: column {name} was added since; restored rows take its default." for name in added]
    # With no key, rows that differ only in a volatile column could not be told apart, so none escapes comparison.
    named = {name.lower() for name in (*plan.volatile, *volatile) if plan.key} - {name.lower() for name in plan.key}
    loose = {i for i in sources if table.stored[i].name.lower() in named}
    return Subject(session.spell, plan, table, sources, loose, bool(dropped or retyped), notes)
