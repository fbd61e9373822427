"""Finds unsafe sagas in DAG files, with no database and no connection. Only its child process imports Airflow."""

from airflow_rollback_provider.lint.findings import Finding, Report, Rule
from airflow_rollback_provider.lint.running import lint

__all__ = ["Finding", "Report", "Rule", "lint"]
