from __future__ import annotations

import pytest

from airflow_rollback_provider.checks import SqlCheck
from airflow_rollback_provider.core.errors import Code, RollbackError


@pytest.mark.parametrize(
    ("sql", "parameters", "observed"),
    [
        ("SELECT * FROM orders WHERE amt > 1000", None, "0 rows"),
        ("SELECT id, id FROM orders WHERE amt < 0; -- refunds", None, "1 row"),
        ("WITH o AS (SELECT * FROM {slice}) SELECT * FROM o WHERE email LIKE '%@%'", None, "4 rows"),
        ("SELECT NULL FROM {slice} s WHERE s.id = %(id)s AND length('{slice}') = 7", {"id": 5}, "2 rows"),
        ("SELECT * FROM orders WHERE status = %s", ["x' OR '' = '"], "0 rows"),
    ],
)
def test_rows_are_counted(db, sql, parameters, observed):
    [result] = db.judge(SqlCheck(sql, parameters=parameters), "day = '2026-01-02'")
    assert (result.observed, result.blocks) == (observed, observed != "0 rows")


def test_it_needs_no_scope_and_a_warning_does_not_block(db):
    [result] = SqlCheck("SELECT 1", name="advice", severity="warning").run(db.reader, [])
    assert (result.name, result.passed, result.blocks) == ("advice", False, False)


def test_positional_parameters_may_serve_only_the_query(db):
    check = SqlCheck("SELECT * FROM {slice} WHERE id > %s", where="qty = 7", parameters=[5])
    assert db.judge(check)[0].observed == "1 row"


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (SqlCheck(""), Code.BAD_SQL),
        (SqlCheck("SELECT FROM WHERE"), Code.BAD_SQL),
        (SqlCheck("SELECT 1; COMMIT"), Code.BAD_SQL),
        (SqlCheck("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d"), Code.NOT_UNDOABLE),
        (SqlCheck("SELECT 1", where="a = 1"), Code.BAD_ARGUMENT),
    ],
    ids=str,
)
def test_a_broken_check_is_refused(check, code):
    with pytest.raises(RollbackError) as caught:
        check.validate("postgres")
    assert caught.value.code == code
