"""The harness for a DuckDB file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.harness import STORE, Harness, Row


def _exact(column: str, kind: str) -> str:
    """Text alone does not show a union's tag or a variant's type."""
    if kind == "VARIANT":
        return f"variant_typeof({column}) || ' ' || {column}::VARCHAR"
    return f"to_json({column})::VARCHAR" if "UNION(" in kind else f"{column}::VARCHAR"


class DuckDBHarness(Harness):
    def __init__(self, path: Path) -> None:
        super().__init__(f"duckdb:///{path.absolute()}")
        self.path = path

    def connect(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(self.path)

    def tables(self, connection: Any) -> list[tuple[str, str]]:
        sql = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = current_database()"
        return list(connection.execute(sql).fetchall())

    def exact_rows(self, connection: Any, schema: str, name: str) -> list[Row]:
        table = quote(schema, name)
        cells = (_exact(quote(row[0]), row[1]) for row in connection.execute(f"DESCRIBE {table}").fetchall())
        return list(connection.execute(f"SELECT {', '.join(cells)} FROM {table}").fetchall())

    def run_script(self, script: str) -> bool:
        """Like the DuckDB shell's `.read`, it goes on after a statement that fails."""
        clean = True
        with closing(self.connect()) as connection:
            for statement in connection.extract_statements(script):
                try:
                    connection.execute(statement).fetchall()
                except duckdb.Error:
                    clean = False
        return clean

    def freeze_store(self) -> None:
        """DuckDB has no privileges, so each table becomes a view of its rows."""
        for name in self.store_tables():
            table, copy = quote(STORE, name), quote(STORE, f"frozen {name}")
            self.execute(f"CREATE TABLE {copy} AS FROM {table}; DROP TABLE {table}; CREATE VIEW {table} AS FROM {copy}")

    @contextmanager
    def another(self) -> Iterator[DuckDBHarness]:
        with tempfile.TemporaryDirectory() as folder:
            yield DuckDBHarness(Path(folder) / self.path.name)
