"""What all the checks share: which rows they judge, and being cheap to build in a DAG file."""

from __future__ import annotations

import copy
import subprocess
import sys

import pytest

from airflow_rollback_provider.checks import Contract, Expectations, SqlCheck, VolumeCheck
from airflow_rollback_provider.core.errors import Code, RollbackError

COUNT = {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 0}}
MAKERS = [lambda **kw: SqlCheck("SELECT * FROM {slice}", **kw), lambda **kw: Expectations(COUNT, **kw)]


@pytest.mark.parametrize("make", MAKERS, ids=["SqlCheck", "Expectations"])
def test_which_rows_are_judged(db, make):
    db.execute("CREATE TABLE other AS SELECT * FROM orders WHERE id < 8")
    scopes = [db.scope("id = 1"), db.scope("id IN (2, 3)", "other"), db.scope("id = 4", "other")]

    def judged(scopes, **arguments):
        [result] = make(**arguments).run(db.reader, scopes)
        return result.observed

    assert judged(scopes) == "1 row"
    assert judged(scopes, table="other") == "3 rows"
    assert judged(scopes[:1], table="other") == "8 rows"
    assert judged([], table="orders") == "9 rows"
    assert judged(scopes, where="id > %s -- late", parameters=[4]) == "5 rows"
    assert judged(scopes, table="other", where="status <> :s", parameters={"s": "x' OR '1' = '2"}) == "8 rows"


@pytest.mark.parametrize("check", [*(make() for make in MAKERS), Contract(["id"]), VolumeCheck("day")], ids=repr)
def test_no_scope_and_no_table_is_an_error(db, check):
    with pytest.raises(RollbackError, match="Give the check a table="):
        check.run(db.reader, [])


@pytest.mark.parametrize("make", [*MAKERS, lambda **kw: VolumeCheck("day", **kw)])
@pytest.mark.parametrize("where", ["", "id >", "1 = 1) OR (1 = 1"])
def test_a_broken_where_is_refused(make, where):
    with pytest.raises(RollbackError) as caught:
        make(where=where).validate("postgres")
    assert caught.value.code == Code.BAD_SQL


def test_a_copy_takes_rendered_fields_and_leaves_the_original(db):
    check = SqlCheck("SELECT * FROM {slice}", table="{{ table }}", where="id = {{ id }}")
    rendered = copy.copy(check)
    for field in check.template_fields:
        if isinstance(value := getattr(check, field), str):
            setattr(rendered, field, value.replace("{{ table }}", "orders").replace("{{ id }}", "5"))
    assert db.judge(rendered)[0].observed == "2 rows"
    assert check.table == "{{ table }}"


def test_building_checks_imports_nothing_heavy():
    program = """
import copy, sys
from airflow_rollback_provider.checks import Contract, Expectations, SqlCheck, VolumeCheck
for check in Expectations("absent.json"), SqlCheck("SELECT 1"), Contract({"a": "int"}), VolumeCheck("day"):
    [getattr(copy.deepcopy(check), field) for field in (*check.template_fields, "name")]
print({"great_expectations", "pandas", "sqlalchemy", "duckdb", "psycopg", "airflow"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
