import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pendulum
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql import bind, bind_all, literal, parse_script

TEXT = st.text(st.sampled_from("'\\\"%s:$?-/*;\n\r`{},a\xa0\u200b\ufeff")) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0")
)
VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**100), 2**100),
    st.floats(),
    st.decimals(-(10**15), 10**15, places=12),
    TEXT,
    st.binary(),
    st.dates(),
    st.times(),
    st.datetimes(),
    st.timedeltas(timedelta(days=-(10**6)), timedelta(days=10**6)),
    st.uuids(),
    st.lists(st.integers(-(2**40), 2**40), min_size=1),
)


def test_values_come_back_as_they_went(engine):
    @seed(1)
    @settings(max_examples=400)
    @given(VALUES)
    def check(value):
        sql = bind("SELECT /* it's */ %s, 1", [value], engine.dialect)
        assert parse_script(sql, engine.dialect)[0].text == sql
        ((back, _),) = engine.run(sql)
        assert repr(back) == repr(value) if isinstance(value, float) else back == value

    check()


def test_text_inside_lists_and_dicts(engine):
    if engine.dialect == "postgres":
        engine.run("SET standard_conforming_strings = off")

    @seed(2)
    @settings(max_examples=100)
    @given(TEXT)
    def check(text):
        values = [text, [text, None], [[text], [text]], {text: [text, 1.5, None]}]
        (row,) = engine.run(bind("SELECT $1, $2::text[], $3::text[][], $4::text", values, engine.dialect))
        assert [*row[:3], json.loads(row[3])] == values

    check()


def test_values_equal_their_sql(engine):
    class Colour(str, Enum):  # noqa: UP042
        RED = "red"

    east = timezone(timedelta(hours=5, minutes=30))
    for value, sql in [
        (datetime(2024, 1, 1, 5, 30, tzinfo=east), "TIMESTAMPTZ '2024-01-01 00:00+00'"),
        (time(1, 2, tzinfo=UTC), "TIMETZ '01:02:00+00'"),
        (pendulum.datetime(2024, 7, 1, 2, tz="Europe/Paris"), "TIMESTAMPTZ '2024-07-01 00:00+00'"),
        (pendulum.date(2024, 1, 2), "DATE '2024-01-02'"),
        (pendulum.duration(days=-1, hours=-2, microseconds=-5), "INTERVAL '-26 hours -5 microseconds'"),
        (pendulum.duration(years=1, months=1, days=2), "INTERVAL '13 months 2 days'"),
        (pendulum.datetime(2024, 3, 1) - pendulum.datetime(2024, 1, 1), "INTERVAL '60 days'"),
        (Decimal("1E+3"), "1000"),
        (Decimal("-Infinity"), "'-inf'::float8"),
        (Colour.RED, "'red'"),
        ([[1, 2], [3, 4]], "ARRAY[ARRAY[1, 2], ARRAY[3, 4]]"),
    ]:
        assert engine.one(f"SELECT {literal(value, engine.dialect)} = {sql}"), sql
    for sql, values, expected in [
        ("SELECT 1-%s", [-1], 2),
        ("SELECT %s::text", [-1], "-1"),
        ("SELECT 2 IN %s", [(1, 2)], True),
        ("SELECT 2 = ANY(%s)", [[]], False),
        ("SELECT DATE '2024-01-02' = %s", ["2024-01-02"], True),
        ("SELECT DATE %s + INTERVAL %s LIMIT%s", ["2024-01-02", "1 day", 1], datetime(2024, 1, 3)),
        ("SELECT (%s)[2]", [[date(2024, 1, 1), date(2024, 1, 2)]], date(2024, 1, 2)),
        ("SELECT %s ->> 'u'", [{"u": UUID(int=0)}], str(UUID(int=0))),
    ]:
        assert engine.one(bind(sql, values, engine.dialect)) == expected, sql


@pytest.mark.parametrize(
    ("dialect", "sql", "parameters", "expected"),
    [
        ("postgres", "%(a)s, :a, $a, x=:a::int", {"a": 1, "unused": object()}, "1, 1, 1, x=1::int"),
        ("postgres", "':a' \":a\" $$:a$$ /* :a */ E'\\':a' -- :a", {"a": 1}, None),
        ("postgres", "x::a, x[1:a], x[b : a], x[:b], f(a := 2), x$a", {"a": 1}, None),
        ("postgres", "x[:a], ARRAY[:a, :a], x[:a : :a]", {"a": 1}, "x[1], ARRAY[1, 1], x[1 : 1]"),
        (
            "postgres",
            "j ? 'k' AND j ?| k AND a %s = %s AND a%size = 0",
            [1],
            "j ? 'k' AND j ?| k AND a %s = 1 AND a%size = 0",
        ),
        ("postgres", "a %% 2 = %s AND b LIKE 'x%%'", ["%%"], "a % 2 = '%%' AND b LIKE 'x%'"),
        ("postgres", "b LIKE 'x%%' AND a = :a", {"a": 1}, "b LIKE 'x%%' AND a = 1"),
        ("postgres", "$2, $1, $2", (1, 2), "2, 1, 2"),
        ("postgres", "'unclosed %% %s", {}, None),
        ("postgres", ":a", None, None),
        ("duckdb", "? + ?, `?`", [1, 2], "1 + 2, `?`"),
        (
            "duckdb",
            "{'k':a, date:a, k: :a}, total:a, lambda x:a",
            {"a": 1},
            "{'k':a, date:a, k: 1}, total:a, lambda x:a",
        ),
    ],
)
def test_placeholders(dialect, sql, parameters, expected):
    assert bind(sql, parameters, dialect) == (expected or sql)


def test_bind_all_gives_each_text_the_same_parameters():
    assert bind_all(["a = %s", "b = %s", "c"], [1], "duckdb") == ["a = 1", "b = 1", "c"]


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        *[(":a", {"b": 1}), (":a", [1]), ("%s", {"a": 1}), ("%s, %s", [1]), ("%s", [1, 2]), ("'%s'", [1])],
        *[("$0", [1]), ("$2", [1]), ("$1, ?", [1, 2]), ("%s", "a"), ("%s", {1})],
        *[("%s", [value]) for value in ["a\0", "\ud800", (), object(), {"a": float("nan")}, Decimal("1" * 39)]],
    ],
)
def test_bad_parameters(sql, parameters):
    with pytest.raises(RollbackError) as caught:
        bind(sql, parameters, "duckdb")
    assert caught.value.code is Code.BAD_ARGUMENT


def test_a_list_that_holds_itself():
    value = []
    value.append(value)
    with pytest.raises(RollbackError) as caught:
        literal(value, "postgres")
    assert caught.value.code is Code.PAST_LIMIT
