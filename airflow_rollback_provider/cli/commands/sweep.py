"""`sweep`: settles abandoned sagas, pages, warns of expiry, and prunes."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.sweep_views import describe
from airflow_rollback_provider.core.codec import dump


def execute(call: Call) -> Reply:
    args = call.args
    with call.meter.working("Sweeping"):
        if args.db:
            call.client.targets.supply(args.db, [])
        report = call.client.sweep(dry_run=args.dry_run)
    describe(call.out, report, dry=args.dry_run)
    delivered = sum(delivery.delivered for delivery in report.deliveries)
    counts = {"delivered": delivered, "undelivered": len(report.deliveries) - delivered}
    problem = next(iter(report.problems), None)
    return Reply(
        statuses.FAULT if problem else statuses.OK, {"dry_run": args.dry_run, **dump(report), **counts}, problem
    )
