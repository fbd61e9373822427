"""`lint`: what is unsafe in a folder of DAGs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import Page, plural, safe
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.lint import Finding, Report, Rule, lint
from airflow_rollback_provider.lint.findings import ERROR
from airflow_rollback_provider.lint.job import ANY_CONNECTION
from airflow_rollback_provider.lint.running import SAMPLE_DATE


def execute(call: Call) -> Reply:
    args = call.args
    dialects = {conn_id or ANY_CONNECTION: name for conn_id, _, name in (each.rpartition("=") for each in args.dialect)}
    report = lint(args.paths, policy=args.policy, errors=args.error, dialect=dialects, date=args.date or SAMPLE_DATE)
    data = {
        "findings": list(map(_record, report.findings)),
        "waived": [_record(each) | {"reason": each.waiver} for each in report.waived],
        "unchecked": report.unchecked,
        "dags": report.dag_ids,
        "policy": report.policy,
        "errors": len(report.errors),
        "warnings": len(report.warnings),
    }
    if args.format == "json":
        call.out.outlet.write(json.dumps(dump(data | {"error": None})) + "\n")
    else:
        for finding in report.findings:
            (_annotate if args.format == "github" else _describe)(call.out, finding)
        _sum_up(call.out, report, args.verbose)
    return Reply(statuses.FAULT if report.errors else statuses.OK, data)


def _record(finding: Finding) -> dict[str, Any]:
    names = ("code", "severity", "file", "line", "message", "fix", "dag_id", "task_id")
    return {name: getattr(finding, name) for name in names} | {"rule": Rule(finding.code).label}


def _said(finding: Finding) -> str:
    """One line of a factory makes many DAGs, so the DAG is named unless its file's name does that."""
    is_plain = finding.shared or finding.dag_id in (None, Path(finding.file).stem)
    return finding.message if is_plain else f"{finding.message} (DAG {finding.dag_id})"


def _describe(page: Page, finding: Finding) -> None:
    kind = (f"{finding.severity} {finding.code}", "bold red" if finding.severity == ERROR else "yellow")
    page.say(f"{finding.file}:{finding.line}: ", kind, f" {_said(finding)}", hang=4)
    page.say(("Fix: ", "bold"), finding.fix, indent=4)


def _annotate(page: Page, finding: Finding) -> None:
    """As a workflow command of GitHub Actions."""

    def escaped(text: str, characters: str) -> str:
        return "".join(f"%{ord(each):02X}" if each in characters else each for each in safe(text))

    where = f"file={escaped(finding.file, '%:,')},line={finding.line},title={finding.code} {Rule(finding.code).label}"
    page.outlet.write(
        f"::{finding.severity} {where}::{escaped(_said(finding), '%')}%0AFix: {escaped(finding.fix, '%')}\n"
    )


def _sum_up(page: Page, report: Report, verbose: bool) -> None:
    for finding in report.waived if verbose else ():
        page.say(f"{finding.file}:{finding.line}: waived {finding.code} {finding.waiver}", hang=4)
    for note in report.unchecked if verbose else ():
        page.say(
            f"{note.file}:{note.line}: {note.task_id or note.dag_id} is partly checked, since {note.reason}.", hang=4
        )
    counts = [plural(len(report.errors), "error"), plural(len(report.warnings), "warning")]
    more = [
        f"{len(items):,} {what}"
        for items, what in ((report.waived, "waived"), (report.unchecked, "partly checked"))
        if items
    ]
    listed = " --verbose lists those." if more and not verbose else ""
    policy = f" The policy is {report.policy}." if report.policy else ""
    page.say(f"{plural(len(report.dag_ids), 'DAG')}: {', '.join([*counts, *more])}.{listed}{policy}")
