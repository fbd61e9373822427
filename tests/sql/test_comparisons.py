import pytest

from airflow_rollback_provider.sql import comparisons

COLUMNS = ["n", "day", "Mixed"]


@pytest.mark.parametrize("dialect", ["postgres", "duckdb"])
@pytest.mark.parametrize(
    "term",
    [
        "day = DATE '2025-01-01'",
        "day >= CAST('2025-01-01' AS date) + 1",
        "day < '2025-01-01 00:00:00+00'::timestamp with time zone + INTERVAL '1 day'",
        "N % 1000 = 7",
        "n NOT IN (1, -2)",
        "n BETWEEN -1 AND 5",
        "n IS NULL OR (n < 3 AND day IS NOT NULL)",
        '"Mixed" <> 1',
    ],
)
def test_a_comparison_with_constants_is_found(dialect, term):
    assert comparisons(f"note = 'x' AND ({term})", dialect, COLUMNS) == [None, term]


@pytest.mark.parametrize("dialect", ["postgres", "duckdb"])
@pytest.mark.parametrize(
    "condition",
    [
        "100 / n > 1",
        "n = 100 / n",
        "n % 0 = 1",
        "n % day = 1",
        "n << 70 > 1",
        "n + 1 > 2",
        "n = 1 OR note = 'x'",
        "n NOT LIKE '1%'",
        "n IN (SELECT 1)",
        "n = f(1)",
        "n > 2.5",
        "n = 3::own_domain",
        "day >= TIMESTAMP_NS '2025-01-01'",
        "day = 'today'",
        "day < now()",
        "rowid = 1",
        "t.n = 1",
        "n = ",
    ],
)
def test_what_may_fail_or_needs_more_than_the_column_is_not(dialect, condition):
    assert comparisons(condition, dialect, COLUMNS) == [None]


def test_a_name_is_read_as_the_engine_reads_it():
    assert comparisons("mixed = 1", "postgres", COLUMNS) == [None]
    assert comparisons("mixed = 1", "duckdb", COLUMNS) == ["mixed = 1"]
