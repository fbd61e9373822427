"""How often a suite reads its slice."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import Expectations
from airflow_rollback_provider.checks.probe import Probe

SHARING = [
    {"type": f"expect_{kind}", "kwargs": arguments}
    for kind, arguments in (
        ("table_row_count_to_equal", {"value": 9}),
        ("column_values_to_not_be_null", {"column": "qty"}),
        ("column_values_to_be_between", {"column": "qty", "min_value": 2, "max_value": 8.5, "strict_min": True}),
        ("column_values_to_be_in_set", {"column": "status", "value_set": ["new", "paid"]}),
        ("column_value_lengths_to_equal", {"column": "email", "value": 7}),
        ("column_mean_to_be_between", {"column": "qty", "min_value": 5.1, "max_value": 5.2}),
    )
]

on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture
def queries(monkeypatch):
    sent, fetch = [], Probe.fetch
    monkeypatch.setattr(Probe, "fetch", lambda probe, sql: sent.append(sql) or fetch(probe, sql))
    return sent


@on_postgres
def test_counts_and_aggregates_share_one_query(db, queries):
    together = db.judge(Expectations(SHARING))
    assert len(queries) == 2  # GX wants the number of rows first
    assert [result.passed for result in together] == [True, False, False, False, False, True]
    assert together[2].observed.startswith("3 of 8 rows unexpected")
    assert together == [db.judge(Expectations([one]))[0] for one in SHARING]


@on_postgres
def test_an_error_in_the_shared_query_is_pinned_on_its_cause(db):
    broken = {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "email", "regex": "(?P<name>a)"}}
    *sound, failed = db.judge(Expectations([*SHARING, broken]))
    assert failed.errored
    assert sound == db.judge(Expectations(SHARING))


@pytest.mark.parametrize(
    ("more", "seen"),
    [({}, "4 of 9 rows"), ({"row_condition": 'col("amt") > 0', "condition_parser": "great_expectations"}, "2 of 8")],
)
def test_repeats_are_counted_by_row_without_nulls(db, queries, more, seen):
    db.execute("UPDATE orders SET qty = 1 WHERE id = 2; INSERT INTO orders (id, amt) VALUES (9, 1), (10, 1)")
    db.execute("UPDATE orders SET qty = 100 WHERE id = 9")
    [result] = db.judge(
        Expectations([{"type": "expect_column_values_to_be_unique", "kwargs": {"column": "qty"} | more}])
    )
    assert result.observed.startswith(seen)
    assert db.dialect != "postgres" or not any(" OVER " in query for query in queries)
