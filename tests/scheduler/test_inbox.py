"""The inbox, in a browser and through its JSON routes."""

from __future__ import annotations

import re
import sys
from pathlib import Path

import anyio
import httpx
import pytest
from mcp import Client, StdioServerParameters
from playwright.sync_api import expect

from airflow_rollback_provider.core.events import Action
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, SPOILED
from tests.policy.office import RAISE
from tests.scheduler.browser import Inbox

pytestmark = pytest.mark.ui

MARKUP = "<img src=x onerror=alert(1)>"
LOAD = """
    with SagaTaskGroup("s", owner="dana") as saga:
        reload(checks=[NO_NULLS])
    saga >> publish()
"""
REFUND = """
    with SagaTaskGroup("s", owner="dana", domain="finance", steer=["n"]) as saga:
        add("a", "{{ params.n }}")
"""


def held(scene):
    run = scene.start(LOAD, day=BAD_DAY)
    assert (run.ends(), scene.amounts()) == ("failed", SPOILED)
    return run


def test_from_the_message_to_a_rollback_with_its_conflicts_settled_row_by_row(scene):
    inbox = Inbox(scene)
    scene.warehouse.run(f"UPDATE landing.orders SET status = '{MARKUP}'; CREATE VIEW raw.paid AS TABLE raw.orders")
    saga = inbox.saga_of(run := held(scene))
    scene.warehouse.run("UPDATE raw.orders SET amount = id * 111 WHERE id IN (7, 9)")
    [link] = re.findall(r"http\S+preview=1", scene.mails[0].text)

    page = inbox.visit(link, "tom")
    expect(page.get_by_text("2 conflicts.")).to_be_visible()
    assert scene.amounts() == SPOILED | {7: 777, 9: 999}
    page.locator("tbody", has_text="777").get_by_label("Keep theirs").check()
    page.locator("tbody", has_text="999").locator("[value=restore]").check()
    inbox.look(page, "preview")
    preview = page.url

    page.goto(f"/dags/{run.dag_id}/runs/{run.run_id}")
    page.get_by_role("link", name="Sagas").click()
    frame = page.frame_locator("iframe")
    expect(frame.get_by_text("held", exact=True)).to_be_visible()
    inbox.look(page, "run")
    page.get_by_role("link", name="Rollback").click()
    expect(frame.get_by_role("heading", name="History")).to_be_visible()
    inbox.look(page, "home")
    frame.get_by_role("link", name=f"{run.dag_id}/s").first.click()
    expect(frame.locator("#rows mark.theirs").first).to_be_visible()
    expect(frame.locator("#downstream svg")).to_contain_text("raw.paid")
    inbox.look(page, "framed")

    links = scene.cluster.api("GET", f"dags/{run.dag_id}/dagRuns/{run.run_id}/taskInstances/s.reload/links")
    page.goto(links["extra_links"]["Saga"])
    expect(page.locator("#rows")).to_contain_text(MARKUP)
    expect(page.locator("#receipts .badge")).to_have_text("intact")
    with page.expect_download() as download:
        page.get_by_text("Download the undo").click()
    assert f"The undo of saga {saga.id}" in download.value.path().read_text()
    inbox.look(page, "saga")

    page.goto(preview)
    page.locator("tbody", has_text="777").get_by_label("Keep theirs").check()
    page.locator("tbody", has_text="999").locator("[value=restore]").check()
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("h1 .badge")).to_have_text("compensated")
    expect(page.locator("[data-reload]")).to_have_count(0)
    inbox.look(page, "job")
    assert scene.amounts() == ORIGINAL | {7: 777}
    assert [each.actor for each in inbox.saga_of(run).events if each.action == Action.UNDO_APPLIED] == ["tom"]

    page.goto("/rollback/domains")
    inbox.look(page, "domains")
    page.get_by_role("link", name="default").click()
    expect(page.locator("svg").first).to_be_visible()
    inbox.look(page, "domain")


def test_steer_approve_send_back_halt_and_roll_back_after_success(scene):
    inbox = Inbox(scene)
    run = scene.start(REFUND, "params={'n': 1}")
    run.asks("s.review")
    page = inbox.visit(re.findall(r"http\S+/rollback/sagas/\w+", scene.mails[0].text)[0], "tom")
    expect(page.get_by_text("Waits for tom")).to_be_visible()
    inbox.look(page, "approval")
    saga = inbox.saga_of(run)
    wrong = {"plan": saga.awaited[0].proposal.id, "choice": "approve"}
    assert scene.cluster.clients["dana"].post(f"/rollback/api/v1/sagas/{saga.id}/answer", json=wrong).status_code == 403

    page.locator("[name='value:n']").fill("2")
    page.get_by_role("button", name="Steer").click()
    run.asks("s.approve")
    page.reload()
    page.get_by_role("button", name="Approve").click()
    assert (run.ends(), scene.amounts()) == ("success", ORIGINAL | {2: 21})
    assert inbox.saga_of(run).grants[0].by == "tom"

    again = scene.trigger(run.dag_id, BAD_DAY)
    again.asks("s.review")
    page.goto(f"/rollback/sagas/{inbox.saga_of(again).id}")
    page.get_by_label("Comment").fill(MARKUP)
    page.get_by_role("button", name="Send back").click()
    assert (again.ends(), inbox.saga_of(again).state, scene.amounts()) == ("failed", "refused", ORIGINAL | {2: 21})
    page.reload()
    expect(page.locator(".notice").first).to_contain_text(MARKUP)

    page.goto("/rollback/domains?domain=finance")
    page.locator("summary", has_text="Halt").click()
    page.get_by_role("button", name="Halt", exact=True).click()
    page.wait_for_url("**/halt")
    inbox.look(page, "halted")
    assert [(halt.scope.domain, halt.by) for halt in scene.client.halts()] == [("finance", "tom")]

    page.goto(f"/rollback/sagas/{saga.id}")
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_text("No conflicts")).to_be_visible()
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("h1 .badge")).to_have_text("rolled back")
    page.goto("/rollback/")
    page.get_by_role("button", name="Lift the halt").click()
    expect(page.get_by_text("Halted:")).to_have_count(0)
    assert (scene.amounts(), scene.client.halts(), inbox.faults) == (ORIGINAL, [], [])


def routes(**names: str) -> list[tuple[str, str]]:
    from airflow_rollback_provider.ui import api, pages

    found = [(method, route.path) for route in (*api.router.routes, *pages.router.routes) for method in route.methods]
    found.append(("GET", "/api/v1/openapi.json"))
    return [(method, "/rollback" + path.replace(":path", "").format(**names)) for method, path in found]


def test_every_route_as_anonymous_a_viewer_an_outsider_and_another_site(scene):
    inbox, clients = Inbox(scene), scene.cluster.clients
    saga = inbox.saga_of(run := held(scene))
    preview = inbox.job(saga.id, "preview")["id"]
    bodies = {"rollback": {"preview": preview}, "keep": {"reason": "x"}, "answer": {"plan": "p", "choice": "approve"}}
    bodies |= {name: {"saga_id": saga.id} for name in ("halt", "unhalt")}
    head, runs = scene.client.ledger.head(), scene.cluster.api("GET", "dags/rollback_undo/dagRuns")["total_entries"]
    anonymous = scene.stack.enter_context(httpx.Client(base_url=inbox.base, trust_env=False, timeout=120))
    cookie = {"Cookie": "_token=" + clients["dana"].headers["Authorization"].split()[1]}

    for method, path in routes(saga_id=saga.id, job_id=preview, dag_id=run.dag_id, run_id=run.run_id, name="inbox.js"):
        body = (
            {"json" if "/api/" in path else "data": bodies.get(path.rpartition("/")[2], {})} if method == "POST" else {}
        )
        nobody, viewer, outsider = (
            c.request(method, path, **body) for c in (anonymous, clients["vic"], clients["otto"])
        )
        own = saga.id in path or run.run_id in path or method == "POST"
        assert nobody.status_code == 401 or "/auth/login" in nobody.headers["location"], path
        assert outsider.status_code == (404 if own else 200), path
        assert own or (saga.id not in outsider.text and run.dag_id not in outsider.text), path
        assert viewer.status_code == (403 if method == "POST" or path.endswith("/rows") else 200), path
        assert "row-value" not in viewer.text, path
        by_cookie = anonymous.request(method, path, headers=cookie, **body)
        assert by_cookie.status_code == (403 if method == "POST" else 200), path
    assert "row-value" in str(inbox.ask(f"/sagas/{saga.id}/rows"))
    assert not inbox.ask(f"/sagas?q={saga.id}", user="otto")["sagas"]
    assert clients["otto"].post("/rollback/api/v1/halt", json={"everything": True}).status_code == 403
    assert (scene.client.ledger.head(), scene.amounts()) == (head, SPOILED)
    assert scene.cluster.api("GET", "dags/rollback_undo/dagRuns")["total_entries"] == runs

    assert saga.id in [each["saga_id"] for each in inbox.ask("/needs")["held"]["sagas"]]
    assert inbox.job(saga.id, "keep", reason="the gaps are real")["saga_state"] == "kept"


@pytest.mark.mcp
def test_an_agents_proposal_runs_on_a_worker_once_approved_and_a_cascade_takes_what_was_previewed(scene):
    inbox = Inbox(scene)
    program = str(Path(sys.executable).with_name("airflow-rollback"))
    flags = ["mcp", "--conn-id", scene.name, "--domain", "finance"]
    server = StdioServerParameters(command=program, args=flags, env=scene.cluster.environment | scene.environment)

    async def propose():
        async with Client(server) as client:
            return (await client.call_tool("apply_change", {"sql": RAISE})).structured_content["saga_id"]

    saga_id = anyio.run(propose)
    assert (saga_id, scene.amounts()) == (inbox.ask("/needs")["approvals"]["sagas"][0]["saga_id"], ORIGINAL)
    answer = {"plan": scene.client.saga(saga_id).awaited[0].proposal.id, "choice": "approve"}
    assert inbox.job(saga_id, "answer", "tom", **answer)["saga_state"] == "committed"
    assert scene.amounts() == ORIGINAL | {1: 11}

    later = scene.answer("run", "--conn-id", scene.name, "--sql", RAISE)["saga_id"]
    preview = inbox.job(saga_id, "preview", cascade=True)
    assert preview["outcome"]["later"] == [later]
    scene.answer("run", "--conn-id", scene.name, "--sql", RAISE)
    stale = inbox.job(saga_id, "rollback", preview=preview["id"])
    assert (stale["state"], stale["saga_state"], scene.amounts()) == ("failed", "committed", ORIGINAL | {1: 13})
    done = inbox.job(saga_id, "rollback", preview=inbox.job(saga_id, "preview", cascade=True)["id"])
    assert (done["saga_state"], scene.amounts()) == ("rolled_back", ORIGINAL)
