"""Two DAGs, enabled by importing them in a DAG file:

from airflow_rollback_provider.dags import rollback_sweeper, rollback_undo  # noqa: F401
"""

from airflow_rollback_provider.dags.sweeper import rollback_sweeper
from airflow_rollback_provider.dags.undo import rollback_undo

__all__ = ["rollback_sweeper", "rollback_undo"]
