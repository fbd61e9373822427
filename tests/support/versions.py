"""For what a test must do differently on an older Airflow."""

from importlib import metadata

from packaging.version import Version

AIRFLOW = Version(metadata.version("apache-airflow")).release
