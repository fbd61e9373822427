"""Makes the plan that a person is shown: what each step would change, what rests on that, and its undo."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.core.approvals import Intent, Proposal
from airflow_rollback_provider.core.changes import Backfill, SqlChange, Step, Target
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.plans import TablePlan, UndoPlan
from airflow_rollback_provider.core.policy import Consequence, Level
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service import by_hand
from airflow_rollback_provider.service.blast_radius import Tracer
from airflow_rollback_provider.service.dry_run import try_step
from airflow_rollback_provider.service.intents import Move, intent_of, statements_of, terminated
from airflow_rollback_provider.service.redaction import Secrets
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.steps import StepRunner
from airflow_rollback_provider.sql.migration import as_texts
from airflow_rollback_provider.sql.parameters import has_placeholders

_ALONE = "It was rehearsed alone, without what the steps before it would change."
_NO_SCRIPT = "No script is written for this step, because {why}. Copy what it changes before you run it by hand."
_SETVAL = re.compile(r'\bsetval"?\s*(?:\(|/\*|--)', re.I)
_ON_NO_ROWS = re.compile(
    r"(?:CREATE|ALTER|DROP|UNDROP|COMMENT|GRANT|REVOKE|SET|RESET|USE|LOCK|REINDEX|ANALYZE|VACUUM)\b"
)


@dataclass(frozen=True)
class Proposer:
    """Steps are rehearsed one at a time: in one transaction, a migration's locks would last through every load."""

    runner: StepRunner
    tracer: Callable[[Target], Tracer]
    saga: Saga
    level: Level

    def propose(self, moves: Sequence[Move], why: str, values: dict[str, Any]) -> Proposal:
        intents, downstream = [], list[str]()
        for number, move in enumerate(moves):
            intent, plans = intent_of(move, self.runner.journal, self.runner.targets), list[UndoPlan]()
            if isinstance(move, Step):
                intent, plans = self._tried(move, intent, f"{self.saga.id}_{number}")
                if intent.failure and number:
                    intent = _noted(intent, _ALONE)
            elif self.level is Level.L1 and intent.digest:
                intent = _noted(intent, "Only SQL steps can be rehearsed.")
            downstream += self._downstream(move, plans)
            intents.append(intent)
        return Proposal(self.level.name, why, tuple(intents), tuple(dict.fromkeys(downstream)), values)

    def _tried(self, step: Step, intent: Intent, tag: str) -> tuple[Intent, list[UndoPlan]]:
        secrets, plans = Secrets(dump(step.change), self.runner.journal.hide), list[UndoPlan]()
        if why := self._why_unrehearsed(step, intent):
            intent = _noted(intent, f"It was not rehearsed, since {why}.")
        elif self.level is not Level.L0 or isinstance(step.change, Migration):  # nothing else derives its undo
            result = try_step(self.runner, replace(step, listener=None), self.saga.spec)
            plans = [report.plan for report in result.steps if report.plan]
            intent = replace(
                intent,
                effects=tuple(map(secrets.text, _effects(result, plans))),
                failure=secrets.text(str(result.error or "")),
                undo=secrets.text("\n".join([intent.undo, *_undo(plans)])),
            )
        if self.level is Level.L0:
            try:
                script = self._script(step, plans, tag)
                if secrets.text(script) != script:
                    raise by_hand.NoScript("it seems to hold a secret, and with that masked it would do something else")
                intent = replace(intent, script=script)
            except by_hand.NoScript as reason:
                intent = _noted(intent, _NO_SCRIPT.format(why=secrets.text(str(reason))))
            except RollbackError as error:
                intent = _noted(replace(intent, failure=secrets.text(str(error))), _NO_SCRIPT.format(why="it failed"))
        return intent, plans

    def _why_unrehearsed(self, step: Step, intent: Intent) -> str:
        change = step.change
        if {Consequence.IRREVERSIBLE, Consequence.SPEND} & {*intent.consequences}:
            return "even that might not be taken back"
        if any(map(_SETVAL.search, _texts(change))):
            return "it calls setval, and a rollback may not put the sequence back"
        if self.level is Level.L0 and isinstance(change, Migration):
            dialect = backend_for(self.runner.targets.resolve(step.target).engine).dialect
            if _runs_on_rows(change, dialect):
                return "it may run statements on rows, and at L0 none is run"
        return ""

    def _script(self, step: Step, plans: list[UndoPlan], tag: str) -> str:
        source, change = self.runner.targets.resolve(step.target), step.change
        if source.engine not in by_hand.ENGINES:
            raise by_hand.NoScript("its database is neither Postgres nor DuckDB")
        if isinstance(change, Migration):
            if change.program:
                raise by_hand.NoScript("it is a program, and not SQL")
            return by_hand.migration_script(statements_of(change, backend_for(source.engine).dialect), plans)
        assert isinstance(change, SqlChange | Backfill)
        with self.runner.targets.open(source, step.limits) as backend:
            return by_hand.rows_script(backend, change, tag)

    def _downstream(self, move: Move, plans: list[UndoPlan]) -> list[str]:
        if isinstance(move, Step):
            target, known = move.target, list[str]()
        elif isinstance(move, OutsideStep) and isinstance(move.work, Protected):
            target, known = move.work.target, [*map(str, move.downstream)]
        else:
            return []
        if not any(plan.labels for plan in plans):
            plans = [UndoPlan(tuple(replace(table, saved="any") for table in self._surveyed(move, target)))]
        radius = self.tracer(target).of_plans(target, plans)
        gaps = radius.gaps if radius.tables or known else (f"what {move.name} writes",)
        return [*known, *map(str, radius.dependents), *(f"unknown: {gap}" for gap in gaps)]

    def _surveyed(self, move: Step | OutsideStep, target: Target) -> Sequence[TablePlan]:
        targets = self.runner.targets
        with suppress(RollbackError), targets.open(targets.resolve(target), move.limits) as backend:
            if isinstance(move, OutsideStep) and isinstance(move.work, Protected):
                return backend.survey(SqlChange("SELECT 1", move.work.writes))
            if isinstance(move, Step) and isinstance(move.change, SqlChange | Backfill):
                return backend.survey(move.change)
        return ()


def _noted(intent: Intent, note: str) -> Intent:
    return replace(intent, notes=(*intent.notes, note))


def _texts(change: object) -> list[str]:
    """All the SQL that a rehearsal would run, as text, so that the body of a block counts too."""
    given: list[str | Sequence[str] | None] = []
    if isinstance(change, Migration):
        given = [change.sql, change.undo_sql]
    elif isinstance(change, SqlChange | Backfill):
        given = [change.sql if isinstance(change, SqlChange) else change.select]
    return [str(text) for each in given if each for text in as_texts(each)]


def _runs_on_rows(migration: Migration, dialect: str) -> bool:
    """SQL that cannot be read is left to the rehearsal, which refuses it before it runs any."""
    if migration.program:
        return True
    for text in filter(None, (migration.sql, migration.undo_sql)):
        with suppress(RollbackError):
            bound = has_placeholders(as_texts(text), migration.parameters, dialect)
            statements = sql.read_migration(text, migration.parameters if bound else None, dialect)
            if not all(_ON_NO_ROWS.match(statement.said.name) for statement in statements):
                return True
    return False


def _effects(result: Result, plans: list[UndoPlan]) -> Iterator[str]:
    for plan in plans:
        for change in plan.schema.changes if plan.schema else ():
            yield f"{change.action} {change.kind} {change.name}" + (f" ({change.detail})" if change.detail else "")
        for table in plan.written or (() if plan.schema else plan.tables[:1]):
            yield f"{table.label}: {table.inserted:,} inserted, {table.updated:,} updated, {table.deleted:,} deleted"
        yield from plan.notes
    for check in result.checks:
        verdict = "passed" if check.passed else f"failed (expected {check.expected}; observed {check.observed})"
        yield f"check {check.name}: {verdict}"


def _undo(plans: list[UndoPlan]) -> Iterator[str]:
    for plan in reversed(plans):
        yield from map(terminated, plan.schema.inverse.prepare if plan.schema else ())
        for table in plan.written:
            counts = f"remove {table.inserted:,}, revert {table.updated:,}, restore {table.deleted:,}"
            yield f"-- {table.label}: {counts} rows"
        yield from map(terminated, plan.schema.inverse.finish if plan.schema else ())
        yield from (f"-- remains: {effect}" for effect in (plan.schema.remains if plan.schema else ()))
