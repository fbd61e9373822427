"""The flags that `run` and `rehearse` share, as migrations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.cli.call import Call
from airflow_rollback_provider.core.changes import Parameters, Target
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS, Migration
from airflow_rollback_provider.sql import is_migration, read_migration


def migration_of(call: Call, sql: str, undo_sql: str | None, parameters: Parameters = None) -> Migration:
    args = call.args
    person = (getattr(args, "owner", None) or call.client.journal.actor) if args.accept else None
    rows = REHEARSE_ROWS if args.rehearse_rows is None else args.rehearse_rows
    return Migration(sql, undo_sql, parameters, tuple(args.accept), person, rows)


def has_ddl(call: Call, sql: str, parameters: Parameters) -> bool:
    try:
        return is_migration(sql, parameters, _dialect(call))
    except RollbackError:  # the run reports it, and leaves a receipt
        return False


def share_accepted(call: Call, migrations: Sequence[Migration]) -> list[Migration]:
    """Give each of a folder's migrations the names in `--accept` that it has statements for."""
    if not call.args.accept:
        return list(migrations)
    dialect = _dialect(call)
    shared = []
    for migration in migrations:
        try:
            names = {_plain(statement.said.name) for statement in read_migration(migration.sql, None, dialect)}
        except RollbackError:  # its rehearsal reports it
            names = set()
        shared.append(replace(migration, accept=[name for name in migration.accept if _plain(name) in names]))
    if unused := [name for name in call.args.accept if not any(name in each.accept for each in shared)]:
        raise call.misuse(f"No statement in the folder has the name {unused[0]!r}, which --accept gives.")
    return shared


def _dialect(call: Call) -> str:
    return backend_for(call.client.targets.resolve(Target(call.args.db, call.args.conn_id)).engine).dialect


def _plain(name: str) -> str:
    return "".join(name.lower().split())
