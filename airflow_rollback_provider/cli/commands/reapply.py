"""`reapply`: undoes an undo."""

from __future__ import annotations

from dataclasses import replace

from airflow_rollback_provider.cli import statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.commands.run import report
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.service.results import result_of


def execute(call: Call) -> Reply:
    args, saga = call.args, call.saga()

    def preview(page: Page) -> None:
        page.say(f"The undo of saga {saga.id} will be taken back, over whatever others have since put in these rows.")
        views.writes(page, result_of(saga).steps)

    if args.on_conflict == "overwrite":
        call.confirm("--on-conflict overwrite", preview)
    with call.meter.working("Reapplying"):
        result = call.client.reapply(saga.id, args.on_conflict, db=args.db)
    call.out.say(f"Reapplying saga {saga.id}, as a new saga.")
    reply = report(call, result)
    if result.conflicts and reply.status != statuses.OK:
        reply = replace(reply, status=statuses.NEEDS_PERSON)
        if args.on_conflict != "overwrite":
            call.out.gap()
            call.out.offer(
                "To overwrite the other writer's data, which is saved first:",
                call.command("reapply", saga.id, "--on-conflict", "overwrite"),
            )
    return replace(reply, data={**reply.data, "reapplies": saga.id})
