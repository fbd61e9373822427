"""Sets sequences after an undo. None is ever moved back, since rows may have drawn on it meanwhile."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from airflow_rollback_provider.backends.postgres.schema.snapshot import Item, Snapshot
from airflow_rollback_provider.backends.postgres.schema.statements import literal
from airflow_rollback_provider.backends.postgres.spelling import INTEGERS
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote


class Position(NamedTuple):
    last: int
    used: bool


def make_transactional(name: str, cache: object) -> str:
    """Any ALTER gives the sequence a new file, and a later `setval` is then rolled back along with that."""
    return f"ALTER SEQUENCE {name} CACHE {cache}"


@contextmanager
def never_rewound(session: Session) -> Iterator[None]:
    """Around code that may put a `setval` together. No rollback would take that back, so it is set forward again."""
    query = (
        "SELECT seqrelid, pg_relation_filenode(seqrelid), pg_sequence_last_value(seqrelid), seqincrement "
        "FROM pg_catalog.pg_sequence JOIN pg_catalog.pg_class c ON c.oid = seqrelid WHERE relpersistence <> 't' "
        "AND NOT seqcycle AND has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')"
    )
    before = {(oid, file): last for oid, file, last, _ in session.query(query) if last is not None}
    yield
    rewound = [
        (oid, before[oid, file])
        for oid, file, last, step in session.query(query)
        if (oid, file) in before and (last is None or (last - before[oid, file]) * step < 0)
    ]
    session.execute(f"SELECT setval(CAST({oid} AS regclass), {last})" for oid, last in rewound)
    if rewound:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            "It set a sequence back, which cannot be undone. The sequence is where it was again, and "
            "nothing was changed.",
            "Use ALTER SEQUENCE ... RESTART, or a setval of its own.",
        )


def note_position(snapshot: Snapshot, item: Item) -> str:
    """Of the sequence that has its name now."""
    drawn = "CASE WHEN is_called THEN CAST(last_value AS text) ELSE '' END"
    return f"SELECT set_config('{_setting(item)}', {drawn}, true) FROM {snapshot.sql(item)}"


def catch_up(snapshot: Snapshot, item: Item) -> str:
    name, noted = snapshot.sql(item), f"CAST(nullif(current_setting('{_setting(item)}'), '') AS bigint)"
    behind = ">=" if "INCREMENT BY -" in item.props["steps"] else "<="
    return f"SELECT setval({literal(name)}, {noted}) FROM {name} WHERE last_value {behind} {noted}"


def _setting(item: Item) -> str:
    return "rollback.sequence_" + item.id.partition(":")[2]


def reposition(snapshot: Snapshot, item: Item, position: Position, *, fresh: bool) -> Iterator[str]:
    name, steps = snapshot.sql(item), item.props["steps"]
    behind, furthest = (">", "min") if "INCREMENT BY -" in steps else ("<", "max")
    setval = f"SELECT setval({literal(name)}, {position.last}, {literal(position.used)})"
    if not fresh:
        yield make_transactional(name, re.findall(r"CACHE (\d+)", steps)[0])
        unused = f"last_value = {position.last} AND NOT is_called"
        yield f"{setval} FROM {name} WHERE last_value {behind} {position.last} OR ({unused})"
        return
    yield setval
    column = snapshot.items.get(item.props["owned_by"] or "")
    if column and column.definition in INTEGERS:
        # Rows added while it was gone got their numbers elsewhere. Any that it would hand out again are skipped.
        rows = f"SELECT {furthest}({quote(column.name)}) AS n FROM {snapshot.sql(snapshot.parent(column))}"
        passed = f"{position.last} {behind}{'' if position.used else '='} n"
        yield f"SELECT setval({literal(name)}, n) FROM ({rows}) x WHERE {passed}"
