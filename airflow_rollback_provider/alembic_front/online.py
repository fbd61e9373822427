"""Alembic's revisions, run inside a step's transaction on Postgres."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from airflow_rollback_provider.alembic_front.project import Project, place_of
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code, RollbackError

if TYPE_CHECKING:
    from airflow_rollback_provider.alembic_front.lent import LentConnection


def upgrade(project: Project, reader: Reader) -> None:
    if reader.dialect != "postgres":
        raise RollbackError(
            Code.UNKNOWN_ENGINE,
            f"Alembic cannot run online on {reader.dialect}.",
            "Use offline mode: alembic_upgrade(..., offline_for=URL).",
        )
    from airflow_rollback_provider.alembic_front.lent import LentConnection

    raw = reader.connection
    lent = LentConnection(raw)
    # A prepared statement would outlive the change of its table.
    threshold, raw.prepare_threshold = raw.prepare_threshold, None
    try:
        _run(project, lent)
        failure = lent.refusal
    except Exception as error:
        failure = _failure(project, lent, error)
    finally:
        raw.prepare_threshold = threshold
    if failure:
        raise failure from None


def _run(project: Project, lent: LentConnection) -> None:
    from sqlalchemy import StaticPool, create_engine

    from airflow_rollback_provider.alembic_front.lent import OFFLINE

    def autocommit_block() -> NoReturn:
        lent.refuse("uses autocommit_block(), and so would commit without its undo", OFFLINE)

    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: lent,
        poolclass=StaticPool,
        pool_reset_on_return=None,
        use_native_hstore=False,
        hide_parameters=True,
    )
    with project.opened() as environment, engine.connect() as connection:
        connection.begin()
        project.configure(environment, connection=connection)
        environment.get_context().autocommit_block = autocommit_block  # type: ignore[method-assign]
        lent.lent = True
        try:
            environment.run_migrations()
        finally:
            lent.lent = False


def _failure(project: Project, lent: LentConnection, error: Exception) -> RollbackError:
    import psycopg

    from airflow_rollback_provider.backends.postgres.errors import translate

    cause = getattr(error, "orig", None) or error
    if lent.refusal:
        failure = lent.refusal
    elif isinstance(cause, psycopg.Error):
        failure = translate(cause, "the database")
    elif isinstance(cause, RollbackError):
        failure = cause
    else:
        return project.failure(error)
    if place := place_of(error):
        failure.message += f" That was{place}."
    return failure
