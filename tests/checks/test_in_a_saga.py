"""The checks inside a real change: the transaction that they are lent still commits, or still rolls back."""

from __future__ import annotations

import duckdb
import psycopg
import pytest

from airflow_rollback_provider import Contract, Expectations, RollbackClient, Slice, SqlCheck, VolumeCheck

NOT_NULL = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "amt"}}


@pytest.fixture(params=["duckdb", "postgres"])
def load(request, tmp_path):
    """Loads a row for day 2, and returns the saga's state and the days that the table then has."""
    on_postgres = request.param == "postgres"
    url = request.getfixturevalue("postgres_url") if on_postgres else f"duckdb:///{tmp_path}/db.duckdb"

    def connect():
        return psycopg.connect(url, autocommit=True) if on_postgres else duckdb.connect(tmp_path / "db.duckdb")

    with connect() as connection:
        connection.execute(
            "CREATE TABLE t (day int PRIMARY KEY, amt int, note text); INSERT INTO t VALUES (1, NULL, '')"
        )
    client = RollbackClient(ledger=f"sqlite:///{tmp_path}/ledger.db")

    def load(amount, *checks):
        sql = f"INSERT INTO t VALUES (2, {amount}, 'a')"
        result = client.run(url, sql, [Slice("t", "day = 2")], checks, on_check_failure="rollback")
        with connect() as connection:
            return result, [day for (day,) in connection.execute("SELECT day FROM t ORDER BY day").fetchall()]

    return load


def test_a_change_that_fails_leaves_nothing_and_one_that_passes_commits(load):
    checks = [
        Expectations(NOT_NULL),
        Expectations(
            {
                "type": "expect_column_values_to_be_in_type_list",
                "kwargs": {"column": "amt", "type_list": ["NUMBER", "int"]},
            }
        ),
        SqlCheck("SELECT * FROM {slice} WHERE amt IS NULL"),
        Contract({"day": "int not null"}),
        VolumeCheck("day"),
    ]
    failed, days = load("NULL", *checks)
    assert ([check.blocks for check in failed.checks], days) == ([True, False, True, False, False], [1])
    passed, days = load(5, *checks)
    assert (passed.state, len(passed.checks), days) == ("committed", 5, [1, 2])


def test_an_expectation_that_raises_is_named_and_nothing_commits(load):
    query = "SELECT * FROM {batch} WHERE CAST(note AS int) > 0"
    raising = {"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": query}, "severity": "info"}
    result, days = load(5, Expectations([NOT_NULL, raising]))
    assert ([check.name for check in result.checks if check.blocks], days) == (["unexpected_rows_expectation"], [1])


def test_a_misspelt_expectation_stops_the_change_before_it_runs(load):
    result, days = load(5, Expectations([NOT_NULL, {**NOT_NULL, "type": "expect_nothing"}]))
    assert (result.state, days) == ("refused", [1])
    assert "expect_nothing" in result.error.message
