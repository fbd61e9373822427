"""`run`: one change, as a saga of its own."""

from __future__ import annotations

from typing import Any

from airflow_rollback_provider import plan_text
from airflow_rollback_provider.checks import Expectations
from airflow_rollback_provider.cli import advice, downstream_views, policy_views, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.migrations import has_ddl, migration_of
from airflow_rollback_provider.core.changes import Batch, Parameters, Slice, Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service import proposal_text, second_line
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.sql.files import read_text

_STATUSES = {State.COMMITTED: statuses.OK, State.ROLLED_BACK: statuses.ROLLED_BACK, State.REFUSED: statuses.REFUSED}
_MEANINGS = {
    State.REFUSED: "Nothing was changed.",
    State.AWAITING_APPROVAL: "It runs only once a person has approved it.",
    State.ROLLED_BACK: "Nothing of the change is in place.",
    State.COMPENSATED: "It is undone, but for effects that no undo takes back.",
    State.HELD: "The change is in place, and waits for its owner.",
    State.UNDO_INCOMPLETE: "Some of the change may be in place.",
}


def execute(call: Call) -> Reply:
    args = call.args
    try:
        request = _request(call)
        # Once the saga has begun, a ledger that fails no longer means that nothing was changed.
        if not args.dry_run:
            call.client.ledger.probe()
    except RollbackError as error:
        state, would_be = (None, State.REFUSED) if args.dry_run else (State.REFUSED, None)
        result = Result(None, state, error.problem, would_be=would_be)
        return Reply(statuses.REFUSED, records.of_result(result), result.error)
    with call.meter.working("Running the change"):
        result = call.client.run(Target(args.db, args.conn_id), **request, dry_run=args.dry_run)
    if args.wait and result.saga_id and result.error and result.error.code == Code.NEEDS_APPROVAL:
        call.known |= {"saga_id": result.saga_id}
        call.note(
            f"Saga {result.saga_id}: the {proposal_text.standing(call.client.saga(result.saga_id).approvals[-1])}."
        )
        with call.meter.working("Waiting for approval"):
            result = call.client.wait_for_answer(result.saga_id)
        if result.state is State.RUNNING:
            with call.meter.working("Running the change"):
                result = call.client.run(Target(args.db, args.conn_id), **request)
    if args.undo_file and plan_text.ignores_given_undo(step.plan for step in result.steps):
        call.note(plan_text.UNDO_NOT_USED)
    return report(call, result)


def report(call: Call, result: Result) -> Reply:
    ending = result.would_be or result.state
    assert ending is not None
    if result.saga_id is None:
        call.out.say("Dry run, with nothing changed. The saga would be ", views.state(ending), ".")
    else:
        call.out.say(f"Saga {result.saga_id} is ", views.state(ending), f". {_MEANINGS.get(ending, '')}".rstrip())
    views.migrations(call.out, result.steps)
    views.writes(call.out, result.steps)
    views.particulars(call.out, result.steps)
    views.checks(call.out, result.checks)
    views.undos(call.out, result.steps)
    downstream_views.radius(call.out, result.downstream)
    downstream_views.refreshes(call.out, result.refreshed)
    if not result.undone:
        points = [point for step in result.steps if step.plan for point in step.plan.restore_points]
        days = call.client.saga(result.saga_id).spec.retention_days if points and result.saga_id else None
        for warning in second_line.shortfalls(points, call.client.retention_days if days is None else days):
            call.note(warning)
    data = records.of_result(result)
    if result.saga_id:
        saga = call.client.saga(result.saga_id)
        policy_views.proposals(call, saga)
        data |= {"approvals": records.approvals(saga), "plan": records.plan(saga.written)}
    if result.saga_id and (ending is State.COMMITTED or ending.needs_person):
        advice.undo_or_keep(call, result.saga_id, keep=ending.needs_person)
        data["undo_command"] = call.command("undo", result.saga_id)
    return Reply(_STATUSES.get(ending, statuses.NEEDS_PERSON), data, result.error)


def _request(call: Call) -> dict[str, Any]:
    args = call.args
    if not args.table and (flags := [f"--{name}" for name in ("where", "key", "volatile") if getattr(args, name)]):
        raise call.misuse(f"{' and '.join(flags)} cannot be given without --table.")
    parameters = dict(args.param)
    if len(parameters) < len(args.param):
        raise call.misuse("Two --param flags have the same name.")
    return _change(call, parameters or None) | {
        "on_check_failure": args.on_check_failure,
        "owner": args.owner,
        "domain": args.domain,
        "max_rows": args.max_rows,
        "lock_timeout": args.lock_timeout,
        "statement_timeout": args.statement_timeout,
        "max_bytes": args.max_bytes,
        "batch": _batch(call),
        "sole_writer": args.sole_writer,
    }


def _batch(call: Call) -> Batch | None:
    args = call.args
    if args.batch_by and args.batch_size:
        return Batch(args.batch_by, args.batch_size, args.batch_pause or 0)
    if args.batch_by or args.batch_size or args.batch_pause is not None:
        raise call.misuse("A batch needs both --batch-by and --batch-size.")
    return None


def _change(call: Call, parameters: Parameters) -> dict[str, Any]:
    args = call.args
    sql = args.sql or read_text(args.file)
    undo_sql = read_text(args.undo_file) if args.undo_file else None
    asked = args.undo_file or args.accept or args.rehearse_rows is not None
    if not (asked or (args.table and has_ddl(call, sql, parameters))):
        return {
            "sql": sql,
            "writes": [Slice(args.table, args.where, args.key, args.volatile, parameters)] if args.table else [],
            "checks": [Expectations(suite) for suite in args.suite],
            "parameters": parameters,
        }
    if args.table:
        call.note("A migration has no fence: --table and --where only say what --suite judges.")
    if flags := [f"--{name}" for name in ("key", "volatile") if getattr(args, name)]:
        call.note(f"A migration does not use {' or '.join(flags)}.")
    judged = {"table": args.table, "where": args.where, "parameters": parameters if args.where else None}
    return {
        "sql": migration_of(call, sql, undo_sql, parameters),
        "checks": [Expectations(suite, **judged) for suite in args.suite],
    }
