from tests.conformance.databases import duckdb_harness, postgres_harness, reused_postgres, scratch
from tests.conformance.quick_run import pytest_collection_modifyitems

__all__ = ["duckdb_harness", "postgres_harness", "pytest_collection_modifyitems", "reused_postgres", "scratch"]
