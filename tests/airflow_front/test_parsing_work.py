"""The work of parsing a saga, counted."""

from __future__ import annotations

import cProfile
import subprocess
import sys

import pytest

from tests.airflow_front.test_graph import parsed


def calls(step: str, steps: int) -> int:
    with cProfile.Profile() as profile:
        parsed(f"""
            from airflow.sdk import chain
            with SagaTaskGroup("s", owner="dana") as saga:
                chain(*({step} for n in range({steps})))
            EmptyOperator(task_id="up") >> saga >> EmptyOperator(task_id="down")
            saga.wire()
        """)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("step", ["add(f't{n}', n)", "stock(f't{n}', 'DELETE FROM t')"])
def test_it_grows_in_line_with_the_steps(step):
    calls(step, 1)  # for the imports
    assert calls(step, 80) < 4.2 * calls(step, 20)


def test_stock_operators_share_a_subclass_until_one_is_given_terms_of_its_own():
    dag = parsed("""
        with SagaTaskGroup("s", owner="dana") as saga:
            a, b, c = (stock(name, "DELETE FROM t") for name in "abc")
        saga.protect(c, max_rows=5)
    """)
    a, b, c = (dag.get_task(f"s.{name}") for name in "abc")
    assert type(a) is type(b)
    assert [task.saga_role.limits.max_rows for task in (a, b, c)] == [None, None, 5]


def test_a_saga_of_sql_steps_imports_no_other_kind_of_step():
    program = """
import sys
from airflow.sdk import DAG
before = set(sys.modules)
from airflow_rollback_provider import BackfillOperator, MigrationOperator, SagaTaskGroup, SqlChangeOperator
with DAG("d"), SagaTaskGroup("s", owner="dana"):
    SqlChangeOperator(task_id="a", conn_id="warehouse", sql="DELETE FROM t")
ours = ["effects", "hooks", "service", "operators.dbt", "operators.bigquery_jobs", "operators.stock_snowflake"]
unused = {"airflow.sdk.definitions.decorators", *(f"airflow_rollback_provider.{name}" for name in ours)}
print("found:", sorted(unused & (set(sys.modules) - before)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "found: []" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(("command", "loaded"), [("dag-processor", True), ("scheduler", False)])
def test_only_the_dag_processor_loads_the_steps_before_it_forks(command, loaded):
    program = """
import sys
from airflow.listeners.listener import get_listener_manager
get_listener_manager()
print("loaded:", "airflow_rollback_provider.operators.stock_sql" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program, command], capture_output=True, text=True)
    assert f"loaded: {loaded}" in done.stdout, done.stdout + done.stderr
