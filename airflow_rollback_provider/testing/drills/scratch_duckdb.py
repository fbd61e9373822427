"""A scratch DuckDB file."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import duckdb

from airflow_rollback_provider.testing.drills.scratch import Scratch


class ScratchDuckDB(Scratch):
    """Its file is named after the connection, and DuckDB names the catalog after the file."""

    columns_query = """
        SELECT schema_name, table_name, column_name,
               concat(data_type, CASE WHEN NOT is_nullable THEN ' NOT NULL' END, ' DEFAULT ' || column_default)
        FROM duckdb_columns()
        WHERE database_name = current_database()
          AND table_oid IN (SELECT table_oid FROM duckdb_tables() WHERE database_name = current_database())
        ORDER BY schema_name, table_name, column_index
    """
    objects_query = """
        SELECT * EXCLUDE (database_name) FROM (
            SELECT database_name, 'schema', schema_name, '' AS name, '' AS detail, '' AS definition
                FROM duckdb_schemas()
            UNION ALL SELECT database_name, 'view', schema_name, view_name, '', sql FROM duckdb_views()
                WHERE NOT internal
            UNION ALL SELECT database_name, 'sequence', schema_name, sequence_name, '', '' FROM duckdb_sequences()
            UNION ALL SELECT database_name, 'index on', schema_name, table_name, index_name,
                concat(is_unique, expressions) FROM duckdb_indexes()
            UNION ALL SELECT database_name, 'constraint on', schema_name, table_name, constraint_text, ''
                FROM duckdb_constraints() WHERE constraint_type <> 'NOT NULL'
        ) WHERE database_name = current_database()
    """
    digest = "md5(CAST({} AS VARCHAR))"

    def __init__(self, label: str, folder: Path) -> None:
        super().__init__(label)
        self.path = folder / f"{quote(label, safe='')}.duckdb"
        self._saved = folder / "seed" / self.path.name
        self._saved.parent.mkdir(parents=True)
        self.url = f"duckdb:///{self.path}"
        self.connection = json.dumps({"conn_type": "duckdb", "host": str(self.path)})
        self.connect().close()

    def connect(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(self.path)

    def save(self) -> None:
        _copy(self.path, self._saved)

    def restore(self) -> None:
        _copy(self._saved, self.path)

    def close(self) -> None:
        """The file stays, so that a failed drill can be looked into. pytest removes old ones."""

    @contextmanager
    def _reading(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Only one process can have a file open, so this reads a copy."""
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            _copy(self.path, copy := Path(folder, self.path.name))
            with closing(duckdb.connect(copy)) as connection:
                yield connection


def _copy(source: Path, target: Path) -> None:
    for ending in ("", ".wal"):
        Path(f"{target}{ending}").unlink(missing_ok=True)
        if Path(f"{source}{ending}").exists():
            shutil.copyfile(f"{source}{ending}", f"{target}{ending}")
