"""Builds the `Migration` that upgrades an Alembic project's database."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from airflow_rollback_provider.alembic_front import offline, online
from airflow_rollback_provider.alembic_front.project import Project
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS, Migration
from airflow_rollback_provider.hooks import AirflowConnections
from airflow_rollback_provider.service.targets import Targets


def alembic_upgrade(
    config: str | os.PathLike[str] = "alembic.ini",
    revision: str = "head",
    *,
    offline_for: str | Target | None = None,
    version_table: str | None = None,
    version_table_schema: str | None = None,
    section: str = "alembic",
    configure: Mapping[str, Any] | None = None,
    x: Mapping[str, str] | None = None,
    accept: Sequence[str] = (),
    accepted_by: str | None = None,
    rehearse_rows: int = REHEARSE_ROWS,
) -> Migration:
    """A migration for `RollbackClient.run`. The project's `env.py` is not run, and its URL is not opened.

    :param offline_for: the database, whose revision is read now, for which Alembic writes SQL. DuckDB needs this.
        Without it, the revisions run online, in the step's transaction on Postgres.
    :param version_table: by default the one that `env.py` names, as is `version_table_schema`.
    :param configure: more arguments for Alembic's `context.configure`, such as `target_metadata`.
    :param x: Alembic's `-x` arguments.
    """
    project = project_of(config, revision, section, version_table, version_table_schema, configure, x)
    heads = None
    if offline_for is not None:
        target = Target(url=offline_for) if isinstance(offline_for, str) else offline_for
        heads = offline.current_heads(project, Targets(AirflowConnections(), lambda _: None, None), target)
    return migration_of(project, heads, accept=accept, accepted_by=accepted_by, rehearse_rows=rehearse_rows)


def project_of(
    config: str | os.PathLike[str],
    revision: str,
    section: str,
    version_table: str | None,
    version_table_schema: str | None,
    configure: Mapping[str, Any] | None,
    x: Mapping[str, str] | None,
) -> Project:
    if not isinstance(revision, str) or not revision.strip() or ":" in revision:
        raise RollbackError(
            Code.BAD_ARGUMENT, f"revision cannot be {revision!r}.", "Give one revision as text, such as 'head'."
        )
    named = {"version_table": version_table, "version_table_schema": version_table_schema}
    options = {**(configure or {}), **{name: value for name, value in named.items() if value is not None}}
    return Project(Path(config).absolute(), revision, section, options, dict(x or {}))


def migration_of(project: Project, heads: Sequence[str] | None, **terms: Any) -> Migration:
    """Offline from `heads`, or online if there is `None`."""
    if heads is not None:
        return Migration(offline.statements(project, heads), **terms)
    if terms.get("accept"):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            "Online, every revision commits together with its undo, so none can be accepted as irreversible.",
            "Use offline mode.",
        )
    return Migration(f"alembic upgrade {project.revision}", program=partial(online.upgrade, project), **terms)
