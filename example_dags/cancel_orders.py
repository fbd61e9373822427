"""Two changes that stand or fall together. What someone types into the trigger form stays a value."""

from airflow.sdk import DAG, Param

from airflow_rollback_provider import SagaTaskGroup, Slice, SqlChangeOperator, SqlCheck

values = {"day": "{{ params.day }}", "status": "{{ params.status }}"}

with (
    DAG("cancel_orders", params={"day": Param("2024-03-02", format="date"), "status": "pending"}),
    SagaTaskGroup(
        "cancel",
        owner="dana",
        on_check_failure="rollback",
        checks=[SqlCheck("SELECT * FROM raw.daily_totals WHERE amount <= 0", name="no day is emptied")],
    ),
):
    mark = SqlChangeOperator(
        task_id="mark",
        conn_id="warehouse",
        sql="UPDATE raw.orders SET status = 'cancelled' WHERE order_date = CAST(:day AS DATE) AND status = :status",
        writes=[Slice("raw.orders", "order_date = CAST(:day AS DATE)", parameters=values)],
        parameters=values,
    )
    recount = SqlChangeOperator(task_id="recount", conn_id="warehouse", sql="sql/recount_day.sql", parameters=values)
    mark >> recount
