"""The parts of a saga, for people."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from airflow_rollback_provider import plan_text
from airflow_rollback_provider.cli.page import Cell, Page, plural
from airflow_rollback_provider.core.checks import CheckResult
from airflow_rollback_provider.core.outcomes import NO_CONFLICT, REASONS, SampleRow
from airflow_rollback_provider.core.plans import UndoPlan
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service import second_line
from airflow_rollback_provider.service.results import StepReport

WIDEST_VALUE = 120

_COLOURS = {
    State.COMMITTED: "green",
    State.AWAITING_APPROVAL: "bold yellow",
    State.ROLLED_BACK: "cyan",
    State.REFUSED: "yellow",
    State.COMPENSATED: "bold yellow",
    State.HELD: "bold red",
    State.UNDO_INCOMPLETE: "bold red",
}
_REASONS = {reason.value: text for reason, text in REASONS.items()}
_VERDICTS = {
    **NO_CONFLICT,
    **{reason: f"in conflict, since {text}" for reason, text in _REASONS.items()},
}
_UNDO_COUNTS = ("removed", "reverted", "restored", "already", "merged", "overwritten")


def state(value: State) -> tuple[str, str]:
    return value.value, _COLOURS.get(value, "bold")


def moment(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


def writes(page: Page, steps: Sequence[StepReport]) -> None:
    rows: list[list[Cell]] = [
        [step.name, table.label, _one_line(table.where or "all rows"), table.inserted, table.updated, table.deleted]
        for step in steps
        if step.plan
        for table in step.plan.written or step.plan.tables
    ]
    _by_step(page, steps, ["Table", "Slice", "Inserted", "Updated", "Deleted"], rows)


def migration(page: Page, plan: UndoPlan, indent: int = 0) -> None:
    for section in plan_text.sections(plan):
        page.say((section.title, "bold"), indent=indent)
        for entry in section.entries:
            if section.sql:
                page.verbatim(entry, indent + 2)
            else:
                page.say(entry, indent=indent + 2, hang=2)


def migrations(page: Page, steps: Sequence[StepReport]) -> None:
    for step in steps:
        if step.plan and step.plan.schema:
            if len(steps) > 1:
                page.heading(f"Step {step.name}")
            else:
                page.gap()
            migration(page, step.plan, 2 if len(steps) > 1 else 0)


def particulars(page: Page, steps: Sequence[StepReport]) -> None:
    """What a plan says besides its rows."""
    lines = []
    for step in steps:
        said = list(step.plan.notes) if step.plan else []
        if step.plan and step.plan.attribution == "window" and not step.plan.effect:
            said.insert(0, "Its attribution is window: the undo covers all that anyone wrote while it ran.")
        said += costs(step.plan, step.jobs)
        lines += [f"{step.name}: {line}" if len(steps) > 1 else line for line in said]
    if lines:
        page.gap()
    for line in lines:
        page.say(line, hang=2)


def costs(plan: UndoPlan | None, jobs: Sequence[str]) -> list[str]:
    lines = [f"{second_line.estimate(plan.estimated_bytes)}."] if plan and plan.estimated_bytes is not None else []
    return [*lines, f"Query and job ids: {second_line.job_list(jobs)}"] if jobs else lines


def schema_undos(page: Page, steps: Sequence[StepReport], *, dry: bool) -> None:
    """The schema changes that were reversed, and what no undo takes back."""
    undone = [step for step in steps if step.undo and step.undo.applied]
    schemas = [step.plan.schema for step in undone if step.plan and step.plan.schema]
    changes = [plan_text.change(change) for schema in schemas for change in schema.changes]
    remains = list(dict.fromkeys(effect for step in undone for effect in step.remains))
    titles = ("Would be reversed", "Would remain") if dry else ("Reversed", "Remains")
    for title, entries in zip(titles, (changes, remains), strict=True):
        listed(page, title, entries)


def listed(page: Page, title: str, entries: Sequence[str]) -> None:
    if entries:
        page.heading(title)
    for entry in entries:
        page.say(entry, indent=2, hang=2)


def checks(page: Page, results: Sequence[CheckResult]) -> None:
    if not results:
        return
    failed = [result for result in results if result.errored or not result.passed]
    page.heading(f"{len(results) - len(failed):,} of {plural(len(results), 'check')} passed")
    page.table(
        ["Verdict", "Check", "Expected", "Observed"],
        [[_verdict(result), result.name, result.expected, result.observed] for result in failed],
        whole=["Verdict"],
    )


def undos(page: Page, steps: Sequence[StepReport], *, dry: bool = False) -> None:
    """Row counts, then conflicts by reason. Counts that are zero throughout are left out, but for the first three."""
    tables = [(step.name, table) for step in reversed(steps) if step.undo for table in step.undo.tables]
    shown = [*_UNDO_COUNTS[:3], *(name for name in _UNDO_COUNTS[3:] if any(getattr(t, name) for _, t in tables))]
    rows: list[list[Cell]] = [
        [name, table.label, *(getattr(table, count) for count in shown), sum(table.conflicts.values())]
        for name, table in tables
    ]
    _by_step(page, steps, ["Table", *(name.capitalize() for name in shown), "Conflicts"], rows)
    lines = [
        f"{plural(number, 'conflict')} in {table.label} ({reason}): {_REASONS.get(reason, reason)}."
        for _, table in tables
        for reason, number in table.conflicts.items()
        if number
    ]
    for step in reversed(steps):
        if step.undo_status == "skipped":
            lines.append(f"The undo of step {step.name} is skipped, since a later one does not finish.")
        if step.undo and step.undo.by_hand:
            lines.append(f"Step {step.name} was undone by hand.")
        if step.plan and step.undo and step.undo.applied:
            lines += _caveats(step, step.plan, dry)
        lines += step.undo.notes if step.undo else ()
        if step.undo and step.undo.jobs and not dry:
            lines.append(f"Query and job ids of the undo of step {step.name}: {second_line.job_list(step.undo.jobs)}")
    if lines:
        page.gap()
    for line in lines:
        page.say(line)


def _caveats(step: StepReport, plan: UndoPlan, dry: bool) -> list[str]:
    if plan.effect and plan.built_in:
        extent = " as far as it can be" if step.remains else ""
        return [f"Step {step.name}, {plan.effect.label}, {'would be undone' if dry else 'is undone'}{extent}."]
    if plan.calls_back and dry:
        return [f"The undo function of step {step.name} would be called. A dry run cannot tell whether it will work."]
    if plan.calls_back:
        confirmed = "" if step.remains else ", and its confirm function agrees"
        return [f"The undo function of step {step.name} ran{confirmed}."]
    if plan.attribution == "window" and plan.rows:
        return [f"The undo of step {step.name} covers all that changed in its slices while it ran, whoever wrote it."]
    return []


def samples(page: Page, found: Mapping[str, Mapping[str, Sequence[SampleRow]]]) -> None:
    tables = [(step, label, rows) for step, by_table in found.items() for label, rows in by_table.items() if rows]
    if not tables:
        page.heading("No rows to show")
    for step, label, rows in tables:
        page.heading(f"{plural(len(rows), 'row')} of {label}" + (f", from step {step}" if len(found) > 1 else ""))
        for row in rows:
            page.say((row.change, "bold"), f": {_VERDICTS.get(row.verdict, row.verdict)}")
            for name, cells in (("before", row.before), ("after", row.after), ("now", row.now)):
                text = "the same as after" if name == "now" and cells and cells == row.after else _cells(cells)
                page.say((name.ljust(8), "dim"), text, indent=2, hang=8)


def _by_step(page: Page, steps: Sequence[StepReport], headers: list[str], rows: list[list[Cell]]) -> None:
    """Each row starts with its step's name, which is shown only if there are several."""
    if rows:
        page.gap()
        first = 0 if len(steps) > 1 else 1
        page.table(["Step", *headers][first:], [row[first:] for row in rows])


def _verdict(result: CheckResult) -> tuple[str, str]:
    if result.errored:
        return "error", "red"
    return ("failed", "red") if result.blocks else (result.severity, "yellow")


def _cells(cells: Mapping[str, str | None] | None) -> str:
    if cells is None:
        return "no row"
    return ", ".join(f"{name}={_value(value)}" for name, value in cells.items())


def _value(text: str | None) -> str:
    if text is None:
        return "NULL"
    if len(text) > WIDEST_VALUE:
        return f"{text[:WIDEST_VALUE]!r}..."
    return repr(text) if text in {"", "NULL"} or text != text.strip() or "," in text else text


def _one_line(sql: str) -> str:
    text = " ".join(sql.split())
    return text if len(text) <= 2 * WIDEST_VALUE else f"{text[: 2 * WIDEST_VALUE]}..."
