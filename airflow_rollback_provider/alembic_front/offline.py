"""Alembic's revisions as SQL, from the revision at which the database stands."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote as encode
from urllib.parse import unquote as decode

from airflow_rollback_provider.alembic_front.project import Project, place_of
from airflow_rollback_provider.core.changes import Limits, Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.sql import literal

_START = re.compile(r"alembic starts from \[([^\]]*)\]")


class _Statements(io.StringIO):
    """Alembic writes one statement, or one comment, at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []

    def write(self, text: str) -> int:
        if not text.startswith("-- Running "):
            self.texts.append(text.strip().removesuffix(";"))
        return len(text)


def current_heads(project: Project, targets: Targets, target: Target, limits: Limits | None = None) -> list[str]:
    try:
        with project.opened() as environment:
            table = _version_table(environment.context_opts)
    except Exception as error:
        raise project.failure(error) from None
    with targets.open(targets.resolve(target), limits) as backend, backend.reading() as reader:
        try:
            found = reader.table(table)
        except RollbackError as error:
            if error.code is not Code.NO_TABLE:
                raise
            return []
        return sorted(head for (head,) in reader.query(f"SELECT version_num FROM {found.sql}"))


def recorded_heads(parts: Iterable[StepState]) -> list[str] | None:
    """Where an earlier try started that may have moved the version table. A retry must write the same SQL."""
    for part in parts:
        if (part.plan or part.in_doubt) and (found := _START.search(json.dumps(part.request))):
            return [decode(head) for head in found[1].split()]
    return None


def statements(project: Project, heads: Sequence[str]) -> list[str]:
    output = _Statements()
    try:
        with project.opened(as_sql=True, starting_rev=list(heads) or None) as environment:
            project.configure(
                environment,
                dialect_name="postgresql",
                dialect_opts={"paramstyle": "named"},
                literal_binds=True,
                transactional_ddl=False,
                output_buffer=output,
            )
            context: Any = environment.get_context()
            context.dialect._backslash_escapes = False
            _refuse_lost_values(context)
            environment.run_migrations()
            guard = _guard(_version_table(environment.context_opts), heads)
    except Exception as error:
        online = (
            "Offline, a revision cannot read the database. Write its data changes with op.execute(), values and all."
        )
        if isinstance(error, RollbackError) and (place := place_of(error)):
            error.message += f" That was{place}."
        raise project.failure(error, online) from None
    if heads:
        return [guard, *output.texts]
    if not output.texts:
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"No Alembic revision leads to {project.revision}.",
            "Check the revision and the project.",
        )
    # The table is left behind, empty, by a downgrade to the base.
    create, *rest = output.texts
    return [create.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS", 1), guard, *rest]


def _refuse_lost_values(context: Any) -> None:
    """Left to itself, Alembic drops the parameters given to `op.get_bind()`, and writes NULL for any that it lacks."""
    from sqlalchemy import text

    write = context.impl._exec

    def checked(statement: Any, *args: Any, **options: Any) -> None:
        statement = text(statement) if isinstance(statement, str) else statement
        statement.compile(dialect=context.dialect).construct_params()
        write(statement, *args, **options)

    def through_bind(statement: Any, parameters: Any = None, **options: Any) -> None:
        if parameters or getattr(statement, "is_select", False):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "An Alembic revision reads the database, or binds values, through op.get_bind(). Offline, it cannot.",
                "Write its data changes with op.execute(), or run it online on Postgres.",
            )
        checked(statement)

    context.impl._exec, context.connection.execute = checked, through_bind


def _version_table(options: dict[str, Any]) -> str:
    return quote(*filter(None, [options.get("version_table_schema"), options.get("version_table", "alembic_version")]))


def _guard(table: str, heads: Sequence[str]) -> str:
    """Breaks the column's NOT NULL if the version has moved since it was read, and otherwise writes nothing."""
    start = literal(f"alembic starts from [{' '.join(encode(head, safe='') for head in heads)}]", "postgres")
    moved = [
        f"(SELECT count(*) FROM {table}) <> {len(heads)}",
        *(f"NOT EXISTS (SELECT 1 FROM {table} WHERE version_num = {literal(head, 'postgres')})" for head in heads),
    ]
    return f"INSERT INTO {table} (version_num) SELECT NULL WHERE {start} <> '' AND ({' OR '.join(moved)})"
