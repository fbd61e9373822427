"""A small shop's tables on either engine, and an Airflow connection to them."""

from __future__ import annotations

import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import duckdb
import psycopg
import pytest

DAY, BAD_DAY = "2024-03-02", "2024-03-03"
COLUMNS = "id integer PRIMARY KEY, order_date date, status text, amount integer"
SHOP = f"""
CREATE SCHEMA raw; CREATE SCHEMA landing;
CREATE TABLE raw.orders ({COLUMNS});
CREATE TABLE landing.orders ({COLUMNS});
CREATE TABLE raw.daily_totals (order_date date PRIMARY KEY, amount integer);
INSERT INTO raw.orders VALUES
    (1, '2024-03-01', 'paid', 10), (2, '2024-03-01', 'paid', 20), (3, '2024-03-01', 'paid', 30),
    (4, '{DAY}', 'paid', 40), (5, '{DAY}', 'pending', 50),
    (7, '{BAD_DAY}', 'pending', 70), (8, '{BAD_DAY}', 'pending', 80);
INSERT INTO landing.orders VALUES
    (4, '{DAY}', 'paid', 44), (5, '{DAY}', 'pending', 50), (6, '{DAY}', 'paid', 60),
    (7, '{BAD_DAY}', 'row-value', NULL), (9, '{BAD_DAY}', 'paid', NULL);
INSERT INTO raw.daily_totals SELECT order_date, sum(amount) FROM raw.orders GROUP BY order_date;
"""
ORIGINAL = {1: 10, 2: 20, 3: 30, 4: 40, 5: 50, 7: 70, 8: 80}
RELOADED = ORIGINAL | {4: 44, 6: 60}
SPOILED = {1: 10, 2: 20, 3: 30, 4: 40, 5: 50, 7: None, 9: None}


@dataclass(frozen=True)
class Warehouse:
    """`place` is a DuckDB file's path or a Postgres URL."""

    place: str

    @property
    def is_postgres(self) -> bool:
        return "://" in self.place

    @property
    def connection(self) -> str:
        """As `AIRFLOW_CONN_…` takes it."""
        return self.place if self.is_postgres else json.dumps({"conn_type": "duckdb", "host": self.place})

    @property
    def url(self) -> str:
        return self.place if self.is_postgres else f"duckdb:///{self.place}"

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        opened = psycopg.connect(self.place, autocommit=True) if self.is_postgres else duckdb.connect(self.place)
        with closing(opened) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def amounts(self) -> dict[int, int | None]:
        return dict(self.run("SELECT id, amount FROM raw.orders"))

    def dump(self) -> list[list[tuple[Any, ...]]]:
        return [self.run(f"SELECT * FROM raw.{table} ORDER BY 1") for table in ("orders", "daily_totals")]


def stocked(place: object) -> Warehouse:
    warehouse = Warehouse(str(place))
    warehouse.run(SHOP)
    return warehouse


both_engines = pytest.mark.parametrize("warehouse", ["duckdb", "postgres"], indirect=True)
