"""`MigrationOperator` in real DAG runs."""

from __future__ import annotations

import pytest
from airflow.sdk import DAG

from airflow_rollback_provider import MigrationOperator, RollbackError, SagaTaskGroup, Slice
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import DAY

on_postgres = pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)


@on_postgres
def test_a_migration_in_parts_is_undone_by_its_one_task(dags, warehouse, capfd):
    before = warehouse.dump()
    (dags.folder / "parts.sql").write_text(
        "ALTER TABLE raw.orders ADD COLUMN loaded date; UPDATE raw.orders SET loaded = '{{ ds }}';"
        "CREATE INDEX CONCURRENTLY by_day ON raw.orders (loaded); ALTER TABLE raw.orders DROP COLUMN status"
    )
    dag = dags.write(f"""
        with SagaTaskGroup("s", owner="dana"):
            migrate = MigrationOperator(
                task_id="migrate", conn_id="warehouse", sql="parts.sql",
                checks=[SqlCheck("SELECT * FROM raw.orders WHERE loaded <> '{DAY}'")],
            )
            migrate >> add("broken", "'not a number'")
    """)
    run = run_dag(dag)
    assert [step.name for step in run.saga.applied] == ["s.migrate#1", "s.migrate#2", "s.migrate"]
    assert (run.tasks["s.migrate"], run.tasks["s.undo_migrate"], run.saga.state) == (
        "success",
        "success",
        "rolled_back",
    )
    assert run.xcom("s.migrate")["updated"] == 7
    assert warehouse.run("SELECT id, order_date, status, amount FROM raw.orders ORDER BY id") == before[0]
    assert len(warehouse.dump()[0][0]) == 4
    assert warehouse.run("SELECT 1 FROM pg_indexes WHERE indexname = 'by_day'") == []
    log = "".join(capfd.readouterr())
    assert "The plan of s.migrate#2" in log
    assert "with the values of status" in log


@pytest.mark.slow
@on_postgres
def test_undo_sql_is_a_templated_file_that_must_restore(dags, warehouse):
    (dags.folder / "down.sql").write_text("ALTER TABLE raw.orders RENAME COLUMN state TO {{ params.back }}")
    body = """
        with SagaTaskGroup("s", owner="dana"):
            sql = "ALTER TABLE raw.orders RENAME COLUMN status TO state"
            MigrationOperator(task_id="migrate", conn_id="warehouse", sql=sql, undo_sql="down.sql")
    """
    dag = dags.write(body, "params={'back': 'status'}")
    assert run_dag(dag, None, back="phase").saga.state == "refused"
    assert warehouse.run("SELECT count(status) FROM raw.orders") == [(7,)]
    good = run_dag(dag, None, back="status").saga
    assert good.state == "committed", good.stop
    assert warehouse.run("SELECT count(state) FROM raw.orders") == [(7,)]


@pytest.mark.slow
def test_the_owner_is_told_that_the_script_leaves_the_migration(dags, warehouse, mailbox):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana"):
            migrate = MigrationOperator(task_id="migrate", conn_id="warehouse", sql="CREATE TABLE raw.t (id integer)")
            migrate >> add("more", 1, checks=[SqlCheck("SELECT 1")])
    """)
    assert run_dag(dag).saga.state == "held"
    [mail] = mailbox.mails
    assert "created table raw.t" in mail.text
    assert "only the steps after the migration" in mail.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"writes": [Slice("orders")]}, "cannot fence"),
        ({"accept": "CREATE ROLE app"}, "needs a person"),
        ({"rehearse_rows": -1}, "rehearse_rows"),
    ],
)
def test_bad_arguments_fail_when_the_dag_is_parsed(arguments, words):
    with pytest.raises(RollbackError, match=words), DAG("bad"), SagaTaskGroup("s", owner="dana"):
        MigrationOperator(task_id="migrate", conn_id="warehouse", sql="DROP TABLE orders", **arguments)
