"""The ledger's tables, as the newest migration leaves them."""

from __future__ import annotations

import json

import sqlalchemy as sa

FORMAT = 1
"""The number of the newest migration. Each entry also records the format that it was written in."""

VERSION = sa.table("rollback_ledger_version", sa.column("version_num", sa.Text))

ENTRIES = sa.table(
    "rollback_ledger",
    sa.column("seq", sa.BigInteger),
    sa.column("format", sa.Integer),
    sa.column("time", sa.Text),
    sa.column("saga_id", sa.Text),
    sa.column("action", sa.Text),
    sa.column("actor", sa.Text),
    sa.column("tool", sa.Text),
    sa.column("tenant", sa.Text),
    sa.column("resource", sa.Text),
    sa.column("arguments", sa.Text),
    sa.column("outcome", sa.Text),
    sa.column("approver", sa.Text),
    sa.column("policy_hash", sa.Text),
    sa.column("key_id", sa.Text),
    sa.column("previous_hash", sa.Text),
    sa.column("hash", sa.Text),
)

IS_BEGINNING = "action = 'saga.begun'"
"""The condition of the indexes on a saga's spec. A query must repeat it, and not bind it."""

IS_TELLING = (
    "action IN ('saga.begun', 'saga.resumed', 'saga.settled', 'saga.kept', 'step.prepared', 'step.opened', "
    "'step.aborted', 'undo.prepared', 'undo.applied', 'undo.failed')"
)
"""The same, for the index of the entries by which a search judges a saga's state."""

IS_UNUSUAL = """(action = 'step.opened' OR arguments LIKE '%remains"_["%' OR arguments LIKE '%effect"_{%' \
OR arguments LIKE '%touched"_true%' OR arguments LIKE '%batch"_{%')"""
"""The same, for those without which a saga that is wholly undone can only be `rolled_back`.

They stand for what `Saga.ending` and `StepState.remains` go by. Each `_` is for a colon, which would mark a parameter.
"""


def field_sql(name: str, dialect: str) -> str:
    """The start of the first text of that name in an entry's arguments, as it is stored.

    It is cut out of the text, since an index on a JSON function would refuse an entry that has a NUL or a NaN.
    """
    label = f'"{name}":"'
    if dialect == "postgresql":
        return f"substr(split_part(split_part(arguments, '{label}', 2), '\"', 1), 1, 255)"
    place = f"instr(arguments, '{label}')"
    rest = f"substr(arguments, {place} + {len(label)}, 255 * ({place} > 0))"
    return f"substr({rest}, 1, instr({rest} || '\"', '\"') - 1)"


def field_text(value: str) -> str:
    """What `field_sql` gives for a value."""
    return json.dumps(value).split('"')[1][:255]


def day_sql(dialect: str) -> str:
    return f"substr(coalesce(nullif({field_sql('logical_date', dialect)}, ''), time), 1, 10)"


def has_resource(stored: str) -> sa.ColumnElement[bool]:
    """Only a resource's start is indexed, since Postgres limits the size of an index entry."""
    return sa.and_(sa.literal_column("substr(resource, 1, 255)") == stored[:255], ENTRIES.c.resource == stored)
