"""`undo`: a saga's recorded undo, for a person."""

from __future__ import annotations

from airflow_rollback_provider.cli import advice, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.results import Result


def execute(call: Call) -> Reply:
    args = call.args
    if args.sample and not args.dry_run:
        raise call.misuse("--sample cannot be given without --dry-run.")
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
    _describe(call.out, saga, result)
    data = records.of_result(result)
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


def _status(result: Result) -> int:
    nothing_applied = not result.steps and not result.error
    if (result.would_be or result.state) in {State.ROLLED_BACK, State.REFUSED} or nothing_applied:
        return statuses.OK
    bad_usage = result.error is not None and result.error.code in {Code.BAD_ARGUMENT, Code.UNKNOWN_ENGINE}
    return statuses.REFUSED if bad_usage else statuses.NEEDS_PERSON


def _preview(page: Page, saga: Saga, result: Result) -> None:
    _describe(page, saga, result)
    if result.error:
        page.problem(result.error)


def _describe(page: Page, before: Saga, result: Result) -> None:
    for other in result.cascaded:
        _outcome(page, other, "The later saga")
        page.gap()
    if result.state is State.REFUSED:
        page.say(f"Saga {before.id} was ", views.state(State.REFUSED), ". It changed nothing, so it has no undo.")
    elif before.state is State.ROLLED_BACK:
        page.say(f"Saga {before.id} is ", views.state(State.ROLLED_BACK), " already. Nothing was changed.")
    elif before.state is State.COMPENSATED and not before.live:
        page.say(f"Saga {before.id} is ", views.state(State.COMPENSATED), " already. Nothing was changed.")
        views.schema_undos(page, result.steps, dry=False)
    else:
        _outcome(page, result, "Saga")


def _outcome(page: Page, result: Result, subject: str) -> None:
    ending = result.would_be or result.state
    assert ending is not None
    outcomes = [step.undo for step in result.steps if step.undo]
    if result.would_be:
        verb = "would stay" if ending is result.state else "would be"
        page.say(f"Dry run, with nothing changed. {subject} {result.saga_id} {verb} ", views.state(ending), ".")
    elif ending is State.ROLLED_BACK:
        restored = any(outcome.tables for outcome in outcomes) or any(s.plan and not s.plan.empty for s in result.steps)
        confirmed = " The restore was re-read and confirmed." if restored else ""
        page.say(f"{subject} {result.saga_id} is ", views.state(ending), f".{confirmed}")
    elif ending is State.COMPENSATED:
        page.say(f"{subject} {result.saga_id} is ", views.state(ending), ". Every undo ran, but not all is restored.")
    else:
        extent = "Its undo is not finished." if any(outcome.applied for outcome in outcomes) else "Nothing was undone."
        page.say(f"{subject} {result.saga_id} is ", views.state(ending), f". {extent}")
    views.undos(page, result.steps)
    views.schema_undos(page, result.steps, dry=result.would_be is not None)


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
