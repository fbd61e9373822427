"""Orders of 100 days, in four shapes, and the changes that are made to them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, timedelta

from airflow_rollback_provider import Slice
from airflow_rollback_provider.core.changes import Backfill
from tests.benchmarks.databases import Database

DAYS = 100
SHAPES = ("sequential", "uuid", "wide", "keyless")
FULL_SIZE = {"postgres": 2_000_000, "duckdb": 10_000_000}
EXTRA_COLUMNS = 23


def day(number: int) -> str:
    return f"DATE '{date(2025, 1, 1) + timedelta(days=number)}'"


@dataclass(frozen=True)
class Change:
    """`bare` is what a person would run today, and `ours` the same as a step."""

    bare: tuple[str, ...]
    ours: str | Backfill


@dataclass(frozen=True)
class Table:
    """Seven columns. `wide` has 23 more, half of them text. All have an index on the day, except on DuckDB."""

    db: Database
    shape: str
    rows: int
    name: str = "orders"
    per_day: int = 0

    @property
    def a_day(self) -> int:
        return self.per_day or self.rows // DAYS

    def create(self) -> Table:
        self.db.run(f"CREATE TABLE {self.name} AS {self.select(0, self.rows)}")
        if self.shape != "keyless":
            self.db.run(f"ALTER TABLE {self.name} ADD PRIMARY KEY (id)")
        if self.db.engine == "postgres":
            self.db.run(f"CREATE INDEX ON {self.name} (day)")
        self.db.settle(self.name)
        return self

    def drop(self) -> None:
        self.db.run(f"DROP TABLE {self.name}")

    def select(self, first: int, count: int, edition: int = 0) -> str:
        """Another `edition` of the same rows differs in two columns."""
        scattered = "(n * 2654435761 % 4294967291)"
        columns = [
            "CAST(md5(CAST(n AS text)) AS uuid) AS id" if self.shape == "uuid" else "n AS id",
            f"{day(0)} + CAST(floor(n / {self.a_day}) AS integer) AS day",
            f"CAST({scattered} % 100000 AS integer) AS customer",
            f"CAST(({scattered} % 50000 + {edition}) / 100.0 AS numeric(12, 2)) AS amount",
            f"CASE (n + {edition}) % 3 WHEN 0 THEN 'paid' WHEN 1 THEN 'shipped' ELSE 'returned' END AS status",
            "substr(md5(CAST(n AS text)), 1, 24) AS note",
            "TIMESTAMP '2025-01-01' + CAST(n % 8640000 AS integer) * INTERVAL '1 second' AS created",
        ]
        for extra in range(EXTRA_COLUMNS * (self.shape == "wide")):
            value = f"{scattered} % {1009 * (extra + 1)}"
            columns.append(f"'attribute ' || {value} AS x{extra}" if extra % 2 else f"{value} AS x{extra}")
        series = f"generate_series(CAST({first} AS bigint), {first + count - 1})"
        return f"SELECT {', '.join(columns)} FROM {series} AS series(n)"

    def fingerprint(self) -> tuple:
        row_hash = "hash(t)" if self.db.engine == "duckdb" else "hash_record_extended(t, 0)"
        return self.db.row(f"SELECT count(*), sum({row_hash}) FROM {self.name} t")

    def _load(self, number: int, mode: str) -> Change:
        self.db.run(
            "DROP TABLE IF EXISTS landing", f"CREATE TABLE landing AS {self.select(number * self.a_day, self.a_day, 1)}"
        )
        self.db.settle("landing")
        where = f"day = {day(number)}"
        bare = [f"DELETE FROM {self.name} WHERE {where}"] * (mode == "replace")
        backfill = Backfill(Slice(self.name, where), "SELECT * FROM landing", mode)
        return Change((*bare, f"INSERT INTO {self.name} SELECT * FROM landing"), backfill)

    def replace(self, trial: int) -> Change:
        """One day, reloaded with the same keys and two columns changed."""
        return self._load(trial % (self.rows // self.a_day), "replace")

    def insert(self, trial: int) -> Change:
        return self._load(self.rows // self.a_day + trial, "append")

    def insert_unsliced(self, trial: int) -> Change:
        return _same(self.insert(trial + DAYS).bare[0])

    def update(self, trial: int) -> Change:
        """One row in a thousand, by a column with no index. The slice is inferred."""
        return _same(f"UPDATE {self.name} SET amount = amount + 1 WHERE customer % 1000 = {trial}")

    def update_day(self, trial: int) -> Change:
        return _same(f"UPDATE {self.name} SET amount = amount + 1 WHERE day = {day(trial % (self.rows // self.a_day))}")

    def update_all(self, trial: int) -> Change:
        return _same(f"UPDATE {self.name} SET amount = amount + 1")


def _same(statement: str) -> Change:
    return Change((statement,), statement)
