"""Airflow's connections and secrets, for the service. Airflow is imported only when one is asked for."""

from airflow_rollback_provider.hooks.connections import AirflowConnections, dialect_of
from airflow_rollback_provider.hooks.secrets import find_connection, hide, reading_connections

__all__ = ["AirflowConnections", "dialect_of", "find_connection", "hide", "reading_connections"]
