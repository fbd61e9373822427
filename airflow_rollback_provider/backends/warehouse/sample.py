"""A few changed rows, as text, for a person to look at."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from airflow_rollback_provider.backends.rows.choices import row_id
from airflow_rollback_provider.backends.rows.sample import CHANGES, MAX_CELL
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.rows.verdicts import IN_CONFLICT
from airflow_rollback_provider.backends.warehouse.reversal import Reversal
from airflow_rollback_provider.backends.warehouse.verdicts import numbers, seal
from airflow_rollback_provider.core.outcomes import SampleRow


def read_sample(reversal: Reversal, limit: int, merged_only: bool) -> list[SampleRow]:
    """From a table that has been judged."""
    subject, width = reversal.subject, len(reversal.subject.mapped)
    values = commas(f"{prefix}{i}" for prefix in ("d.b", "d.a", "w.n") for i in subject.mapped)
    rows = reversal.session.query(
        f"SELECT w.op, w.verdict, w.present, z.ordinal, {seal(subject, 'w.n')}, {values} FROM {reversal.work} w "
        f"JOIN {subject.saved()} d ON d.rid = w.rid JOIN {numbers(subject)} z ON z.rid = w.rid "
        f"WHERE {'w.merged' if merged_only else 'TRUE'} ORDER BY w.{IN_CONFLICT} DESC, w.merged DESC, "
        f"{commas([*(f'd.c{i}' for i in subject.key), 'w.rid'])} LIMIT {max(int(limit), 0)}"
    )
    names = [subject.table.stored[i].name for i in subject.mapped]
    samples = []
    for op, verdict, present, number, mark, *cells in rows:
        before, after, now = (_named(names, cells[width * side : width * (side + 1)]) for side in range(3))
        if op == "u":
            shown = [name for name in names if name in subject.plan.key or before[name] != after[name]]
            before, after = ({name: side[name] for name in shown} for side in (before, after))
        sides = (None if op == "i" else before, None if op == "d" else after, now if present else None)
        samples.append(SampleRow(CHANGES[op], *sides, verdict, row_id(subject.plan, number, mark)))
    return samples


def _named(names: Sequence[str], cells: Sequence[Any]) -> dict[str, str | None]:
    return {name: None if cell is None else str(cell)[:MAX_CELL] for name, cell in zip(names, cells, strict=True)}
