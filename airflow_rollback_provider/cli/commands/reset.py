"""`reset`: gives a domain its level back, after its circuit breaker has tripped."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply


def execute(call: Call) -> Reply:
    domain = call.args.domain
    tripped = call.client.reset_breaker(domain, call.args.reason)
    level = call.client.policy().rules(domain).level
    call.out.say(
        f"The circuit breaker of {domain} {'is reset' if tripped else 'has not tripped'}. It is at {level.title}."
    )
    return Reply(statuses.OK, {"domain": domain, "reset": tripped, "level": level.name})
