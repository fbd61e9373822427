"""The smallest saga: reload one day, check it, and hold it for its owner if the check fails."""

from airflow.sdk import DAG

from airflow_rollback_provider import BackfillOperator, Expectations, SagaTaskGroup

with DAG("reload_orders"), SagaTaskGroup("repair", owner="dana"):
    BackfillOperator(
        task_id="reload",
        conn_id="warehouse",
        table="raw.orders",
        where="order_date = '{{ ds }}'",
        select="SELECT * FROM landing.orders WHERE order_date = '{{ ds }}'",
        mode="replace",
        checks=[Expectations("suites/orders.json")],
    )
