from tests.conformance.databases import duckdb_harness, postgres_harness, reused_postgres, scratch

__all__ = ["duckdb_harness", "postgres_harness", "reused_postgres", "scratch"]
