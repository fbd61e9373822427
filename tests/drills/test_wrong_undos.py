"""What a drill is for: undos that are wrong, and runs that would prove nothing."""

import re

import pytest

from airflow_rollback_provider.testing import DrillFailed

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive

DISCOUNT = """
    with SagaTaskGroup("fix", owner="dana") as saga:
        @saga.step(undo=lambda: write({undo!r}), {more})
        def discount():
            write("UPDATE raw.orders SET amount = amount - 5 WHERE status = 'paid'")
        discount()
"""
RIGHT = "UPDATE raw.orders SET amount = amount + 5 WHERE status = 'paid'"
TOO_WIDE = "UPDATE raw.orders SET amount = amount + 5"


def failure_of(drill, *arguments, **more):
    with pytest.raises(DrillFailed) as failed:
        drill(*arguments, **more)
    return str(failed.value)


def test_a_wrong_undo_is_caught_and_the_right_one_passes(drill, shop, dag_file):
    (drilled,) = drill(dag_file(DISCOUNT.format(undo=RIGHT, more="")))
    message = failure_of(drill, dag_file(DISCOUNT.format(undo=TOO_WIDE, more="")))

    assert (drilled.changed, drilled.state) == (True, "compensated")
    assert "follows fix.discount" in message
    assert "warehouse: table raw.orders: 3 rows differ in amount\n" in message
    assert shop.run("SELECT amount FROM raw.orders WHERE status = 'pending' ORDER BY id") == [(55,), (75,), (85,)]


@pytest.mark.parametrize("shop", [pytest.param("duckdb", marks=exhaustive), "postgres"], indirect=True)
def test_a_confirm_that_lies_is_caught(drill, shop, dag_file):
    undo = f"{RIGHT}; DELETE FROM raw.orders WHERE id = 8"

    message = failure_of(drill, dag_file(DISCOUNT.format(undo=undo, more="confirm=lambda: True")))

    assert "table raw.orders: 1 row is missing\n" in message
    assert "ended rolled_back all the same" in message


def test_a_wrong_undo_sql_is_caught(drill, shop, dag_file):
    path = dag_file("""
        with SagaTaskGroup("fix", owner="dana"):
            MigrationOperator(
                task_id="narrow",
                conn_id="warehouse",
                sql="ALTER TABLE raw.orders DROP COLUMN status",
                undo_sql="ALTER TABLE raw.orders ADD COLUMN status text",
            )
    """)

    message = failure_of(drill, path)

    assert re.search(r"fix.narrow: \[RB\d+\].*undo", message)
    assert "The saga ended refused." in message


@exhaustive
def test_an_undo_that_raises_is_quoted(drill, shop, dag_file):
    message = failure_of(drill, dag_file(DISCOUNT.format(undo="UPDATE raw.odrers SET amount = 0", more="")))

    assert "4 rows differ in amount" in message
    assert "The saga ended undo_incomplete." in message
    assert re.search("The undo function failed.*odrers", message)


@exhaustive
def test_a_confirm_that_never_passes_fails_the_drill_though_the_data_is_back(drill, shop, dag_file):
    message = failure_of(drill, dag_file(DISCOUNT.format(undo=RIGHT, more="confirm=lambda: False")))

    assert "the undo failed.\nThe saga ended undo_incomplete." in message


@exhaustive
def test_a_write_by_a_task_that_was_vouched_for_is_caught(drill, shop, dag_file):
    path = dag_file("""
        with SagaTaskGroup("fix", owner="dana") as saga:
            @task
            def peek():
                write("CREATE TABLE raw.peeked AS SELECT 1 AS id")
            saga.read_only(peek()) >> add("raise", 1)
    """)

    assert "table raw.peeked is left behind" in failure_of(drill, path)


@exhaustive
@pytest.mark.parametrize("how", ["path", "function"])
def test_state_that_is_not_a_table_is_watched(drill, dag_file, tmp_path, how):
    flag = tmp_path / "flag.txt"
    flag.write_text("open")
    drill.watch(flag if how == "path" else flag.read_text)
    path = dag_file("""
        from pathlib import Path
        with SagaTaskGroup("fix", owner="dana") as saga:
            @saga.step(undo=lambda params: Path(params["flag"]).write_text(""))
            def close(params):
                Path(params["flag"]).write_text("closed")
            close()
    """)

    message = failure_of(drill, path, params={"flag": flag})

    assert (f"file {flag} has changed" if how == "path" else "what read_text returns (watch 1) has changed") in message


def test_a_saga_that_changes_nothing_proves_nothing(drill, shop, dag_file):
    path = dag_file('with SagaTaskGroup("fix", owner="dana"):\n    add("miss", 99)')

    assert "proves nothing: fix.miss changed nothing" in failure_of(drill, path)


@exhaustive
@pytest.mark.parametrize(
    ("group", "body", "said"),
    [
        ("", 'broken() >> add("raise", 1)', r"failed by itself.*\n  fix.broken: \[RB205\]"),
        ('level="L0"', 'add("raise", 1)', r"(?s)\[RB603\].*The saga ended refused"),
        ("", 'add("raise", 1, "NULL", checks=[NO_NULLS])', r"failed by itself.*\n  fix.raise: \[RB306\]"),
        (
            "",
            'task.branch(lambda: "fix.other", task_id="pick")() >> [add("raise", 1), add("other", 2)]',
            "fix.raise never finished.*\nIts task ended skipped",
        ),
    ],
    ids=["an earlier failure", "refused", "a failed check", "not chosen"],
)
def test_a_run_that_does_not_get_past_the_step_fails(drill, shop, dag_file, group, body, said):
    path = dag_file(f'with SagaTaskGroup("fix", owner="dana", {group}):\n    {body}')

    assert re.search(said, failure_of(drill, path, steps="fix.raise"))


@exhaustive
def test_a_run_before_the_start_date_fails(drill, shop, dag_file):
    body = 'with SagaTaskGroup("fix", owner="dana"):\n    add("raise", 1)'
    path = dag_file(body, "start_date=__import__('datetime').datetime(2025, 1, 1)")

    assert "Give a logical_date" in failure_of(drill, path, logical_date="2024-03-02")


@exhaustive
def test_a_run_that_hangs_or_dies_fails_and_the_next_drill_works(drill, shop, dag_file):
    body = """
        import os, time
        with SagaTaskGroup("fix", owner="dana") as saga:
            saga.read_only(task(lambda: {}, task_id="wait")()) >> add("raise", 1)
    """

    assert "stopped after 15 seconds" in failure_of(drill, dag_file(body.format("time.sleep(600)")), timeout=15)
    assert "ended the process" in failure_of(drill, path := dag_file(body.format("os._exit(1)")))
    assert drill(path, skip="fix.wait")[0].changed
