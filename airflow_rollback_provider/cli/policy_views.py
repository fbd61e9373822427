"""Plans and approvals, for people."""

from __future__ import annotations

from airflow_rollback_provider.cli import views
from airflow_rollback_provider.cli.call import Call
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.core.approvals import Proposal
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service import narration, proposal_text


def plan(page: Page, proposal: Proposal) -> None:
    page.gap()
    for line in proposal_text.lines(proposal):
        page.line(line)


def proposals(call: Call, saga: Saga) -> None:
    """The plans that were not run, or not yet, and what to do about them."""
    views.listed(call.out, "Attempts", list(narration.attempts(saga)))
    shown = saga.awaited or ([] if saga.applied else list(saga.approvals[-1:]))
    for proposal in [saga.written] if saga.written else [approval.proposal for approval in shown]:
        plan(call.out, proposal)
    if saga.written and proposal_text.scripts(saga.written, saga.id):
        call.out.gap()
        call.out.offer("For the change and its undo as SQL, to run by hand:", call.command("show", saga.id, "--sql"))
    for approval in saga.awaited:
        call.out.gap()
        if approval.asker:
            call.out.say(f"It is answered in Airflow: the task {approval.asker}, under Required Actions.")
        else:
            call.out.offer(f"For {' or '.join(approval.people)} to approve it:", call.command("approve", saga.id))
            call.out.offer("To reject it:", call.command("reject", saga.id, "--comment", "WHY"))
