"""What parsing a DAG file builds, and what it refuses."""

from __future__ import annotations

import subprocess
import sys

import pytest

from airflow_rollback_provider import RollbackError
from tests.airflow_front.runs import EXAMPLES, dag_source


def parsed(body: str, dag_args: str = ""):
    """With no DagBag, as `python dag.py` has it."""
    names = {}
    exec(dag_source("d", body, dag_args), names)
    names["dag"].validate()
    names["dag"].check_cycle()
    return names["dag"]


def before(dag, task_id: str) -> set[str]:
    return dag.get_task(task_id).get_flat_relative_ids(upstream=True)


def test_the_graph_of_two_steps():
    dag = parsed("""
        with SagaTaskGroup("s", owner="dana") as saga:
            b = add("b", 2)
            add("a", 1) >> b
        EmptyOperator(task_id="up") >> saga >> EmptyOperator(task_id="down")
    """)
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {
        "up": set(),
        "s.begin": {"up"},
        "s.approve": {"s.begin"},
        "s.a": {"s.approve"},
        "s.b": {"s.a"},
        "s.commit": {"s.a", "s.b"},
        "down": {"s.commit"},
        "s.undo_b": {"s.begin", "s.a", "s.b", "s.commit"},
        "s.undo_a": {"s.begin", "s.undo_b"},
        "s.settle": {"s.begin", "s.undo_a"},
    }
    assert {task.task_id for task in dag.tasks if task.is_teardown} == {"s.undo_a", "s.undo_b", "s.settle"}
    assert dag.get_task("s.begin").is_setup


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize(
    "edges",
    [
        "up >> step >> down",
        "down << step << up",
        "[up] >> step; step >> [down]",
        "up >> step.output >> down",
        "up >> saga >> down",
        "up >> outer >> down",
    ],
)
def test_no_edge_bypasses_begin_or_commit(edges, inside):
    if inside and "outer" in edges:
        edges = "up >> saga; step >> down"
    dag = parsed(f"""
        up, down = EmptyOperator(task_id="up"), EmptyOperator(task_id="down")
        with TaskGroup("o") as outer, SagaTaskGroup("s", owner="dana") as saga:
            step = add("a", 1)
            {edges * inside}
        {edges * (not inside)}
    """)
    assert "up" in before(dag, "o.s.begin")
    assert "o.s.commit" in before(dag, "down")
    assert "o.s.settle" not in before(dag, "down")


def test_a_steps_output_and_a_second_saga_wait_for_commit():
    dag = parsed("""
        with SagaTaskGroup("s", owner="dana", prefix_group_id=False):
            first = add("a", 1)
        with SagaTaskGroup("t", owner="dana", prefix_group_id=False):
            second = add("b", 1)
        first >> [second, EmptyOperator(task_id="eager", trigger_rule="one_success")]
        task(lambda counts: None, task_id="report")(second.output)
    """)
    assert "s.commit" in before(dag, "t.begin")
    assert "t.commit" in before(dag, "report")
    assert dag.get_task("eager").upstream_task_ids == {"s.commit"}


def test_what_is_added_after_the_with_block_is_wired_when_airflow_loads_the_dag(dags):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana") as saga:
            look = EmptyOperator(task_id="look")
        look >> add("late", 1, task_group=saga)
        EmptyOperator(task_id="up") >> look >> EmptyOperator(task_id="down")
    """)
    assert "up" in before(dag, "s.begin")
    assert {"s.late", "s.commit"} <= before(dag, "down") & before(dag, "s.undo_late")


def test_a_teardown_around_a_saga_waits_for_its_undo(dags):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana") as saga:
            add("a", 1)
        tunnel = EmptyOperator(task_id="tunnel")
        tunnel >> saga >> EmptyOperator(task_id="close").as_teardown(setups=tunnel)
        saga >> EmptyOperator(task_id="vital").as_teardown(on_failure_fail_dagrun=True)
    """)
    assert "s.undo_a" in before(dag, "close") & before(dag, "vital")
    assert "s.settle" not in before(dag, "vital")


def test_generated_tasks_take_undo_args_and_not_default_args():
    dag = parsed(
        """
        with SagaTaskGroup("s", owner="dana", undo_args={"retries": 7, "on_failure_callback": repr}):
            add("a", 1)
        """,
        "default_args=dict(retries=1, pool='p', queue='q', wait_for_downstream=True, on_retry_callback=print,"
        " execution_timeout=timedelta(seconds=1), trigger_rule='all_done')",
    )
    for name in ("begin", "approve", "commit", "undo_a", "settle"):
        task = dag.get_task(f"s.{name}")
        assert (task.retries, task.pool, task.queue, task.execution_timeout) == (7, "default_pool", "q", None)
        assert not (task.depends_on_past or task.wait_for_downstream or task.on_retry_callback)
    ours, theirs = dag.get_task("s.settle").on_failure_callback
    assert (type(ours).__name__, theirs) == ("EscalateWithUndo", repr)
    assert dag.get_task("s.a").pool == "p"


def test_tasks_known_or_said_to_be_read_only_get_no_undo():
    dag = parsed(
        """
        from airflow.providers.common.sql.operators.sql import SQLValueCheckOperator
        with SagaTaskGroup("s", owner="dana") as saga:
            task.sensor(lambda: True, task_id="sensor")()
            task.short_circuit(lambda: True, task_id="gate")()
            SQLValueCheckOperator.partial(task_id="check", sql="SELECT 1").expand(pass_value=[1])
            saga.read_only(task(lambda: 1, task_id="mine")())
            with TaskGroup("inner"):
                add("a", 1)
        """,
        "fail_fast=True",
    )
    assert [name for name in dag.task_ids if "undo" in name] == ["s.undo_inner.a"]


@pytest.mark.parametrize(
    ("options", "body", "words"),
    [
        ("", "task(lambda: 1, task_id='t')()", "RB107.*could not undo its task s.t .*read_only"),
        ("", "saga.protect(task(lambda: 1, task_id='t')())", "RB107.*cannot be told.*writes="),
        ("", "saga.protect(outside, 'warehouse', [Slice('t')])", "RB107.*not in the saga"),
        ("", "saga.protect(task(lambda: 1, task_id='t')(), 'warehouse', ['t'])", "RB101.*not slices"),
        ("", "saga.irreversible(add('a', 1), 'why')", "RB107.*a step already"),
        ("", "saga.irreversible(stock('a', 'SELECT 1'), ' ')", "RB107.*no reason"),
        ("", "saga.step(undo=task(write))", "RB107.*not a plain function"),
        ("", "saga.step(undo=repr)(lambda idempotency_key, x: 1)", "RB107.*last parameter"),
        ("", "type('Own', (SQLExecuteQueryOperator,), {'execute': repr})(task_id='a', sql='')", "RB107.*saga.protect"),
        ("", "type('Own', (SQLExecuteQueryOperator,), {'get_db_hook': repr})(task_id='a', sql='')", "RB107.*protect"),
        ("", "outside >> add('a', 1, trigger_rule='all_failed')", "RB107.*cannot follow.*EmptyOperator"),
        ("", "a = stock('a', 'SELECT 1'); saga.wire(); saga.read_only(a)", "RB107.*inside the `with` block"),
        ("", "add('a', 1, batch=100)", "RB101.*not a Batch"),
        ("", "add('a', 1) >> outside >> add('b', 1)", "RB107.*outside runs between"),
        ("", "a = add('a', 1); a >> add('b', 1) >> a", "RB107.*cycle"),
        ("", "add('a', 1).as_teardown()", "RB107.*teardown"),
        ("", "saga.read_only(EmptyOperator.partial(task_id='p'))", "RB107.*was given a OperatorPartial"),
        ("", "reload(mode='upsert')", "RB101.*'replace', 'append', 'merge'"),
        ("", "reload(source='a.csv')", "RB101.*either select= or source="),
        ("", "add('a', 1, max_rows=-1)", "RB101.*max_rows"),
        ("level='high'", "pass", "RB101.*level cannot be"),
        ("on_conflict='overwrite'", "pass", "RB101.*on_conflict"),
        ("retention_days=-1", "pass", "RB101.*retention"),
        ("notify=['dana@example.com']", "pass", "RB101.*not a notifier"),
        ("undo_args={'trigger_rule': 'always'}", "pass", "RB107.*trigger_rule"),
    ],
)
def test_a_wrong_saga_is_refused_when_it_is_parsed(options, body, words):
    with pytest.raises(RollbackError, match=words):
        parsed(f"""
            outside = EmptyOperator(task_id="outside")
            with SagaTaskGroup("s", owner="dana", {options}) as saga:
                {body}
        """)


def test_a_step_outside_a_saga_is_refused():
    with pytest.raises(RollbackError, match=r"RB107.*a is outside a saga"):
        parsed("\nadd('a', 1)")


def test_parsing_opens_nothing_and_imports_nothing_heavy(ledger_path):
    program = f"""
import sys
from airflow_rollback_provider.hooks.dag_files import dag_bag
from airflow.serialization.serialized_objects import BaseSerialization
opened = []
sys.addaudithook(lambda event, _: opened.append(event) if event in ("socket.connect", "sqlite3.connect") else None)
bag = dag_bag({str(EXAMPLES)!r})
assert len(bag.dags) > 4 and not bag.import_errors, bag.import_errors
for dag in bag.dags.values():
    BaseSerialization.serialize(dag)
heavy = ["duckdb", "psycopg", "great_expectations", "pandas", "airflow_rollback_provider.ledger"]
print("found:", opened + [name for name in heavy if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "found: []" in done.stdout, done.stdout + done.stderr
    assert not ledger_path.exists()
