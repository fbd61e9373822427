"""`rehearse`: migrations and their undos, tried in order and not kept."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from airflow_rollback_provider import plan_text
from airflow_rollback_provider.cli import records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.migrations import migration_of, share_accepted
from airflow_rollback_provider.cli.page import Page, plural
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.errors import Problem
from airflow_rollback_provider.service.results import Rehearsal
from airflow_rollback_provider.sql.files import read_text
from airflow_rollback_provider.sql.layouts import MigrationFile, left_out, read_migrations

_VERDICTS = {
    "restored": ("restored by the undo", "green"),
    "compensated": ("undone, with effects that remain", "yellow"),
    "bad_undo_file": ("with a faulty undo file", "red"),
    "refused": ("refused", "red"),
    "failed": ("failed", "red"),
    "not_tried": ("not tried", "dim"),
}


def execute(call: Call) -> Reply:
    args = call.args
    path = args.path or args.file
    folder = bool(path) and os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises for a long name)
    files = _files(call, path, folder)
    skipped = left_out(path) if folder else []
    migrations = [migration_of(call, file.sql, file.undo_sql) for file in files]
    if folder:
        migrations = share_accepted(call, migrations)
    with call.meter.working("Rehearsing"):
        found = call.client.rehearse(
            Target(args.db, args.conn_id),
            [(file.name, migration) for file, migration in zip(files, migrations, strict=True)],
            lock_timeout=args.lock_timeout,
            statement_timeout=args.statement_timeout,
        )
    if args.verbose or not folder:
        for rehearsal in found:
            _in_full(call.out, rehearsal)
    else:
        _in_brief(call.out, found)
    counts = Counter(map(records.verdict, found))
    tally = ", ".join(f"{counts[name]:,} {words}" for name, (words, _) in _VERDICTS.items() if counts[name])
    call.out.say(f"Rehearsed {plural(len(found), 'migration')}, and kept nothing: {tally}.")
    for file, each in zip(files, found, strict=True):
        if file.undo_sql is not None and not each.given_error and plan_text.ignores_given_undo(each.plans):
            call.note(f"{file.name}: {plan_text.UNDO_NOT_USED}")
    if skipped:
        call.note(f"Left out, though their own tool would run them: {', '.join(skipped)}.")
    faults = [(each.name, problem) for each in found for problem in (each.error, each.given_error) if problem]
    data = {
        "ok": not faults,
        "counts": {name: counts[name] for name in _VERDICTS},
        "migrations": [records.of_rehearsal(rehearsal) for rehearsal in found],
        "left_out": skipped,
    }
    if not faults:
        return Reply(statuses.OK, data)
    for name, problem in faults[1:]:
        call.out.problem(_named(name, problem))
    name, problem = faults[0]
    return Reply(statuses.FAULT, data, _named(name, problem) if folder else problem)


def _files(call: Call, path: str | None, folder: bool) -> list[MigrationFile]:
    args = call.args
    if args.undo_file and (folder or args.no_undo_files):
        raise call.misuse(f"--undo-file cannot be given with {'a folder' if folder else '--no-undo-files'}.")
    files = read_migrations(path) if path else [MigrationFile("--sql", args.sql, None)]
    if args.undo_file or args.no_undo_files:
        undo_sql = read_text(args.undo_file) if args.undo_file else None
        return [MigrationFile(file.name, file.sql, undo_sql) for file in files]
    return files


def _named(name: str, problem: Problem) -> Problem:
    return Problem(problem.code, f"{name}: {problem.message}", problem.fix)


def _verdict(rehearsal: Rehearsal) -> tuple[str, str]:
    verdict = records.verdict(rehearsal)
    return verdict, _VERDICTS[verdict][1]


def _in_full(page: Page, rehearsal: Rehearsal) -> None:
    page.say((rehearsal.name, "bold"), ": ", _verdict(rehearsal))
    several = len(rehearsal.plans) > 1
    for number, plan in enumerate(rehearsal.plans, 1):
        if several:
            page.say((f"Part {number} of {len(rehearsal.plans)}", "bold"), indent=2)
        views.migration(page, plan, 4 if several else 2)
    planned = {said.number for plan in rehearsal.plans if plan.schema for said in plan.schema.statements}
    if rest := [said for said in rehearsal.statements if said.number not in planned]:
        page.say(("Statements not applied", "bold"), indent=2)
        for line in plan_text.statements(rest):
            page.say(line, indent=4, hang=2)
    page.gap()


def _in_brief(page: Page, found: Sequence[Rehearsal]) -> None:
    page.table(
        ["Migration", "Verdict", "Changes", "Rows saved", "Notes"],
        [
            [
                each.name,
                _verdict(each),
                sum(len(plan.schema.changes) for plan in each.plans if plan.schema),
                sum(plan.rows for plan in each.plans),
                " ".join(
                    note for plan in each.plans if plan.schema for note in (*plan.schema.notes, *plan.schema.remains)
                ),
            ]
            for each in found
        ],
        whole=["Verdict"],
    )
    page.gap()
