"""Each domain's record, and whether that has earned it the next level."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import median

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.policy import ANY_DOMAIN, Level, Rules, same_name
from airflow_rollback_provider.core.saga import MAX_RETENTION_DAYS, Saga, SagaSpec, State
from airflow_rollback_provider.ledger.outline import begun_since
from airflow_rollback_provider.service import breaker
from airflow_rollback_provider.service.dispatch import last_event
from airflow_rollback_provider.service.gate import Gate

DEFAULT_DAYS = 30.0


@dataclass(frozen=True)
class DomainReport:
    """Counts of sagas. `level` is `None` for a domain that the policy does not know.

    :param plans: written out or rehearsed, at L0 and L1.
    :param changes: they applied a step.
    :param clean_rollbacks: confirmed undone, with no conflict and no failed undo on the way.
    :param unclean_rollbacks: any other whose undo began, or met a conflict.
    :param declined: an approver rejected them or sent them back.
    :param recover_median: seconds from a saga's first write to its confirmed undo.
    :param lacks: why the next level is not earned.
    """

    domain: str
    level: str | None
    tripped: bool
    halted: bool
    plans: int
    failed_rehearsals: int
    changes: int
    committed: int
    clean_rollbacks: int
    unclean_rollbacks: int
    conflicts: int
    waiting: int
    declined: int
    recover_median: float | None
    recover_longest: float | None
    next_level: str | None = None
    earned: bool = False
    lacks: tuple[str, ...] = ()


def report(gate: Gate, domain: str | None, days: float, now: datetime) -> list[DomainReport]:
    """Of the sagas that began in the last `days`."""
    if not 0 < days <= MAX_RETENTION_DAYS:
        raise RollbackError(Code.BAD_ARGUMENT, f"A report cannot cover {days:g} days.", "Give a number above 0.")
    journal, policy = gate.journal, gate.journal.policy.read()
    ids: dict[str, list[str]] = {name: [] for name in policy.domains if name != ANY_DOMAIN}
    for saga_id, tenant in begun_since(journal.ledger, now - timedelta(days=days)):
        ids.setdefault(tenant.strip().casefold(), []).append(saga_id)
    if domain is not None:
        ids = {domain: next((own for name, own in ids.items() if same_name(name, domain)), [])}
    return [_of_domain(gate, name, [*map(journal.load, own)]) for name, own in sorted(ids.items())]


def _of_domain(gate: Gate, domain: str, sagas: Sequence[Saga]) -> DomainReport:
    rules = gate.journal.policy.rules_if_known(domain)
    changes = [saga for saga in sagas if saga.applied or any(step.withdrawn for step in saga.steps.values())]
    clean = [saga for saga in changes if saga.state is State.ROLLED_BACK and not _troubles(saga)]
    undoing = [saga for saga in changes if saga.state.undone or saga.state is State.UNDO_INCOMPLETE or _troubles(saga)]
    times = [seconds for saga in changes if (seconds := _recovery(saga)) is not None]
    plans = [saga.written for saga in sagas if saga.written]
    refusals = (Action.APPROVAL_REJECTED, Action.APPROVAL_SENT_BACK)
    found = DomainReport(
        domain,
        rules.level.name if rules else None,
        bool(
            rules
            and rules.level > Level.L2
            and breaker.tripped_by(gate.journal, domain, rules.trip_after, record=False)
        ),
        any(halt.scope.covers(SagaSpec("anyone", domain), "any") for halt in gate.halts()),
        len(plans),
        sum(any(intent.failure for intent in plan.intents) for plan in plans),
        len(changes),
        sum(saga.state is State.COMMITTED for saga in changes),
        len(clean),
        len(undoing) - len(clean),
        sum(any(_troubles(saga)) for saga in changes),
        sum(saga.state.needs_person for saga in sagas),
        sum(last_event(saga, *refusals) is not None for saga in sagas),
        median(times) if times else None,
        max(times, default=None),
    )
    if rules is None or rules.level is Level.L4:
        return found
    lacks = tuple(_lacks(found, rules))
    return replace(found, next_level=Level(rules.level + 1).name, earned=not lacks, lacks=lacks)


def _troubles(saga: Saga) -> list[bool]:
    """For each try at an undo that did not go through cleanly, whether that was for a conflict."""
    found = []
    for event in saga.events:
        if event.action in {Action.UNDO_FAILED, Action.UNDO_APPLIED}:
            tables = event.arguments["outcome"]["tables"]
            conflict = event.outcome == Code.CONFLICT or any(t["conflicts"] or t["overwritten"] for t in tables)
            found += [conflict] if conflict or event.action == Action.UNDO_FAILED else []
    return found


def _recovery(saga: Saga) -> float | None:
    undone = last_event(saga, Action.UNDO_APPLIED)
    if saga.state is not State.ROLLED_BACK or undone is None:
        return None
    first = next(event for event in saga.events if event.action in {Action.STEP_APPLIED, Action.STEP_OPENED})
    return (undone.time - first.time).total_seconds()


def _lacks(found: DomainReport, rules: Rules) -> Iterator[str]:
    count, what = (found.plans, "plans") if rules.level < Level.L2 else (found.changes, "changes")
    if count < rules.earn_after:
        yield f"{count:,} of {rules.earn_after:,} {what}"
    if rules.level < Level.L2:
        faults = {"failed rehearsals": found.failed_rehearsals}
    else:
        faults = {"unclean rollbacks": found.unclean_rollbacks, "sagas that wait for a person": found.waiting}
        faults |= {"plans that an approver declined": found.declined} if rules.level is Level.L2 else {}
        yield from ["no clean rollback yet"] * (not found.clean_rollbacks)
    yield from (f"{name}: {number:,}" for name, number in faults.items() if number)
    yield from ["the circuit breaker has tripped"] * found.tripped + ["it is halted"] * found.halted
