"""Ten passing expectations on a Postgres table, against stock Great Expectations with its defaults."""

from __future__ import annotations

import io
import time
from collections.abc import Callable
from contextlib import closing, redirect_stderr
from statistics import median
from unittest.mock import patch

import great_expectations as gx
import psycopg
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from airflow_rollback_provider import Expectations
from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.core.changes import Limits
from tests.benchmarks.databases import Database, database
from tests.benchmarks.page import seconds, table, times
from tests.benchmarks.timing import timed

ORDERS = """
CREATE TABLE orders AS SELECT
    i::bigint AS id, i % 50000 AS customer_id, DATE '2026-01-01' + i % 365 AS day,
    (i % 9973 / 10.0)::numeric(10, 2) AS amount, (i % 9973 / 20.0)::numeric(10, 2) AS paid, 1 + i % 9 AS qty,
    (ARRAY['new', 'paid', 'sent'])[1 + i % 3] AS status, 'c' || i % 50000 || '@example.org' AS email,
    CASE WHEN i % 50 > 0 THEN md5(i::text) END AS note
FROM generate_series(1, {rows}) i;
ALTER TABLE orders ADD PRIMARY KEY (id)
"""
SUITE = [
    {"type": f"expect_{kind}", "kwargs": arguments}
    for kind, arguments in (
        ("table_row_count_to_be_between", {"min_value": 1000}),
        ("column_values_to_be_unique", {"column": "id"}),
        ("column_values_to_not_be_null", {"column": "customer_id"}),
        ("column_values_to_not_be_null", {"column": "note", "mostly": 0.95}),
        ("column_values_to_be_between", {"column": "qty", "min_value": 1, "max_value": 100}),
        ("column_values_to_be_in_set", {"column": "status", "value_set": ["new", "paid", "sent"]}),
        ("column_values_to_match_regex", {"column": "email", "regex": "^[^@]+@[^@]+$"}),
        ("column_value_lengths_to_equal", {"column": "note", "value": 32}),
        ("column_pair_values_a_to_be_greater_than_b", {"column_A": "amount", "column_B": "paid", "or_equal": True}),
        ("column_mean_to_be_between", {"column": "amount", "min_value": 10, "max_value": 1000}),
    )
]
_OTHERS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND backend_type <> 'autovacuum worker' AND pid <> pg_backend_pid()
"""
_ROWS_READ = """
SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'orders')
FROM pg_stat_user_tables WHERE relname = 'orders'
"""


def ours(db: Database) -> list[bool]:
    kind, check = backend_for("postgres"), Expectations(SUITE, table="orders")
    check.validate("postgres")
    with closing(kind(kind.source(db.url), Limits(), lambda phase: None)) as backend, backend.reading() as reader:
        return [result.passed for result in check.run(reader, [])]


def stock(db: Database) -> list[bool]:
    url = db.url.replace("postgresql:", "postgresql+psycopg:", 1)
    source = gx.get_context(mode="ephemeral").data_sources.add_postgres("shop", connection_string=url)
    batch = source.add_table_asset("orders", table_name="orders").add_batch_definition_whole_table("all").get_batch()
    suite = gx.ExpectationSuite("orders", [ExpectationConfiguration(**each).to_domain_obj() for each in SUITE])
    with redirect_stderr(io.StringIO()):  # its progress bar
        outcome = batch.validate(suite)
    source.get_execution_engine().close()
    source.get_engine().dispose()
    return [result.success for result in outcome.results]


def _rows_read(db: Database) -> int:
    """A connection reports its counts as it ends."""
    deadline = time.monotonic() + 30
    while db.row(_OTHERS)[0]:
        assert time.monotonic() < deadline, "a connection was left open"
        time.sleep(0.02)
    return int(db.row(_ROWS_READ)[0])


def _trial(db: Database, judge: Callable[[Database], list[bool]]) -> dict:
    before, passed = _rows_read(db), []
    with patch.object(psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute) as execute:
        spent = timed(lambda: passed.extend(judge(db)))
    assert passed == [True] * len(SUITE), passed
    texts = [str(call.args[1]) for call in execute.call_args_list]
    queries = sum("orders" in text and "pg_catalog" not in text and "pg_class" not in text for text in texts)
    return {"seconds": spent, "queries": queries, "read": _rows_read(db) - before}


def measure(quick: bool) -> dict:
    rows, sides = 5_000 if quick else 1_000_000, {"stock": stock, "ours": ours}
    with database("postgres") as db:
        db.run(ORDERS.format(rows=rows))
        db.settle("orders")
        rounds = [{name: _trial(db, judge) for name, judge in sides.items()} for _ in range(1 if quick else 6)]
    warm = rounds[1:] or rounds
    return {"rows": rows} | {
        name: {figure: median(each[name][figure] for each in warm) for figure in warm[0][name]} for name in sides
    }


def sections(result: dict) -> dict[str, str]:
    rows, ratio = result["rows"], result["stock"]["seconds"] / result["ours"]["seconds"]
    lines = [
        [title, seconds(side["seconds"]), f"{side['queries']:.0f}", f"{side['read'] / rows:.1f}", faster]
        for title, side, faster in (
            ("Stock Great Expectations", result["stock"], ""),
            ("`Expectations`", result["ours"], times(ratio, ratio >= 2)),
        )
    ]
    headers = [f"{len(SUITE)} expectations on {rows:,} rows", "Time", "Queries", "Scans of the table", "Faster by"]
    return {"checks": table(headers, lines)}
