"""`alembic upgrade` as a step."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.operators.migration import SchemaStepOperator

if TYPE_CHECKING:
    from airflow_rollback_provider.core.migrations import Migration
    from airflow_rollback_provider.core.saga import StepState
    from airflow_rollback_provider.operators.rendering import Renderer
    from airflow_rollback_provider.operators.saga_run import SagaRun


class AlembicUpgradeOperator(SchemaStepOperator):
    """Upgrades the database of `conn_id`. The derived undo restores the version table too; no `downgrade` is run.

    The project's `env.py` is not run, and its URL is not opened.

    :param config: the project's `.ini` file, looked up like a `.sql` file.
    :param offline: run the SQL that Alembic writes offline. By default, only where the engine is not Postgres.
    :param version_table: by default the one that `env.py` names, as is `version_table_schema`.
    :param configure: more arguments for Alembic's `context.configure`, such as `target_metadata`.
    :param x: Alembic's `-x` arguments.
    """

    template_fields: Sequence[str] = (
        *SchemaStepOperator.template_fields,
        *("config", "revision", "version_table", "version_table_schema", "section", "x"),
    )

    plans_from_files = True

    def __init__(
        self,
        *,
        config: str | os.PathLike[str] = "alembic.ini",
        revision: str = "head",
        offline: bool | None = None,
        version_table: str | None = None,
        version_table_schema: str | None = None,
        section: str = "alembic",
        configure: Mapping[str, Any] | None = None,
        x: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.parameters:
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{self.task_id} has no SQL for parameters.", "Give values to revisions with x=."
            )
        self.config = os.fspath(config) if isinstance(config, os.PathLike) else config
        self.revision = revision
        self.offline = offline
        self.version_table = version_table
        self.version_table_schema = version_table_schema
        self.section = section
        self.configure = configure
        self.x = x

    def _change_in(self, run: SagaRun, parts: list[StepState], renderer: Renderer) -> Migration:
        from airflow_rollback_provider.alembic_front.offline import current_heads, recorded_heads
        from airflow_rollback_provider.alembic_front.upgrade import migration_of, project_of

        project = project_of(
            renderer.find(self.config),
            self.revision,
            self.section,
            self.version_table,
            self.version_table_schema,
            self.configure,
            self.x,
        )
        targets, target = run.client.targets, Target(conn_id=self.conn_id)
        offline = targets.resolve(target).engine != "postgres" if self.offline is None else self.offline
        heads = recorded_heads(parts) if offline else None
        if offline and heads is None:
            heads = current_heads(project, targets, target, self.limits)
        self._made_from = None if offline else [project.revision, project.digest()]
        return migration_of(project, heads, **self.terms())
