"""A table with a good day and a bad one, inside an open transaction on each engine."""

from __future__ import annotations

from contextlib import closing

import duckdb
import pytest

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.checks import CheckScope

ORDERS = """
CREATE TABLE orders (
    id bigint NOT NULL, day date, amt numeric(10, 2), paid numeric(10, 2), qty integer, status text, email text
);
INSERT INTO orders VALUES
    (1, '2026-01-01', 10, 10, 1, 'new', 'a@x.org'),
    (2, '2026-01-01', 20, 20, 2, 'paid', 'b@x.org'),
    (3, '2026-01-01', 30, 30, 3, 'paid', 'c@x.org'),
    (4, '2026-01-01', 40, 40, 4, 'new', 'd@x.org'),
    (5, '2026-01-02', 900, 1, NULL, 'SECRET', 'SECRET-address'),
    (5, '2026-01-02', 800, 800, 7, 'SECRET', 'e@x.org'),
    (6, '2026-01-02', -5, -5, 7, 'new', 'f@x.org'),
    (7, '2026-01-02', 700, 700, 8, 'new', 'g@x.org'),
    (8, '2026-01-02', 600, 600, 9, 'new', 'h@x.org')
"""


class Database:
    def __init__(self, reader):
        self.reader = reader
        self.dialect = reader.dialect

    def execute(self, sql):
        self.reader.connection.execute(sql)

    def scope(self, where=None, table="orders"):
        return CheckScope(self.reader.table(table), where)

    def judge(self, check, where=None, table="orders"):
        check.validate(self.dialect)
        return check.run(self.reader, [self.scope(where, table)])


@pytest.fixture(scope="module")
def module_url(postgres_server):
    with postgres_server.database() as database:
        yield database.url


@pytest.fixture(params=["duckdb", "postgres"])
def db(request, tmp_path):
    """Nothing is ever committed, so every check here judges uncommitted rows."""
    if request.param == "duckdb":
        duckdb.connect(tmp_path / "db.duckdb").close()
        url = f"duckdb:///{tmp_path}/db.duckdb"
    else:
        url = request.getfixturevalue("module_url")
    kind = backend_for(request.param)
    with closing(kind(kind.source(url), Limits(), lambda phase: None)) as backend, backend.reading() as reader:
        reader.connection.execute(ORDERS)
        yield Database(reader)
