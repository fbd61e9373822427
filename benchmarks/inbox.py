"""Times the inbox's pages on a ledger of many sagas: `python benchmarks/inbox.py [SAGAS]`.

A few real sagas are run on DuckDB, and their entries are copied under new ids, DAGs and dates. Pages are asked of
Airflow's own app, in this process, with a SQLite ledger.
"""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median


def fill(home: Path, count: int) -> str:
    """Returns the id of a saga in the middle."""
    import duckdb

    from airflow_rollback_provider import RollbackClient, SqlCheck
    from airflow_rollback_provider.ledger.rows import link
    from airflow_rollback_provider.ledger.schema import ENTRIES

    shop = f"duckdb:///{home}/shop.duckdb"
    duckdb.connect(home / "shop.duckdb").execute("CREATE TABLE t AS SELECT 1 AS id, 1 AS n").close()
    client, change = RollbackClient(), "UPDATE t SET n = n + 1"
    good, undone = client.run(shop, change).saga_id, client.run(shop, change).saga_id
    client.undo(undone)
    held = client.run(shop, change, checks=[SqlCheck("SELECT * FROM t")]).saga_id
    assert [client.saga(each).state for each in (good, undone, held)] == ["committed", "rolled_back", "held"]
    with closing(sqlite3.connect(home / "rollback-ledger.db")) as db, db:
        db.row_factory = sqlite3.Row
        rows = [dict(row) for row in db.execute(f"SELECT * FROM {ENTRIES.name} ORDER BY seq")]
        last, start = rows[-1], datetime.now(UTC) - timedelta(days=365)
        insert = f"INSERT INTO {ENTRIES.name} ({', '.join(last)}) VALUES ({', '.join(f':{name}' for name in last)})"
        for number in range(count):
            kind = held if number % 1000 == 0 else undone if number % 20 == 0 else good
            for row in (row for row in rows if row["saga_id"] == kind):
                content = {name: value for name, value in row.items() if name != "hash"}
                content["saga_id"] = f"s{number:014x}"
                if row["action"] == "saga.begun":
                    origin = {"dag_id": f"dag_{number % 200}", "run_id": f"run_{number}"}
                    content["arguments"] = json.dumps(json.loads(row["arguments"]) | {"origin": origin})
                last = link(content, last, start + timedelta(days=365 * number / count), None)
                db.execute(insert, last)
    print(f"{count:,} sagas, {last['seq']:,} entries")
    return f"s{count // 2:014x}"


def measure(saga_id: str) -> None:
    from airflow.api_fastapi.app import create_app
    from fastapi.testclient import TestClient

    with TestClient(create_app()) as web:
        web.headers["Authorization"] = f"Bearer {web.get('/auth/token').json()['access_token']}"

        def timed(path: str) -> float:
            began = time.perf_counter()
            web.get(f"/rollback{path}").raise_for_status()
            return time.perf_counter() - began

        began = time.perf_counter()
        print(f"{timed('/') * 1000:7.0f} ms  the first page ever, with no index")
        while not web.get("/rollback/api/v1/needs").json()["complete"]:
            time.sleep(2)
        print(f"{time.perf_counter() - began:7.0f} s   until the index is whole")
        lists = ["/", "/?q=run_77", "/?q=nothing", "/?state=rolled_back&before=5000", "/runs/dag_7/run_7"]
        for path in [*lists, f"/sagas/{saga_id}", "/domains?domain=default", "/domains?domain=default&days=365"]:
            print(f"{median(timed(path) for _ in range(7)) * 1000:7.0f} ms  {path}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        settings = {"CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True", "LOGGING__LOGGING_LEVEL": "ERROR"}
        os.environ |= {"AIRFLOW_HOME": folder, **{f"AIRFLOW__{name}": value for name, value in settings.items()}}
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, capture_output=True)
        measure(fill(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 100_000))
