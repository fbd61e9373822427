"""DuckDB 2, in a local file."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote

import duckdb

from airflow_rollback_provider.backends.base import Capabilities
from airflow_rollback_provider.backends.duckdb.session import DuckDBSession
from airflow_rollback_provider.backends.transactional import TransactionalBackend
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.ports import Progress, Source


class DuckDBBackend(TransactionalBackend):
    dialect = "duckdb"
    capabilities = Capabilities()

    def __init__(self, source: Source, limits: Limits, progress: Progress) -> None:
        self.session = DuckDBSession(source, limits, progress)
        self._path = source.location

    def instance(self) -> str:
        return self._path

    def has_moved_from(self, instance: str) -> bool:
        return not Path(instance).exists() or Path(instance).samefile(self._path)

    @classmethod
    def source(cls, url: str) -> Source:
        host, _, name = url.partition("://")[2].partition("/")
        if host or not name or name.startswith((":memory:", "md:", "motherduck:")):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "The DuckDB URL does not name a local file, and only a file can keep an undo.",
                "Write duckdb:///relative/path or duckdb:////absolute/path.",
            )
        spellings = [Path(text).expanduser().resolve() for text in (name, unquote(name))]
        path = str(next((path for path in spellings if path.exists()), spellings[0]))
        return Source("duckdb", path, lambda: duckdb.connect(path))
