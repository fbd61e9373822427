"""Runs checks, and turns whatever goes wrong in one into a result that blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

from airflow_rollback_provider.backends.base import Backend
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.checks import Check, CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.plans import TablePlan
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.service.targets import Targets

NAMED_FAILURES = 5


def failure_of(results: Iterable[CheckResult], what: str = "check") -> RollbackError | None:
    failed = [result for result in results if result.blocks]
    if not failed:
        return None
    named = [f"{result.name} (expected {result.expected}; observed {result.observed})" for result in failed]
    more = f"; and {len(failed) - NAMED_FAILURES} more" if len(failed) > NAMED_FAILURES else ""
    return RollbackError(
        Code.CHECK_FAILED,
        f"{len(failed)} {what}{'s' * (len(failed) > 1)} failed: {'; '.join(named[:NAMED_FAILURES])}{more}.",
        "Mend the source data or the check, and run again.",
    )


class Checker:
    def __init__(self, targets: Targets) -> None:
        self._targets = targets

    def validate(self, checks: Iterable[Check], dialect: str) -> None:
        for check in checks:
            if not hasattr(check, "validate"):
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"A {type(check).__name__} is not a check.",
                    "Use Expectations, SqlCheck, Contract or VolumeCheck.",
                )
            check.validate(dialect)

    def on_step(
        self,
        checks: Sequence[Check],
        target: Target,
        transaction: Callable[[], AbstractContextManager[Reader]],
        slices: Sequence[TablePlan],
    ) -> list[CheckResult]:
        return [
            result
            for check in checks
            for result in (
                self._judge(check, transaction, slices)
                if check.conn_id in {None, target.conn_id}
                else self._elsewhere(check)
            )
        ]

    def apart(self, checks: Sequence[Check]) -> list[CheckResult]:
        """Each on its own connection and table."""
        return [result for check in checks for result in self._elsewhere(check)]

    def on_group(self, checks: Sequence[Check], applied: Sequence[StepState]) -> list[CheckResult]:
        """Each check judges every slice of the steps that it could mean, so that none goes unchecked."""
        results: list[CheckResult] = []
        for check in checks:
            steps = [step for step in applied if step.target and check.conn_id in {None, step.target.conn_id}]
            if not steps:
                results += self._elsewhere(check)
            for target_id in dict.fromkeys(step.target.id for step in steps if step.target):
                here = [step for step in steps if step.target and step.target.id == target_id]
                with self._targets.reopen(here[0]) as backend:
                    plans = [step.plan.slices for step in here if step.plan]
                    for slices in _meant_by(check, plans, backend):
                        results += self._judge(check, backend.reading, slices)
        return list(dict.fromkeys(results))

    def _elsewhere(self, check: Check) -> list[CheckResult]:
        try:
            with self._targets.open(self._targets.resolve(Target(conn_id=check.conn_id))) as backend:
                return self._judge(check, backend.reading, ())
        except RollbackError as error:
            return [_errored(check, str(error))]

    def _judge(
        self, check: Check, transaction: Callable[[], AbstractContextManager[Reader]], slices: Sequence[TablePlan]
    ) -> list[CheckResult]:
        self._targets.progress(f"Checking {check.name}")
        try:
            with transaction() as reader:
                scopes = [CheckScope(reader.table(plan.sql), _judged(plan)) for plan in slices]
                return check.run(reader, scopes) or [_errored(check, "it gave no result")]
        except RollbackError as error:
            return [_errored(check, str(error))]
        except Exception as error:
            # The text of an unknown error may quote a row.
            return [_errored(check, f"it raised {type(error).__name__}")]


def _meant_by(check: Check, plans: list[tuple[TablePlan, ...]], backend: Backend) -> list[list[TablePlan]]:
    if check.table is None:
        found = [tables[0] for tables in plans if tables]
    else:
        try:
            with backend.reading() as reader:
                label = reader.table(check.table).label
        except RollbackError:
            return [[]]
        found = [table for tables in plans for table in tables if table.label == label]
    return [[table] for table in {(table.label, table.where): table for table in found}.values()] or [[]]


def _judged(plan: TablePlan) -> str | None:
    """An inferred slice from which rows were only deleted is empty, and says nothing of the table."""
    return plan.where if plan.declared or plan.inserted or plan.updated else None


def _errored(check: Check, why: str) -> CheckResult:
    return CheckResult(check.name, passed=False, expected="the check to run", observed=why, errored=True)
