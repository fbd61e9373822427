"""`keep`: accepts a saga as it stands."""

from __future__ import annotations

from airflow_rollback_provider.cli import many, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.paging import require_waiting


def execute(call: Call) -> Reply:
    args = call.args
    if many.selects(call):
        return many.carry_out(call, many.KEEP, lambda sagas, dry: call.client.keep_all(sagas, args.reason, dry_run=dry))
    if args.dry_run:
        saga, _ = call.client.look(call.saga().id, db=args.db)
        if call.saga().state is not State.KEPT:
            require_waiting(saga, "accept")
        call.out.say(f"Dry run, with nothing changed. Saga {saga.id} would be ", views.state(State.KEPT), ".")
        return Reply(statuses.OK, {"would_be": State.KEPT})
    result = call.client.keep(call.saga().id, args.reason, db=args.db)
    saga = call.saga()
    call.out.say(f"Saga {saga.id} is ", views.state(State.KEPT), ".")
    if not saga.pruned:
        call.out.say(f"It can still be undone until {views.moment(saga.expires_at)} UTC.")
    return Reply(statuses.OK, records.of_result(result))
