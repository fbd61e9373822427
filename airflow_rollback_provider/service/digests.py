"""Messages about sagas that were paged before, or about many at once. They hold no row value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service.dispatch import Dispatch
from airflow_rollback_provider.service.escalation import Escalation, Wording, failing_checks, headline, title_of

MOST_SAGAS = 200
LIST_FILE = "sagas.txt"


def reminder(saga: Saga, first: Escalation) -> Escalation:
    ending = Dispatch.of(saga).ending
    assert ending is not None
    since = f"Reminder: it has waited since {ending.time:%Y-%m-%d %H:%M} UTC, and nobody has acknowledged it."
    top, _, rest = first.text.partition("\n")
    return replace(first, subject=f"Reminder: {first.subject}", text=f"{top}\n{since}\n{rest}")


def roundup(sagas: Sequence[Saga], words: Wording, *, again: bool) -> Escalation:
    """Sagas of one group that are in one state for one cause, oldest first."""
    first, count = sagas[0], len(sagas)
    top = headline(next((saga for saga in sagas if saga.in_doubt), first))
    what = f"{count:,} sagas of {title_of(first)} are {first.state}, for the same cause"
    lines = [top, words.clean(f"{what}."), *(["Reminder: nobody has acknowledged them."] if again else [])]
    lines.append(words.clean(f"Owner: {first.spec.owner}, domain {first.spec.domain}"))
    if first.stop:
        lines.append(words.clean(f"Cause, as in {first.id}: {first.stop.cause}"))
    lines += words.section(f"Failing checks, as in {first.id}", failing_checks(first))
    listed, files = _listing([_line(saga) for saga in sagas], words)
    alike = ("--like", first.id, "--state", first.state.value)
    undo = words.command("undo", *alike) if first.state.needs_person else ""
    if undo:
        advice = [
            *("To undo them all, newest first, after a preview:", f"  {undo}"),
            *("To accept them as they stand:", f"  {words.command('keep', *alike, '--reason', 'WHY')}"),
            *("To stop the reminders while you decide:", f"  {words.command('ack', *alike)}"),
        ]
    else:
        advice = ["Nothing is left to undo. To list them:", f"  {words.command('list', *alike)}"]
    subject = words.clean(f"{'Reminder: ' * again}{top.partition('.')[0]}: {what}")[:200]
    text = "\n".join([*lines, *listed, "", *advice])
    ids = tuple(saga.id for saga in sagas)
    return Escalation(first.id, first.spec.owner, first.state.value, subject, text, files, undo, ids)


def expiry_warning(sagas: Sequence[Saga], words: Wording) -> Escalation:
    ordered = sorted(sagas, key=lambda saga: saga.expires_at)
    first = ordered[0]
    whose = f"saga {first.id} expires" if len(sagas) == 1 else f"{len(sagas):,} sagas expires, starting"
    subject = f"The undo of {whose} on {first.expires_at:%Y-%m-%d %H:%M} UTC"
    entries = [f"until {saga.expires_at:%Y-%m-%d %H:%M} UTC: {title_of(saga)}, {_line(saga)}" for saga in ordered]
    listed, files = _listing(entries, words)
    undo = words.command("undo", first.id)
    lines = [
        f"{subject}.",
        "If these changes are right, do nothing. Their saved rows are then pruned, and they can no longer be undone.",
        *listed,
        "",
        *("To see what undoing one would do:", f"  {words.command('undo', first.id, '--dry-run')}"),
    ]
    ids = tuple(saga.id for saga in ordered)
    return Escalation(first.id, first.spec.owner, first.state.value, subject, "\n".join(lines), files, undo, ids)


def _line(saga: Saga) -> str:
    tables = ", ".join(saga.tables)
    rows = f"{saga.rows:,} rows of {tables}" if tables else ""
    run = f"run {saga.spec.origin['run_id']}" if "run_id" in saga.spec.origin else ""
    return ", ".join(filter(None, [saga.id, "kept" if saga.state is State.KEPT else "", run, rows]))


def _listing(entries: Sequence[str], words: Wording) -> tuple[list[str], dict[str, str]]:
    lines = [f"  - {words.clean(entry)}" for entry in entries]
    if len(lines) <= MOST_SAGAS:
        return ["", "Sagas:", *lines], {}
    rest = f"  - and {len(lines) - MOST_SAGAS:,} more; {LIST_FILE} has them all"
    return ["", "Sagas:", *lines[:MOST_SAGAS], rest], {LIST_FILE: "\n".join(lines) + "\n"}
