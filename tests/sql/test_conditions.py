import itertools
import random
from contextlib import suppress

import duckdb
import psycopg
import pytest

from airflow_rollback_provider.sql import disjoint, is_lasting


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("d = 'D1'", "D = 'D2'"),
        ("r = 'east' AND f(x)", "r IN ('west', 'north')"),
        ("r = 'east'", "r NOT IN ('east', 'west')"),
        ("d = DATE '2024-01-01'", "'2024-01-02'::date = \"d\""),
        ("d >= '2024-01-01' AND d < '2024-01-02'", "d >= CAST('2024-01-02' AS date) AND d < '2024-01-03'"),
        ("d < '2024-01-02 00:00:00+00:00'::timestamptz", "d >= '2024-01-02 00:00:00+00:00'::timestamptz"),
        ("n BETWEEN 3 AND 5 AND x = 1", "(n = (-1) OR n > 5) AND y = 1"),
        ("n = 100000001", "n = 100000002"),
        ("n = 1.5", "n = '2.5'::float8"),
        ("n = '1'", "n = '2'"),
        ("n IS NULL", "n <> 1"),
        ("ok = true", "ok = false"),
    ],
)
def test_provably_disjoint(a, b):
    assert disjoint(a, b, "postgres")
    assert disjoint(b, a, "duckdb")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (None, "a = 1"),
        ("", "'"),
        ("a = 1", "b = 2"),
        ('"A" = 1', "a = 2"),
        ("a = 'a'", "a = 'A'"),
        ("a = 'a'", "a = 'a '"),
        ("a = 'e'", "a = 'é'"),
        ("a < 'b'", "a > 'c'"),
        ("a = '1'", "a = '01'"),
        ("a = 't'", "a = 'yes'"),
        ("a = 'P1D'", "a = 'PT24H'"),
        ("d = '2024-1-1'", "d = '2024-01-01'"),
        ("d = '2024-01-01 10:00'", "d = '2024-01-01 11:00'"),
        ("d = '2024-01-01 23:00-01'", "d = '2024-01-02 00:00+00'"),
        ("a = 1 AND b = 1 OR c", "a = 2"),
        ("NOT a = 1", "a = 2"),
        ("a = 1 + 1", "a = 2"),
        ("a = 1 IS NOT TRUE", "a = 2"),
        ("b + 1 = a", "a = 2"),
        ("a IN ('1', 3)", "a = '01'"),
        ("a IN (1.4, 2)", "a < 1.4"),
        ("d = DATE '2024-01-01'", "d > '2024-01-01'"),
        ("a IN (1, b)", "a = 2"),
        ("b BETWEEN false AND a = 1", "a = 2"),
        ("CASE WHEN b AND a = 1 AND c THEN false ELSE true END", "a = 2"),
        ("(SELECT b AND a = 1 AND c FROM u)", "a = 2"),
        ("a = 0.1", "a = 0.100000001"),
    ],
)
def test_not_provable(a, b):
    assert not disjoint(a, b, "postgres")
    assert not disjoint(b, a, "postgres")


MOMENTS = ["2024-01-01", "2024-01-02", "2024-1-2", "2024-01-01 10:00:00", "2024-01-01T11:00:00", "2024-01-01 11:00:00"]
MOMENTS += ["2024-01-02 00:00:00", "2024-01-01 23:59:59.9", "2024-01-01 23:00:00-01", "2024-01-02 00:00:00+00"]
FAMILIES = [
    (["date", "timestamp", "timestamptz", "text", "timestamp(0)"], MOMENTS, ["'{}'", "DATE '{}'", "'{}'::timestamp"]),
    (["int", "real", "numeric(9, 1)"], ["1", "01", "2", "-1", "1.4", "1.40000001", "2.0"], ["{}", "'{}'"]),
    (["text", "char(5)", "text COLLATE nocase"], ["a", "A", "a ", "b", "D1", "D2", "d-1"], ["'{}'"]),
    # No fractions: DuckDB rounds a text column's '1.4' to equal 1, which is a stated limit.
    (["text"], ["1", "01", "2", "-1", "10"], ["{}", "'{}'"]),
    (["boolean"], ["t", "true", "yes", "f", "1", "0"], ["'{}'"]),
]


def test_the_engine_finds_no_row_in_two_disjoint_conditions(engine):
    rng, proved = random.Random(3), 0

    def condition(literals):
        a, b = rng.choices(literals, k=2)
        simple = f"c {rng.choice(['=', '=', '<', '<=', '>', '>=', '<>'])} {a}"
        return rng.choice(
            [
                *[simple] * 6,
                *[f"{a} < c", f"c IN ({a}, {b})", f"c NOT IN ({a}, {b})", f"c BETWEEN {a} AND {b}"],
                *[f"{simple} AND c < {b}", f"{simple} OR c IS NULL", f"NOT {simple}"],
            ]
        )

    for types, values, forms in FAMILIES:
        literals = [form.format(value) for value in values for form in forms]
        conditions = sorted({condition(literals) for _ in range(70)})
        pairs = [pair for pair in itertools.combinations(conditions, 2) if disjoint(*pair, engine.dialect)]
        for column_type in types:
            if "nocase" in column_type and engine.dialect == "postgres":
                continue
            engine.run(
                f"DROP TABLE IF EXISTS t; CREATE TABLE t (i int, c {column_type}); INSERT INTO t VALUES (-1, NULL)"
            )
            rows = {}
            for index, value in enumerate(values):
                with suppress(duckdb.ConversionException, psycopg.DataError):
                    engine.run(f"INSERT INTO t VALUES ({index}, '{value}')")
            for text in conditions:
                with suppress(duckdb.Error, psycopg.DataError, psycopg.ProgrammingError):
                    rows[text] = set(engine.run(f"SELECT i FROM t WHERE {text}"))
            for a, b in pairs:
                if rows.get(a) and rows.get(b):
                    assert not rows[a] & rows[b], (column_type, a, b)
                    proved += 1
    assert proved > 200


def test_lasting():
    for text in [
        "d = '2024-01-01' AND r IN ('snow', 'b') OR x IS NOT NULL",
        "date_trunc('day', t AT TIME ZONE 'UTC')::date < DATE '2024-01-01' + INTERVAL '1 day'",
        "extract(month FROM d) = 2 AND year = 2013 AND j ->> 'k' NOT LIKE 'a%' AND a = ANY((ARRAY[1, 2]))",
        "t >= TIMESTAMP WITH TIME ZONE '2024-01-01 00:00+00' AND true",
    ]:
        assert is_lasting(text, "postgres"), text
    for text in [
        *["d < now()", "d = current_date", "d < CURRENT_TIMESTAMP(0)", "d = 'today'", "d > DATE ' Yesterday'"],
        *["random() < 1", "d = getvariable('d')", "d = current_setting('a.b')", "f(a)", "age(d) > '1 day'", "a.f()"],
        *["a IN (SELECT 1)", "a IN (FROM u)", "a IN (TABLE u)", "who = current_user", "d = E'n\\157w'", "", "("],
    ]:
        assert not is_lasting(text, "duckdb"), text
