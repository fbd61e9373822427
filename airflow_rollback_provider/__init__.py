"""Undoable backfills and data changes for Apache Airflow.

The public names load on first use, so that a DAG file imports no engine and the command line no Airflow.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_rollback_provider.alembic_front import alembic_upgrade
    from airflow_rollback_provider.checks import Contract, Expectations, SqlCheck, VolumeCheck
    from airflow_rollback_provider.client import RollbackClient
    from airflow_rollback_provider.core.changes import Batch, Slice
    from airflow_rollback_provider.core.errors import RollbackError
    from airflow_rollback_provider.core.migrations import Migration
    from airflow_rollback_provider.notifications import EscalateWithUndo
    from airflow_rollback_provider.operators import (
        AlembicUpgradeOperator,
        BackfillOperator,
        DbtBuildOperator,
        GitChangeOperator,
        MigrationOperator,
        SagaDagRunOperator,
        SqlChangeOperator,
        VacuumOperator,
        WarehouseResizeOperator,
    )
    from airflow_rollback_provider.playbook import Playbook
    from airflow_rollback_provider.remediation import RemediationTaskGroup
    from airflow_rollback_provider.task_group import SagaTaskGroup

__version__ = "0.1.0"

__all__ = [
    "AlembicUpgradeOperator",
    "BackfillOperator",
    "Batch",
    "Contract",
    "DbtBuildOperator",
    "EscalateWithUndo",
    "Expectations",
    "GitChangeOperator",
    "Migration",
    "MigrationOperator",
    "Playbook",
    "RemediationTaskGroup",
    "RollbackClient",
    "RollbackError",
    "SagaDagRunOperator",
    "SagaTaskGroup",
    "Slice",
    "SqlChangeOperator",
    "SqlCheck",
    "VacuumOperator",
    "VolumeCheck",
    "WarehouseResizeOperator",
    "alembic_upgrade",
]

_HOMES = {
    "AlembicUpgradeOperator": "operators",
    "BackfillOperator": "operators",
    "Batch": "core.changes",
    "Contract": "checks",
    "DbtBuildOperator": "operators",
    "EscalateWithUndo": "notifications",
    "Expectations": "checks",
    "GitChangeOperator": "operators",
    "Migration": "core.migrations",
    "MigrationOperator": "operators",
    "Playbook": "playbook",
    "RemediationTaskGroup": "remediation",
    "RollbackClient": "client",
    "RollbackError": "core.errors",
    "SagaDagRunOperator": "operators",
    "SagaTaskGroup": "task_group",
    "Slice": "core.changes",
    "SqlChangeOperator": "operators",
    "SqlCheck": "checks",
    "VacuumOperator": "operators",
    "VolumeCheck": "checks",
    "WarehouseResizeOperator": "operators",
    "alembic_upgrade": "alembic_front",
}


def _lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """The package's `__getattr__`. Each name's home is a module, relative to the package."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f".{homes[name]}", package), name)

    return find


__getattr__ = _lazy_names(__name__, _HOMES)
