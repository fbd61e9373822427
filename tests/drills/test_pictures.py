"""The comparison alone, on both engines."""

from contextlib import closing

import psycopg
import pytest

from airflow_rollback_provider import RollbackError
from airflow_rollback_provider.testing.drills.pictures import differences

ODD = '"Odd ""one"""'
TABLE = 'warehouse: table raw."Odd ""one"""'
SEED = f"""
CREATE TABLE raw.{ODD} ("a b" text, n integer, x double precision);
INSERT INTO raw.{ODD} VALUES ('', 1, 0.1), ('', 1, 0.1), ('z', 2, NULL);
CREATE VIEW raw.paid AS SELECT id FROM raw.orders WHERE status = 'paid';
"""
both_engines = pytest.mark.parametrize("shop", ["duckdb", "postgres"], indirect=True)
CHANGES = {
    f"""UPDATE raw.{ODD} SET "a b" = NULL WHERE n = 1""": [f"{TABLE}: 2 rows differ in a b"],
    f"UPDATE raw.{ODD} SET x = x + 2e-17": [f"{TABLE}: 2 rows differ in x"],
    f"INSERT INTO raw.{ODD} VALUES ('', 1, 0.1)": [f"{TABLE}: 1 row is left behind"],
    "UPDATE raw.orders SET amount = 30 - amount WHERE id < 3": ["warehouse: table raw.orders: 2 rows differ"],
    f"ALTER TABLE raw.{ODD} RENAME x TO y": [f"{TABLE}: column x is missing", f"{TABLE}: column y is left behind"],
    f"ALTER TABLE raw.{ODD} ALTER n TYPE bigint": [f"{TABLE}: column n was integer, and is bigint"],
    f"ALTER TABLE raw.{ODD} ALTER n SET NOT NULL": [f"{TABLE}: column n was integer, and is integer NOT NULL"],
    f"DROP TABLE raw.{ODD}": [f"{TABLE} is missing"],
    "CREATE OR REPLACE VIEW raw.paid AS SELECT id FROM raw.orders": ["warehouse: view raw.paid has changed"],
    "CREATE SCHEMA spare": ["warehouse: schema spare is left behind"],
    f"ALTER TABLE raw.{ODD} RENAME n TO m; ALTER TABLE raw.{ODD} ADD n integer;"
    f"UPDATE raw.{ODD} SET n = m; ALTER TABLE raw.{ODD} DROP m": [],
}


@both_engines
def test_each_kind_of_difference_is_named(shop):
    shop.seed(SEED)
    shop.save()
    before = shop.picture()

    for sql, expected in CHANGES.items():
        for statement in sql.split(";"):
            shop.run(statement)
        assert [text.lower() for text in differences(before, shop.picture())] == [text.lower() for text in expected]
        shop.restore()
    shop.run("CREATE INDEX by_status ON raw.orders (status)")
    (index,) = differences(before, shop.picture())
    assert "index on raw.orders" in index and "by_status is left behind" in index


def test_ignored_tables_and_columns_are_not_compared(shop):
    ignore = ["landing.*", "*.status"]
    before = shop.picture(ignore)

    shop.run("DROP TABLE landing.orders; UPDATE raw.orders SET status = '', amount = 0 WHERE id = 1")

    assert differences(before, shop.picture(ignore)) == ["warehouse: table raw.orders: 1 row differs in amount"]


def test_a_seed_is_sql_a_file_or_a_function(drill, tmp_path):
    file = tmp_path / "rows.sql"
    file.write_text("INSERT INTO t VALUES (1);\r\n", encoding="utf-16")

    made = drill.database("w", "CREATE TABLE t (n int)", file, str(file), lambda c: c.execute("INSERT INTO t SELECT 5"))

    assert made.run("SELECT sum(n) FROM t") == [(7,)]


def test_scratch_databases_on_postgres_are_dropped(drill, postgres_server):
    made = drill.database("w", "CREATE TABLE t (n int)", postgres=postgres_server.admin_url)
    made.save()

    with closing(made.connect()), psycopg.connect(postgres_server.admin_url, autocommit=True) as server:
        query = "SELECT count(*) FROM pg_database WHERE starts_with(datname, %s)"
        assert server.execute(query, [made.name]).fetchone() == (2,)
        drill.close()
        assert server.execute(query, [made.name]).fetchone() == (0,)


def test_a_server_that_cannot_be_used_is_explained_without_the_password(drill, postgres_url):
    password = postgres_url.split(":")[2].partition("@")[0]
    servers = {postgres_url: "CREATEDB", postgres_url.replace(password, password + "x"): "authentication failed"}

    for server, said in (servers | {password: "not a Postgres URL", "": "names no server"}).items():
        with pytest.raises(RollbackError, match=said) as refused:
            drill.database("w", postgres=server)
        assert password not in str(refused.value)
