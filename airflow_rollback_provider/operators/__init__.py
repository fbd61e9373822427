"""The steps of a saga, and the tasks that its group adds around them. A DAG file loads only those that it names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_rollback_provider import _lazy_names

if TYPE_CHECKING:
    from airflow_rollback_provider.operators.alembic_upgrade import AlembicUpgradeOperator
    from airflow_rollback_provider.operators.backfill import BackfillOperator
    from airflow_rollback_provider.operators.dag_run import SagaDagRunOperator
    from airflow_rollback_provider.operators.dbt import DbtBuildOperator
    from airflow_rollback_provider.operators.git import GitChangeOperator
    from airflow_rollback_provider.operators.migration import MigrationOperator
    from airflow_rollback_provider.operators.resize import WarehouseResizeOperator
    from airflow_rollback_provider.operators.sql_change import SqlChangeOperator
    from airflow_rollback_provider.operators.vacuum import VacuumOperator

__all__ = [
    "AlembicUpgradeOperator",
    "BackfillOperator",
    "DbtBuildOperator",
    "GitChangeOperator",
    "MigrationOperator",
    "SagaDagRunOperator",
    "SqlChangeOperator",
    "VacuumOperator",
    "WarehouseResizeOperator",
]

_HOMES = {
    "AlembicUpgradeOperator": "alembic_upgrade",
    "BackfillOperator": "backfill",
    "SagaDagRunOperator": "dag_run",
    "DbtBuildOperator": "dbt",
    "GitChangeOperator": "git",
    "MigrationOperator": "migration",
    "WarehouseResizeOperator": "resize",
    "SqlChangeOperator": "sql_change",
    "VacuumOperator": "vacuum",
}

__getattr__ = _lazy_names(__name__, _HOMES)
