"""All that outlives a process: the target, the ledger and the outside world. It can be saved and put back."""

from __future__ import annotations

import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import psycopg

from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.testing.faults import PATIENCE

PASSWORD = "pw-that-stays-secret"
_LIVE = "live"
_OID = 4_000_000_000  # a copy under another number would be refused as a different database


@dataclass(frozen=True)
class Place:
    """What a worker is told."""

    target: str
    ledger: str
    folder: Path

    @property
    def is_duckdb(self) -> bool:
        return self.target.startswith("duckdb")

    def connect(self, **config: Any) -> Any:
        """As another writer."""
        if self.is_duckdb:
            return duckdb.connect(self.target.removeprefix("duckdb:///"), config=config)
        return psycopg.connect(self.target, autocommit=True)


class World:
    """`server` is needed if the target or the ledger is in Postgres. If both are, they share a database."""

    def __init__(self, folder: Path, engine: str, ledger: str, server: Any = None) -> None:
        self.server, self._root, self._numbers = server, folder, itertools.count()
        live = folder / _LIVE
        url = server and f"postgresql://owner:{PASSWORD}@127.0.0.1:{server.port}/{_LIVE}?sslmode=disable"
        self.place = Place(
            url if engine == "postgres" else f"duckdb:///{live}/warehouse.duckdb",
            url if ledger == "postgres" else str(live / "ledger.db"),
            live,
        )
        self.ledger = Ledger(self.place.ledger)
        self._saved: list[str] = []
        self._blank: set[str] = set()
        live.mkdir()
        if server:
            self._admin("SET password_encryption = md5", f"CREATE ROLE owner LOGIN PASSWORD '{PASSWORD}'")
            self._copy("template0", f"{_LIVE} OID {_OID}")

    def close(self) -> None:
        if self.server:
            self._admin(*(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)" for name in (_LIVE, *self._saved)))
            self._admin("DROP ROLE owner")

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """It leaves DuckDB's log as it finds it, for the recovery to replay."""
        with closing(self.place.connect(threads=1, default_block_size=16384)) as connection:
            if self.place.is_duckdb:
                connection.execute("PRAGMA disable_checkpoint_on_shutdown")
            yield connection

    def save(self) -> str:
        name = f"saved_{next(self._numbers)}"
        with closing(self.ledger):
            self._blank |= set() if self.ledger.head().seq else {name}
        shutil.copytree(self.place.folder, self._root / name)
        if self.server:
            self._await_quiet()
            self._copy(_LIVE, name)
        self._saved.append(name)
        return name

    def restore(self, name: str) -> None:
        if name in self._blank:
            self.ledger = Ledger(self.place.ledger)  # the last one knows that its tables exist
        shutil.rmtree(self.place.folder)
        shutil.copytree(self._root / name, self.place.folder)
        if self.server:
            self._await_quiet()
            self._admin(f"DROP DATABASE {_LIVE}")
            self._copy(name, f"{_LIVE} OID {_OID}")

    def _copy(self, template: str, name: str) -> None:
        self._admin(f"CREATE DATABASE {name} OWNER owner TEMPLATE {template} STRATEGY file_copy")

    def _await_quiet(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while left := self._admin(f"SELECT query FROM pg_stat_activity WHERE datname = '{_LIVE}'").fetchall():
            assert time.monotonic() < deadline, f"Sessions outlive their process: {left}"
            time.sleep(0.003)

    def _admin(self, *statements: str) -> Any:
        return [self.server.admin.execute(statement) for statement in statements][-1]
