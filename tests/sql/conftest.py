from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import psycopg
import pytest


@dataclass
class Engine:
    dialect: str
    connection: Any

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self.connection.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def one(self, sql: str) -> Any:
        return self.run(sql)[0][0]


@pytest.fixture
def duck() -> Iterator[Engine]:
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        yield Engine("duckdb", connection)


@pytest.fixture
def postgres(postgres_url: str) -> Iterator[Engine]:
    with psycopg.connect(postgres_url, autocommit=True, prepare_threshold=None) as connection:
        yield Engine("postgres", connection)


@pytest.fixture(params=["duck", "postgres"])
def engine(request: pytest.FixtureRequest) -> Engine:
    return request.getfixturevalue(request.param)
