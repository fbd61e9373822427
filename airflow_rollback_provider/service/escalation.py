"""The message that tells an owner how a saga ended, and how to undo it. It holds no row value."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from airflow_rollback_provider import sql
from airflow_rollback_provider.core.downstream import BlastRadius
from airflow_rollback_provider.core.errors import Code, Problem
from airflow_rollback_provider.core.lakes import LAKES
from airflow_rollback_provider.core.saga import Saga, State, TargetRef
from airflow_rollback_provider.service import narration, proposal_text, second_line
from airflow_rollback_provider.service.dispatch import Dispatch, triggered_by
from airflow_rollback_provider.service.escalation_groups import in_backfill
from airflow_rollback_provider.service.family import runs_of

MOST_LINES = 25
MOST_POINTS = 5
LONGEST_LINE = 600

_HEADLINES = {
    State.HELD: "BAD DATA IS LIVE. The change is in place, and waits for your decision.",
    State.UNDO_INCOMPLETE: "BAD DATA IS LIVE. The undo did not finish, and waits for your decision.",
    State.ROLLED_BACK: "No bad data is live. The change was rolled back, and the restore is confirmed.",
    State.REFUSED: "No bad data is live. The change was refused, and nothing was written.",
    State.COMPENSATED: "Bad data may be live. Every undo ran, but the restore is not confirmed.",
    State.COMMITTED: "The change is live. It passed its checks, and is committed.",
    State.KEPT: "The change is live. A person accepted it as it stands.",
}
_IN_DOUBT = "BAD DATA MAY BE LIVE. It is not known whether a step committed."
_REMAINS = "Some of the change remains. Every undo ran, but not every effect could be taken back."
_STILL_OPEN = "BAD DATA MAY BE LIVE. A step is still running, or what it did could not be read."
_RUNNERS = {"snowflake": "snow sql -f FILE", "bigquery": "bq query --nouse_legacy_sql < FILE"}
_UNDO = "To undo it, keeping other writers' data:"
_UNDO_WINDOW = "To undo it, with all that anyone wrote in a protected task's slices while that ran:"
_UNDO_RUNS = "To undo it, with the sagas of the DAG runs that it started (--dry-run shows what that takes back):"
_UNREMEDIED = "BAD DATA IS LIVE. No playbook has mended it, and it waits for you."
_HALTED = "PART OF A CHANGE IS LIVE. A halt stopped it, and it waits for your decision."
_UNSETTLED = "Unchecked data may be live. The saga has not ended."


@dataclass(frozen=True)
class Escalation:
    """Plain text, which each channel escapes for itself.

    :param attachments: the undo as SQL, by file name.
    :param command: what undoes the saga, quoted for a shell; empty when nothing is left to undo.
    :param saga_ids: every saga that it names, `saga_id` first.
    :param triggered_by: the user who started the run, the backfill or the command.
    """

    saga_id: str
    owner: str
    state: str
    subject: str
    text: str
    attachments: dict[str, str] = field(default_factory=dict)
    command: str = ""
    saga_ids: tuple[str, ...] = ()
    triggered_by: str | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Wording:
    """`ledger` is what commands pass as `--ledger`, if they need to. `inbox` is the URL of one that shows it."""

    ledger: str | None
    hide: Callable[[str], str]
    inbox: str = ""

    def link(self, saga_id: str) -> str:
        return self.inbox and f"{self.inbox}/sagas/{saga_id}"

    def clean(self, line: str) -> str:
        """One line, so that nothing a user typed can pass for a part of the message."""
        text = " ".join("".join(c if c.isprintable() else " " for c in self.hide(sql.mask(line))).split())
        return text if len(text) <= LONGEST_LINE else text[: LONGEST_LINE - 3] + "..."

    def exact(self, line: str) -> str:
        """For a statement to copy, which must keep its spaces and its length."""
        return self.hide(line) if line.isprintable() else self.clean(line)

    def command(self, *words: str) -> str:
        return shlex.join(["airflow-rollback", *words, *(["--ledger", self.ledger] if self.ledger else [])])

    def section(self, title: str, lines: Iterable[str]) -> list[str]:
        shown = [f"  - {self.clean(line)}" for line in _capped(list(lines))]
        return ["", f"{title}:", *shown] if shown else []


def compose(saga: Saga, scripts: Mapping[str, str], words: Wording, radius: BlastRadius | None = None) -> Escalation:
    clean, section = words.clean, words.section

    def command(verb: str, *options: str) -> str:
        return words.command(verb, saga.id, *options)

    top = headline(saga)
    undoable = bool(saga.live or saga.in_doubt) and not saga.pruned
    lines = [top, *map(clean, [*_capped(list(narration.writes(saga))), *_facts(saga)])]
    if link := words.link(saga.id):
        waits = undoable and saga.state.needs_person
        lines += [words.exact(f"Preview the rollback: {link}?preview=1" if waits else f"In Airflow: {link}")]
    lines += section("Schema changes", narration.schema_changes(saga))
    lines += section("Why only a person may undo it", saga.objections)
    lines += section("What remains" if saga.state.undone else "What an undo cannot take back", _lasting(saga))
    lines += section("Not confirmed", (text for text in saga.remains if text not in _lasting(saga)))
    lines += section("Failing checks", failing_checks(saga))
    if radius:
        lines += section("Downstream", _downstream(radius))
        lines += section("Unknown, so more may be downstream", radius.gaps)
    lines += section("Notes", narration.notes(saga))
    lines += section("Attempts", narration.attempts(saga))
    lines += section("Action log", narration.actions(saga))
    lines += section("Query and job ids", narration.jobs(saga))
    if saga.written:
        lines += ["", proposal_text.text(saga.written, saga.id)]
    if saga.spec.is_remediation and saga.state.needs_person:
        lines += ["", "Once you have mended the data:", f"  {command('keep', '--reason', 'WHY')}"]
        lines += ["To stop the reminders meanwhile:", f"  {command('ack')}"]
    elif undoable:
        offer = _UNDO_WINDOW if windows_of(saga) else _UNDO_RUNS if runs_of(saga) else _UNDO
        lines += ["", offer, f"  {command('undo')}"]
        lines += _advice(saga, list(scripts), command)
    else:
        lines += ["", "Nothing is left to undo. For the whole record:", f"  {command('show')}"]
    if saga.live or saga.remains:
        lines += _history(saga, words)
    if in_backfill(saga) and saga.stop:
        alike = ("--like", saga.id, "--state", saga.state.value)
        lines += ["", "Other runs of this backfill that end the same way are not paged one by one. To list them all:"]
        lines += [f"  {words.command('list', *alike)}"]
        if saga.state.needs_person:
            lines += ["To undo them all, newest first, after a preview:", f"  {words.command('undo', *alike)}"]
    subject = f"{top.partition('.')[0]}: {title_of(saga)} is {saga.state} ({saga.id})"
    return Escalation(
        saga.id,
        saga.spec.owner,
        saga.state.value,
        clean(", ".join([subject, *saga.tables]))[:200],
        "\n".join(lines),
        dict(scripts),
        command("undo") if undoable else "",
        (saga.id,),
        triggered_by(saga),
    )


def compose_blind(key: str, owner: str, problem: Problem) -> Escalation:
    """All that can be said when the ledger cannot be used."""
    lines = [
        "BAD DATA MAY BE LIVE. A saga's run failed, and the saga could not be settled.",
        f"Run: {key}",
        f"Owner: {owner}",
        f"Cause: {problem}",
        "",
        "Once that is mended, this shows the saga and its state:",
        "  airflow-rollback list",
    ]
    return Escalation("", owner, "unknown", f"BAD DATA MAY BE LIVE: {key} could not be settled", "\n".join(lines))


def title_of(saga: Saga) -> str:
    return "/".join(filter(None, [saga.spec.origin.get("dag_id"), saga.spec.name])) or "saga"


def headline(saga: Saga) -> str:
    if saga.spec.is_remediation and saga.state.needs_person:
        return _UNREMEDIED
    if saga.state is State.HELD and saga.stop and saga.stop.cause.code == Code.HALTED and not saga.in_doubt:
        return _HALTED
    if saga.in_doubt:
        return _STILL_OPEN if any(step.open for step in saga.in_doubt) else _IN_DOUBT
    return _REMAINS if saga.state is State.COMPENSATED and _lasting(saga) else _HEADLINES.get(saga.state, _UNSETTLED)


def windows_of(saga: Saga) -> list[str]:
    """The steps whose undo cannot tell their own writes from those that others made while they ran."""
    return [
        step.name
        for step in saga.steps.values()
        if (step.live and step.plan and step.plan.attribution == "window")
        or (step.open and step.opening and step.opening.window and not step.opening.window.triggers)
    ]


def _lasting(saga: Saga) -> list[str]:
    """What remains for certain. The undo of a Python step may only be unconfirmed."""
    sure = (step for step in saga.applied if step.plan and (step.plan.built_in or not step.plan.calls_back))
    return [text for step in sure for text in step.remains]


def _downstream(radius: BlastRadius) -> list[str]:
    """If the list will be cut, what people see comes before the views and models that lead to it."""
    if len(radius.dependents) <= MOST_LINES:
        return radius.lines
    first = ("dbt exposure", "asset", "DAG", "saga")
    return [str(each) for each in sorted(radius.dependents, key=lambda each: each.kind not in first)]


def _may_need_password(target: TargetRef) -> bool:
    return not target.conn_id and "://" in target.location and target.engine not in {"bigquery", *LAKES}


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= MOST_LINES else [*lines[:MOST_LINES], f"and {len(lines) - MOST_LINES:,} more"]


def _facts(saga: Saga) -> Iterator[str]:
    blocked = () if saga.state is State.COMMITTED else saga.spec.blocks
    yield f"Blocked: {', '.join(blocked) or 'nothing'}"
    expiry = f"{saga.expires_at:%Y-%m-%d %H:%M} UTC"
    if saga.pruned:
        yield "Undo expires: it has expired."
    elif saga.live and saga.state.open:
        days = f"{saga.spec.retention_days:g}"
        yield f"Undo expires: not before {expiry}. It stays while the saga is open, and {days} days after a keep."
    elif saga.live:
        yield f"Undo expires: {expiry}"
    origin = saga.spec.origin
    where = f", DAG {origin['dag_id']}, run {origin.get('run_id')}" if "dag_id" in origin else ""
    yield f"Saga: {saga.id} ({saga.state}), {saga.spec.name or 'unnamed'}{where}"
    yield f"Owner: {saga.spec.owner}, domain {saga.spec.domain}"
    if user := triggered_by(saga):
        yield f"Triggered by: {user}"
    if saga.grants:
        yield f"Approved by: {', '.join(dict.fromkeys(str(grant.by) for grant in saga.grants))}"
    if passes := Dispatch.of(saga).passes:
        yield f"Nobody has acknowledged it, so it is passed on to: {', then '.join(each.resource for each in passes)}"
    if saga.stop and not (saga.stop.cause.code == Code.CHECK_FAILED and any(r.blocks for r in saga.all_checks)):
        yield f"Cause: {saga.stop.cause}"


def failing_checks(saga: Saga) -> Iterator[str]:
    for result in sorted(saga.all_checks, key=lambda result: not result.blocks):
        if not result.passed or result.errored:
            note = "" if result.blocks else f" ({result.severity} only)"
            yield f"{result.name}: expected {result.expected}; observed {result.observed}{note}"


def _history(saga: Saga, words: Wording) -> Iterator[str]:
    points = [point for _, point in second_line.first_points(saga)]
    if points:
        yield from ["", "The second line, if the undo cannot be used, is the warehouse's own history:"]
    for point in points[:MOST_POINTS]:
        yield f"  - {words.clean(second_line.standing(point))}"
        if second_line.is_usable(point):
            yield from ["    To copy it as it was, beside the table:", f"      {words.exact(point.statement)};"]
            if not second_line.redefined(saga, point):
                preview = words.command("restore", saga.id, "--table", point.label, "--dry-run")
                yield "    To see which later writes a restore of the whole table would lose:"
                yield f"      {words.exact(preview)}"
    if len(points) > MOST_POINTS:
        yield f"  - and {len(points) - MOST_POINTS:,} more, which `show` lists"
    if not saga.pruned:
        yield from map(words.clean, second_line.shortfalls(points, saga.spec.retention_days))


def _advice(saga: Saga, files: list[str], command: Callable[..., str]) -> Iterator[str]:
    if any(step.target and _may_need_password(step.target) for step in saga.live):
        yield "The ledger keeps no password. If the database needs one, add --db URL."
    migrations = [step for step in saga.live if step.plan and step.plan.schema]
    if saga.conflicts:
        modes = (
            "overwrite"
            if any(step.last_undo and step.last_undo.conflicts for step in migrations)
            else "skip or overwrite"
        )
        yield f"Conflicts stop it. Add --dry-run to see them, then --on-conflict {modes}."
    if saga.state.needs_person:
        yield from ["To accept it as it stands:", f"  {command('keep', '--reason', 'WHY')}"]
        yield from ["To stop the reminders while you decide:", f"  {command('ack')}"]
    functions = [step for step in saga.live if step.plan and step.plan.calls_back]
    if any(step.plan and not step.plan.built_in for step in functions):
        yield "It calls a Python step's undo, so give the command where the DAG's file can be loaded."
    has_rows = any(step.plan and not step.plan.empty and not step.plan.lake for step in saga.live)
    if not files and (migrations or functions or not has_rows or any(step.open for step in saga.in_doubt)):
        return
    last = (
        "Python step" if functions and (not migrations or functions[-1].order > migrations[-1].order) else "migration"
    )
    if last != "migration" and functions[-1].plan and functions[-1].plan.built_in:
        last = f"step {functions[-1].name}"
    what = f"The undo of only the steps after the {last}," if migrations or functions else "The same undo"
    if files:
        yield f"{what} as SQL, to run by hand: {', '.join(files)}. If it is not attached, print it with:"
    else:
        yield "For the same undo as SQL, to run by hand:"
    yield f"  {command('show', '--sql')}"
    for engine in dict.fromkeys(step.target.engine for step in saga.live if step.target):
        if engine in _RUNNERS:
            yield f"Run it whole, in one session: {_RUNNERS[engine]}"
