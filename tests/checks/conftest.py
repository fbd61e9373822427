"""A table with a good day and a bad one, inside an open transaction on each engine."""

from __future__ import annotations

import duckdb
import psycopg
import pytest

from airflow_rollback_provider.core.checks import CheckScope
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote, split_name
from airflow_rollback_provider.core.tables import Column, Table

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


class Reader:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def query(self, sql):
        try:
            return self.connection.execute(sql).fetchall()
        except (duckdb.Error, psycopg.Error) as error:
            raise RollbackError(Code.STATEMENT_FAILED, type(error).__name__, "Mend it.") from None

    def table(self, name):
        bare = split_name(name)[-1].text
        if self.dialect == "duckdb":
            sql = "SELECT column_name, data_type, is_nullable FROM duckdb_columns() WHERE table_name = ?"
        else:
            sql = (
                "SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull FROM pg_attribute"
                " WHERE attrelid = to_regclass(quote_ident(%s)) AND attnum > 0 ORDER BY attnum"
            )
        rows = self.connection.execute(sql, [bare]).fetchall()
        if not rows:
            raise RollbackError(Code.NO_TABLE, f"No table {name}.", "Create it.")
        view = self.query(f"SELECT 1 FROM information_schema.views WHERE table_name = '{bare}'")
        columns = tuple(Column(name, kind, kind, nullable=nullable) for name, kind, nullable in rows)
        return Table("s", bare, quote(bare), columns, is_view=bool(view))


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
def db(request):
    """Nothing is ever committed, so every check here judges uncommitted rows."""
    if request.param == "duckdb":
        connection = duckdb.connect()
    else:
        connection = psycopg.connect(request.getfixturevalue("module_url"), autocommit=True)
    connection.execute("BEGIN")
    connection.execute(ORDERS)
    yield Database(Reader(request.param, connection))
    connection.close()
