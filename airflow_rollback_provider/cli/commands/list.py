"""`list`: sagas, newest first."""

from __future__ import annotations

from itertools import islice

from airflow_rollback_provider.cli import many, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.catching_up import CatchUp
from airflow_rollback_provider.cli.grammar import DEFAULT_LIST
from airflow_rollback_provider.cli.page import Cell
from airflow_rollback_provider.cli.selecting import NAMING
from airflow_rollback_provider.core.saga import Saga


def execute(call: Call) -> Reply:
    whole = any(getattr(call.args, name) for name in NAMING)
    limit = call.args.limit or (None if whole else DEFAULT_LIST)
    found = list(islice(call.client.select(many.selection(call), CatchUp(call)), limit and limit + 1))
    shown = found[:limit]
    more, of_dags = len(found) > len(shown), any("dag_id" in saga.spec.origin for saga in shown)
    call.out.table(
        ["Saga", "State", "Begun (UTC)", "Owner", "Tables", "Rows", *(["DAG", "Logical date"] if of_dags else [])],
        [_row(saga)[: None if of_dags else -2] for saga in shown],
        whole=["Saga", "State", "Begun (UTC)"],
    )
    if not shown:
        call.out.line(f"No sagas found in {call.client.ledger.location}")
    if more and not call.args.json:
        call.note(f"There are more than these {limit:,}. Raise --limit to see them.")
    return Reply(statuses.OK, {"sagas": [records.summary(saga) for saga in shown], "more": more})


def _row(saga: Saga) -> list[Cell]:
    summary = records.summary(saga)
    date = (summary["logical_date"] or "").removesuffix("+00:00").removesuffix("T00:00:00")
    cells: list[Cell] = [saga.id, views.state(saga.state), views.moment(saga.begun_at)[:-3], saga.spec.owner]
    return [*cells, ", ".join(summary["tables"]), summary["rows"], summary["dag_id"] or "", date]
