"""A few changed rows, as text, for a person to look at."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.backends.rows.choices import row_id
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.backends.rows.verdicts import IN_CONFLICT, seal
from airflow_rollback_provider.core.outcomes import SampleRow

MAX_CELL = 200
CHANGES = {"i": "inserted", "u": "updated", "d": "deleted"}


def read_sample(session: Session, subject: Subject, limit: int, merged_only: bool) -> list[SampleRow]:
    """From a subject that has been judged."""
    width = len(subject.sources)
    chosen = (
        f"SELECT * FROM {subject.work} WHERE {'merged' if merged_only else 'TRUE'} "
        f"ORDER BY {IN_CONFLICT} DESC, merged DESC, rid LIMIT {max(int(limit), 0)}"
    )
    sides = [
        session.query(
            f"SELECT w.op, w.verdict, w.present, "
            f"{commas(f'left(CAST({prefix}{i} AS varchar), {MAX_CELL})' for i in subject.mapped)} "
            f"FROM ({chosen}) w JOIN {subject.saved()} d ON d.rid = w.rid "
            f"ORDER BY {IN_CONFLICT} DESC, merged DESC, w.rid"
        )
        for prefix in (("d.b", "d.a", "w.n") if subject.key else ("d.k", "d.k", "w.n"))
    ]
    seals = session.query(
        f"SELECT rid, {seal(subject)} FROM ({chosen}) w ORDER BY {IN_CONFLICT} DESC, merged DESC, rid"
    )

    def named(row: Sequence[str | None], shown: Sequence[int]) -> dict[str, str | None]:
        return {subject.table.stored[i].name: row[3 + i] for i in shown}

    samples = []
    for before, after, now, (rid, mark) in zip(*sides, seals, strict=True):
        op, verdict, present = now[:3]
        saved = [
            i for i in range(width) if op != "u" or i in subject.key or (before[3 + i], after[3 + i]) != (None, None)
        ]
        samples.append(
            SampleRow(
                CHANGES[op],
                None if op == "i" else named(before, saved),
                None if op == "d" else named(after, saved),
                named(now, range(width)) if present else None,
                verdict,
                row_id(subject.plan, rid, mark),
            )
        )
    return samples
