"""`report`: each domain's record, and whether it has earned the next level."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.page import Cell
from airflow_rollback_provider.service.narration import span
from airflow_rollback_provider.service.reporting import DEFAULT_DAYS, DomainReport

_HEADERS = (
    "Domain",
    "Level",
    "Plans",
    "Changes",
    "Clean rollbacks",
    "Unclean",
    "Conflicts",
    "Recovery (median, longest)",
)


def execute(call: Call) -> Reply:
    days = DEFAULT_DAYS if call.args.days is None else call.args.days
    with call.meter.working("Reading the ledger"):
        reports = call.client.report(call.args.domain, days)
    call.out.say(f"Sagas begun in the last {days:g} days{'.' if reports else ': none.'}")
    call.out.table(_HEADERS, map(_row, reports), whole=["Domain"])
    for report in reports:
        if report.earned:
            call.out.say(f"{report.domain} ", (f"has earned {report.next_level}", "green"), ".")
        elif report.next_level:
            call.out.say(f"{report.domain} has not earned {report.next_level}: {'; '.join(report.lacks)}.", hang=2)
    return Reply(statuses.OK, {"days": days, "domains": reports})


def _row(report: DomainReport) -> list[Cell]:
    level = (report.level or "not in the policy") + ", held at L2" * report.tripped + ", halted" * report.halted
    times = ", ".join(span(each) for each in (report.recover_median, report.recover_longest) if each is not None)
    counts = [report.plans, report.changes, report.clean_rollbacks, report.unclean_rollbacks, report.conflicts]
    return [report.domain, level, *counts, times]
