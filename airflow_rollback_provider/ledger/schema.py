"""The ledger's tables, as the newest migration leaves them."""

from __future__ import annotations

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


def has_resource(stored: str) -> sa.ColumnElement[bool]:
    """Only a resource's start is indexed, since Postgres limits the size of an index entry."""
    return sa.and_(sa.literal_column("substr(resource, 1, 255)") == stored[:255], ENTRIES.c.resource == stored)
