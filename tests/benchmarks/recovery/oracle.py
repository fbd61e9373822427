"""Scores the tables that a recovery left against the model. Every method is scored by the same code."""

from __future__ import annotations

from collections import Counter

from tests.benchmarks.recovery.model import COPIES, Model, Seen, Write, is_ours, seen

Tables = dict[str, Seen]


class Oracle:
    def __init__(self, model: Model) -> None:
        self._model, self._undos = model, model.unwind()
        self._at_stop = model.seen()
        self._right = seen(self._undos[-1].tables) if self._undos else self._at_stop
        self._clashes, self._disguised = self._ids("clashes"), self._ids("disguised")

    def score(self, found: Tables, *, overwrote: bool = False, unfinished: bool = False) -> Counter:
        """
        :param overwrote: a person has said to overwrite the conflicts.
        :param unfinished: the method says that some of the saga's writes are still in place.
        """
        score = Counter(self._fate(write, found, overwrote, unfinished) for write in self._model.writes)
        left = self._left(found)
        columns = sum(len(table.columns ^ self._right[name].columns) for name, table in found.items())
        score["writes"] = len(self._model.writes)
        score["left"] = len(left - self._disguised) + columns
        score["left_disguised"] = len(left & self._disguised)
        score["wrong_rows"] = len(_differences(found, self._right) - self._clashes)
        score["right"] = int(not (score["lost"] or score["wrong_rows"] or columns))
        return +score

    def conflicts(self, stopped_at: str | None, found: Tables) -> Counter:
        """Judges an undo that stops at the first conflict, by the step at which it stopped and the tables it left."""
        score, expected, passed = Counter(), self._at_stop, set()
        for undo in self._undos:
            if undo.step.name == stopped_at:
                score[
                    "raised_rightly" if undo.clashes else "raised_in_doubt" if undo.doubtful else "raised_wrongly"
                ] = 1
                break
            if undo.clashes:
                score["missed" if undo.clashes - undo.disguised else "missed_disguised"] = 1
            passed |= {(undo.step.table, id) for row in undo.clashes for id in self._model.ids[undo.step.table, row]}
            expected = seen(undo.tables)
        score["stopped_astray"] = int(bool(stopped_at and _differences(found, expected) - passed))
        return +score

    def _ids(self, which: str) -> set[tuple[str, int]]:
        rows = {(undo.step.table, row) for undo in self._undos for row in getattr(undo, which)}
        return {(table, id) for table, row in rows for id in self._model.ids[table, row]}

    def _fate(self, write: Write, found: Tables, overwrote: bool, unfinished: bool) -> str:
        id = self._model.ids[write.table, write.row][-1]
        if _shows(found[write.table], id, write.cells):
            return "kept"
        if overwrote and (write.table, id) in self._clashes:
            return "overwritten"
        if unfinished and not _shows(self._at_stop[write.table], id, write.cells):
            return "covered"
        if write.cells is None:
            return "same_delete" if (write.table, write.row) in self._model.gone and self._stands(write, id) else "lost"
        return "same_value" if any(map(is_ours, write.cells.values())) else "lost"

    def _stands(self, write: Write, id: int) -> bool:
        return id in self._right[write.table].rows

    def _left(self, found: Tables) -> set[tuple[str, int]]:
        """The rows that hold a value of ours, that we added, or that we deleted and are not back."""
        left = {
            (name, id)
            for name, table in found.items()
            for id, rows in table.rows.items()
            if any(is_ours(value) for row in rows for value in row.values())
        }
        for step in self._model.steps:
            for row, before in step.before.rows.items():
                id = self._model.ids[step.table, row][-1]
                added = step.after.rows.get(row, {COPIES: 0})[COPIES] - before[COPIES]
                excess = _copies(found[step.table], id) - _copies(self._right[step.table], id)
                if added * excess > 0:
                    left.add((step.table, id))
        return left


def _copies(table: Seen, id: int) -> int:
    return sum(row[COPIES] for row in table.rows.get(id, ()))


def _shows(table: Seen, id: int, cells: dict | None) -> bool:
    rows = table.rows.get(id, [])
    if cells is None:
        return not rows
    return any(all(row.get(name) == value for name, value in cells.items() if name != COPIES) for row in rows)


def _differences(one: Tables, other: Tables) -> set[tuple[str, int]]:
    return {(name, id) for name, table in one.items() for id in table.differences(other[name])}
