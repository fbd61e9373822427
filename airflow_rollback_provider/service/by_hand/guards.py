"""What keeps a script from being written, and what stops one that is running."""

from __future__ import annotations

from itertools import count

from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.core.names import display
from airflow_rollback_provider.core.tables import Table

_CASCADES = """\
SELECT nspname::text, relname::text FROM pg_catalog.pg_constraint
  JOIN pg_catalog.pg_class c ON c.oid = conrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
  WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))
  AND coalesce(pg_partition_root(confrelid), CAST(confrelid AS regclass)) = CAST({table} AS regclass)"""


class NoScript(Exception):
    """Its text says why, to follow "because"."""


def block(body: str) -> str:
    """On Postgres. A name in `body` may hold any dollar quote."""
    tag = next(tag for tag in (f"$guard{n or ''}$" for n in count()) if tag not in body)
    return f"DO {tag}\n{body}\n{tag};"


def stop_unless_zero(session: Session, query: str, message: str) -> str:
    """The error aborts the transaction, so its COMMIT keeps nothing."""
    assertion = session.spell.assertion(query, message)
    return block(f"BEGIN\n{assertion};\nEND") if session.dialect == "postgres" else f"{assertion};"


def require_no_cascade(session: Session, table: Table) -> None:
    """The change would write rows that are in no copy, and the undo would write other people's."""
    if session.dialect == "postgres" and (children := session.query(_cascades(session, table))):
        raise NoScript(
            f"a foreign key of {display(*min(children))} cascades from {table.label}, "
            "and a script could neither spare its rows nor bring them back"
        )


def still_no_cascade(session: Session, table: Table) -> list[str]:
    """A script may be run long after it was written. DuckDB's foreign keys do not cascade."""
    if session.dialect != "postgres":
        return []
    message = (
        f"A foreign key now cascades from {table.label}, so this script could write other rows. "
        "Nothing was changed there. Write the statements by hand."
    )
    return [stop_unless_zero(session, f"SELECT count(*) FROM ({_cascades(session, table)}) x", message)]


def _cascades(session: Session, table: Table) -> str:
    return _CASCADES.format(table=session.spell.literal(table.sql))
