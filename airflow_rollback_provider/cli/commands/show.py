"""`show`: one saga in full."""

from __future__ import annotations

from airflow_rollback_provider.cli import advice, downstream_views, policy_views, records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.catching_up import CatchUp
from airflow_rollback_provider.cli.page import Cell, Page
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.policy import NO_POLICY
from airflow_rollback_provider.core.saga import Saga, State, StepState
from airflow_rollback_provider.core.step_names import whole_step
from airflow_rollback_provider.service import narration, proposal_text
from airflow_rollback_provider.service.dispatch import Dispatch, triggered_by
from airflow_rollback_provider.service.results import result_of

MERGED_ROWS = 100
STATEMENT_LINES = 20


def execute(call: Call) -> Reply:
    args = call.args
    if args.sql and (args.sample or args.merged):
        raise call.misuse("--sql prints only SQL, so it cannot be given with --sample or --merged.")
    catch_up = CatchUp(call)
    catch_up(call.saga(), args.db)
    saga = call.saga()
    data = records.detail(saga)
    if args.sql:
        return Reply(statuses.OK, data | {"sql": _scripts(call, saga)})
    with call.meter.working("Looking downstream"):
        later, more, downstream = call.client.glance(saga.id, "the database did not answer" * catch_up.met_silence)
    data |= {"later": [other.id for other in later], "more_later": more, "downstream": downstream}
    call.known |= data
    _describe(call.out, saga)
    downstream_views.radius(call.out, data["downstream"])
    policy_views.proposals(call, saga)
    if args.sample or args.merged:
        with call.meter.working("Reading rows"):
            data["sample"] = call.client.sample(saga.id, args.sample or MERGED_ROWS, merged_only=args.merged)
        views.samples(call.out, data["sample"])
        advice.unsampled(call, saga)
    if not args.merged and not saga.pruned:
        advice.merged_rows(call, saga.id, data["merged"])
    advice.history(call, saga)
    if saga.live and not saga.pruned:
        advice.undo_or_keep(call, saga.id, keep=saga.state.needs_person)
        advice.later_sagas(call, saga.id, data["later"], undone=False)
        if more:
            call.out.gap()
            call.out.offer(
                "Only the sagas that came soon after it were looked at. To name all that built on it:",
                call.command("undo", saga.id, "--dry-run"),
            )
        data["undo_command"] = call.command("undo", saga.id)
    return Reply(statuses.OK, data)


def _scripts(call: Call, saga: Saga) -> dict[str, str]:
    with call.meter.working("Writing the undo"):
        scripts = call.client.scripts(saga.id)
    text = "\n".join(scripts.values()) or f"-- Saga {saga.id} is {saga.state}, and has nothing left to undo.\n"
    if len(scripts) > 1:
        text = "\n".join(f"-- File: {name}\n{script}" for name, script in scripts.items())
        what = "These are changes and their undos" if saga.written else f"The saga wrote to {len(scripts)} databases"
        call.note(f"{what}. Split the SQL at each `-- File:` line.")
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
    seen = set()
    for step in folded(saga).steps.values():
        # Each part of a step records the whole of its statements.
        statements = (whole_step(step.name), narration.statements(step.request.get("change", {})))
        _step(page, saga, step, "" if statements in seen else statements[1])
        seen.add(statements)
    reports = result_of(saga).steps
    views.writes(page, reports)
    views.checks(page, saga.all_checks)
    views.undos(page, reports)
    views.listed(page, "Why only a person may undo it", saga.objections)
    # A migration's plan has said its own.
    remains = [text for step in saga.applied if step.plan and not step.plan.schema for text in step.remains]
    views.listed(page, "Remains" if saga.state.undone else "Would remain after an undo", list(dict.fromkeys(remains)))


def _facts(saga: Saga) -> list[tuple[str, Cell]]:
    spec = saga.spec
    kept = [event for event in saga.events if event.action == Action.SAGA_KEPT]
    dispatch = Dispatch.of(saga)
    ack = dispatch.ack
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
        ("Triggered by", triggered_by(saga) or "" if "dag_id" in spec.origin else ""),
        (
            "Policy",
            "" if (policy := saga.events[0].policy_hash) == NO_POLICY.hash else policy or "it could not be read",
        ),
        ("Remediation", str(spec.origin.get("remediation", ""))),
        *(
            ("Approval", proposal_text.standing(each))
            for each in saga.approvals
            if each.verdict or each in saga.awaited
        ),
        *(("Escalation", f"{_delivery(dispatch, name)}: {name}") for name in dispatch.routes),
        ("Escalation", "no route reaches the owner" if dispatch.rounds and not dispatch.owner_routes else ""),
        ("Acknowledged", f"by {ack.actor}: {ack.arguments['reason']}".removesuffix(": ") if ack else ""),
        ("Kept", f"by {kept[-1].actor}: {kept[-1].arguments['reason']}" if kept else ""),
        ("Reapplies", spec.reapplies or ""),
        ("Restores to before", str(spec.origin.get("restores", ""))),
        ("Reapplied by", ", ".join(saga.reapplied)),
        ("Saved rows", _retention(saga) if saga.applied else ""),
    ]


def _delivery(dispatch: Dispatch, route: str) -> str:
    last = dispatch.last[route]
    how = f"grouped with {last.resource}" if dispatch.grouped(route) else last.action.partition(".")[2]
    return f"{how}, {views.moment(last.time)} UTC"


def _retention(saga: Saga) -> str:
    if saga.pruned:
        return "pruned"
    return "kept while the saga is open" if saga.state.open else f"kept until {views.moment(saga.expires_at)} UTC"


def _step(page: Page, saga: Saga, step: StepState, statements: str) -> None:
    page.heading(f"Step {step.name}: {narration.standing(step)}")
    if step.target:
        through = f" (connection {step.target.conn_id})" if step.target.conn_id else ""
        page.line(f"on {step.target.location}{through}", 2)
    if step.opening and step.opening.effect and (place := step.opening.effect.place):
        page.line(f"its undo is a function in {place.get('file')}", 2)
    if lines := statements.strip().splitlines():
        page.verbatim("\n".join(lines[:STATEMENT_LINES]), 4)
    if len(lines) > STATEMENT_LINES:
        page.say((f"and {len(lines) - STATEMENT_LINES:,} more lines, which --json prints", "dim"), indent=4)
    if step.plan:
        views.migration(page, step.plan, 2)
        for note in step.plan.notes:
            page.line(note, 2)
    for line in views.costs(step.plan, step.jobs):
        page.line(line, 2)
    if step.error and not (saga.stop and saga.stop.cause == step.error):
        page.problem(step.error)
    if step.last_undo and step.last_undo.problem:
        page.problem(step.last_undo.problem, "Undo failed")
