"""Takes a whole table back to where the warehouse's history has it, and only as a preview has shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_rollback_provider.backends.base import Backend
from airflow_rollback_provider.backends.warehouse.history import Comparison, History
from airflow_rollback_provider.core.changes import Limits, Step
from airflow_rollback_provider.core.checks import CheckResult, CheckScope, Reader
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.core.plans import RestorePoint, TablePlan, UndoPlan
from airflow_rollback_provider.core.saga import Saga, SagaSpec, StepState
from airflow_rollback_provider.service import second_line
from airflow_rollback_provider.service.lineage import newest_first, overlapping
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.service.sagas import SagaService


@dataclass(frozen=True)
class RestorePreview:
    """What restoring one table would do. `later` are the sagas, newest first, whose writes to it would be lost."""

    saga_id: str
    point: RestorePoint
    rows: Comparison
    later: tuple[str, ...]

    @property
    def needless(self) -> bool:
        return not (self.rows.removed or self.rows.added)


@dataclass
class _AsPreviewed:
    """Runs once the rows to remove are fixed. The commit then fails if they change, and spares rows added since."""

    history: History
    preview: RestorePreview
    conn_id: str | None = None
    table: str | None = None
    name: str = "the table is as it was previewed"

    def validate(self, dialect: str) -> None:
        pass

    def run(self, reader: Reader, scopes: Sequence[CheckScope]) -> list[CheckResult]:
        same = self.history.digest(self.preview.point) == self.preview.rows.digest
        return [CheckResult(self.name, same, "no write since the preview", "none" if same else "it has been written")]


class Restoring(SagaService):
    def preview_restore(
        self, saga_id: str, table: str | None = None, *, db: str | None = None, max_bytes: int | None = None
    ) -> RestorePreview:
        """Count what taking a table back to before the saga would lose. It reads all of the table, and changes none.

        :param table: needed if the saga wrote several.
        """
        saga = self.refresh(saga_id, db=db)
        step, point = _choose(saga, table)
        _require_restorable(saga, point)
        assert step.target is not None
        here = [each.plan for each in saga.live if each.plan and each.target and each.target.id == step.target.id]
        ours = [(plan, written) for plan in here for written in plan.written if written.label == point.label]
        # A window's saved rows hold other writers' too.
        certain = [written for plan, written in ours if plan.attribution == "exact"]
        with self.targets.reopen(step, Limits(max_bytes=max_bytes)) as backend:
            rows = _history(backend).compare(point, certain, sure=len(certain) == len(ours))
            # Refuses a table that could be written only in place, where no write could be held to the preview.
            backend.survey(rows.change)
        whole = UndoPlan((TablePlan("", "", point.label, saved="any"),))
        later = {other.id: other for other, _ in overlapping(self.journal, saga, step.target, whole, step.order)}
        return RestorePreview(saga.id, point, rows, tuple(other.id for other in newest_first(later.values())))

    def restore(self, preview: RestorePreview, *, max_bytes: int | None = None) -> Result:
        """Restore the table as a new saga, which can be undone. It is withdrawn if anyone wrote since the preview."""
        saga, point, limits = self.saga(preview.saga_id), preview.point, Limits(max_bytes=max_bytes)
        step, _ = _choose(saga, point.table)
        _require_restorable(saga, point)
        spec = SagaSpec(
            self.journal.actor,
            saga.spec.domain,
            "restore",
            on_check_failure="rollback",
            retention_days=self.retention_days,
            origin={"restores": saga.id},
        )
        with self.targets.reopen(step, limits) as backend:
            check = _AsPreviewed(_history(backend), preview)
            restoring = Step("restore", self.targets.of(step), preview.rows.change, [check], limits=limits)
            return self.run_steps(spec, [restoring])


def _history(backend: Backend) -> History:
    history = backend.history()
    assert history is not None
    return history


def _choose(saga: Saga, table: str | None) -> tuple[StepState, RestorePoint]:
    points = second_line.first_points(saga)
    if not points:
        raise RollbackError(
            Code.NO_HISTORY,
            f"Saga {saga.id} has no restore point. Only a change to a table on Snowflake or BigQuery has one.",
            f"Use its own undo: airflow-rollback undo {saga.id}",
        )
    meant = [(step, point) for step, point in points if table in {None, point.label, point.table}]
    meant = meant or [(step, point) for step, point in points if _ends_with(point.table, table or "")]
    if len(meant) != 1:
        labels = ", ".join(point.label for _, point in points)
        what = "has restore points of several tables" if meant else f"has no restore point of {table}"
        raise RollbackError(Code.BAD_ARGUMENT, f"Saga {saga.id} {what}.", f"Name one with --table: {labels}.")
    return meant[0]


def _ends_with(whole: str, name: str) -> bool:
    given, known = split_name(name), split_name(whole)
    pairs = zip(reversed(given), reversed(known), strict=False)
    return all(a.text == b.text if a.quoted else a.text.lower() == b.text.lower() for a, b in pairs)


def _require_restorable(saga: Saga, point: RestorePoint) -> None:
    undo = f"airflow-rollback undo {saga.id}"
    if not second_line.is_usable(point):
        fix = "Restore from a backup." if saga.pruned else f"Use the saga's own undo, which needs no history: {undo}"
        raise RollbackError(Code.NO_HISTORY, f"There is nothing to restore from. {second_line.standing(point)}.", fix)
    if saga.active or saga.in_doubt:
        raise RollbackError(
            Code.WRONG_STATE, f"Saga {saga.id} may still write {point.label}.", f"Let it end, or stop it: {undo}"
        )
    if second_line.redefined(saga, point):
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"Saga {saga.id} changed the definition of {point.label}, and a restore brings back only rows.",
            f"Use {undo}, or copy the table as it was: {point.statement}",
        )
