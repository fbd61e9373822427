"""Sagas and results as the data that `--json` prints."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from airflow_rollback_provider.core.approvals import Proposal
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.core.plans import RestorePoint, UndoPlan
from airflow_rollback_provider.core.saga import Saga, StepState
from airflow_rollback_provider.service import narration
from airflow_rollback_provider.service.dispatch import Dispatch
from airflow_rollback_provider.service.narration import standing
from airflow_rollback_provider.service.restoring import RestorePreview
from airflow_rollback_provider.service.results import Rehearsal, Result
from airflow_rollback_provider.sql.masking import mask


def of_result(result: Result) -> dict[str, Any]:
    return {
        "saga_id": result.saga_id,
        "state": result.state,
        "would_be": result.would_be,
        "conflicts": result.conflicts,
        "merged": merged(step.undo for step in result.steps),
        "rows": sum(step.plan.rows for step in result.steps if step.plan),
        "steps": [
            {
                "name": step.name,
                "attribution": _attribution(step.plan),
                "tables": _tables(step.plan),
                "migration": migration(step.plan),
                **_warehouse(step.plan, step.jobs),
                "undo_status": step.undo_status,
                "undo": _undo(step.undo),
            }
            for step in result.steps
        ],
        "checks": result.checks,
        "remains": [text for step in result.steps for text in step.remains],
        "later": result.later,
        "cascaded": [of_result(other) for other in result.cascaded],
        "downstream": result.downstream,
        "refreshed": result.refreshed,
        "error": result.error,
    }


def summary(saga: Saga) -> dict[str, Any]:
    return {
        "saga_id": saga.id,
        "state": saga.state,
        "conflicts": saga.conflicts,
        "name": saga.spec.name,
        "owner": saga.spec.owner,
        "domain": saga.spec.domain,
        **{name: saga.spec.origin.get(name) for name in ("dag_id", "run_id", "logical_date")},
        "acknowledged_by": ack.actor if (ack := Dispatch.of(saga).ack) else None,
        "begun_at": saga.begun_at,
        "expires_at": saga.expires_at if saga.applied and not (saga.state.open or saga.pruned) else None,
        "pruned": saga.pruned,
        "tables": saga.tables,
        "rows": saga.rows,
    }


def detail(saga: Saga) -> dict[str, Any]:
    return summary(saga) | {
        "merged": merged(outcome for step in saga.applied for _, outcome in step.undos),
        "cause": saga.cause,
        "origin": saga.spec.origin,
        "blocks": saga.spec.blocks,
        "reapplies": saga.spec.reapplies,
        "restores": saga.spec.origin.get("restores"),
        "reapplied_by": list(saga.reapplied),
        "steps": [_step(step) for step in folded(saga).steps.values()],
        "checks": saga.all_checks,
        "remains": saga.remains,
        "objections": saga.objections,
        "policy_hash": saga.events[0].policy_hash,
        "approvals": approvals(saga),
        "plan": plan(saga.written),
        "attempts": list(narration.attempts(saga)),
    }


def approvals(saga: Saga) -> list[dict[str, Any]]:
    return [
        {
            "verdict": each.verdict,
            "by": each.by,
            "comment": each.comment,
            "task": each.asker or None,
            "people": each.people,
            "then": each.then,
            "expires_at": each.deadline if each in saga.awaited else None,
            "plan": plan(each.proposal),
        }
        for each in saga.approvals
    ]


def plan(proposal: Proposal | None) -> dict[str, Any] | None:
    return {"id": proposal.id, **dump(proposal)} if proposal else None


def of_rehearsal(rehearsal: Rehearsal) -> dict[str, Any]:
    return {
        "name": rehearsal.name,
        "verdict": verdict(rehearsal),
        "statements": rehearsal.statements,
        "parts": [migration(plan) for plan in rehearsal.plans],
        "remains": remains(rehearsal.plans),
        "error": _masked(dump(rehearsal.error)),
        "undo_file_error": _masked(dump(rehearsal.given_error)),
    }


def of_restore(preview: RestorePreview) -> dict[str, Any]:
    names = ("removed", "added", "lost", "revived", "overtaken", "netted")
    return _point(preview.point) | {name: getattr(preview.rows, name) for name in names} | {"later": preview.later}


def verdict(rehearsal: Rehearsal) -> str:
    if not rehearsal.tried:
        return "not_tried"
    if rehearsal.error:
        return "refused" if rehearsal.error.code == Code.NOT_UNDOABLE else "failed"
    if rehearsal.given_error:
        return "bad_undo_file"
    return "compensated" if remains(rehearsal.plans) else "restored"


def migration(plan: UndoPlan | None) -> Any:
    """`None` for a plan that is not a migration's."""
    if plan is None or plan.schema is None:
        return None
    schema, inverse = plan.schema, plan.schema.inverse
    saved = [
        {"table": table.label, "rows": table.rows, "key": table.key, "columns": table.lost} for table in plan.written
    ]
    undo = {
        "prepare": inverse.prepare,
        "rows": [
            {"table": table.label, "remove": table.inserted, "revert": table.updated, "restore": table.deleted}
            for table in plan.written
        ],
        "finish": inverse.finish,
        "drops": [{"table": each.label, "columns": each.columns, "whole": each.whole} for each in inverse.doomed],
        "given": schema.given,
    }
    names = ("mode", "statements", "changes", "locks", "dependents", "touched", "notes", "remains", "proof")
    return _masked(dump({name: getattr(schema, name) for name in names} | {"undo": undo, "saved": saved}))


def remains(plans: Iterable[UndoPlan | None]) -> list[str]:
    return [effect for plan in plans if plan and plan.schema for effect in plan.schema.remains]


def merged(outcomes: Iterable[UndoOutcome | None]) -> int:
    return sum(table.merged for outcome in outcomes if outcome for table in outcome.tables)


def _step(step: StepState) -> dict[str, Any]:
    return {
        "name": step.name,
        "target": step.target,
        "request": step.request,
        "attribution": _attribution(step.plan),
        "standing": standing(step),
        "idle": step.idle,
        "open": step.open,
        "replaced_by": step.replaced_by,
        "remains": step.remains,
        "live": step.live,
        "in_doubt": step.in_doubt,
        "tables": _tables(step.plan),
        "migration": migration(step.plan),
        **_warehouse(step.plan, step.jobs),
        "error": step.error,
        "undo_status": step.undo_status,
        "undo": _undo(step.last_undo),
    }


def _warehouse(plan: UndoPlan | None, jobs: tuple[str, ...]) -> dict[str, Any]:
    return {
        "notes": plan.notes if plan else (),
        "jobs": jobs,
        "estimated_bytes": plan.estimated_bytes if plan else None,
        "restore_points": [_point(point) for point in plan.restore_points] if plan else [],
    }


def _point(point: RestorePoint) -> dict[str, Any]:
    return {
        "table": point.label,
        "at": datetime.fromtimestamp(point.at, UTC),
        "expires_at": datetime.fromtimestamp(point.expires, UTC),
        "statement": point.statement or None,
        "caveat": point.caveat or None,
    }


def _attribution(plan: UndoPlan | None) -> str | None:
    return plan.attribution if plan and not plan.effect else None


def _tables(plan: UndoPlan | None) -> list[dict[str, Any]]:
    names = ("where", "key", "inserted", "updated", "deleted")
    tables = plan.tables if plan else ()
    return [{"table": table.label} | {name: getattr(table, name) for name in names} for table in tables]


def _undo(outcome: UndoOutcome | None) -> dict[str, Any] | None:
    if outcome is None:
        return None
    tables = [dump(table) for table in outcome.tables]
    return {
        "applied": outcome.applied,
        "by_hand": outcome.by_hand,
        "conflicts": outcome.conflicts,
        "tables": [{"table": table.pop("label"), **table} for table in tables],
        "notes": outcome.notes,
        "jobs": outcome.jobs,
        "error": outcome.problem,
    }


def _masked(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _masked(value) for name, value in data.items()}
    if isinstance(data, list):
        return [_masked(item) for item in data]
    return mask(data) if isinstance(data, str) else data
