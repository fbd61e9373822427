"""Enables the sweeper and the undo DAG."""

from airflow_rollback_provider.dags import rollback_sweeper, rollback_undo  # noqa: F401
