from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, BaseHook, task

from airflow_rollback_provider import SagaTaskGroup, Slice, SqlCheck


def read(path):
    return Path(path).read_text() if Path(path).exists() else None


def put_back(path, captured):
    if captured is None:
        Path(path).unlink(missing_ok=True)
    else:
        Path(path).write_text(captured)


@task
def recount(ds):
    total = f"SELECT sum(amount) FROM raw.orders WHERE order_date = '{ds}'"
    BaseHook.get_hook("warehouse").run(f"UPDATE raw.daily_totals SET amount = ({total}) WHERE order_date = '{ds}'")


@task
def announce(ds):
    print(f"{ds} is closed")


with (
    DAG("close_day", params={"folder": "/tmp"}),
    SagaTaskGroup("close", owner="dana", on_check_failure="rollback") as saga,
):

    @saga.step(undo=put_back, capture=read, confirm=lambda path, captured: read(path) == captured)
    def mark_closed(path, ds):
        Path(path).write_text(ds)

    drop_pending = SQLExecuteQueryOperator(
        task_id="drop_pending",
        conn_id="warehouse",
        sql="DELETE FROM raw.orders WHERE order_date = '{{ ds }}' AND status = 'pending'",
    )
    pending = "SELECT * FROM {slice} WHERE order_date = '{{ ds }}' AND status = 'pending'"
    saga.protect(drop_pending, checks=[SqlCheck(pending, name="none is left")])
    totals = saga.protect(
        recount(),
        conn_id="warehouse",
        writes=[Slice("raw.daily_totals", "order_date = '{{ ds }}'")],
        checks=[SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL", name="the day has orders")],
        sole_writer=True,
    )
    announced = saga.irreversible(announce(), "readers act on the announcement")

    drop_pending >> mark_closed("{{ params.folder }}/closed.txt") >> totals >> announced
