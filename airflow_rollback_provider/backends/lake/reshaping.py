"""The undo of a migration on a lake. It takes back the step's own changes to the columns, and keeps others'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_rollback_provider.backends.base import UndoRequest
from airflow_rollback_provider.backends.lake.bench import Bench
from airflow_rollback_provider.backends.lake.landing import Landing
from airflow_rollback_provider.backends.lake.layouts import Layout, apart
from airflow_rollback_provider.backends.lake.markers import Expected, marker_of
from airflow_rollback_provider.backends.lake.migrating import plan_of
from airflow_rollback_provider.backends.lake.patch import stage
from airflow_rollback_provider.backends.lake.refilling import Refill
from airflow_rollback_provider.backends.lake.site import Site
from airflow_rollback_provider.backends.lake.sums import checksum
from airflow_rollback_provider.backends.lake.tables import Field, Files, Version
from airflow_rollback_provider.backends.lake.ways import choose, version_after
from airflow_rollback_provider.backends.rows.undo import conflict_problem
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.core.outcomes import Reason, TableOutcome, UndoOutcome

_CLEAR = (
    "Set their values to NULL, or undo the sagas that wrote them, and undo again. Overwriting drops no values here."
)
_LATER_FIRST = (
    "Undo the later saga first. After --on-conflict overwrite, the rows that it deleted would come back with NULL."
)


def undo_migration(site: Site, request: UndoRequest, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
    return site.persist(lambda: Reshaping(site, request).commit(sealed))


class Reshaping:
    """`head` stands in for the latest version, in a dry run."""

    def __init__(self, site: Site, request: UndoRequest, head: Version | None = None) -> None:
        self._site = site
        self._request = request
        (self._point,) = request.plan.lake
        self._layout = Layout.read(self._point.layout)
        self._head = head or self._open()
        self._conflicts: dict[str, int] = {}
        self._goal = self._head.reshaped(self._fields())
        self._then = version_after(site, self._head, self._point)
        self._refill: Refill | None = None
        self._earlier: Version | None = None

    def judge(self) -> UndoOutcome:
        with self._site.bench() as bench:
            return self._judge(bench)

    def commit(self, sealed: Callable[[UndoOutcome], None]) -> UndoOutcome | None:
        site, head, attempt, marker = self._site, self._head, self._request.attempt, marker_of(self._request.key)
        if site.markers.winner(marker):
            return None
        site.reservations.require_free([head])
        with site.bench() as bench:
            outcome = self._judge(bench)
            if not outcome.applied:
                return outcome
            outcome = replace(outcome, redo=plan_of(head, Layout(head.fields, self._goal.fields), marker))
            if self._goal.fields == head.fields:
                sealed(outcome)
                return outcome if site.markers.settle(marker, attempt) == attempt else None
            landing = self._landing()
            try:
                sealed(outcome)
            except RollbackError:
                landing.drop()
                raise
            return outcome if landing.land(site, marker, attempt, (), lambda: None) == attempt else None

    def _open(self) -> Version:
        try:
            head = self._site.lake.open(*(part.text for part in split_name(self._point.table)))
        except RollbackError as error:
            if error.code is not Code.NO_TABLE:
                raise
            head = None
        if head is None or head.table_id != self._point.table_id:
            message = f"{self._point.label} is not as the migration left it: it was dropped, renamed or made anew."
            raise RollbackError(Code.SCHEMA_DRIFT, message, "Put it back, and undo again.")
        head.require_writable()
        return head

    def _conflict(self, reason: Reason, count: int = 1) -> None:
        if count:
            self._conflicts[reason.value] = self._conflicts.get(reason.value, 0) + count

    def _fields(self) -> Sequence[Field]:
        """Those that the undo is to leave."""
        layout, now = self._layout, {field.id: field for field in self._head.fields}
        for field in (field for field in layout.added if field.id in now):
            self._conflict(Reason.CHANGED, now.pop(field.id) != field)
            self._conflict(Reason.DEPENDENT, field.id in self._head.pinned())
        for old, new in layout.renamed:
            is_ours = old.id in now and now[old.id].name in {old.name, new.name}
            self._conflict(Reason.CHANGED, not is_ours)
            now |= {old.id: replace(now[old.id], name=old.name)} if is_ours else {}
        fields = list(now.values())
        for field in apart(layout.dropped, fields):
            fields.insert(layout.before.index(field) if self._head.renames else len(fields), field)
        self._conflict(Reason.CHANGED, len(fields) - len({field.name.lower() for field in fields}))
        return self._head.fields if self._conflicts else fields

    def _filled(self, files: Files) -> int:
        """How many values the files have in the columns that the undo drops."""
        names = [field.name for field in apart(self._head.fields, self._goal.fields)]
        pieces = self._head.rows(files, names) if names else ()
        return sum(len(column) - column.null_count for piece in pieces for column in piece.columns)

    def _judge(self, bench: Bench) -> UndoOutcome:
        head, then, mode = self._head, self._then, self._request.on_conflict
        files = {name: file for tip in (head, *head.branches()) for name, file in tip.files.items()}
        new = {name: file for name, file in files.items() if not (then and name in then.files)}
        self._conflict(Reason.WOULD_DROP, self._filled(new))
        notes, table = [], TableOutcome(head.label)
        if head.renames and apart(self._goal.fields, head.fields):
            self._refill = Refill(bench, head, self._goal, then)
            unmatched, forced = self._refill.unmatched, mode == "overwrite"
            self._conflict(Reason.KEY_MOVED, 0 if forced else unmatched)
            # A later saga that deleted a row has not saved the dropped column's value.
            if not forced and any(other.deleted and other.label == head.label for other in self._request.later):
                self._conflict(Reason.BUILT_ON, self._refill.missing - unmatched)
            table = replace(table, reverted=self._refill.matched, overwritten=unmatched if forced else 0)
        elif not head.renames and apart(head.fields, self._goal.fields):
            way = choose(self._site, head, self._point)
            if way.earlier and way.earlier.files.keys() == head.files.keys():
                self._earlier = way.earlier
            why = way.why if way.earlier is None else "the step rewrote files"
            notes = [way.note(head.label) if self._earlier else f"{head.label}: is rewritten whole, because {why}."]
        outcome = UndoOutcome(True, (replace(table, conflicts=dict(self._conflicts)),), notes=tuple(notes))
        if not self._conflicts:
            return outcome
        problem = conflict_problem(outcome, "schema" if Reason.KEY_MOVED in self._conflicts else "overwrite")
        if Reason.KEY_MOVED in self._conflicts:
            problem = replace(problem, fix="With --on-conflict overwrite, those rows get NULL in the column.")
        if Reason.BUILT_ON in self._conflicts:
            problem = replace(problem, fix=_LATER_FIRST)
        if Reason.WOULD_DROP in self._conflicts:
            problem = replace(problem, fix=_CLEAR)
        return replace(outcome, applied=False, problem=problem, notes=())

    def _landing(self) -> Landing:
        head, goal, earlier = self._head, self._goal, self._earlier
        if earlier:
            expected = Expected.of((), 0, earlier)
            return Landing(
                head, lambda now, mark: now.restore(earlier, mark), lambda a, b: b.is_still(a), None, expected
            )
        removed: Files = {}
        staged, added = None, 0
        rewrites = not head.renames and bool(apart(head.fields, goal.fields))
        if rewrites:
            removed, added = head.files, checksum(goal.rows(head.files))
            staged = stage(goal, goal.rows(removed), added)
        elif self._refill and self._refill.matched:
            removed, added = self._refill.files, checksum(self._refill.rows())
            staged = stage(goal, self._refill.rows(), added)

        def fits(known: Version, now: Version) -> bool:
            new = now.apart_from(known)
            if rewrites or self._refill:
                return not (known.apart_from(now) or (rewrites and new))
            return not self._filled(new)

        return Landing(
            head,
            lambda now, mark: now.reshaped(goal.fields).commit(removed, staged, mark),
            fits,
            staged,
            Expected.of(removed, added, goal),
        )
