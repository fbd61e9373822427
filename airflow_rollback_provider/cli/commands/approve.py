"""`approve`: grants the plan of a command that waits for a person."""

from __future__ import annotations

from airflow_rollback_provider.cli import policy_views, records, statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.core.approvals import Answer, Choice
from airflow_rollback_provider.service import proposal_text


def execute(call: Call) -> Reply:
    reply = answer(call, Choice.APPROVE)
    saga = call.saga()
    policy_views.plan(call.out, saga.approvals[-1].proposal)
    call.out.gap()
    call.out.say(proposal_text.once_approved(saga))
    for halt in call.client.halts():
        if halt.scope.covers(saga.spec, saga.id):
            call.out.say(f"It cannot run while this stands: {halt.error.message}")
    return reply


def answer(call: Call, choice: Choice) -> Reply:
    approval = call.client.answer(call.saga().id, Answer(choice, comment=call.args.comment or ""))
    saga = call.saga()
    call.out.say(f"Saga {saga.id}, {proposal_text.standing(approval)}.")
    return Reply(statuses.OK, {"approvals": records.approvals(saga)})
