"""What a user's SQL writes, and how values get into it. Nothing here talks to a database."""

from airflow_rollback_provider.sql.comparisons import comparisons
from airflow_rollback_provider.sql.conditions import Condition, is_lasting
from airflow_rollback_provider.sql.files import read_text
from airflow_rollback_provider.sql.layouts import MigrationFile, left_out, read_migrations
from airflow_rollback_provider.sql.literals import literal
from airflow_rollback_provider.sql.masking import mask
from airflow_rollback_provider.sql.migration import is_migration, read_migration
from airflow_rollback_provider.sql.overlap import disjoint
from airflow_rollback_provider.sql.parameters import bind, bind_all
from airflow_rollback_provider.sql.parts import split_migration
from airflow_rollback_provider.sql.script import Statement, check_condition, check_query, parse_script, trigger_writes
from airflow_rollback_provider.sql.writes import Write

__all__ = [
    "Condition",
    "MigrationFile",
    "Statement",
    "Write",
    "bind",
    "bind_all",
    "check_condition",
    "check_query",
    "comparisons",
    "disjoint",
    "is_lasting",
    "is_migration",
    "left_out",
    "literal",
    "mask",
    "parse_script",
    "read_migration",
    "read_migrations",
    "read_text",
    "split_migration",
    "trigger_writes",
]
