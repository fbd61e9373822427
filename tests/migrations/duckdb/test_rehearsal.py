"""The undo is proven before the change, and a rehearsal keeps nothing."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import State
from tests.migrations.duckdb.cases import VIEWS, each


def rehearse(duck, *migrations):
    """Returns the rehearsals, once it is seen that they kept nothing."""
    before = duck.export()
    named = [(f"m{n}", Migration(m) if isinstance(m, str) else m) for n, m in enumerate(migrations)]
    rehearsals = duck.client.rehearse(duck.db.url, named)
    duck.assert_is(before)
    assert (duck.db.store_tables(), list(duck.ledger.entries())) == (set(), [])
    return rehearsals


def test_a_dry_run_gives_the_plan_and_keeps_nothing(duck):
    duck.db.execute(VIEWS)
    before = duck.export()
    result = duck.run(Migration("ALTER TABLE t DROP note; ALTER TABLE t RENAME day TO d"), dry_run=True)
    plan = result.steps[0].plan.schema
    assert (result.would_be, result.saga_id) == (State.COMMITTED, None)
    assert sorted((change.action, change.name) for change in plan.changes) == [
        ("dropped", "main.t.note"),
        ("renamed", "main.t.day"),
    ]
    assert plan.dependents == ("view main.v", "view main.w")
    assert "2 rows" in plan.proof
    duck.assert_is(before)
    assert (duck.db.store_tables(), list(duck.ledger.entries())) == (set(), [])


@pytest.mark.slow
def test_a_dry_undo_keeps_nothing(duck):
    saga_id = duck.migrate("ALTER TABLE t DROP note")
    after = duck.export()
    assert duck.client.undo(saga_id, dry_run=True).would_be is State.ROLLED_BACK
    duck.assert_is(after)


def test_each_file_builds_on_those_before_it(duck):
    rehearsals = rehearse(
        duck, "CREATE TABLE n AS FROM t", "ALTER TABLE n RENAME note TO why", "ALTER TABLE n DROP why"
    )
    assert [(one.error, [change.action for change in one.plans[0].schema.changes]) for one in rehearsals] == [
        (None, ["created"]),
        (None, ["renamed"]),
        (None, ["dropped"]),
    ]


def test_files_after_one_that_fails_are_not_tried(duck):
    first, second, third = rehearse(duck, "ALTER TABLE t DROP note", "ALTER TABLE t DROP note", "DROP TABLE t")
    assert (first.error, second.tried, third.tried) == (None, True, False)
    assert "note" in second.error.message


@pytest.mark.slow
def test_a_faulty_given_undo_is_reported_and_stops_nothing(duck):
    faulty = Migration("ALTER TABLE t DROP note", undo_sql="ALTER TABLE t ADD note VARCHAR")
    first, second = rehearse(duck, faulty, "ALTER TABLE t ADD note INTEGER")
    assert (first.error, first.given_error.code) == (None, Code.NOT_UNDOABLE)
    assert (second.tried, second.error) == (True, None)


@each(
    "values, sql",
    {
        "plain": ("(id INTEGER, v INTEGER); INSERT INTO o VALUES (1, 2)", "ALTER TABLE o DROP v"),
        "union": (
            "(id INTEGER, v UNION(a INTEGER, b VARCHAR)); INSERT INTO o VALUES (1, union_value(a := 1))",
            "ALTER TABLE o ALTER v TYPE VARCHAR",
        ),
        "variant": (
            "(id INTEGER, v VARIANT); INSERT INTO o VALUES (1, 1::VARIANT)",
            "ALTER TABLE o ALTER v TYPE VARCHAR",
        ),
    },
)
def test_rows_that_were_not_rehearsed_come_back_or_the_change_is_refused(duck, values, sql):
    duck.db.execute(f"CREATE TABLE o {values}")
    duck.refused_or_restored(sql, rehearse_rows=0)


@pytest.mark.slow
def test_a_table_that_refers_to_itself_is_dropped_only_if_it_can_come_back(duck):
    """DuckDB cannot export such a table, so the rows are the judge."""
    duck.db.execute(
        "CREATE TABLE o (id INTEGER PRIMARY KEY, up INTEGER REFERENCES o (id))",
        "INSERT INTO o VALUES (1, NULL); INSERT INTO o VALUES (2, 1)",
    )
    before = duck.db.snapshot()
    result = duck.attempt("DROP TABLE o", rehearse_rows=0)
    if result.state is not State.REFUSED:
        duck.undo(result.saga_id)
    assert duck.db.snapshot() == before
