"""The inbox of the cluster's API server, and people who use it in the system's Chromium."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

from airflow_rollback_provider.core.saga import Saga
from tests.scheduler.scene import TURNS, Scene
from tests.scheduler.waiting import eventually
from tests.support.programs import find_or_install

PATIENCE = 240_000
expect.set_options(timeout=PATIENCE)


def chromium() -> Path:
    def find() -> Path | None:
        found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        return Path(found) if found else None

    return find_or_install("chromium", find, None)


@dataclass
class Inbox:
    """The API server has one ledger, and there is one undo DAG. So the scenes that use them take turns."""

    scene: Scene
    browser: Any = None
    faults: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        scene = self.scene
        scene.stack.enter_context(TURNS["rollback_undo"])
        scene.settings |= scene.cluster.inbox_settings
        scene.install("rollback_undo", "from airflow_rollback_provider.dags import rollback_undo")
        self.base = scene.cluster.environment["AIRFLOW__API__BASE_URL"]

    def saga_of(self, run) -> Saga:
        return next(each for each in self.scene.client.sagas() if each.spec.origin.get("run_id") == run.run_id)

    def ask(self, path: str, body: Any = None, user: str = "dana") -> Any:
        response = self.scene.cluster.clients[user].request(
            "GET" if body is None else "POST", f"/rollback/api/v1{path}", json=body
        )
        assert response.is_success, f"{path}: {response.status_code} {response.text}"
        return response.json()

    def job(self, saga_id: str, action: str, user: str = "dana", **body: Any) -> dict[str, Any]:
        path = f"/sagas/{saga_id}/jobs/{self.ask(f'/sagas/{saga_id}/{action}', body, user)['job']}"
        return eventually(lambda: (found := self.ask(path))["ended"] and found, f"the {action}")

    def visit(self, url: str, user: str) -> Page:
        """Follows a link in a browser that is not signed in, and signs in."""
        if self.browser is None:
            playwright = self.scene.stack.enter_context(sync_playwright())
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            self.browser = playwright.chromium.launch(executable_path=chromium(), args=[offline, "--no-proxy-server"])
        page = self.browser.new_page(viewport={"width": 1280, "height": 860}, base_url=self.base)
        page.set_default_timeout(PATIENCE)
        page.on("dialog", lambda dialog: (self.faults.append(f"a script ran: {dialog.message}"), dialog.dismiss()))
        page.on("request", self._note_request)
        page.on("response", lambda it: it.status >= 500 and self.faults.append(f"{it.status} from {it.url}"))
        page.goto(url)
        page.locator("input[name=username]").fill(user)
        page.locator("input[name=password]").fill(self.scene.cluster.password)
        page.locator("button[type=submit]").click()
        page.wait_for_url(lambda now: "/auth/" not in now)
        return page

    def look(self, page: Page, name: str) -> None:
        """Saves the page in light and in dark, if ROLLBACK_SCREENSHOTS names a folder."""
        assert not self.faults
        for scheme in ("dark", "light") if (folder := os.environ.get("ROLLBACK_SCREENSHOTS")) else ():
            page.emulate_media(color_scheme=scheme)
            page.wait_for_timeout(700)
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)

    def _note_request(self, request) -> None:
        if "/rollback/" in request.frame.url and not request.url.startswith((self.base, "data:")):
            self.faults.append(f"a request to {request.url}")
