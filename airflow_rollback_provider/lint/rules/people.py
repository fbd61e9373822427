"""Whether the policy knows a saga's domain and owner, and whether a route reaches the owner."""

from __future__ import annotations

from typing import Any

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.policy import Policy, same_name
from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.notifications.courier import Courier
from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE
from airflow_rollback_provider.service.policies import PolicyFile
from airflow_rollback_provider.settings import read_settings


def owners_and_domains(seen: Inspection) -> None:
    settings = read_settings()
    if (policy := PolicyFile(settings.policy_file).if_readable()) is None:
        return  # which is reported once, of the policy
    for group in [*(saga for saga in seen.sagas if not saga.remediation), *seen.remediations]:
        owner = group.spec.owner
        _against_policy(seen, group, policy)
        if not group.notifiers and not Courier(settings).default_routes(owner):
            absent = not seen.job.configured
            lack = (
                "as far as can be told without the deployment's [rollback] settings" if absent else "if this saga fails"
            )
            message = f"No route reaches {owner}, {lack}."
            seen.report(Rule.NO_ROUTE, group, message, NO_ROUTE.fix, "owner", warning=absent, shared=absent)


def _against_policy(seen: Inspection, group: Any, policy: Policy) -> None:
    owner, domain = group.spec.owner, group.spec.domain
    if not policy.text:
        if domain != "default" and not seen.job.configured:
            message = "There is no policy at hand, so domains and owners were not checked."
            fix = "Give --policy FILE, or set [rollback] policy_file."
            seen.report(Rule.UNKNOWN_DOMAIN, group, message, fix, "domain", warning=True, shared=True)
        return
    try:
        policy.rules(domain)
    except RollbackError as error:
        seen.report(Rule.UNKNOWN_DOMAIN, group, f"{error.message} The saga would be refused.", error.fix, "domain")
    known = sorted(
        {*policy.people, *(name for rules in policy.domains.values() for name in (rules.owner, *rules.named))}
    )
    if not any(same_name(owner, name) for name in known):
        fix = f"Name one of {', '.join(known[:20])}; or add them to [people] in the policy."
        seen.report(Rule.UNKNOWN_OWNER, group, f"The policy does not know {owner!r}.", fix, "owner")
