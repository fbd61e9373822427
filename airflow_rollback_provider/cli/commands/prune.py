"""`prune`: drops saved rows that are past their retention."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import plural


def execute(call: Call) -> Reply:
    args = call.args
    with call.meter.working("Pruning"):
        result = call.client.prune(older_than_days=args.older_than, dry_run=args.dry_run, db=args.db)
    lead = "Dry run, with nothing changed. Would drop" if args.dry_run else "Dropped"
    call.out.say(f"{lead} the saved rows of {plural(len(result.pruned), 'saga')}.")
    fates = {
        **dict.fromkeys(result.pruned, "would be dropped" if args.dry_run else "dropped"),
        **dict.fromkeys(result.still_open, "kept, since the saga is open"),
        **{saga_id: f"kept: [{problem.code}] {problem.message}" for saga_id, problem in result.failed.items()},
    }
    if fates:
        call.out.gap()
        call.out.table(["Saga", "Saved rows"], fates.items(), whole=["Saga"])
    data = {"dry_run": args.dry_run, "pruned": result.pruned, "still_open": result.still_open, "failed": result.failed}
    return Reply(statuses.FAULT if result.failed else statuses.OK, data, next(iter(result.failed.values()), None))
