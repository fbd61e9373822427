"""`demo`: the whole story, in an Airflow of its own."""

from __future__ import annotations

import shlex

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.demo.home import Home
from airflow_rollback_provider.cli.demo.serving import USER, Server, free_port
from airflow_rollback_provider.cli.demo.story import Story
from airflow_rollback_provider.cli.demo.warehouse import find_flights
from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError

WIDEST = 100


def execute(call: Call) -> Reply:
    if call.args.ledger:
        call.note("The demo has a ledger of its own, so --ledger is not used.")
    if call.args.port and not call.args.serve:
        raise call.misuse("--port needs --serve.")
    if call.args.serve and call.args.json:
        raise call.misuse("--serve runs until Ctrl-C, so it takes no --json.")
    flights = find_flights()
    port = free_port(call.args.port) if call.args.serve else None
    home = Home.create(call.args.keep)
    width = min(call.out.console.width, WIDEST) if call.out.outlet.isatty() else WIDEST
    page = Page(call.out.outlet, width)
    story = Story(page, call.meter, home)
    stays = bool(call.args.keep)
    try:
        server = Server(home, port) if port else None
        story.tell(flights, undo=server is None)
        if server and not story.broken:
            _serve(call, page, server, story.facts["saga_id"])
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


def _serve(call: Call, page: Page, server: Server, saga_id: str) -> None:
    with server.running():
        with call.meter.working("Starting Airflow"):
            server.wait_until_ready()
        page.say(f"Saga {saga_id} waits in the inbox. Sign in, preview its undo, and roll it back.")
        page.gap()
        for name, value in (("Inbox", server.url), ("User", USER), ("Password", server.password)):
            page.line(f"  {name:<10}{value}")
        page.gap()
        page.say(("Ctrl-C stops Airflow.", "dim"))
        server.wait_for_ctrl_c()
