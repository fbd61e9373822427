"""Whether each step has an undo and a check, and whether that undo would be run."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from airflow_rollback_provider.checks.expectations import Expectations
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.lint.dialects import GUESSES, has_back_end, type_of
from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.lint.straying import may_be_same
from airflow_rollback_provider.lint.works import Work
from airflow_rollback_provider.operators.adoption import role_of
from airflow_rollback_provider.operators.membership import is_a, is_check, is_step
from airflow_rollback_provider.operators.outside import IrreversibleRole, ProtectedRole
from airflow_rollback_provider.operators.previews import may_be_irreversible
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.operators.terms import StockRole

# dbt runs its own tests, a DAG's sagas have their own checks, and a resize writes no row.
_NEED_NO_CHECK = {"DbtBuildOperator", "SagaDagRunOperator", "WarehouseResizeOperator"}
_MAY_MARK_COMMITS = {"delta", "iceberg", "databricks", "generic"}


def undos(seen: Inspection) -> None:
    """A saga refuses a task with no undo as it is built. What is left to find is a connection with no back end."""
    for saga in seen.sagas:
        for task in saga.members:
            if is_a(task, {"StepOperator"}) or isinstance(role_of(task), StockRole | ProtectedRole):
                for conn_id in {str(work.values.get("conn_id")) for work in seen.works[task.task_id]}:
                    if (kind := type_of(conn_id)) and not has_back_end(kind):
                        message = f"{task.task_id} uses the {kind} connection {conn_id}, where nothing can be undone."
                        seen.report(
                            Rule.NO_UNDO, task, message, "Use @saga.step(undo=...), or saga.irreversible.", "conn_id"
                        )


def checks(seen: Inspection) -> None:
    for saga in seen.sagas:
        for task in filter(is_step, saga.members):
            if _needs_check(seen, task) and not _is_checked(seen, saga, task):
                fix = "Give it, or the group, checks=[Expectations(...), SqlCheck(...)] of critical severity."
                if isinstance(role_of(task), StockRole):
                    fix = "Give checks=[...] to saga.protect(task) or the group, or put a check operator after it."
                seen.report(
                    Rule.NO_CHECK, task, f"Nothing checks what {task.task_id} wrote before the saga commits.", fix
                )


def _needs_check(seen: Inspection, task: Any) -> bool:
    is_idle = all(seen.reading(work).is_idle for work in seen.works[task.task_id])
    return not (is_idle or is_a(task, _NEED_NO_CHECK) or _has_no_undo(seen, task))


def _is_checked(seen: Inspection, saga: Any, task: Any) -> bool:
    groups = [saga, *(inner for inner in saga.joined if any(each is task for each in inner)), saga.remediation]
    if any(_blocks(seen, seen.works[group.group_id][0]) for group in groups if group) or _has_own_check(seen, task):
        return True
    own, after = _tables(seen, task), task.get_flat_relative_ids(upstream=False)
    for later in (each for each in saga.members if each.task_id in after):
        if is_check(later) or is_a(later, {"DbtBuildOperator"}):
            return True
        if _has_own_check(seen, later):
            judged = _tables(seen, later) + [
                check.table
                for work in seen.works[later.task_id]
                for check in work.values.get("checks", ())
                if check.table
            ]
            if all(any(may_be_same(table, other) for other in judged) for table in own):
                return True
    return False


def _has_own_check(seen: Inspection, task: Any) -> bool:
    return all(_blocks(seen, work) for work in seen.works[task.task_id])


def _blocks(seen: Inspection, work: Work) -> bool:
    checks = as_tuple(work.values.get("checks", work.given.get("checks")))
    return any(_is_critical(check, seen.dialect(work) or GUESSES[0]) for check in checks)


def _is_critical(check: Any, dialect: str) -> bool:
    """Each expectation of a suite has its own severity. A suite that cannot be read has a finding of its own."""
    with suppress(RollbackError):
        if isinstance(check, Expectations):
            return "critical" in check.severities(dialect)
    return bool(getattr(check, "severity", "critical") == "critical")


def _tables(seen: Inspection, task: Any) -> list[str]:
    return [table for work in seen.works[task.task_id] for table in seen.reading(work).tables]


def _has_no_undo(seen: Inspection, task: Any) -> bool:
    exports = any("extract" in work.given.get("configuration", ()) for work in seen.works[task.task_id])
    return exports or isinstance(role_of(task), IrreversibleRole)


def irreversible_order(seen: Inspection) -> None:
    for saga in seen.sagas:
        steps = list(filter(is_step, saga.members))
        fallible = [*(task for task in steps if not _has_no_undo(seen, task)), *filter(is_check, saga.members)]
        for task in (each for each in steps if may_be_irreversible(each) or _has_no_undo(seen, each)):
            before = task.get_flat_relative_ids(upstream=True) | {task.task_id}
            late = [
                each.task_id for each in fallible if each.task_id not in before and not _exclusive(saga, task, each)
            ]
            if late:
                message = (
                    f"{task.task_id} is irreversible, and does not wait for {', '.join(late)}, which can still fail."
                )
                fix = "Put it after them, or after the whole saga."
                seen.report(Rule.IRREVERSIBLE_TOO_EARLY, task, message, fix)


def _exclusive(saga: Any, one: Any, other: Any) -> bool:
    """They lie on different arms of a branch."""

    def arms(branch: Any, task: Any) -> set[str]:
        return set(branch.downstream_task_ids) & {task.task_id, *task.get_flat_relative_ids(upstream=True)}

    pairs = [(arms(each, one), arms(each, other)) for each in saga.members if is_a(each, {"BranchMixIn"})]
    return any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in pairs)


def windows(seen: Inspection) -> None:
    for saga in seen.sagas:
        if "rollback" not in (saga.spec.on_failure, saga.spec.on_check_failure):
            continue
        for task, work in ((step, each) for step in filter(is_step, saga.members) for each in seen.works[step.task_id]):
            role, reading = role_of(task), seen.reading(work)
            if work.given.get("sole_writer", is_a(task, {"DbtBuildOperator"})):
                continue
            fix = 'Set sole_writer=True if nobody else writes there meanwhile, or give the group on_failure="escalate".'
            if isinstance(role, ProtectedRole) and not role.triggers:
                why, fix = (
                    "it writes on a connection of its own",
                    f"{fix} On Postgres, triggers=True tells its writes apart.",
                )
            elif is_a(task, {"DbtBuildOperator"}):
                why = "dbt writes on a connection of its own"
            elif reading.obstacle and not reading.fault:
                why = f"on {reading.dialect} {reading.obstacle}"
            else:
                continue
            message = f"{task.task_id} is a window step, as {why}. If the saga fails it is held, and not rolled back."
            seen.report(
                Rule.WINDOW_HELD, task, message, fix, warning=type_of(work.values.get("conn_id")) in _MAY_MARK_COMMITS
            )
