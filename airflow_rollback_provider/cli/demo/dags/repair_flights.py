"""Reloads one day of flights in a saga, and publishes the day only if the saga commits."""

from __future__ import annotations

import time
from datetime import datetime
from pathlib import Path

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, BaseNotifier, Context

from airflow_rollback_provider import BackfillOperator, Expectations, SagaTaskGroup


class Inbox(BaseNotifier):
    """Stands where e-mail or Slack would. It leaves each message in the folder `inbox`, beside the DAGs."""

    template_fields = ("message",)

    def __init__(self, message: str = "") -> None:
        super().__init__()
        self.message = message

    def notify(self, context: Context) -> None:
        (Path(__file__).parents[1] / "inbox" / f"{time.time_ns()}.txt").write_text(self.message, encoding="utf-8")


with DAG("repair_flights", schedule=None, start_date=datetime(2013, 1, 1)):
    with SagaTaskGroup("repair", owner="dana", domain="aviation", notify=[Inbox()]) as saga:
        BackfillOperator(
            task_id="reload",
            conn_id="warehouse",
            table="raw.flights",
            where="flight_date = '{{ ds }}'",
            select="SELECT * FROM landing.flights WHERE flight_date = '{{ ds }}'",
            mode="replace",
            checks=[Expectations("suites/flights.json")],
        )

    saga >> SQLExecuteQueryOperator(
        task_id="publish",
        conn_id="warehouse",
        sql="""INSERT INTO mart.daily_flights
               SELECT flight_date, count(*) FROM raw.flights WHERE flight_date = '{{ ds }}' GROUP BY ALL""",
    )
