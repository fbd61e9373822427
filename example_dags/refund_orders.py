from airflow.sdk import DAG, Param

from airflow_rollback_provider import SagaTaskGroup, SqlChangeOperator, SqlCheck

with (
    DAG("refund_orders", params={"below": Param(25, type="integer", maximum=100)}, render_template_as_native_obj=True),
    SagaTaskGroup("refund", owner="dana", domain="finance", level="L2", steer=["below"]),
):
    SqlChangeOperator(
        task_id="mark",
        conn_id="warehouse",
        sql="UPDATE raw.orders SET status = 'refunded' WHERE amount < :below",
        parameters={"below": "{{ params.below }}"},
        checks=[SqlCheck("SELECT * FROM {slice} WHERE status = 'refunded' AND amount >= 100", name="none is large")],
    )
