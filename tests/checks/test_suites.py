"""Where suites come from, and the broken ones that are refused before anything changes."""

from __future__ import annotations

import json

import pytest

from airflow_rollback_provider.checks import Expectations
from airflow_rollback_provider.core.errors import Code, RollbackError

BAD = "day = '2026-01-02'"
NOT_NULL = {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "qty", "mostly": 0.9}}
UNIQUE = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "email"}, "severity": "warning"}
SUITE = {"name": "orders", "expectations": [NOT_NULL, UNIQUE]}
VERDICTS = [(False, "critical"), (True, "warning")]


def verdicts(db, check):
    return [(result.passed, result.severity) for result in db.judge(check, BAD) if not result.errored]


def refusal(check):
    with pytest.raises(RollbackError) as caught:
        check.validate("duckdb")
    return caught.value


def test_every_form_gives_the_same_verdicts(db, tmp_path):
    import great_expectations as gx

    suite = gx.ExpectationSuite(**SUITE)
    (tmp_path / "saved.json").write_text(json.dumps(suite.to_json_dict()), encoding="utf-16")
    forms = [
        tmp_path / "saved.json",
        SUITE,
        [NOT_NULL, UNIQUE],
        iter([NOT_NULL, UNIQUE]),
        suite,
        suite.expectations,
        suite.expectation_configurations,
        lambda: suite,
        lambda: str(tmp_path / "saved.json"),
    ]
    assert [verdicts(db, Expectations(form)) for form in forms] == [VERDICTS] * len(forms)
    assert verdicts(db, Expectations(NOT_NULL)) == verdicts(db, Expectations(suite.expectations[0])) == VERDICTS[:1]


def test_a_custom_expectation(db):
    from great_expectations import expectations as gxe

    class ExpectSaneAmount(gxe.ExpectColumnValuesToBeBetween):
        column: str = "amt"
        min_value: float = 0

    class ExpectNoRefunds(gxe.UnexpectedRowsExpectation):
        unexpected_rows_query: str = "SELECT * FROM {batch} WHERE amt < 0"
        description: str = "no refunds"

    results = db.judge(Expectations([ExpectSaneAmount(), ExpectNoRefunds()]), BAD)
    assert [(result.name, result.observed) for result in results] == [
        ("expect_sane_amount(amt)", "1 of 5 rows unexpected (20%)"),
        ("expect_no_refunds(no refunds)", "1 row"),
    ]


def test_the_older_form_with_its_arguments_and_parameters(db):
    def old(kind, **kwargs):
        return {
            "expectation_type": kind,
            "kwargs": kwargs,
            "meta": {"notes": {"format": "markdown"}},
            "ge_cloud_id": None,
        }

    suite = {
        "data_asset_type": None,
        "expectation_suite_name": "orders.warning",
        "evaluation_parameters": {"rows": 5},
        "meta": {"great_expectations_version": "0.15.50"},
        "expectations": [
            old("expect_table_row_count_to_equal", value={"$PARAMETER": "rows"}),
            old(
                "expect_column_values_to_be_between",
                column="day",
                min_value="2026-01-03",
                max_value=None,
                mostly=None,
                parse_strings_as_datetimes=True,
                include_config=True,
                result_format={"result_format": "SUMMARY"},
            ),
            old(
                "expect_column_values_to_not_be_null",
                column="qty",
                row_condition='col("status")=="new"',
                condition_parser="great_expectations__experimental__",
            ),
        ],
    }
    assert [passed for passed, _ in verdicts(db, Expectations(suite))] == [True, False, True]
    assert verdicts(db, Expectations(suite, suite_parameters={"rows": 4}))[0] == (False, "critical")


def test_a_relative_path_is_found_on_the_search_path_before_the_working_directory(db, tmp_path, monkeypatch):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/s.json").write_text(json.dumps(SUITE))
    (tmp_path / "s.json").write_text(json.dumps([UNIQUE]))
    monkeypatch.chdir(tmp_path)
    check = Expectations("s.json")
    assert verdicts(db, check) == VERDICTS[1:]
    check.search_path = [str(tmp_path / "absent"), str(tmp_path / "dags")]
    assert verdicts(db, check) == VERDICTS


def test_a_project_is_read_and_never_written(db, tmp_path):
    import great_expectations as gx

    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    context.suites.add(gx.ExpectationSuite(**{**SUITE, "name": "shop.orders"}))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    assert verdicts(db, Expectations("shop.orders", project=tmp_path)) == VERDICTS
    assert verdicts(db, Expectations("shop.orders", project=tmp_path / "gx")) == VERDICTS
    assert "shop.orders" in refusal(Expectations("other", project=tmp_path)).fix
    assert "no GX project" in refusal(Expectations("shop.orders", project=tmp_path / "wrong")).message
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def entry(kind, **kwargs):
    return {"type": f"expect_column_{kind}", "kwargs": {"column": "a", **kwargs}}


@pytest.mark.parametrize(
    ("broken", "named"),
    [
        (entry("values_to_be_uniqe"), "Did you mean expect_column_values_to_be_unique?"),
        (entry("values_to_be_unique", mostley=0.5), "'mostley'"),
        (entry("values_to_be_unique", mostly=95), "mostly"),
        ({**entry("values_to_be_unique"), "mostly": 0.5}, "unknown key, 'mostly'"),
        ({**entry("values_to_be_unique"), "severity": "warn"}, "severity"),
        ({"type": "expect_column_values_to_be_unique"}, "column field required"),
        ({"kwargs": {}}, "needs a 'type'"),
        ("expect_column_to_exist", "is a str"),
        (entry("mean_to_be_between"), "could never fail"),
        (entry("values_to_be_between", max_value=float("nan")), "could never fail"),
        (entry("values_to_match_regex"), "could never fail"),
        (entry("values_to_be_in_type_list"), "could never fail"),
        (entry("values_to_not_be_in_set", value_set=[None]), "could never fail"),
        (entry("mean_to_be_between", min_value={"$PARAMETER": "floor"}), "floor"),
        (entry("values_to_be_json_parseable"), "cannot run in a database"),
        (entry("values_to_be_unique", row_condition='col("a") > 1 | col("a") < 0'), "row_condition"),
        (entry("values_to_be_unique", row_condition="a > 1", condition_parser="pandas"), "row_condition"),
        ({"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": "SELECT {x}"}}, "brace"),
    ],
)
def test_a_broken_expectation_among_good_ones_is_named(broken, named):
    error = refusal(Expectations([NOT_NULL, UNIQUE, broken, NOT_NULL]))
    assert error.code == Code.BAD_SUITE
    assert "expectation 3" in error.message
    assert named in str(error)


@pytest.mark.parametrize(
    ("query", "code"), [("SELECT * FROM {batch} WHERE", Code.BAD_SQL), ("DELETE FROM t", Code.NOT_UNDOABLE)]
)
def test_a_query_must_parse_and_only_read(query, code):
    suite = {"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": query}}
    assert refusal(Expectations(suite)).code == code


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (None, "no suite file"),
        (b"", "not valid JSON"),
        (b'{"expectations": [', "line 1"),
        (b"\xff\xfa\xfb", "not UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"name": "x", "expectations": []}', "no expectations"),
        (b'{"name": "x"}', "no 'expectations'"),
        (b'{"expectations": 3}', "not laid out"),
        (b'{"expectations": [1], "expectations": []}', "given twice"),
        (b"null", "cannot be a NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused(tmp_path, content, named):
    if content is not None:
        (tmp_path / "s.json").write_bytes(content)
    error = refusal(Expectations(tmp_path / "s.json"))
    assert error.code == Code.BAD_SUITE
    assert named in error.message
    assert "s.json" in error.message


@pytest.mark.parametrize("suite", [[], None, lambda: None, lambda: 1 / 0])
def test_nothing_is_not_a_suite(suite):
    assert refusal(Expectations(suite)).code == Code.BAD_SUITE


def test_an_expectation_that_gx_drops_while_a_callable_builds_the_suite_is_named():
    import great_expectations as gx

    error = refusal(Expectations(lambda: gx.ExpectationSuite("s", [NOT_NULL, entry("values_to_be_uniqe")])))
    assert error.code == Code.BAD_SUITE
    assert "expect_column_values_to_be_uniqe" in error.message
