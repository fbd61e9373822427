"""Where an episode takes place: a database, a ledger, and a folder that stands for the outside world."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from airflow_rollback_provider.client import RollbackClient
from tests.benchmarks.recovery.model import BYSTANDER, COPIES, KEYED, KEYLESS, TYPES, Seen, Table
from tests.benchmarks.recovery.script import values
from tests.crashes.worlds import Place


@dataclass
class Watch:
    """How long a recovery took, and whether it kept another writer from an unrelated row."""

    seconds: float = 0
    blocked: bool = False


class Site:
    def __init__(self, folder: Path, url: str | None) -> None:
        """Without the `url` of a Postgres database, the engine is DuckDB."""
        self.folder, self._blank = folder / "live", folder / "blank.db"
        self.place = Place(url or f"duckdb:///{self.folder}/shop.duckdb", str(self.folder / "ledger.db"), self.folder)
        self._connection = self._watch = None
        self.folder.mkdir(parents=True)
        client = RollbackClient(self._blank)
        with closing(client.ledger):  # its tables are made at the first entry, which is slow
            client.halt("nobody")
            client.unhalt("nobody")

    def reset(self, tables: dict[str, Table]) -> None:
        self.disconnect()
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        shutil.copy(self._blank, self.place.ledger)
        self.run("DROP SCHEMA IF EXISTS _rollback CASCADE")
        self.load(tables)

    def load(self, tables: dict[str, Table]) -> None:
        for name, table in tables.items():
            columns = [f"{c} {TYPES[c]}{' PRIMARY KEY' * (name == KEYED and c == 'id')}" for c in table.columns]
            self.run(
                f"DROP TABLE IF EXISTS {name}",
                f"CREATE TABLE {name} ({', '.join(columns)})",
                f"INSERT INTO {name} {values(table.columns, table.rows.values())}",
            )

    def run(self, *statements: str):
        """As another writer, whose connection stays open."""
        self._connection = self._connection or self.place.connect()
        return [self._connection.execute(statement) for statement in statements][-1]

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def read(self) -> dict[str, Seen]:
        tables = {}
        for name in (KEYED, KEYLESS):
            cursor = self.run(f"SELECT * FROM {name}")
            columns = [column[0] for column in cursor.description]
            tables[name] = table = Seen(frozenset(columns), {})
            for cells, copies in sorted(Counter(cursor.fetchall()).items(), key=repr):
                row = dict(zip(columns, cells, strict=True), **{COPIES: copies})
                table.rows.setdefault(row["id"], []).append(row)
        return tables

    @contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self.run("SELECT 1")
        self._watch, began = watch, time.perf_counter()
        try:
            yield
        finally:
            self._watch = None
            watch.seconds += time.perf_counter() - began

    def before_commit(self) -> None:
        """A transaction now holds all its locks. DuckDB is not asked: its one writing process always locks the file."""
        if self._watch is None or self.place.is_duckdb:
            return
        began = time.perf_counter()
        try:
            self.run("BEGIN", "SET LOCAL lock_timeout = '20ms'")
            for name in (KEYED, KEYLESS):
                self.run(f"UPDATE {name} SET amount = 0 WHERE id = {BYSTANDER}")
        except psycopg.errors.LockNotAvailable:
            self._watch.blocked = True
        finally:
            self.run("ROLLBACK")
            self._watch.seconds -= time.perf_counter() - began

    def probing(self, send: Callable) -> Callable:
        """Wraps the method through which the product talks to Postgres."""

        def wrapped(session, sql, *more, **options):
            if sql == "COMMIT":
                self.before_commit()
            return send(session, sql, *more, **options)

        return wrapped
