"""Every way in which a task of a saga names a file, in real DAG runs."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL, RELOADED, both_engines
from tests.files.forms import AT_ONCE, ENCODINGS, each

FILES = {
    "widen.sql": "ALTER TABLE raw.daily_totals\nADD COLUMN channel text;\n",
    "narrow.sql": "ALTER TABLE raw.daily_totals\nDROP COLUMN channel;\n",
    "landed.sql": "SELECT * FROM landing.orders\nWHERE order_date = '{{ ds }}'\n",
    "ours.SQL": "UPDATE raw.orders SET amount = 11, status = 'Café'\nWHERE id = 1;\n",
    "first.sql": "UPDATE raw.orders SET amount = 11, status = 'Café'\nWHERE id = 1;\n",
    "including.sql": "{% include 'included.sql' %}\n",
    "included.sql": "UPDATE raw.orders SET amount = 22\nWHERE id = 2;\n",
    "stock.sql": "UPDATE raw.orders SET amount = 33, status = 'Café' WHERE id = 3;\n"
    "DELETE FROM raw.orders WHERE id = 7;\n",
    "mapped.sql": "UPDATE raw.orders SET amount = 88\nWHERE id = 8;\n",
    "no_nulls.sql": "SELECT * FROM {slice}\nWHERE amount IS NULL\n",
    "any.sql": "SELECT count(*) FROM raw.orders\nWHERE status = 'Café'\n",
}
SUITE = '{"expectations": [\n{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "amount"}}]}\n'
OURS = """
with SagaTaskGroup("repair", owner="dana"):
    (
        MigrationOperator(task_id="widen", conn_id="warehouse", sql="widen.sql", undo_sql="narrow.sql")
        >> reload(select="landed.sql", checks=[SqlCheck("no_nulls.sql"), Expectations("suite.json")])
        >> SqlChangeOperator(task_id="ours", conn_id="warehouse", sql=["ours.SQL", "including.sql"])
    )
"""
STOCK = """
from airflow.providers.common.sql.operators.sql import SQLCheckOperator
with SagaTaskGroup("repair", owner="dana"):
    (
        stock("stock", "stock.sql")
        >> stock("listed", ["first.sql", "including.sql"])
        >> SQLExecuteQueryOperator.partial(task_id="mapped", conn_id="warehouse").expand(sql=["mapped.sql"])
        >> SQLCheckOperator(task_id="any", conn_id="warehouse", sql="any.sql")
    )
"""


def save(dags, form):
    for name, text in FILES.items():
        (dags.folder / name).write_bytes(ENCODINGS["bom"](text) if "{%" in text else form(text))


def accented(warehouse):
    return [key for (key,) in warehouse.run("SELECT id FROM raw.orders WHERE status = 'Café' ORDER BY id")]


@both_engines
@each(AT_ONCE)
def test_the_providers_operators_and_checks(dags, warehouse, form):
    save(dags, form)
    (dags.folder / "suite.json").write_bytes(ENCODINGS["utf-16"](SUITE))
    before = warehouse.dump()
    run = run_dag(dags.write(OURS))
    assert (run.saga.state, warehouse.amounts(), accented(warehouse)) == ("committed", RELOADED | {1: 11, 2: 22}, [1])
    assert warehouse.run("SELECT DISTINCT channel FROM raw.daily_totals") == [(None,)]
    assert (RollbackClient().undo(run.saga.id).state, warehouse.dump()) == ("rolled_back", before)


@both_engines
@each(AT_ONCE)
def test_stock_operators(dags, warehouse, form):
    save(dags, form)
    before = warehouse.dump()
    run = run_dag(dags.write(STOCK))
    assert (run.saga.state, accented(warehouse)) == ("committed", [1, 3]), run.tasks
    assert warehouse.amounts() == {1: 11, 2: 22, 3: 33, 4: 40, 5: 50, 8: 88}
    assert (RollbackClient().undo(run.saga.id).state, warehouse.dump()) == ("rolled_back", before)


@pytest.mark.parametrize(
    "task",
    ['stock("a", "stock.sql")', 'SqlChangeOperator(task_id="a", conn_id="warehouse", sql="stock.sql")'],
    ids=["stock", "ours"],
)
def test_a_file_in_another_encoding_is_refused_with_its_cause(dags, warehouse, task):
    (dags.folder / "stock.sql").write_bytes(FILES["stock.sql"].encode("cp1252"))
    saga = run_dag(dags.write(f'with SagaTaskGroup("repair", owner="dana"):\n    {task}')).saga
    assert (saga.state, warehouse.amounts()) == ("refused", ORIGINAL)
    assert "stock.sql' is not UTF-8 text at line 1" in repr(saga)


def test_a_stock_operator_says_why_it_does_not_find_a_file_in_capitals(dags, warehouse):
    (dags.folder / "ours.SQL").write_text(FILES["ours.SQL"])
    saga = run_dag(dags.write('with SagaTaskGroup("repair", owner="dana"):\n    stock("a", "ours.SQL")')).saga
    assert (saga.state, warehouse.amounts()) == ("refused", ORIGINAL)
    assert "ends in .sql, in lower case" in repr(saga)
