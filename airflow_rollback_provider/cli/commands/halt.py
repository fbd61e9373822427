"""`halt`: lets no step start or commit."""

from __future__ import annotations

from datetime import UTC, datetime

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.policy import same_name
from airflow_rollback_provider.ledger.outline import begun_since


def execute(call: Call) -> Reply:
    args, client = call.args, call.client
    is_new = not client.ledger.head().seq
    with call.meter.working("Halting"):
        report = client.halt(args.domain, args.saga, args.reason or "", db=args.db)
    call.out.say((report.halt.error.message, "bold red"), " No step starts or commits there. Nothing was undone.")
    sections = {"Stopped": report.stopped, "Already happened": report.happened, "Not stopped": report.unstoppable}
    for title, found in sections.items():
        if found or title != "Not stopped":
            call.out.heading(f"{title}: nothing." if not found else title)
            call.out.table(["Saga", "Step", "What"], ([each.saga_id, each.step, each.what] for each in found), ["Saga"])
    if is_new:
        call.note(f"The ledger {client.ledger.location} was empty. A halt stops only those who use the same one.")
    elif args.domain and not _is_known(call, args.domain):
        call.note(f"Neither the policy nor any saga has the domain {args.domain!r}. Check its spelling.")
    call.out.gap()
    if report.happened:
        call.out.offer("To undo what a saga has done:", call.command("undo", report.happened[0].saga_id))
    call.out.offer("To lift the halt:", call.command("unhalt", *report.halt.scope.flags))
    if report.halt.scope.saga_id:
        saga = client.saga(report.halt.scope.saga_id)
        call.known |= {"saga_id": saga.id, "state": saga.state, "conflicts": saga.conflicts}
    return Reply(statuses.OK, dump(report))


def _is_known(call: Call, domain: str) -> bool:
    policy = call.client.journal.policy.if_readable()
    if policy and any(same_name(domain, name) for name in policy.domains):
        return True
    return any(same_name(domain, name) for _, name in begun_since(call.client.ledger, datetime.fromtimestamp(0, UTC)))
