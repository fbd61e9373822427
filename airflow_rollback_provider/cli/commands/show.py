"""`show`: one saga in full."""

from __future__ import annotations

from typing import Any

from airflow_rollback_provider.cli import advice, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.catching_up import CatchUp
from airflow_rollback_provider.cli.page import Cell, Page
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.service.results import result_of

MERGED_ROWS = 100
STATEMENT_LINES = 20


def execute(call: Call) -> Reply:
    args = call.args
    if args.sql and (args.sample or args.merged):
        raise call.misuse("--sql prints only SQL, so it cannot be given with --sample or --merged.")
    CatchUp(call)(call.saga(), args.db)
    saga = call.saga()
    data = records.detail(saga)
    if args.sql:
        return Reply(statuses.OK, data | {"sql": _scripts(call, saga)})
    data["later"] = [other.id for other in call.client.built_on(saga.id)]
    call.known |= data
    _describe(call.out, saga)
    if args.sample or args.merged:
        with call.meter.working("Reading rows"):
            data["sample"] = call.client.sample(saga.id, args.sample or MERGED_ROWS, merged_only=args.merged)
        views.samples(call.out, data["sample"])
        advice.unsampled(call, saga)
    if not args.merged and not saga.pruned:
        advice.merged_rows(call, saga.id, data["merged"])
    if saga.live and not saga.pruned:
        advice.undo_or_keep(call, saga.id, keep=saga.state.needs_person)
        advice.later_sagas(call, saga.id, data["later"], undone=False)
        data["undo_command"] = call.command("undo", saga.id)
    return Reply(statuses.OK, data)


def _scripts(call: Call, saga: Saga) -> dict[str, str]:
    with call.meter.working("Writing the undo"):
        scripts = call.client.scripts(saga.id)
    text = "\n".join(scripts.values()) or f"-- Saga {saga.id} is {saga.state}, and has nothing left to undo.\n"
    if len(scripts) > 1:
        text = "\n".join(f"-- File: {name}\n{script}" for name, script in scripts.items())
        call.note(f"The saga wrote to {len(scripts)} databases. Split the SQL at each `-- File:` line.")
    if call.out.outlet.isatty():
        call.out.verbatim(text.rstrip("\n"))
    else:
        call.out.outlet.write(text)
    return scripts


def _describe(page: Page, saga: Saga) -> None:
    page.fields([(name, value) for name, value in _facts(saga) if value])
    if saga.stop:
        page.gap()
        page.problem(saga.stop.cause, "Stopped by", "bold")
    for step in saga.steps.values():
        _step(page, saga, step)
    reports = result_of(saga).steps
    views.writes(page, reports)
    views.checks(page, saga.all_checks)
    views.undos(page, reports)


def _facts(saga: Saga) -> list[tuple[str, Cell]]:
    spec = saga.spec
    kept = [event for event in saga.events if event.action == Action.SAGA_KEPT]
    told = [event for event in saga.events if event.action.startswith("escalation.")]
    return [
        ("Saga", saga.id),
        ("State", views.state(saga.state)),
        ("Name", spec.name),
        ("Owner", spec.owner),
        ("Domain", spec.domain),
        ("Begun", f"{views.moment(saga.begun_at)} UTC, by {saga.events[0].actor}"),
        ("DAG", str(spec.origin.get("dag_id", ""))),
        ("DAG run", str(spec.origin.get("run_id", ""))),
        ("Blocks", "" if saga.state is State.COMMITTED else ", ".join(spec.blocks)),
        ("Escalation", f"{told[-1].action.partition('.')[2]}, {views.moment(told[-1].time)} UTC" if told else ""),
        ("Kept", f"by {kept[-1].actor}: {kept[-1].arguments['reason']}" if kept else ""),
        ("Reapplies", spec.reapplies or ""),
        ("Reapplied by", ", ".join(saga.reapplied)),
        ("Saved rows", _retention(saga) if saga.applied else ""),
    ]


def _retention(saga: Saga) -> str:
    if saga.pruned:
        return "pruned"
    return "kept while the saga is open" if saga.state.open else f"kept until {views.moment(saga.expires_at)} UTC"


def _step(page: Page, saga: Saga, step: StepState) -> None:
    page.heading(f"Step {step.name}: {_standing(step)}")
    if step.target:
        through = f" (connection {step.target.conn_id})" if step.target.conn_id else ""
        page.line(f"on {step.target.location}{through}", 2)
    # Each part of a migration records the whole of it.
    whole = step.name.partition("#")[0]
    repeated = f"{whole}#1" in saga.steps and step.name != f"{whole}#1"
    if lines := [] if repeated else _statements(step.request.get("change", {})).strip().splitlines():
        page.verbatim("\n".join(lines[:STATEMENT_LINES]), 4)
    if len(lines) > STATEMENT_LINES:
        page.say((f"and {len(lines) - STATEMENT_LINES:,} more lines, which --json prints", "dim"), indent=4)
    if step.plan:
        views.migration(page, step.plan, 2)
    if step.error and not (saga.stop and saga.stop.cause == step.error):
        page.problem(step.error)
    if step.last_undo and step.last_undo.problem:
        page.problem(step.last_undo.problem, "Undo failed")


def _standing(step: StepState) -> str:
    if step.in_doubt:
        return "not known to have committed"
    if step.plan is None:
        return "withdrawn before it committed" if step.withdrawn else "not applied"
    if step.undone:
        return "undone as far as it can be" if records.remains([step.plan]) else "undone"
    if not step.finished:
        return "started outside a transaction, and not finished"
    return "partly undone" if step.undos else f"in place ({step.plan.attribution} attribution)"


def _statements(change: dict[str, Any]) -> str:
    if "select" in change:
        return f"-- {change['mode']} into {change['into']['table']}\n{change['select']}"
    sql = change.get("sql", "")
    return sql if isinstance(sql, str) else ";\n".join(sql)
