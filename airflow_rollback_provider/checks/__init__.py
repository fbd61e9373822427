"""Checks that judge a step's rows. DAG files import this, so nothing heavy loads until a check is validated."""

from airflow_rollback_provider.checks.contract import Contract
from airflow_rollback_provider.checks.expectations import Expectations
from airflow_rollback_provider.checks.sql_check import SqlCheck
from airflow_rollback_provider.checks.volume import VolumeCheck

__all__ = ["Contract", "Expectations", "SqlCheck", "VolumeCheck"]
