"""`demo`: the whole story, in an Airflow of its own."""

from __future__ import annotations

import shlex

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.demo.home import Home
from airflow_rollback_provider.cli.demo.story import Story
from airflow_rollback_provider.cli.demo.warehouse import find_flights
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError

WIDEST = 100


def execute(call: Call) -> Reply:
    if call.args.ledger:
        call.note("The demo has a ledger of its own, so --ledger is not used.")
    flights = find_flights()
    home = Home.create(call.args.keep)
    width = min(call.out.console.width, WIDEST) if call.out.outlet.isatty() else WIDEST
    page = Page(call.out.outlet, width)
    story = Story(page, call.meter, home)
    stays = bool(call.args.keep)
    try:
        story.tell(flights)
        stays = stays or bool(story.broken)
    except RollbackError:
        stays = True
        raise
    finally:
        call.known |= {**story.facts, "ok": False, "claims": story.claims, "home": home.path if stays else None}
        if not stays:
            home.remove()
    if story.broken:
        message = f"The demo did not go as it must. This is not so: {story.broken[0].text}"
        return Reply(statuses.FAULT, error=Problem(Code.UNCONFIRMED.value, message, f"Read {home.log}, and report it."))
    page.gap()
    if stays:
        page.offer(
            "To look around in the demo's Airflow:", f". {shlex.quote(str(home.settings))} && {call.program} list"
        )
    else:
        page.say(("The Airflow home is removed. To keep it and look around, add --keep DIR.", "dim"))
    return Reply(statuses.OK, {"ok": True})
