"""What each expectation concludes from real rows, on both engines."""

from __future__ import annotations

import logging

import pytest

from airflow_rollback_provider.checks import Expectations

GOOD, BAD, EMPTY = "day = '2026-01-01'", "day = '2026-01-02'", "day = '2026-01-03'"
COLUMNS = ["id", "day", "amt", "paid", "qty", "status", "email"]


def expect(kind, column=None, **kwargs):
    kind = kind if kind.startswith("unexpected") else f"expect_{kind}"
    return {"type": kind, "kwargs": {**({"column": column} if column else {}), **kwargs}}


def rows(query):
    return expect("unexpected_rows_expectation", unexpected_rows_query=query)


def verdicts(results):
    return ["errored" if result.errored else result.passed for result in results]


QUANTILES = {"quantiles": [0.5], "value_ranges": [[15, 35]]}
ON_ROWS = [
    (expect("column_values_to_not_be_null", "qty"), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_be_unique", "id"), "2 of 5 rows unexpected (40%)"),
    (expect("column_values_to_be_between", "amt", min_value=0, max_value=850), "2 of 5 rows unexpected (40%)"),
    (expect("column_values_to_be_between", "day", max_value="2026-01-01"), "5 of 5 rows unexpected (100%)"),
    (expect("column_values_to_be_between", "qty", max_value=7), "2 of 4 rows unexpected (50%), not counting 1 null"),
    (expect("column_values_to_be_in_set", "status", value_set=["new", "paid"]), "2 of 5 rows unexpected (40%)"),
    (expect("column_values_to_be_in_set", "day", value_set=["2026-01-01"]), "5 of 5 rows unexpected (100%)"),
    (expect("column_values_to_not_be_in_set", "id", value_set=[6]), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_match_regex", "email", regex=r"@x\."), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_not_match_regex", "email", regex="-"), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_match_regex_list", "email", regex_list=["@", "^z"]), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_not_match_regex_list", "email", regex_list=["-", "^h"]), "2 of 5 rows unexpected (40%)"),
    (expect("column_values_to_match_like_pattern", "email", like_pattern="%@%"), "1 of 5 rows unexpected (20%)"),
    (expect("column_values_to_not_match_like_pattern", "email", like_pattern="%-%"), "1 of 5 rows unexpected (20%)"),
    (expect("column_value_lengths_to_be_between", "status", max_value=4), "2 of 5 rows unexpected (40%)"),
    (expect("column_value_lengths_to_equal", "email", value=7), "1 of 5 rows unexpected (20%)"),
    (
        expect("column_value_z_scores_to_be_less_than", "amt", threshold=1.5, double_sided=True),
        "1 of 5 rows unexpected (20%)",
    ),
    (expect("table_row_count_to_be_between", min_value=1, max_value=4), "5 rows"),
    (expect("table_row_count_to_equal", value=4), "5 rows"),
    (expect("column_mean_to_be_between", "amt", min_value=20, max_value=30), "599"),
    (expect("column_max_to_be_between", "amt", max_value=40), "900"),
    (expect("column_min_to_be_between", "amt", min_value=0), "-5"),
    (expect("column_max_to_be_between", "day", max_value="2026-01-01"), "not shown, since it is a row's value"),
    (expect("column_median_to_be_between", "amt", min_value=25, max_value=25), "700"),
    (expect("column_stdev_to_be_between", "id", min_value=1.29, max_value=1.3), "1.303840481"),
    (expect("column_quantile_values_to_be_between", "amt", quantile_ranges=QUANTILES), "q0.5 700"),
    (expect("column_sum_to_be_between", "amt", min_value=100, max_value=100), "2,995"),
    (expect("column_unique_value_count_to_be_between", "qty", min_value=4), "3"),
    (expect("column_proportion_of_unique_values_to_be_between", "id", min_value=1), "0.8"),
    (expect("column_proportion_of_non_null_values_to_be_between", "qty", min_value=1), "0.8"),
    (expect("column_distinct_values_to_be_in_set", "status", value_set=["new", "paid"]), "1 unexpected value"),
    (expect("column_distinct_values_to_contain_set", "status", value_set=["paid"]), "1 missing value"),
    (
        expect("column_distinct_values_to_equal_set", "status", value_set=["new", "paid"]),
        "1 unexpected value, 1 missing value",
    ),
    (
        expect("column_most_common_value_to_be_in_set", "qty", value_set=[1, 2, 3, 4], ties_okay=True),
        "not shown, since it is a row's value",
    ),
    (expect("compound_columns_to_be_unique", column_list=["id", "day"]), "2 of 5 rows unexpected (40%)"),
    (expect("column_pair_values_to_be_equal", column_A="amt", column_B="paid"), "1 of 5 rows unexpected (20%)"),
    (
        expect("column_pair_values_a_to_be_greater_than_b", column_A="amt", column_B="id"),
        "1 of 5 rows unexpected (20%)",
    ),
    (rows("SELECT * FROM {batch} o WHERE o.amt < 0;"), "1 row"),
    (
        rows("WITH o AS (SELECT * FROM {batch}) SELECT * FROM o JOIN orders USING (id) -- all\nWHERE o.qty > 7"),
        "2 rows",
    ),
]
ON_COLUMNS = [
    expect("column_values_to_be_of_type", "id", type_="BIGINT"),
    expect("column_values_to_be_of_type", "qty", type_="int4"),
    expect("column_values_to_be_in_type_list", "amt", type_list=["NUMBER", "NUMERIC"]),
    expect("column_type_to_be", "status", type_="text"),
    expect("column_to_exist", "email"),
    expect("table_columns_to_match_ordered_list", column_list=COLUMNS),
    expect("table_columns_to_match_set", column_set=COLUMNS),
    expect("table_column_count_to_equal", value=7),
]


def test_each_expectation_passes_the_good_day_and_fails_the_bad_one(db):
    check = Expectations([entry for entry, _ in ON_ROWS])
    good, bad = db.judge(check, GOOD), db.judge(check, BAD)
    assert [result for result in good if not result.passed or result.errored] == []
    assert [result for result in bad if result.passed or result.errored] == []
    assert [result.observed for result in bad] == [observed for _, observed in ON_ROWS]
    assert len({result.name for result in bad}) == len(ON_ROWS)


def test_types_and_columns_pass_the_right_table_and_fail_another(db):
    db.execute("CREATE TABLE other AS SELECT 1 AS id, 'x' AS qty, 1 AS amt, 1 AS status")
    check = Expectations(ON_COLUMNS)
    assert verdicts(db.judge(check, GOOD)) == [True] * len(ON_COLUMNS)
    wrong = db.judge(check, table="other")
    assert verdicts(wrong) == [False] * len(ON_COLUMNS)
    assert (wrong[0].expected, wrong[0].observed.lower()) == ("type BIGINT", "type integer")


def test_mostly_and_severity(db):
    suite = [
        expect("column_values_to_not_be_null", "qty", mostly=0.8),
        expect("column_values_to_not_be_null", "qty", mostly=0.95),
        {**expect("column_values_to_be_unique", "id"), "severity": "warning"},
        expect("column_mean_to_be_between", "amt", min_value=0, max_value=50, strict_max=True, severity="info"),
        {**expect("column_values_to_be_unique", "nope"), "severity": "info"},
    ]
    results = db.judge(Expectations(suite), BAD)
    assert [(result.name, result.expected, result.passed, result.blocks) for result in results] == [
        ("expect_column_values_to_not_be_null(qty)", "at most 20% unexpected", True, False),
        ("expect_column_values_to_not_be_null(qty) #2", "at most 5% unexpected", False, True),
        ("expect_column_values_to_be_unique(id)", "none unexpected", False, False),
        ("expect_column_mean_to_be_between(amt)", "at least 0 and below 50", False, False),
        ("expect_column_values_to_be_unique(nope)", "none unexpected", False, True),
    ]


def test_row_conditions(db):
    from great_expectations import expectations as gxe
    from great_expectations.expectations.row_conditions import Column

    def positive(condition):
        return gxe.ExpectColumnValuesToBeBetween(column="amt", min_value=0, row_condition=condition)

    suite = [
        positive((Column("STATUS") == "new") & (Column("qty") < 9)),
        positive(Column("id").is_in([5, 7]) | Column("qty").is_null()),
        expect("column_values_to_be_unique", "id", row_condition='col("qty").notnull()'),
        expect(
            "column_values_to_be_unique", "id", row_condition='col("id") < 6', condition_parser="great_expectations"
        ),
        positive(Column("id") > 99),
    ]
    assert [(result.passed, result.observed) for result in db.judge(Expectations(suite), BAD)] == [
        (False, "1 of 2 rows unexpected (50%)"),
        (True, "0 of 3 rows unexpected (0%)"),
        (True, "0 of 4 rows unexpected (0%)"),
        (False, "2 of 2 rows unexpected (100%)"),
        (True, "no rows to judge"),
    ]


def test_odd_names_and_literals_reach_the_engine_unchanged(db):
    columns = ["Größe", "order", 'a "b" %s :c', "Mixed.Case", "condition"]
    db.execute(
        'CREATE TABLE "Tábla 1%" ("Größe" int, "order" text, "a ""b"" %s :c" text, "Mixed.Case" int, condition int)'
    )
    db.execute(
        """INSERT INTO "Tábla 1%" VALUES (1, 'a :b', '5%', 1, 1), (1, 'a :b', '5%', 1, 1), (2, 'it''s \\', 'x', 2, 2)"""
    )
    suite = [
        *(expect("column_values_to_be_unique", column) for column in [*columns, "größe"]),
        expect("compound_columns_to_be_unique", column_list=columns),
        expect("column_values_to_not_be_in_set", "order", value_set=["a :b", "it's \\"]),
        expect("column_values_to_not_be_in_set", columns[2], value_set=["5%"]),
        rows("""SELECT * FROM {batch} WHERE "order" = 'a :b' AND "a ""b"" %s :c" = '5%' AND '{{x}}' <> ''"""),
    ]
    results = db.judge(Expectations(suite), """"order" = 'a :b' AND "a ""b"" %s :c" = '5%'""", '"Tábla 1%"')
    assert [result.observed for result in results] == ["2 of 2 rows unexpected (100%)"] * 9 + ["2 rows"]


def test_an_empty_slice_fails_unless_allowed(db):
    suite = [
        {**expect("column_values_to_not_be_null", "qty"), "severity": "warning"},
        expect("column_mean_to_be_between", "amt", min_value=1),
        expect("table_row_count_to_be_between", min_value=1),
    ]
    [refusal] = db.judge(Expectations(suite), EMPTY)
    assert refusal.blocks
    assert refusal.observed == "0 rows"
    assert verdicts(db.judge(Expectations(suite, allow_empty=True), EMPTY)) == [True, True, False]


def test_a_null_in_a_value_set_hides_no_bad_row(db):
    suite = [
        expect("column_values_to_not_be_in_set", "id", value_set=[6, None]),
        expect("column_values_to_be_in_set", "id", value_set=[6, None]),
        expect("column_distinct_values_to_be_in_set", "id", value_set=[6, None]),
        expect("column_distinct_values_to_equal_set", "status", value_set=["new", None]),
        expect("column_values_to_be_in_set", "id", value_set=[None]),
        expect("column_values_to_be_in_set", "id", value_set=[]),
        expect("column_pair_values_to_be_in_set", column_A="id", column_B="qty", value_pairs_set=[(5, None)]),
    ]
    assert verdicts(db.judge(Expectations(suite), BAD)) == [False] * len(suite)


def test_other_column_types(db):
    db.execute("CREATE TYPE mood AS ENUM ('up', 'down')")
    db.execute("CREATE TABLE kinds (r real, big bigint, ts timestamptz, u uuid, b boolean, m mood, none int)")
    db.execute(
        "INSERT INTO kinds VALUES (0.1, 9007199254740993, '2026-01-01 10:00+00',"
        " '00000000-0000-0000-0000-000000000001', true, 'up', NULL)"
    )
    suite = [
        expect("column_values_to_be_in_set", "r", value_set=[0.1, 0.2]),
        expect("column_values_to_be_in_set", "big", value_set=[9007199254740992]),
        expect("column_values_to_be_between", "ts", min_value="2026-01-01T11:00:00+00:00"),
        expect("column_max_to_be_between", "ts", min_value="2026-01-01T09:00:00+00:00"),
        expect("column_values_to_be_in_set", "u", value_set=["00000000-0000-0000-0000-000000000001"]),
        expect("column_values_to_be_in_set", "b", value_set=[False]),
        expect("column_values_to_be_in_set", "m", value_set=["up"]),
        expect("column_mean_to_be_between", "none", min_value=0),
        expect("column_values_to_be_between", "none", min_value=0),
    ]
    results = db.judge(Expectations(suite), table="kinds")
    assert verdicts(results) == [True, False, False, True, True, False, True, False, True]
    assert results[-1].observed == "nothing to judge: null in all of 1 row"


def test_row_count_against_another_table(db):
    db.execute('CREATE TABLE "Landing" AS SELECT * FROM orders WHERE id < 5')
    check = Expectations(expect("table_row_count_to_equal_other_table", other_table_name='"Landing"'))
    assert verdicts(db.judge(check, GOOD)) == [True]
    assert [(result.passed, result.observed) for result in db.judge(check, BAD)] == [(False, "5 rows, against 4")]


def test_an_error_names_its_expectation_and_spoils_neither_the_others_nor_the_transaction(db):
    suite = [
        expect("column_values_to_not_be_null", "id"),
        expect("column_mean_to_be_between", "status", min_value=1),
        rows("SELECT * FROM no_such_table"),
        expect("column_values_to_be_between", "id", min_value=0),
        expect("column_values_to_be_unique", "id"),
    ]
    results = db.judge(Expectations(suite), BAD)
    assert verdicts(results) == [True, "errored", "errored", True, False]
    assert results[1].name == "expect_column_mean_to_be_between(status)"
    assert db.reader.query("SELECT count(*) FROM orders") == [(9,)]
    db.execute("ROLLBACK")
    assert db.reader.query("SELECT 1 FROM information_schema.tables WHERE table_name = 'orders'") == []


@pytest.mark.filterwarnings("error")
def test_no_row_value_is_reported_printed_or_logged(db, caplog, capfd):
    for logger in ("", "great_expectations", "sqlalchemy.engine"):
        caplog.set_level(logging.DEBUG, logger or None)
    suite = [
        expect("column_values_to_be_in_set", "status", value_set=["new"], result_format="COMPLETE"),
        expect("column_distinct_values_to_equal_set", "status", value_set=["new"]),
        expect("column_most_common_value_to_be_in_set", "status", value_set=["new"]),
        expect("column_max_to_be_between", "email", max_value="2026-01-01"),
        expect("column_median_to_be_between", "status", min_value=1),
        rows("SELECT * FROM orders"),
        rows("SELECT * FROM {batch} WHERE CAST(status AS integer) > 0"),
        expect("column_values_to_not_be_null", "id"),
    ]
    results = db.judge(Expectations(suite), "id = 5")
    last = True if db.dialect == "postgres" else "errored"
    assert verdicts(results) == [False, False, False, "errored", "errored", False, "errored", last]
    assert "SECRET" not in repr(results) + caplog.text
    assert capfd.readouterr() == ("", "")
