"""`undo`: a saga's recorded undo, for a person."""

from __future__ import annotations

from airflow_rollback_provider.cli import advice, many, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.cli.undo_views import describe
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.results import Result


def execute(call: Call) -> Reply:
    args = call.args
    if args.sample and not args.dry_run:
        raise call.misuse("--sample cannot be given without --dry-run.")
    if many.selects(call):
        return _undo_selection(call)
    saga = call.saga()

    def undo(dry_run: bool) -> Result:
        with call.meter.working("Rehearsing the undo" if dry_run else "Undoing"):
            return call.client.undo(
                saga.id,
                args.on_conflict,
                dry_run,
                cascade=args.cascade,
                db=args.db,
                volatile=args.volatile,
                reason=args.reason or "",
            )

    if not args.dry_run and (args.cascade or args.on_conflict == "overwrite"):
        what = "--cascade" if args.cascade else "--on-conflict overwrite"
        call.confirm(what, lambda page: _preview(page, saga, undo(dry_run=True)))
    result = undo(args.dry_run)
    describe(call.out, saga, result)
    data = records.of_result(result)
    data["objections"] = saga.objections
    if args.sample:
        try:
            with call.meter.working("Reading rows"):
                data["sample"] = call.client.sample(saga.id, args.sample)
            views.samples(call.out, data["sample"])
            advice.unsampled(call, saga)
        except RollbackError as error:
            call.note("The rows could not be read.", error.problem)
    _advise(call, saga, result)
    return Reply(_status(result), data, result.error)


def _undo_selection(call: Call) -> Reply:
    args = call.args
    if args.sample or args.cascade:
        raise call.misuse("--sample and --cascade are for one saga. A selection is undone newest first.")
    options = {"volatile": args.volatile, "reason": args.reason or ""}
    return many.carry_out(
        call, many.UNDO, lambda sagas, dry: call.client.undo_all(sagas, args.on_conflict, dry, **options)
    )


def _status(result: Result) -> int:
    nothing_applied = not result.steps and not result.error
    if (result.would_be or result.state) in {State.ROLLED_BACK, State.REFUSED} or nothing_applied:
        return statuses.OK
    bad_usage = result.error is not None and result.error.code in {Code.BAD_ARGUMENT, Code.UNKNOWN_ENGINE}
    return statuses.REFUSED if bad_usage else statuses.NEEDS_PERSON


def _preview(page: Page, saga: Saga, result: Result) -> None:
    describe(page, saga, result)
    if result.error:
        page.problem(result.error)


def _advise(call: Call, saga: Saga, result: Result) -> None:
    args = call.args
    if not args.cascade:
        advice.later_sagas(call, saga.id, result.later, undone=bool(result.state and result.state.undone))
    for each in (*result.cascaded, result):
        applied = [step.undo for step in each.steps if step.undo and step.undo.applied]
        advice.merged_rows(call, str(each.saga_id), records.merged(applied))
        stuck = [step for step in each.steps if step.undo and step.undo.conflicts]
        if args.on_conflict != "overwrite" and stuck:
            by_row = not all(step.plan and step.plan.schema for step in stuck)
            may_skip, may_sample = by_row and args.on_conflict != "skip", by_row and not args.sample
            advice.conflicts(call, str(each.saga_id), may_skip=may_skip, may_sample=may_sample)
