"""`policy`: the one in force, or an earlier one from the ledger."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import Cell
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.policy import Rules
from airflow_rollback_provider.service.policies import recorded_policies, recorded_policy_text, without_secrets


def execute(call: Call) -> Reply:
    args, client = call.args, call.client
    if args.history:
        if args.hash:
            raise call.misuse("--history lists them all, so it takes no hash.")
        return _history(call)
    if args.hash:
        digest, text = recorded_policy_text(client.ledger, args.hash)
        call.out.verbatim(text.rstrip("\n") or "# No policy file: every domain was at L3.")
        return Reply(statuses.OK, {"hash": digest, "text": text})
    policy = client.policy()
    if policy.text:
        call.out.fields([("File", client.settings.policy_file), ("Hash", policy.hash)])
        call.out.gap()
        headers = ["Domain", "Level", "Owner", "Approvers", "Then", "Needs a person"]
        call.out.table(headers, (_row(name, rules) for name, rules in policy.domains.items()), whole=["Domain"])
    else:
        call.out.say("[rollback] policy_file is not set, so every domain is at L3, and a saga's owner is its approver.")
    domains = {name: dump(rules) | {"level": rules.level.name} for name, rules in policy.domains.items()}
    data = {"hash": policy.hash, "text": without_secrets(policy.text), "domains": domains, "people": policy.people}
    return Reply(statuses.OK, data | {"file": client.settings.policy_file or None})


def _history(call: Call) -> Reply:
    events = recorded_policies(call.client.ledger)
    rows = [[views.moment(event.time), event.resource, event.arguments["file"]] for event in events]
    call.out.table(["First used (UTC)", "Hash", "File"], rows, whole=["Hash"])
    if not events:
        call.out.line(f"No receipt in {call.client.ledger.location} was written under a policy.")
    found = [{"hash": event.resource, "first_used": event.time, "file": event.arguments["file"]} for event in events]
    return Reply(statuses.OK, {"policies": found})


def _row(name: str, rules: Rules) -> list[Cell]:
    people = (rules.approvers or (rules.owner,), rules.escalate_to, ("irreversible", *rules.needs_person))
    return [name, rules.level.title, rules.owner, *(", ".join(dict.fromkeys(each)) for each in people)]
