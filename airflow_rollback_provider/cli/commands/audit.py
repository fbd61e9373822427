"""`audit`: the receipts, oldest first."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.catching_up import CatchUp
from airflow_rollback_provider.cli.page import Cell
from airflow_rollback_provider.core.events import Event

_HEADERS = (
    "Seq",
    "Time (UTC)",
    "Saga",
    "Actor",
    "Tool",
    "Domain",
    "Action",
    "Step",
    "Resource",
    "Outcome",
    "Approver",
    "Hash",
)
_WIDE_ONLY = {"Tool", "Domain", "Resource", "Hash"}
WIDE = 220


def execute(call: Call) -> Reply:
    args, catch_up = call.args, CatchUp(call)
    if args.db and not args.saga_id:
        raise call.misuse("--db cannot be given without a saga's id.")
    saga_id = None
    if args.saga_id:
        catch_up(call.saga(), args.db)
        saga_id = call.saga().id
    else:
        for saga in call.client.sagas():
            if saga.state.open:
                catch_up(saga)
    events = list(call.client.ledger.entries(saga_id=saga_id, limit=args.limit, newest_first=True))[::-1]
    if not events:
        call.out.line(f"No receipts in {call.client.ledger.location}")
    elif not args.json:
        hidden = {"Saga"} if saga_id else set()
        hidden |= set() if any(event.approver for event in events) else {"Approver"}
        if call.out.outlet.isatty() and call.out.console.width < WIDE:
            hidden |= _WIDE_ONLY | (set() if saga_id else {"Step"})
        shown = [index for index, header in enumerate(_HEADERS) if header not in hidden]
        rows = ([row[index] for index in shown] for row in map(_row, events))
        call.out.table([_HEADERS[index] for index in shown], rows, whole=["Saga", "Action", "Hash"])
    return Reply(statuses.OK, {"receipts": events})


def _row(event: Event) -> list[Cell]:
    return [
        event.seq,
        views.moment(event.time),
        event.saga_id,
        event.actor,
        event.tool,
        event.tenant,
        event.action,
        str(event.arguments.get("step") or ""),
        event.resource,
        event.outcome,
        event.approver or "",
        event.hash,
    ]
