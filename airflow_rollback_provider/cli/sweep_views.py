"""What a sweep did, for people."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.cli import views
from airflow_rollback_provider.cli.page import Cell, Page, plural
from airflow_rollback_provider.service.dispatch import Delivery
from airflow_rollback_provider.service.sweeping import SweepReport


def describe(page: Page, report: SweepReport, *, dry: bool) -> None:
    settled, sent, pruned = len(report.settled), sum(each.delivered for each in report.deliveries), len(report.pruned)
    if settled or report.deliveries or pruned:
        verbs = ("Would settle", "send", "prune") if dry else ("Settled", "sent", "pruned")
        counts = (plural(settled, "abandoned saga"), plural(sent, "message"), plural(pruned, "saga"))
        summary = "{}, {} and {}.".format(*(f"{verb} {count}" for verb, count in zip(verbs, counts, strict=True)))
    else:
        summary = "Nothing was done." if report.failed else "There is nothing to do."
    page.say(f"Dry run, with nothing changed. {summary}" if dry else summary)
    rows: list[list[Cell]] = [
        *([each.saga_id, views.state(each.state) if each.state else "abandoned", each.why] for each in report.settled),
        *_messages("escalation", report.escalations, dry),
        *_messages("reminder", report.reminders, dry),
        *_messages("expiry warning", report.warnings, dry),
        *([saga_id, "to prune" if dry else "pruned", "its retention has ended"] for saga_id in report.pruned),
        *([saga_id, "left running", why] for saga_id, why in report.running.items()),
        *(
            [saga_id, ("needs a person", "bold red"), "acknowledged" if acked else "not acknowledged"]
            for saga_id, acked in report.waiting.items()
        ),
        *([saga_id, ("failed", "red"), str(problem)] for saga_id, problem in report.failed.items()),
    ]
    if rows:
        page.gap()
        page.table(["Saga", "What", "Detail"], rows, whole=["Saga"])


def _messages(kind: str, deliveries: Sequence[Delivery], dry: bool) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for each in deliveries:
        also = f", with {plural(len(each.others), 'other saga')}" if each.others else ""
        sent = f"{'to be sent' if dry else 'delivered'} by {each.route}{also}"
        rows.append([each.saga_id, kind, (str(each.problem), "red") if each.problem else (sent, "green")])
    return rows
