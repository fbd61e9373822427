from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_rollback_provider import Contract, Expectations, RemediationTaskGroup, playbooks

DAY = "order_date = '{{ ds }}'"
COLUMNS = {"id": "integer", "order_date": "date", "status": "text", "amount": "integer"}

reload = playbooks.backfill(
    conn_id="warehouse", table="raw.orders", where=DAY, select=f"SELECT * FROM landing.feed WHERE {DAY}"
)
from_backup = playbooks.switch_source(conn_id="warehouse", view="landing.feed", backup="landing.backup", then=reload)

with DAG("remediate_orders"):
    mend = RemediationTaskGroup(
        "mend",
        owner="dana",
        domain="ecommerce",
        playbooks=[reload, from_backup],
        checks=[
            Expectations("suites/orders.json", conn_id="warehouse", table="raw.orders", where=DAY),
            Contract(COLUMNS, conn_id="warehouse", table="raw.orders"),
        ],
        time_budget=timedelta(hours=1),
    )
    mend >> EmptyOperator(task_id="publish")
