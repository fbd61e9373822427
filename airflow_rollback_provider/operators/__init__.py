"""The steps of a saga, and the tasks that its group adds around them."""

from airflow_rollback_provider.operators.backfill import BackfillOperator
from airflow_rollback_provider.operators.sql_change import SqlChangeOperator

__all__ = ["BackfillOperator", "SqlChangeOperator"]
