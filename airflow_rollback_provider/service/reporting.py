"""Each domain's record, and whether that has earned it the next level."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from statistics import median

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.policy import ANY_DOMAIN, Level, Rules, same_name
from airflow_rollback_provider.core.saga import MAX_RETENTION_DAYS, SagaSpec
from airflow_rollback_provider.ledger.outline import begun_since
from airflow_rollback_provider.service import breaker
from airflow_rollback_provider.service.gate import Gate
from airflow_rollback_provider.service.marks import Marks, marks_of, recovery_of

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
    found = []
    for name, own in sorted(ids.items()):
        judged = [(marks_of(saga), recovery_of(saga)) for saga in map(journal.load, own)]
        found.append(judge(gate, name, [marks for marks, _ in judged], [t for _, t in judged if t is not None]))
    return found


def judge(gate: Gate, domain: str, marks: Sequence[Marks], times: Sequence[float]) -> DomainReport:
    """From its sagas' marks, and their times to recover."""
    rules = gate.journal.policy.rules_if_known(domain)
    found = DomainReport(
        domain,
        rules.level.name if rules else None,
        bool(
            rules
            and rules.level > Level.L2
            and breaker.tripped_by(gate.journal, domain, rules.trip_after, record=False)
        ),
        any(halt.scope.covers(SagaSpec("anyone", domain), "any") for halt in gate.halts()),
        **{each.name: sum(getattr(one, each.name) for one in marks) for each in fields(Marks)},
        recover_median=median(times) if times else None,
        recover_longest=max(times, default=None),
    )
    if rules is None or rules.level is Level.L4:
        return found
    lacks = tuple(_lacks(found, rules))
    return replace(found, next_level=Level(rules.level + 1).name, earned=not lacks, lacks=lacks)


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
