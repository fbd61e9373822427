"""Carries a request for approval through Airflow's human-in-the-loop form, and the answer back to the service.

Airflow keeps the text, the fields and the assignees of a task's first form for good, through retries and clearing.
So all who may ever have a turn are assigned at once, and the form has a field that says which plan it shows.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar
from urllib.parse import quote

from airflow_rollback_provider.core.approvals import Answer, Approval, Choice, Proposal
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.step_names import step_name
from airflow_rollback_provider.operators.assets import ask_as_task

if TYPE_CHECKING:
    from airflow_rollback_provider.operators.saga_run import SagaRun
    from airflow_rollback_provider.service.gate import ApprovalNeeded
    from airflow_rollback_provider.service.intents import Move

T = TypeVar("T")

RESUME = "saga_answered"
"""The method with which Airflow is to resume a task that has asked. The task then runs from its start."""
FIELDS = ("plan", "comment")

stand_ins: list[Callable[[Approval], Answer | None]] = []
"""Under `dag.test()` the last of these answers. `None` is silence."""

_EVENT = "_saga_answer"


def keep_answer(task: Any, resumed_with: Mapping[str, Any] | None) -> None:
    vars(task)[_EVENT] = (resumed_with or {}).get("event") or {}


def has_answer(task: Any) -> bool:
    return _EVENT in vars(task)


class Asker:
    """One task's dealings with the approvers."""

    def __init__(self, run: SagaRun, task: Any, saga_id: str) -> None:
        self._run, self._task, self._saga_id = run, task, saga_id
        self._client = run.client
        ask_as_task(run.client, run.context)  # for the plan's blast radius
        self._name = step_name(task.task_id, run.context["ti"].map_index)

    def permitted(self, work: Callable[[], T]) -> T:
        """Do `work`, first leaving the worker until a person has approved it, if it needs that."""
        from airflow_rollback_provider.service.gate import ApprovalNeeded

        self.hear()
        while True:
            try:
                return work()
            except ApprovalNeeded as needed:
                waiting = needed
            self.ask(waiting)

    def hear(self) -> Approval | None:
        """Deal with what the task was resumed with. Returns only if the request is granted or steered."""
        if (event := vars(self._task).pop(_EVENT, None)) is None:
            return None
        saga = self._client.saga(self._saga_id)
        if (approval := saga.asked_by(self._name)) is None or approval not in saga.awaited:
            return None
        if event.get("chosen_options") and event.get("responded_by_user"):
            self._submit(approval, self._read(approval, event))
        return self._await()

    def ask(self, needed: ApprovalNeeded, moves: Sequence[Move] = (), values: dict[str, Any] | None = None) -> Approval:
        try:
            self._client.ask(self._saga_id, needed, moves, asker=self._name, values=values, link=self._link())
        except RollbackError as error:
            if not error.transient:
                self._client.stop(self._saga_id, error.problem)
            raise
        return self._await()

    def _await(self) -> Approval:
        from airflow_rollback_provider.hooks.run_control import in_dag_test
        from airflow_rollback_provider.service import proposal_text
        from airflow_rollback_provider.service.gate import refusal_of
        from airflow_rollback_provider.service.journal import require_active

        approval = self._client.chase(self._saga_id, asker=self._name)
        while approval.pending:
            require_active(self._client.saga(self._saga_id))
            plan = proposal_text.text(approval.proposal, self._saga_id)
            self._task.log.info("The %s.\n%s", proposal_text.standing(approval), plan)
            # `dag.test(use_executor=True)` is known only by its user.
            if (
                not in_dag_test()
                and getattr(self._run.context.get("dag_run"), "triggering_user_name", "") != "dag_test"
            ):
                self._park(approval, plan)
            approval = self._stand_in(approval)
        self._task.log.info("The %s.", proposal_text.standing(approval))
        if refusal := refusal_of(approval):
            raise refusal
        return approval

    def _stand_in(self, approval: Approval) -> Approval:
        if not stand_ins:
            error = RollbackError(
                Code.NOT_APPROVED,
                f"Under dag.test() nobody can approve it, and a person must: {approval.proposal.why}.",
                'Run the test inside `with airflow_rollback_provider.testing.answering("approve"):`.',
            )
            self._client.stop(self._saga_id, error.problem)
            raise error
        if (answer := stand_ins[-1](approval)) is not None:
            self._submit(approval, answer)
        return self._client.chase(self._saga_id, asker=self._name, now=approval.deadline if answer is None else None)

    def _submit(self, approval: Approval, answer: Answer) -> None:
        try:
            for name in answer.values.keys() & approval.proposal.values.keys():
                copy.deepcopy(self._run.group.dag.params.get_param(name)).resolve(answer.values[name])
        except Exception:
            # The error would quote the value.
            why = RollbackError(Code.NOT_AN_APPROVER, f"The new {name} does not fit its Param.", "Give one that does.")
            self._client.ignore(self._saga_id, answer, why, asker=self._name)
            return
        try:
            self._client.answer(self._saga_id, answer, asker=self._name)
        except RollbackError as error:
            if error.code is not Code.NOT_AN_APPROVER:
                raise
            self._task.log.warning("An answer was given, and does not count. %s", error)

    def _read(self, approval: Approval, event: Mapping[str, Any]) -> Answer:
        given, shown, plan = event.get("params_input") or {}, self._first_plan(), approval.proposal
        values = {name: given[name] for name in plan.values if name in given}
        answer = Answer(
            event["chosen_options"][0],
            self._client.policy().name_of(event["responded_by_user"]["id"], event["responded_by_user"]["name"]),
            str(given.get("comment") or ""),
            plan=str(given.get("plan") or shown.id).strip(),
            at=event["responded_at"],
        )
        # Whoever edits a value and presses Approve has not approved the plan with the old one.
        edited = any(value not in (shown.values.get(name), plan.values[name]) for name, value in values.items())
        if answer.choice == Choice.STEER or (answer.choice == Choice.APPROVE and edited):
            return replace(answer, choice=Choice.STEER, values=values)
        return answer

    def _first_plan(self) -> Proposal:
        sagas = reversed(list(self._client.sagas(self._run.key)))
        return next(each.proposal for saga in sagas for each in saga.approvals if each.asker == self._name)

    def _assignees(self, approval: Approval) -> Any:
        """None, unless every id is known: an approver with a wrong one could not answer. The service judges anyway."""
        from airflow.configuration import conf

        policy, names = self._client.journal.policy.read(), dict.fromkeys((*approval.people, *approval.then))
        by_name = conf.get("core", "auth_manager", fallback="").endswith(".SimpleAuthManager")
        users = [{"id": policy.person(name).airflow_id or name * by_name, "name": name} for name in names]
        return users if all(user["id"] for user in users) else None

    def _form(self, plan: Proposal) -> dict[str, Any]:
        from airflow.sdk import Param

        fields = {name: copy.deepcopy(self._run.group.dag.params.get_param(name)) for name in plan.values}
        for name, field in fields.items():
            field.value = plan.values[name]
        fields["comment"] = Param(None, type=["null", "string"], description="Goes to the receipt and the requester.")
        fields["plan"] = Param(
            plan.id,
            type="string",
            description="The plan shown here. If you have been sent a newer one, read that, and enter its id.",
        )
        return {name: field.serialize() for name, field in fields.items()}

    def _park(self, approval: Approval, plan: str) -> NoReturn:
        """With no `defaults`, Airflow never answers by itself."""
        from airflow.sdk.execution_time.hitl import upsert_hitl_detail

        ti_id, form = self._run.context["ti"].id, self._form(approval.proposal)
        options = [choice.value for choice in Choice if choice is not Choice.STEER or approval.proposal.values]
        fence = "`" * max(3, 1 + max(map(len, re.findall("`+", plan)), default=0))
        subject = f"Approve saga {self._saga_id}: {self._run.group.group_id}"
        upsert_hitl_detail(
            ti_id, options, subject, f"{fence}\n{plan}\n{fence}", None, False, form, self._assignees(approval)
        )
        timeout = max(approval.deadline - datetime.now(UTC), timedelta(0)) + timedelta(seconds=1)
        with suppress(ImportError):  # before Airflow 3.3
            from airflow.sdk.exceptions import TaskAwaitingInput

            raise TaskAwaitingInput(method_name=RESUME, timeout=timeout)
        from airflow.providers.standard.triggers.hitl import HITLTrigger

        trigger = HITLTrigger(ti_id=ti_id, options=options, params=form, timeout_datetime=datetime.now(UTC) + timeout)
        self._task.defer(trigger=trigger, method_name=RESUME)
        raise AssertionError("defer() always raises")

    def _link(self) -> str:
        from airflow.configuration import conf

        base, index = conf.get("api", "base_url", fallback="") or "", self._run.context["ti"].map_index
        mapped = f"/mapped/{index}" if index is not None and index >= 0 else ""
        run = f"dags/{self._task.dag_id}/runs/{quote(self._run.run_id, safe='')}"
        return f"{base.rstrip('/')}/{run}/tasks/{self._task.task_id}{mapped}/required_actions"
