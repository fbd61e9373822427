"""The undo DAG: a person's decision about a saga, from a trigger form."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Param

from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.rulings import Rulings
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.dags.tasks import DAG_ARGS, ClientOperator
from airflow_rollback_provider.operators.assets import announce
from airflow_rollback_provider.operators.failures import AirflowFailException

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_rollback_provider.cli.page import Page
    from airflow_rollback_provider.client import RollbackClient
    from airflow_rollback_provider.service.results import Result

ACTIONS = {
    "undo": "Undo",
    "undo_and_rerun": "Undo, and run its DAG run again",
    "keep_and_continue": "Keep, and let downstream continue",
    "keep": "Keep",
    "ack": "Acknowledge: stop the reminders",
    "run_approved": "Run an agent's change that has been approved",
}
CONFLICT_MODES = {
    "stop": "Stop: change nothing",
    "skip": "Skip: undo only the clean rows",
    "keep": "Keep theirs: undo the other rows, and close the saga",
    "overwrite": "Overwrite the other writer's data, which is saved first",
}
_ON_A_RERUN = {
    State.COMMITTED: "is passed over",
    State.KEPT: "is passed over",
    State.HELD: "is resumed",
    State.RUNNING: "is taken up again",
    State.AWAITING_APPROVAL: "is taken up again",
}


class DecideOperator(ClientOperator):
    """Does what the form says, and fails if that did not finish. Its XCom has the saga's id and state.

    The XCom `outcome` is for the inbox: the result or the error, as JSON, with no row value.
    """

    def perform(self, client: RollbackClient, page: Page, context: Context) -> dict[str, Any]:
        try:
            return self._decide(client, page, context)
        except RollbackError as error:
            _report(context, {"error": replace(error.problem, message=client.journal.hide(error.message))})
            raise

    def _decide(self, client: RollbackClient, page: Page, context: Context) -> dict[str, Any]:
        from airflow_rollback_provider.hooks.runs import TaskRuns
        from airflow_rollback_provider.service.rerunning import Rerun

        form = _form(context)
        action, dry_run, reason = form["action"], form["dry_run"], form["reason"] or ""
        saga = client.saga(form["saga_id"])
        clears = action == "undo_and_rerun" or (action == "keep_and_continue" and "dag_id" in saga.spec.origin)
        rerun = Rerun(client, TaskRuns(context["ti"]), saga) if clears else None
        others = rerun.others() if rerun else []
        undone: list[str] = []
        if action.startswith("undo"):
            undone = _undo(client, page, saga, form, context)
        elif action == "run_approved":
            _run_approved(client, page, saga, dry_run)
        else:
            _accept(client, page, saga, "acknowledge" if action == "ack" else "keep", reason, dry_run)
        if rerun:
            if not dry_run:
                rerun.clear(reason)
            _describe_rerun(page, saga, others, dry_run)
        announce(client, self, undone)
        return {"saga_id": saga.id, "state": client.saga(saga.id).state.value, "cleared": clears and not dry_run}


def _form(context: Context) -> dict[str, Any]:
    """From the run's conf: with `dag_run_conf_overrides_params` off, its params would turn a dry run into an undo."""
    given = getattr(context["dag_run"], "conf", None) or {}
    if unknown := sorted(set(given) - set(_FORM)):
        raise RollbackError(Code.BAD_ARGUMENT, f"The form has no field {unknown[0]!r}.", f"Use {', '.join(_FORM)}.")
    return {name: Param(given.get(name, param.value), **param.schema).resolve() for name, param in _FORM.items()}


def _undo(client: RollbackClient, page: Page, saga: Saga, form: Mapping[str, Any], context: Context) -> list[str]:
    """Returns the sagas that it undid."""
    from airflow_rollback_provider.cli.records import of_result
    from airflow_rollback_provider.cli.undo_views import describe

    options = {"cascade": form["cascade"], "reason": form["reason"] or "", "later": form["later"]}
    options["rulings"] = Rulings(tuple(form["keep_rows"] or ()), tuple(form["restore_rows"] or ()))
    if form["previewed"]:
        _require_as_previewed(client.undo(saga.id, "keep", True, cascade=form["cascade"]), form["previewed"])
    result = client.undo(saga.id, form["on_conflict"], form["dry_run"], **options)
    _report(context, of_result(result) | {"digest": _digest(result)})
    describe(page, saga, result)
    if result.later and not form["cascade"]:
        page.gap()
        page.say(f"These later sagas built on it, and are still in place: {', '.join(result.later)}.")
    if result.error or not (result.undone or not result.steps):
        verb = "would not finish" if form["dry_run"] else "did not finish"
        raise AirflowFailException(f"The undo of saga {saga.id} {verb}. It is {result.state}. {result.error or ''}")
    return [] if form["dry_run"] else [str(each.saga_id) for each in (*result.cascaded, result)]


def _digest(result: Result) -> str:
    """Of what a person agrees to: the later sagas, and how many conflicts there are where."""
    conflicts = [
        [each.saga_id, step.name, table.label, count]
        for each in (*result.cascaded, result)
        for step in each.steps
        for table in (step.undo.tables if step.undo else ())
        if (count := table.left + sum(table.conflicts.values()))
    ]
    return hashlib.sha256(json.dumps([sorted(result.later), conflicts]).encode()).hexdigest()[:16]


def _require_as_previewed(now: Result, digest: str) -> None:
    if now.error and now.error.code != Code.CONFLICT:
        raise RollbackError(Code(now.error.code), now.error.message, now.error.fix)
    if _digest(now) != digest:
        raise RollbackError(
            Code.WRONG_STATE,
            "Its conflicts, or the later sagas, are no longer those of the preview. Nothing was changed.",
            "Preview it again.",
        )


def _report(context: Context, outcome: dict[str, Any]) -> None:
    context["ti"].xcom_push("outcome", json.dumps(dump(outcome)))


def _run_approved(client: RollbackClient, page: Page, saga: Saga, dry_run: bool) -> None:
    if dry_run:
        raise RollbackError(Code.BAD_ARGUMENT, "An approved change has no dry run.", "Its plan shows its rehearsal.")
    result = client.carry_out(saga.id)
    page.say(f"Saga {saga.id} is {result.state}.")
    if result.error:
        raise RollbackError(Code(result.error.code), result.error.message, result.error.fix)


def _accept(client: RollbackClient, page: Page, saga: Saga, verb: str, reason: str, dry_run: bool) -> None:
    from airflow_rollback_provider.service.paging import require_waiting

    if verb == "keep" and not reason.strip():
        raise RollbackError(Code.BAD_ARGUMENT, "Keeping a saga needs a reason.", "Say why, in the form.")
    saga, _ = client.look(saga.id)
    if not (verb == "keep" and saga.state is State.KEPT):
        require_waiting(saga, verb)
    outcome = "kept" if verb == "keep" else "acknowledged"
    if dry_run:
        page.say(f"Dry run, with nothing changed. Saga {saga.id} would be {outcome}.")
    else:
        (client.keep if verb == "keep" else client.ack)(saga.id, reason)
        page.say(f"Saga {saga.id} is {outcome}.")


def _describe_rerun(page: Page, saga: Saga, others: list[Saga], dry_run: bool) -> None:
    origin = saga.spec.origin
    page.gap()
    page.say(
        f"The run {origin['run_id']} of {origin['dag_id']} {'would be' if dry_run else 'is'} cleared. "
        "Every task outside its sagas runs again, upstream ones too. A paused DAG waits until it is unpaused."
    )
    for other in others:
        fate = _ON_A_RERUN.get(other.state, "runs again, as a new saga")
        page.say(f"{other.spec.name} (saga {other.id}, {other.state}) {fate}.", indent=2)


_FORM = {
    "saga_id": Param(
        type="string", minLength=6, title="Saga", description="Its id, from the escalation or `airflow-rollback list`."
    ),
    "action": Param(
        "undo",
        type="string",
        enum=list(ACTIONS),
        values_display=ACTIONS,
        title="Action",
        description="To run again or to continue, the whole DAG run is cleared. Its kept and committed sagas stay.",
    ),
    "on_conflict": Param(
        "stop", type="string", enum=list(CONFLICT_MODES), values_display=CONFLICT_MODES, title="If rows are in conflict"
    ),
    "cascade": Param(False, type="boolean", title="Cascade", description="First undo later sagas that built on it."),
    "dry_run": Param(False, type="boolean", title="Dry run", description="Only log what would happen."),
    "reason": Param(None, type=["string", "null"], title="Reason", description="For the receipt. Keeping needs one."),
    **{
        name: Param(None, type=["array", "null"], items={"type": "string"}, title=title, section="Set by the inbox")
        for name, title in {
            "keep_rows": "Conflicts to keep",
            "restore_rows": "Conflicts to overwrite",
            "later": "The only later sagas that a cascade may undo",
        }.items()
    },
    "previewed": Param(
        None, type=["string", "null"], title="The preview that must still hold", section="Set by the inbox"
    ),
}

with DAG(
    "rollback_undo",
    description="Undoes or keeps a saga, and can let its DAG run go on.",
    schedule=None,
    params=_FORM,
    **DAG_ARGS,
) as rollback_undo:
    DecideOperator(task_id="decide")
