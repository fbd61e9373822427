"""What the inbox does. It writes receipts itself, and leaves all work on tables to the undo DAG."""

from __future__ import annotations

from typing import Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field

from airflow_rollback_provider.core.approvals import Answer, Choice, Verdict
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.rulings import MOST_RULINGS, Rulings
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.family import descendants
from airflow_rollback_provider.service.paging import require_waiting
from airflow_rollback_provider.ui import airflow_side
from airflow_rollback_provider.ui.access import dag_of
from airflow_rollback_provider.ui.reading import Reading


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=2000)


class Preview(_Body):
    cascade: bool = Field(default=False, description="First undo the later sagas that built on it.")


class Rollback(_Body):
    preview: str = Field(description="The id of a finished preview. Its cascade applies.")
    on_conflict: Literal["stop", "skip", "keep", "overwrite"] = "stop"
    keep_rows: list[str] = Field(
        default=[], max_length=MOST_RULINGS, description="Ids of conflicts to leave as they are."
    )
    restore_rows: list[str] = Field(default=[], max_length=MOST_RULINGS, description="Ids of conflicts to overwrite.")
    reason: str = ""


class Keep(_Body):
    reason: str
    go_on: bool = Field(default=False, description="Clear its DAG run, so that what follows it runs.")


class Ack(_Body):
    reason: str = ""


class Reply(_Body):
    plan: str = Field(description="The id of the plan that you have read.")
    choice: Literal["approve", "reject", "send_back", "steer"]
    comment: str = ""
    values: dict[str, Any] = Field(default={}, description="With steer: new values for the opened params.")


class Switch(_Body):
    domain: str | None = Field(default=None, min_length=1)
    saga_id: str | None = Field(default=None, min_length=1)
    everything: bool = False
    reason: str = ""


class Acting(Reading):
    def preview(self, saga_id: str, body: Preview) -> dict[str, Any]:
        return self._job(self._own(saga_id), dry_run=True, on_conflict="keep", cascade=body.cascade)

    def roll_back(self, saga_id: str, body: Rollback) -> dict[str, Any]:
        saga = self._own(saga_id)
        job = airflow_side.find_job(saga.id, body.preview)
        if job is None or not job.form.get("dry_run") or not (job.outcome and "steps" in job.outcome):
            raise RollbackError(
                Code.WRONG_STATE, "A rollback follows a finished preview.", "Start one, and wait for it."
            )
        rulings, cascade = Rulings(tuple(body.keep_rows), tuple(body.restore_rows)), bool(job.form.get("cascade"))
        overwrites = body.on_conflict == "overwrite" or bool(rulings.restore)
        later = [*map(self.client.saga, job.outcome["later"])]
        undone = [each for one in (saga, *later * cascade) for each in (one, *descendants(self.client.journal, one))]
        if not all(self.access.may_act(dag_of(each)) for each in (*undone, *later * overwrites)):
            raise HTTPException(403, "It would undo or overwrite another saga, on whose DAG you may not act.")
        if overwrites and not all(map(self.access.may_read_rows, undone)):
            raise HTTPException(403, "Only those who may see the rows may overwrite them.")
        only_keeps = body.on_conflict in {"keep", "skip"} and not rulings
        return self._job(
            saga,
            on_conflict=body.on_conflict,
            reason=body.reason,
            cascade=cascade,
            later=[each.id for each in later],
            previewed=None if only_keeps else job.outcome["digest"],
            keep_rows=body.keep_rows,
            restore_rows=body.restore_rows,
        )

    def keep(self, saga_id: str, body: Keep) -> dict[str, Any]:
        require_waiting(saga := self._own(saga_id), "keep")
        if not body.reason.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "Keeping a saga needs a reason.", "Say why.")
        return self._job(saga, action="keep_and_continue" if body.go_on else "keep", reason=body.reason)

    def ack(self, saga_id: str, body: Ack) -> dict[str, Any]:
        return {"saga_id": saga_id, "state": self.client.ack(self._own(saga_id).id, body.reason).state}

    def answer(self, saga_id: str, body: Reply) -> dict[str, Any]:
        saga, choice = self.saga(saga_id), Choice[body.choice.upper()]
        if not self.access.may_answer(dag_of(saga)):
            raise HTTPException(403, "You may not answer for this DAG.")
        approval = next((each for each in saga.awaited if each.proposal.id == body.plan), None)
        if approval is None:
            raise RollbackError(Code.WRONG_STATE, "That plan waits for no answer.", "Reload the page.")
        if choice is Choice.SEND_BACK and not body.comment.strip():
            raise RollbackError(Code.BAD_ARGUMENT, "Sending a plan back needs a comment.", "Say what to change.")
        answer = Answer(choice, self.approver_name, body.comment, body.values, body.plan)
        if choice is Choice.APPROVE and approval.proposal.values | body.values != approval.proposal.values:
            raise RollbackError(Code.BAD_ARGUMENT, "You have changed a value.", "Steer, and then approve the new plan.")
        job = None
        if approval.asker:
            self.client.require_counting(saga.id, answer, asker=approval.asker)
            values = approval.proposal.values | body.values | {"plan": body.plan, "comment": body.comment}
            airflow_side.answer_form(saga, approval, choice.value, values, self.access.user)
        elif self.client.answer(saga.id, answer).verdict is Verdict.GRANTED:
            job = self._run_approved(saga)
        return {"saga_id": saga.id, "state": self.client.saga(saga.id).state, "job": job}

    def halt(self, body: Switch) -> dict[str, Any]:
        report = self.client.halt(*self._scope(body), body.reason)
        shown = {
            kind: [each for each in getattr(report, kind) if self._may_name("saga", each.saga_id)]
            for kind in ("stopped", "happened", "unstoppable")
        }
        return dict(dump({"halt": report.halt, **shown}))

    def unhalt(self, body: Switch) -> dict[str, Any]:
        self.client.unhalt(*self._scope(body), body.reason)
        return {"halts": self.halts()}

    def _run_approved(self, saga: Saga) -> str | None:
        """An agent's server runs it too, if it is still there. A database given by URL is left to that."""
        if not saga.spec.origin.get("command", {}).get("conn_id"):
            return None
        try:
            return str(self._job(saga, action="run_approved")["job"])
        except RollbackError:
            return None

    def _scope(self, body: Switch) -> tuple[str | None, str | None]:
        if [bool(body.domain), bool(body.saga_id), body.everything].count(True) != 1:
            raise RollbackError(Code.BAD_ARGUMENT, "A halt has one scope.", "Give domain, saga_id or everything.")
        saga_id = body.saga_id and self.saga(body.saga_id).id
        if not self.may_switch(body.domain, saga_id):
            raise HTTPException(403, "That takes the right to edit the runs of every DAG that it covers.")
        return body.domain, saga_id

    def _own(self, saga_id: str) -> Saga:
        if not self.access.may_act(dag_of(saga := self.saga(saga_id))):
            raise HTTPException(403, "You may see this saga, but not edit the runs of its DAG.")
        return saga

    def _job(self, saga: Saga, **form: Any) -> dict[str, Any]:
        form = {name: self.client.journal.hide(value) if name == "reason" else value for name, value in form.items()}
        return {"saga_id": saga.id, "job": airflow_side.start_job({"saga_id": saga.id, **form}, self.access.name)}
