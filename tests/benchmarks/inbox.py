"""The inbox's pages on a ledger of many sagas. They are asked of Airflow's own app, in a process of its own."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from tests.benchmarks.histories import History, fill
from tests.benchmarks.page import ROOT, seconds, table
from tests.benchmarks.timing import timed

PAGES = {
    "The inbox": "/",
    "A search": "/?q=run_77",
    "A search that matches nothing": "/?q=nothing",
    "An old page of those rolled back": "/?state=rolled_back&before=5000",
    "A DAG run's sagas": "/runs/dag_7/run_7",
    "A saga, without its sample and blast radius": f"/sagas/{History.id_of(7)}",
    "A domain that has them all, over 30 days": "/domains?domain=default",
    "The same over a year": "/domains?domain=default&days=365",
}


def browse(trials: int) -> dict[str, float]:
    from airflow.api_fastapi.app import create_app
    from airflow.utils.db import initdb
    from fastapi.testclient import TestClient

    initdb()
    with TestClient(create_app()) as web:
        web.headers["Authorization"] = f"Bearer {web.get('/auth/token').json()['access_token']}"

        def get(path: str):
            return web.get(f"/rollback{path}").raise_for_status()

        began = time.perf_counter()
        once = {"The first page ever, with no index": timed(partial(get, "/"))}
        while not get("/api/v1/needs").json()["complete"]:
            time.sleep(0.5)
        once["Building the index, once"] = time.perf_counter() - began
        return {title: median(timed(partial(get, path)) for _ in range(trials)) for title, path in PAGES.items()} | once


def measure(quick: bool) -> dict:
    with tempfile.TemporaryDirectory(prefix="rollback-bench-") as home:
        history = fill(Path(home, "rollback-ledger.db"), 200 if quick else 150_000)
        settings = {
            "AIRFLOW_HOME": home,
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR",
        }
        figures = Path(home, "figures.json")
        command = [sys.executable, "-m", __name__, figures, "1" if quick else "7"]
        subprocess.run(command, check=True, cwd=ROOT, env=os.environ | settings, stdout=subprocess.DEVNULL)
        return {"sagas": history.sagas, "pages": json.loads(figures.read_text())}


def sections(result: dict) -> dict[str, str]:
    rows = [[title, seconds(spent)] for title, spent in result["pages"].items()]
    return {"inbox": table([f"With {result['sagas']:,} sagas", "Time"], rows)}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(browse(int(sys.argv[2]))))
