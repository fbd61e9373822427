"""`sweep`: sends again the escalations that were not delivered."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import plural


def execute(call: Call) -> Reply:
    with call.meter.working("Sending escalations"):
        deliveries = call.client.retry_escalations()
    problems = [delivery.problem for delivery in deliveries if delivery.problem]
    delivered = len(deliveries) - len(problems)
    if deliveries:
        call.out.say(f"Delivered {delivered:,} of {plural(len(deliveries), 'escalation')}.")
        call.out.gap()
    else:
        call.out.say("No escalation is waiting.")
    call.out.table(
        ["Saga", "Route", "Outcome"],
        [
            [each.saga_id, each.route or "none", (str(each.problem), "red") if each.problem else ("delivered", "green")]
            for each in deliveries
        ],
        whole=["Saga"],
    )
    data = {"delivered": delivered, "undelivered": len(problems), "escalations": deliveries}
    return Reply(statuses.FAULT if problems else statuses.OK, data, next(iter(problems), None))
