"""The two engines, set up as in production: on disk, with every commit synced."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psycopg

from tests.support.postgres import running_postgres

DURABLE = {
    "fsync": "on",
    "full_page_writes": "on",
    "shared_buffers": "2GB",
    "max_wal_size": "16GB",
    "autovacuum": "off",
}


@dataclass(frozen=True)
class Database:
    engine: str
    url: str
    folder: Path

    @property
    def ledger(self) -> Path:
        return self.folder / "ledger.db"

    def connect(self):
        if self.engine == "duckdb":
            return duckdb.connect(self.url.removeprefix("duckdb:///"))
        return psycopg.connect(self.url, autocommit=True)

    def run(self, *statements: str) -> None:
        """As a task would: connect, run one transaction, and disconnect."""
        with closing(self.connect()) as connection:
            for statement in ("BEGIN", *statements, "COMMIT"):
                connection.execute(statement)

    def row(self, query: str) -> tuple:
        with closing(self.connect()) as connection:
            return connection.execute(query).fetchone()

    def settle(self, *tables: str) -> None:
        """So that no trial pays for what an earlier one left."""
        with closing(self.connect()) as connection:
            for table in tables if self.engine == "postgres" else ():
                connection.execute(f"VACUUM ANALYZE {table}")
            connection.execute("CHECKPOINT")
        os.sync()

    def bytes_of(self, *tables: str) -> int:
        """On DuckDB, which counts only whole blocks, the size of a file that holds them alone, less an empty one's."""
        if self.engine == "postgres":
            return sum(self.row(f"SELECT pg_total_relation_size('{table}')")[0] for table in tables)
        path = self.folder / "size.duckdb"
        with closing(self.connect()) as connection:
            connection.execute(f"ATTACH '{path}' AS size (BLOCK_SIZE 16384)")
            connection.execute("CHECKPOINT size")
            empty = path.stat().st_size
            for number, table in enumerate(tables):
                connection.execute(f"CREATE TABLE size.t{number} AS FROM {table}")
            connection.execute("DETACH size")
        size = path.stat().st_size - empty
        path.unlink()
        return size


@contextmanager
def database(engine: str) -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="rollback-bench-") as name:
        folder = Path(name)
        if engine == "duckdb":
            duckdb.connect(folder / "bench.duckdb").close()
            yield Database(engine, f"duckdb:///{folder / 'bench.duckdb'}", folder)
            return
        with running_postgres(DURABLE) as server, server.database() as made:
            yield Database(engine, made.admin_url, folder)
