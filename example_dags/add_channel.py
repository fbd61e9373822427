"""A migration and the backfill that needs it. If the backfill fails, the schema is put back too."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_rollback_provider import BackfillOperator, MigrationOperator, SagaTaskGroup, SqlCheck

with DAG("add_channel"):
    with SagaTaskGroup("repair", owner="dana", domain="ecommerce", on_check_failure="rollback") as saga:
        widen = MigrationOperator(task_id="widen", conn_id="warehouse", sql="migrations/add_channel.sql")
        reload = BackfillOperator(
            task_id="reload",
            conn_id="warehouse",
            table="raw.orders",
            where="order_date = '{{ ds }}'",
            select="SELECT *, 'shop' AS channel FROM landing.orders WHERE order_date = '{{ ds }}'",
            mode="replace",
            checks=[SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL", name="every order has an amount")],
        )
        widen >> reload

    saga >> EmptyOperator(task_id="publish")
