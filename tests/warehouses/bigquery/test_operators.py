"""Google's stock operators in a saga, in real DAG runs."""

from __future__ import annotations

import subprocess
import sys
import textwrap

import pytest

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.operators.membership import is_check, is_step
from airflow_rollback_provider.testing import answering
from tests.airflow_front.runs import EXAMPLES, run_dag
from tests.support.warehouses.bigquery_shim import STREAMING_BUFFER
from tests.warehouses.bigquery.shop import (
    COMMIT,
    D1,
    D2,
    DAY_TWO,
    ORIGINAL,
    RELOADED,
    orders,
    put,
    scratch_tables,
    stock,
)

HEAD = """
from airflow.providers.google.cloud.operators.bigquery import BigQueryCheckOperator, BigQueryInsertJobOperator
from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator

def job(task_id, configuration, **more):
    return BigQueryInsertJobOperator(task_id=task_id, gcp_conn_id="bigquery_test", configuration=configuration, **more)

def query(text, **more):
    return {"query": {"query": text, "useLegacySql": False} | more}

def load(into, **more):
    return GCSToBigQueryOperator(
        task_id="load", gcp_conn_id="bigquery_test", bucket="drop", source_objects="{{ ds }}.csv", skip_leading_rows=1,
        destination_project_dataset_table=into, write_disposition="WRITE_TRUNCATE", **more,
    )

@task
def fail():
    raise ValueError
"""


@pytest.fixture
def db(bigquery):
    stock(bigquery)
    put(bigquery, "drop/2024-03-02.csv", DAY_TWO)
    return bigquery


def written(dags, body):
    return dags.write(HEAD + textwrap.dedent(body))


def test_a_load_for_one_day_that_truncates_the_table_is_seen_first_and_undone_whole(dags, db, capfd):
    seen = []
    db.shim.before("^LOAD", lambda: seen.append("".join(capfd.readouterr())))
    run = run_dag(
        written(
            dags,
            """
            with SagaTaskGroup("s", owner="dana"):
                load("main_data.orders", max_id_key="id")
            """,
        )
    )
    assert (run.saga.state, orders(db), int(run.xcom("s.load"))) == ("committed", RELOADED[2:], 5), run.saga.stop
    assert "WRITE_TRUNCATE replaces every row of main_data.orders" in seen[0]
    [step] = run.saga.applied
    assert (step.plan.attribution, step.plan.tables[0].where, step.plan.tables[0].deleted) == ("exact", None, 3)
    assert "WRITE_TRUNCATE replaces every row" in step.request["change"]["sql"][0]
    assert (RollbackClient().undo(run.saga.id).state, orders(db)) == ("rolled_back", ORIGINAL)


def test_the_same_load_is_refused_if_one_day_was_declared(dags, db):
    run = run_dag(
        written(
            dags,
            """
            with SagaTaskGroup("s", owner="dana") as saga:
                saga.protect(load("main_data.orders"), writes=[Slice("main_data.orders", "day = '{{ ds }}'")])
            """,
        )
    )
    assert (run.saga.state, run.saga.stop.cause.code, orders(db)) == ("refused", Code.OUTSIDE_SLICE, ORIGINAL)
    assert not db.shim.sent("^LOAD")


def test_jobs_of_each_kind_are_undone_and_another_writer_is_not(dags, db):
    db.shim.before("^LOAD", lambda: db.execute("INSERT INTO orders VALUES (9, '2024-03-01', 90)"))
    run = run_dag(
        written(
            dags,
            """
            one = {"name": "id", "parameterType": {"type": "INT64"}, "parameterValue": {"value": "1"}}
            where = {"defaultDataset": {"datasetId": "main_data"}, "queryParameters": [one]}
            with SagaTaskGroup("s", owner="dana") as saga:
                (
                    job("read", query("SELECT COUNT(*) FROM main_data.orders"))
                    >> job("dry", query("DELETE FROM main_data.orders WHERE TRUE") | {"dryRun": True}, deferrable=True)
                    >> load("main_data.orders${{ ds_nodash }}", deferrable=True)
                    >> job("bump", query("UPDATE orders SET amount = 0 WHERE id = @id", **where), location="US")
                    >> saga.read_only(fail())
                )
            """,
        )
    )
    assert (run.saga.state, run.tasks["s.bump"]) == ("rolled_back", "success"), run.saga.stop
    assert (orders(db), scratch_tables(db)) == ([*ORIGINAL, (9, D1, 90)], set())
    assert [step.name for step in run.saga.steps.values() if step.idle] == ["s.read", "s.dry"]
    done = [(step.plan.attribution, step.plan.tables[0].where, step.plan.rows) for step in run.saga.applied]
    assert done == [("exact", "`day` = DATE '2024-03-02'", 3), ("exact", "id = 1", 1)]
    assert "COMMIT" in db.client().get_job(run.xcom("s.bump")).query


@pytest.mark.slow
def test_a_job_runs_once_in_a_saga_and_again_after_an_undo(dags, db):
    dag = written(
        dags,
        """
        into = {"datasetId": "main_data", "tableId": "orders"}
        rows = query("SELECT 5 AS id, DATE '{{ ds }}' AS day", destinationTable=into, writeDisposition="WRITE_APPEND")

        def fail_once(context, result=None):
            assert context["ti"].try_number > 1

        with SagaTaskGroup("s", owner="dana"):
            job("add", rows, force_rerun=False, job_id="fixed", post_execute=fail_once, retries=1, retry_delay=0)
        """,
    )
    run, added = run_dag(dag), [*ORIGINAL, (5, D2, None)]
    assert (run.saga.state, run.tries("s.add"), orders(db)) == ("committed", 2, added), run.saga.stop
    [call] = [call for call in db.shim.calls if call.sql.startswith("SELECT 5")]
    assert run.xcom("s.add") == call.id
    assert call.id.startswith("fixed_")

    assert (RollbackClient().undo(run.saga.id).state, orders(db)) == ("rolled_back", ORIGINAL)
    run.clear("s.begin")
    assert (run.saga.state, orders(db)) == ("committed", added)


@pytest.mark.slow
def test_a_retry_commits_the_rows_that_the_first_try_loaded(dags, db):
    db.shim.fail(COMMIT, STREAMING_BUFFER)
    body = """
        with SagaTaskGroup("s", owner="dana") as saga:
            saga.protect(load("main_data.orders${{ ds_nodash }}", retries=1, retry_delay=0), lock_timeout=0)
    """
    run = run_dag(written(dags, body))
    assert (run.saga.state, run.tries("s.load"), orders(db)) == ("committed", 2, RELOADED), run.saga.stop
    assert (len(db.shim.sent("^LOAD")), scratch_tables(db)) == (1, set())


@pytest.mark.slow
def test_a_query_that_only_reads_still_defers(dags, db):
    """Google's trigger has a client of its own, which would not come to the emulator."""
    db.shim.patch_job("^SELECT 7", {"status": {"state": "RUNNING"}})
    body = """
        class Held(BigQueryInsertJobOperator):
            def defer(self, *, trigger, method_name, timeout):
                from airflow.triggers.testing import SuccessTrigger
                super().defer(trigger=SuccessTrigger(), method_name="resumed")

            def resumed(self, context, event):
                return "resumed"

        with SagaTaskGroup("s", owner="dana"):
            Held(task_id="read", gcp_conn_id="bigquery_test", configuration=query("SELECT 7"), deferrable=True)
    """
    run = run_dag(written(dags, body))
    assert (run.saga.state, run.saga.steps["s.read"].idle, run.xcom("s.read")) == ("committed", True, "resumed")


@pytest.mark.slow
def test_checks_judge_the_partition_that_the_job_wrote(dags, db):
    run = run_dag(
        written(
            dags,
            """
            small = SqlCheck("SELECT * FROM {slice} WHERE amount < 40", name="no small orders")
            with SagaTaskGroup("s", owner="dana", on_check_failure="rollback") as saga:
                saga.protect(load("main_data.orders${{ ds_nodash }}"), checks=[small])
            """,
        )
    )
    [check] = run.saga.all_checks
    assert (run.saga.state, check.observed, orders(db)) == ("rolled_back", "1 row", ORIGINAL)


@pytest.mark.slow
def test_ddl_is_a_migration_and_an_export_remains(dags, db):
    with answering("approve"):
        run = run_dag(
            written(
                dags,
                """
                source = {"projectId": "test-project", "datasetId": "main_data", "tableId": "orders"}
                export = {"extract": {"sourceTable": source, "destinationUris": ["gs://drop/out.csv"]}}
                with SagaTaskGroup("s", owner="dana") as saga:
                    drop = job("drop", query("ALTER TABLE main_data.orders DROP COLUMN amount"))
                    drop >> job("out", export) >> saga.read_only(fail())
                """,
            )
        )
    assert (run.saga.state, orders(db)) == ("compensated", ORIGINAL), run.saga.stop
    assert (db.shim.bucket_root / "drop/out.csv").read_text().startswith("id,day\n")


@pytest.mark.slow
def test_each_index_of_a_mapped_job_is_a_step_that_keeps_its_project_and_location(dags, db):
    body = """
        with SagaTaskGroup("s", owner="dana") as saga:
            BigQueryInsertJobOperator.partial(
                task_id="each", gcp_conn_id="bigquery_test", project_id="test-project", location="US"
            ).expand(configuration=[query(f"DELETE main_data.orders WHERE id = {n}") for n in (1, 3)])
    """
    run = run_dag(written(dags, body))
    assert (run.saga.state, orders(db)) == ("committed", ORIGINAL[1::2]), run.saga.stop
    given = {"project_id": "test-project", "location": "US"}
    assert {step.name: step.target.hook_params for step in run.saga.applied} == {"s.each[0]": given, "s.each[1]": given}
    assert (RollbackClient().undo(run.saga.id).state, orders(db)) == ("rolled_back", ORIGINAL)


@pytest.mark.slow
def test_an_external_table_is_refused(dags, db):
    body = """
        with SagaTaskGroup("s", owner="dana"):
            load("main_data.outside", external_table=True)
    """
    run = run_dag(written(dags, body))
    assert (run.saga.state, run.saga.stop.cause.code) == ("refused", Code.NOT_UNDOABLE)
    assert [each.table_id for each in db.client().list_tables("main_data")] == ["orders"]


@pytest.mark.slow
def test_a_protected_task_s_jobs_bear_its_token(dags, db):
    run = run_dag(
        written(
            dags,
            """
            @task
            def own():
                from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
                hook = BigQueryHook(gcp_conn_id="bigquery_test")
                hook.insert_job(configuration=query("DELETE main_data.orders WHERE id = 1"))

            with SagaTaskGroup("s", owner="dana") as saga:
                protected = saga.protect(own(), "bigquery_test", [Slice("main_data.orders")], sole_writer=True)
                protected >> saga.read_only(fail())
            """,
        )
    )
    assert (run.saga.state, orders(db)) == ("rolled_back", ORIGINAL), run.saga.stop
    [call] = [call for call in db.shim.calls if call.sql.startswith("DELETE main_data")]
    assert call.config["labels"] == {"airflow-rollback-step": run.saga.applied[0].opening.token}


@pytest.mark.bigquery
def test_the_operators_need_no_role(dags):
    dag = written(
        dags,
        """
        with SagaTaskGroup("s", owner="dana"):
            BigQueryInsertJobOperator.partial(task_id="many").expand(configuration=[query("SELECT 1")])
            load("d.t") >> BigQueryCheckOperator(task_id="check", sql="SELECT 1")
        """,
    )
    assert [is_step(dag.get_task(f"s.{name}")) for name in ("many", "load", "check")] == [True, True, False]
    assert is_check(dag.get_task("s.check"))


@pytest.mark.slow
def test_parsing_a_dag_imports_nothing_of_google_s():
    heavy = "'airflow.providers.google.cloud', 'google.cloud.bigquery', 'sqlglot'"
    code = (
        f"import runpy, sys; runpy.run_path(sys.argv[1]); sys.exit(any(m.startswith(({heavy})) for m in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", code, EXAMPLES / "bigquery_backfill.py"], check=True)
