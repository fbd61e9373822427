"""Airflow's connections and secrets, for the service. Airflow is imported only when one is asked for."""

from airflow_rollback_provider.hooks.connections import AirflowConnections
from airflow_rollback_provider.hooks.secrets import find_connection, hide, reading_connections

__all__ = ["AirflowConnections", "find_connection", "hide", "reading_connections"]
