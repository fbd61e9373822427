"""A stock `SQLExecuteQueryOperator` is a step, and otherwise behaves as it does outside a saga."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL, both_engines, stocked

FORMS = {
    "returning": """"UPDATE raw.orders SET amount = amount WHERE id = 1 RETURNING id, status" """,
    "listed": """["UPDATE raw.orders SET amount = amount WHERE id < 3", "SELECT count(*) FROM raw.orders"]""",
    "at_once": """"SELECT 7; UPDATE raw.orders SET amount = amount WHERE id = 1; SELECT 8" """,
    "split": """"SELECT 7; DELETE FROM raw.orders WHERE id < 0; SELECT 8", split_statements=True, return_last=False""",
    "handled": """["DELETE FROM raw.orders WHERE 1>2", "SELECT 5"], handler=lambda c: c.description and c.fetchone()""",
    "ddl": """["CREATE OR REPLACE VIEW raw.v AS SELECT 1 AS n", "SELECT n FROM raw.v"]""",
    "read": """"SELECT status FROM raw.orders WHERE id = 5" """,
}


@both_engines
def test_it_returns_what_it_returns_outside_a_saga(dags, warehouse):
    tasks = " >> ".join(f"stock({name!r}, {arguments})" for name, arguments in FORMS.items())
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana") as saga:
                {tasks}
            saga >> {tasks}
        """)
    )
    assert (run.state, run.saga.state) == ("success", "committed")
    assert {name: run.xcom(f"s.{name}") for name in FORMS} == {name: run.xcom(name) for name in FORMS}
    assert run.xcom("s.returning") is not None
    assert [step.name for step in run.saga.steps.values() if step.idle] == ["s.read"]


@both_engines
def test_it_is_undone_exactly_and_keeps_its_id_and_parameters(dags, warehouse):
    mark = "%(note)s" if warehouse.is_postgres else "$note"
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana", prefix_group_id=False) as first:
                values = {{"note": "{{{{ ds }}}}'"}}
                stock("stays", "UPDATE raw.orders SET status = {mark} WHERE id = 1", parameters=values)
            with SagaTaskGroup("t", owner="dana", prefix_group_id=False) as second:
                bump = SQLExecuteQueryOperator.partial(task_id="bump", conn_id="warehouse").expand(
                    sql=[f"UPDATE raw.orders SET amount = 0 WHERE id = {{n}}" for n in (1, 2)]
                )
                other = second.read_only(task(write)("UPDATE raw.orders SET amount = 99 WHERE id = 3"))
                bump >> stock("widen", "ALTER TABLE raw.orders ADD COLUMN n int") >> other >> broken()
                stock("tidy", "VACUUM", autocommit=True) >> stock("count", "ANALYZE raw.orders") >> bump
            first >> second
        """)
    )
    assert (run.state, run.tasks["stays"], run.tasks["bump[1]"]) == ("failed", "success", "success")
    assert [saga.state for saga in run.sagas] == ["rolled_back", "committed"]
    assert {step.name: step.plan.attribution for step in run.saga.applied} == dict.fromkeys(
        ["bump[0]", "bump[1]", "widen"], "exact"
    )
    assert warehouse.amounts() == ORIGINAL | {3: 99}
    assert warehouse.run("SELECT * FROM raw.orders WHERE id = 1")[0][2:] == ("2024-03-02'", 10)


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_what_psycopg_accepts_is_accepted(dags, warehouse):
    run = run_dag(
        dags.write("""
            from psycopg.types.json import Jsonb
            with SagaTaskGroup("s", owner="dana"):
                values = {1: "%(a)s ->> 0", 2: "'9%%'"}
                both = [f"UPDATE raw.orders SET status = {new} WHERE id = {n}" for n, new in values.items()]
                stock("write", [*both, "-- no more"], parameters={"a": Jsonb(["x"])}, do_xcom_push=False)
                stock("explain", "EXPLAIN DELETE FROM raw.orders") >> stock("nothing", "-- {{ ds }}")
        """)
    )
    assert run.state == "success"
    assert warehouse.run("SELECT status FROM raw.orders WHERE id < 3 ORDER BY id") == [("x",), ("9%",)]


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_its_database_and_hook_params_also_hold_for_a_later_undo(dags, warehouse, postgres_server, monkeypatch):
    warehouse.run(
        "CREATE FUNCTION raw.wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM raw.orders WHERE id = 2 RETURNING id'"
    )
    place, _, database = warehouse.place.rpartition("/")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", f"{place}/postgres")
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana"):
                where = dict(database={database!r}, hook_params={{"options": "-c search_path=raw"}})
                stock("a", "UPDATE orders SET amount = 0 WHERE id = 1", **where) >> stock("b", "SELECT wipe()", **where)
        """)
    )
    assert run.state == "success"
    assert (warehouse.amounts()[1], 2 in warehouse.amounts()) == (0, False)
    assert (RollbackClient().undo(run.saga.id).state, warehouse.amounts()) == ("rolled_back", ORIGINAL)


def test_a_duckdb_file_named_in_hook_params_is_the_one_undone(dags, warehouse, tmp_path):
    other = stocked(tmp_path / "other.duckdb")
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana") as saga:
                a = stock("a", "UPDATE raw.orders SET amount = 0", hook_params={{"database": {other.place!r}}})
                fenced = stock("b", "DELETE FROM raw.orders")
                a >> saga.protect(fenced, writes=[Slice("raw.orders", "order_date = '{{{{ ds }}}}'")])
        """)
    )
    assert (run.saga.state, run.saga.stop.cause.code, run.saga.applied[0].plan.rows) == ("rolled_back", "RB301", 7)
    assert other.amounts() == warehouse.amounts() == ORIGINAL


@pytest.mark.parametrize(
    ("day", "step", "words"),
    [
        ("2024-03-02", "stock('a', f'DELETE FROM raw.orders WHERE {BETWEEN}')", "interval of this run is empty"),
        ("2024-03-02", "reload(where=BETWEEN, allow_empty=True)", "interval of this run is empty"),
        ("2024-03-02", """reload(where='{% include "between.txt" %}', allow_empty=True)""", "this run is empty"),
        (None, """stock("a", "DELETE FROM raw.orders WHERE status = '{{ dag_run.logical_date }}'")""", "no logical"),
        (None, "saga.protect(task(lambda ds=None: 1, task_id='a')(), 'warehouse', Slice('raw.orders'))", "no logical"),
    ],
)
def test_dates_that_select_nothing_are_an_error(dags, warehouse, day, step, words):
    (dags.folder / "between.txt").write_text(
        "order_date BETWEEN '{{ data_interval_start }}' AND '{{ data_interval_end }}'"
    )
    dag = dags.write(
        f"""
        BETWEEN = "order_date >= '{{{{ data_interval_start }}}}' AND order_date < '{{{{ data_interval_end }}}}'"
        with SagaTaskGroup("s", owner="dana") as saga:
            {step}
        """,
        "schedule='@daily'",
    )
    run = run_dag(dag, day)
    assert (run.state, run.saga.state) == ("failed", "refused")
    assert words in run.saga.stop.cause.message
