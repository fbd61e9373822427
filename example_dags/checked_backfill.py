"""A backfill whose bad rows are never visible, and whose asset is updated only once it has committed."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

from airflow_rollback_provider import (
    BackfillOperator,
    Contract,
    EscalateWithUndo,
    SagaTaskGroup,
    SqlCheck,
    VolumeCheck,
)

with DAG("checked_backfill", on_failure_callback=EscalateWithUndo()):
    with SagaTaskGroup("repair", owner="dana", domain="ecommerce", on_check_failure="rollback") as saga:
        BackfillOperator(
            task_id="reload",
            conn_id="warehouse",
            table="raw.orders",
            where="order_date = '{{ ds }}'",
            select="sql/landed_orders.sql",
            mode="replace",
            max_rows=1_000_000,
            pre_checks=[Contract(["id", "order_date", "status", "amount"], table="landing.orders")],
            checks=[
                SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL OR amount < 0", name="amounts are sound"),
                VolumeCheck("order_date", tolerance=0.5),
            ],
            outlets=[Asset("orders")],
        )

    saga >> EmptyOperator(task_id="publish")
