"""The command line. Importing it loads neither Airflow nor an engine."""

from airflow_rollback_provider.cli.entry import main

__all__ = ["main"]
