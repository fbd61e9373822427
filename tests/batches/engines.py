"""A test runs on DuckDB unless it has one of these marks."""

import pytest

on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)
on_both = pytest.mark.parametrize("db", ["duckdb", "postgres"], indirect=True)
