"""`ack`: stops the reminders about a saga that waits for a person."""

from __future__ import annotations

from airflow_rollback_provider.cli import advice, many, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.service.dispatch import Dispatch
from airflow_rollback_provider.service.paging import require_waiting


def execute(call: Call) -> Reply:
    args, reason = call.args, call.args.reason or ""
    if many.selects(call):
        return many.carry_out(
            call, many.ACK, lambda sagas, dry_run: call.client.ack_all(sagas, reason, dry_run=dry_run)
        )
    saga = call.saga()
    if args.dry_run:
        require_waiting(saga, "acknowledge")
        call.out.say(f"Dry run, with nothing changed. Saga {saga.id} would be acknowledged.")
        return Reply(statuses.OK, {"would_be": saga.state})
    result = call.client.ack(saga.id, reason)
    saga = call.saga()
    ack = Dispatch.of(saga).ack
    by = ack.actor if ack else None
    call.out.say(
        f"Saga {saga.id} is acknowledged by {by}, and is not paged again. It is still ", views.state(saga.state), "."
    )
    advice.undo_or_keep(call, saga.id, keep=True)
    return Reply(statuses.OK, records.of_result(result) | {"acknowledged_by": by})
