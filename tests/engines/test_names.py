"""Names that need quoting, look like placeholders, or could collide with a back end's own."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.conformance.base import (
    ZERO,
)

ODD = [
    "Mixed Case",
    'say "hi"',
    "it's",
    "100%s %(x)s",
    ":day $1 ?",
    "a.b",
    "größe 表",
    "select",
    "$$ {x} \\q",
    "x\n-- y",
]
TAKEN = "op key t s n r b a d before after now old new excluded verdict count k0 b0 a0 c0 b1 a1 _op _n _id _row"


def write_every_way(trial, table, key, columns, *, keyed, declare):
    names = [quote(name) for name in columns]
    trial.db.execute(
        f"CREATE TABLE {table} ({quote(key)} INTEGER {'PRIMARY KEY' * keyed}, {' INTEGER, '.join(names)} INTEGER)",
        *(f"INSERT INTO {table} VALUES ({number}{', 7' * len(names)})" for number in (1, 2, 3)),
    )
    trial.round_trip(
        f"UPDATE {table} SET {', '.join(f'{name} = {n}' for n, name in enumerate(names))} WHERE {quote(key)} = 1;"
        f"DELETE FROM {table} WHERE {quote(key)} = 2; INSERT INTO {table} VALUES (4{', 7' * len(names)})",
        *[Slice(table, f"{quote(key)} <> 3")] * declare,
    )


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("declare", [True, False])
def test_odd_schema_table_and_column_names(trial, keyed, declare):
    schema, table = "Sch.\"é' %s", "T :x $$ {y}\n-- ?"
    trial.db.execute(f"CREATE SCHEMA {quote(schema)}")
    write_every_way(trial, quote(schema, table), 'The "Key" %', ODD, keyed=keyed, declare=declare)


@pytest.mark.parametrize("keyed", [True, False])
def test_columns_named_like_working_columns(trial, keyed):
    write_every_way(trial, "w", "id", TAKEN.split(), keyed=keyed, declare=False)


def test_copies_are_told_apart_when_a_column_is_called_rowid(pg):
    pg.db.execute("CREATE TABLE w (rowid INTEGER, n INTEGER); INSERT INTO w VALUES (1, 1), (1, 2)")
    pg.round_trip("INSERT INTO w VALUES (1, 1)")


def test_on_duckdb_a_column_called_rowid_needs_a_key(duck):
    duck.db.execute("CREATE TABLE v (rowid INTEGER, n INTEGER); INSERT INTO v VALUES (1, 1), (1, 2)")
    assert "rowid" in duck.refuse(Code.NOT_UNDOABLE, "INSERT INTO v VALUES (1, 1)")
    write_every_way(duck, "w", "id", ["rowid"], keyed=True, declare=False)


@pytest.mark.parametrize("table", ["s", "before", "new"])
def test_a_table_named_like_an_alias_and_like_its_own_column(trial, table):
    write_every_way(trial, quote(table), "id", [table], keyed=True, declare=True)


def test_names_of_the_greatest_length(trial):
    write_every_way(trial, "w" * 63, "k" * 63, ["c" * 62 + "1", "c" * 62 + "2"], keyed=True, declare=True)


def test_a_slice_may_qualify_its_columns(trial):
    trial.round_trip(f"{ZERO} WHERE t.id = 1", Slice("t", "t.id = 1"))


def test_unquoted_names_match_in_any_case(trial):
    trial.round_trip("UPDATE T SET AMT = 0 WHERE ID = 1", Slice("T", "Id = 1", key="ID"))


def test_a_backfill_of_odd_columns(trial):
    columns = ", ".join(f"{number} AS {quote(name)}" for number, name in enumerate(ODD))
    trial.db.execute(f'CREATE TABLE "Odd One" AS SELECT {columns}')
    select = f"SELECT {columns.replace('1 AS', '11 AS')}"
    trial.round_trip(Backfill(Slice("Odd One", key="Mixed Case"), select, "merge"))


def test_postgres_names_that_differ_only_in_case(pg):
    write_every_way(pg, '"T"', "id", ["ID", "Id"], keyed=True, declare=True)
