"""Pairs each relation with what had its name before the tool ran, and saves what the undo needs of the difference."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from airflow_rollback_provider.backends.warehouse import committing
from airflow_rollback_provider.backends.warehouse.comparison import MENDABLE
from airflow_rollback_provider.backends.warehouse.errors import Again, Stopped
from airflow_rollback_provider.backends.warehouse.migrations import forward, plans, shapes
from airflow_rollback_provider.backends.warehouse.migrations.engine import Definitions
from airflow_rollback_provider.backends.warehouse.migrations.rows import Rows
from airflow_rollback_provider.backends.warehouse.migrations.shapes import KEPT, UNREAD
from airflow_rollback_provider.backends.warehouse.migrations.verdict import unbuildable
from airflow_rollback_provider.backends.warehouse.rebuilds import opening
from airflow_rollback_provider.backends.warehouse.recording import Recording
from airflow_rollback_provider.core.errors import Code, RollbackError, unexpected
from airflow_rollback_provider.core.migrations import Inverse, SchemaPlan, Shape, Shift
from airflow_rollback_provider.core.names import match_name
from airflow_rollback_provider.core.outside import Window
from airflow_rollback_provider.core.plans import TablePlan

_DECIDING_ROWS = ("partition", "collation", "option partition_expiration_days")
"""With another of these, a table would not hold the old rows as they were."""


@dataclass
class Difference:
    """
    :param tables: those of the step's relations that are there now, with their saved rows.
    :param shifts: the other changes, each with the definition that it left, and its plan in words.
    :param remade: the tables that were replaced by ones with the same columns.
    :param needed: the tables in the store that the undo goes by, or that hold what it cannot bring back.
    :param alone: some table with saved rows cannot be written in one transaction with another.
    """

    engine: Definitions
    window: Window
    attempt: str
    tables: list[TablePlan] = field(default_factory=list)
    shifts: list[tuple[Shift, Shape | None, SchemaPlan]] = field(default_factory=list)
    remains: list[str] = field(default_factory=list)
    remade: list[str] = field(default_factory=list)
    needed: list[str] = field(default_factory=list)
    alone: bool = False

    @property
    def prefix(self) -> str:
        return opening.prefix_of(self.window.token, self.window.began)

    def compare(self) -> None:
        engine, window = self.engine, self.window
        relations, schemas = window.shifts[: len(window.tables)], window.shifts[len(window.tables) :]
        work = list(zip(relations, (table.key for table in window.tables), window.signatures, strict=True))
        addresses = [shift.new for shift in relations]
        for schema in dict.fromkeys(address[:2] for address in addresses):
            with self._trying(f"what was left in {engine.label(schema)}"):
                found = opening.leftovers(engine, schema, addresses) if engine.exists(schema) else []
                work += [(Shift(engine.label(one), (), one), (), "") for one in found if one not in window.leftovers]
        for number, (shift, key, columns) in enumerate(work):
            engine.session.progress(f"Saving the undo of {shift.label}")
            with self._trying(shift.label, shift.kept):
                self._relation(shift, key, columns, f"{self.prefix}_{self.attempt}_{number}", number < len(relations))
        for shift in schemas:
            with self._trying(shift.label):
                if engine.exists(shift.new):
                    self._add(shift, Shape("schema"))

    @contextmanager
    def _trying(self, label: str, kept: str | None = None) -> Iterator[None]:
        """Gives up on what no grant or higher limit mends, or the tables would stay reserved for ever."""
        try:
            yield
        except Exception as error:
            is_mendable = isinstance(error, RollbackError) and (error.transient or error.code in MENDABLE)
            if is_mendable or isinstance(error, Again | Stopped):
                raise
            why = error.message if isinstance(error, RollbackError) else unexpected(error, "").message
            copy = kept and f". Its earlier rows were copied to {self._in_store(kept)}"
            self.remains.append(f"{label} is not undone ({why.rstrip('.')}){copy or ''}")
            self.needed += filter(None, [kept])

    def _relation(self, shift: Shift, key: tuple[str, ...], columns: str, name: str, declared: bool) -> None:
        engine, address, before = self.engine, shift.new, shift.before
        after = engine.read(address)
        if not (before or after):
            return
        try:
            opening.require_undoable(engine, address, after)
        except RollbackError as error:
            if error.code is Code.PAST_LIMIT:  # it has too many columns, which no setting mends
                raise RollbackError(Code.NOT_UNDOABLE, error.message, error.fix) from None
            raise
        if after and after.kind == "table":
            engine.require_rebuildable(address, after)
        if shift.kept and not engine.exists(engine.in_store(shift.kept)):
            raise RollbackError(Code.SAVED_ROWS_DAMAGED, "Its copy was dropped while the step ran.", "")
        if before and after:
            renewed = {f: after.facets[f] for f in engine.renewed if f in before.facets and f in after.facets}
            shift = replace(shift, before=replace(before, facets=before.facets | renewed))
        whole = not self._is_alike(shift, after, columns)
        self._note_losses(shift, after, whole)
        shift = replace(shift, expects={})
        plan = replace(engine.outline(address), declared=True)
        if whole:
            self._keep_whole(replace(shift, new=address if after else (), anew=bool(after)), after, name)
        else:
            plan = self._rows(shift, plan, key, name) if shift.kept else plan
            if shapes.differences(shift.before, after):
                self._add(replace(shift, kept=None, foregone=()), after)
        if after and declared:
            self.tables.append(plan)
        self.needed += filter(None, [plan.saved])

    def _is_alike(self, shift: Shift, after: Shape | None, columns: str) -> bool:
        """Whether its rows and its facets can each be put back in what is there now."""
        engine, before = self.engine, shift.before
        if before is None or after is None or before.kind != after.kind:
            return False
        if before.kind == "view":
            with suppress(RollbackError):  # one that no longer compiles is made again
                same = opening.view_columns(engine, shift.new, after) == columns
                return same and shapes.definition(before) == shapes.definition(after)
            return False
        old, new = ([replace(one, default="", options={}) for one in shape.columns] for shape in (before, after))
        if old != new or before.special != after.special:
            return False
        if any(before.facets.get(facet) != after.facets.get(facet) for facet in _DECIDING_ROWS):
            return False
        return not unbuildable(before) or engine.in_place(shift.new, after, before) is not None

    def _note_losses(self, shift: Shift, after: Shape | None, whole: bool) -> None:
        before = shift.before
        if before is None:
            return
        replaced = after is None or after.made != before.made
        live = self.engine.casualties(shift.old) if shift.foregone and not replaced else []
        self.remains += [stream.removesuffix(".") for stream in shift.foregone if stream not in live]
        if UNREAD in before.facets and (replaced or whole):
            self.remains.append(f"this role cannot read all the grants on {shift.label}, so they may not all come back")
        if self._loses_tags(shift, before, after, whole):
            self.remains.append(f"the tags of {shift.label} are not put back as they were")
        if replaced and not whole and before.kind == "table":
            self.remade.append(shift.label)

    def _loses_tags(self, shift: Shift, before: Shape, after: Shape | None, whole: bool) -> bool:
        engine, tags = self.engine, shift.expects.get(opening.TAGS)
        if whole or after is None:
            return bool(tags) and not engine.restores_tags(before)
        if engine.in_place(shift.new, after, before) is None:
            return bool(tags)
        return tags != opening.tags_of(engine, shift.new)

    def _keep_whole(self, shift: Shift, after: Shape | None, name: str) -> None:
        engine, before, receipt = self.engine, shift.before, None
        if before and shift.kept:
            copy = engine.in_store(shift.kept)
            if (why := unbuildable(before)) and not engine.is_alike(engine.read(copy, access=False), before):
                raise RollbackError(Code.NOT_UNDOABLE, f"It cannot be made again from its copy: {why}.", "")
            receipt = forward.receipt(Rows.at(engine, copy), before)
        if after and after.kind == "table":
            shift, rows = replace(shift, ours=f"{name}_ours"), Rows.at(engine, shift.new)
            rows.remember(engine.in_store(f"{name}_ours"), rows.names)
        # The foreign keys that point at it now were there before, or are the tool's: none is in the undo's way.
        facets = [facet for shape in (before, after) if shape for facet in shape.facets]
        known = {facet: shapes.marks(after).get(facet) for facet in facets if shapes.sort_of(facet) == "referenced"}
        self._add(replace(shift, expects=known | ({KEPT: receipt} if receipt else {})), after)
        self.needed += filter(None, [shift.kept, shift.ours])

    def _add(self, shift: Shift, after: Shape | None) -> None:
        foreseen = tuple(shapes.differences(shift.before, after))
        shift = replace(shift, expects=shift.expects | shapes.expectations(shift, after), foreseen=foreseen)
        words = plans.plan_of(self.engine, Inverse(shifts=(shift,)), after).schema
        assert words is not None
        self.shifts.append((shift, after, words))

    def _rows(self, shift: Shift, plan: TablePlan, hint: tuple[str, ...], name: str) -> TablePlan:
        engine, session, spell = self.engine, self.engine.session, self.engine.spell
        assert shift.kept and shift.before
        table, frozen, inside = engine.table(shift.new), session.temp_name(), ["TRUE AS inside"]
        before = spell.scan(replace(table, sql=engine.sql(engine.in_store(shift.kept))), None, extra=inside)
        if spell.clones:
            after = spell.scan(replace(table, sql=frozen), None, extra=inside)
            session.query(spell.create_temp(frozen, f"CLONE {table.sql}"))
        else:
            after = frozen
            session.query(spell.create_temp(frozen, f"AS SELECT * FROM {spell.scan(table, None, extra=inside)} x"))
        recording = Recording(session, table, before, after, None, applied=True)
        if not recording.compare()[0]:
            return plan
        names = [column.name for column in table.stored]
        matched = [[match_name(one, names) for one in key] for key in (hint, shift.before.key, table.key)]
        recording.choose_key([*filter(None, key)] for key in matched if None not in key)
        patch = recording.patch(replace(plan, saved=spell.stored_name(name)))
        if patch.plan.saved:
            committing.save(session, patch)
            self.alone |= not session.is_transactional(table)
        return patch.plan

    def _in_store(self, name: str) -> str:
        return ".".join(self.engine.in_store(name)[1:])
