"""A year of sagas in a SQLite ledger. A few real ones are run on DuckDB, and copied under new ids, DAGs and dates."""

from __future__ import annotations

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from operator import itemgetter
from pathlib import Path

import duckdb

from airflow_rollback_provider import RollbackClient, SqlCheck
from airflow_rollback_provider.core.outside import OutsideStep
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.effects.python import digest_of
from airflow_rollback_provider.ledger.rows import link
from airflow_rollback_provider.ledger.schema import ENTRIES

DAGS, TABLES, OWNERS, RARE = 200, 10, 20, 5
_FIRST_DAY = date(2020, 1, 1)


@dataclass(frozen=True)
class History:
    """Saga number n is a run of DAG n % 200, which changes one day of table n % 10."""

    ledger: Path
    sagas: int
    entries: int

    @staticmethod
    def id_of(number: int) -> str:
        return "s" + hashlib.sha256(str(number).encode()).hexdigest()[:14]

    @staticmethod
    def day_of(number: int) -> date:
        return _FIRST_DAY + timedelta(number // DAGS)


def fill(ledger: Path, entries: int) -> History:
    """Of 100 sagas, 3 are undone by a person after their commit, 1 is held and then undone, and 1 is held and kept.

    Whatever the size, five more are still held, five were refused and five are compensated, at even distances.
    """
    models = _models(ledger)
    count = entries // len(models["committed"])
    places = {"held": 5, "refused": 13, "compensated": 14}
    rare = {count * part // RARE + place: kind for kind, place in places.items() for part in range(RARE)}
    kinds = {11: "undone", 44: "undone", 77: "undone", 22: "held and undone", 63: "kept"}
    start, names = datetime.now(UTC) - timedelta(days=365), ENTRIES.c.keys()
    insert = f"INSERT INTO {ENTRIES.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"

    def chain() -> Iterator[dict]:
        last = None
        for number in range(count):
            time = start + timedelta(days=365 * number / count)
            for row in _copy(models[rare.get(number) or kinds.get(number % 100, "committed")], number):
                yield (last := link(row, last, time, None))

    with closing(sqlite3.connect(ledger)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        indexes = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL").fetchall()
        for name, _ in indexes:
            db.execute(f"DROP INDEX {name}")
        db.execute(f"DELETE FROM {ENTRIES.name}")
        db.executemany(insert, map(itemgetter(*names), chain()))
        for _, definition in indexes:
            db.execute(definition)
        return History(ledger, count, db.execute(f"SELECT max(seq) FROM {ENTRIES.name}").fetchone()[0])


def _models(ledger: Path) -> dict[str, list[dict]]:
    shop = ledger.with_suffix(".duckdb")
    with closing(duckdb.connect(shop)) as connection:
        for number in range(TABLES):
            connection.execute(f"CREATE TABLE sales_{number} (id INTEGER PRIMARY KEY, day DATE, n INTEGER)")
        connection.execute(f"INSERT INTO sales_0 VALUES (1, '{_FIRST_DAY}', 1)")
    client, ids = RollbackClient(ledger), {}
    change = f"UPDATE sales_0 SET n = n + 1 WHERE day = '{_FIRST_DAY}'"
    for kind in ("committed", "undone", "held and undone", "kept", "held"):
        checks = [] if kind in ("committed", "undone") else [SqlCheck("SELECT * FROM {slice}")]
        ids[kind] = client.run(f"duckdb:///{shop}", change, checks=checks).saga_id
        if "undone" in kind:
            client.undo(ids[kind])
        if kind == "kept":
            client.keep(ids[kind], "The check is wrong.")
    ids["refused"] = client.run(f"duckdb:///{shop}", change, max_rows=0).saga_id
    ids["compensated"] = _compensated(client)
    states = [client.saga(each).state for each in ids.values()]
    assert states == ["committed", "rolled_back", "rolled_back", "kept", "held", "refused", "compensated"], states
    with closing(sqlite3.connect(ledger)) as db:
        db.row_factory = sqlite3.Row
        query = f"SELECT * FROM {ENTRIES.name} WHERE saga_id = ? ORDER BY seq"
        found = {kind: db.execute(query, [saga_id]).fetchall() for kind, saga_id in ids.items()}
    return {
        kind: [{name: value for name, value in dict(row).items() if name != "hash"} for row in rows]
        for kind, rows in found.items()
    }


def _compensated(client: RollbackClient) -> str:
    """A Python step with no `confirm`. It is undone after its commit, so that no entry names its state."""
    functions = {"undo": lambda: None}
    effect = Effect(digests={"undo": digest_of(functions["undo"])})
    client.targets.functions = lambda *_: functions
    saga_id = client.begin(SagaSpec("dana")).id
    client.enter(saga_id, OutsideStep("call", "token", lambda _: effect)).finish()
    client.commit(saga_id)
    client.undo(saga_id)
    return saga_id


def _copy(model: list[dict], number: int) -> list[dict]:
    saga_id, day, table = History.id_of(number), str(History.day_of(number)), f"sales_{number % TABLES}"
    rows = []
    for row in model:
        text = row["arguments"].replace("sales_0", table).replace(str(_FIRST_DAY), day)
        rows.append(row | {"saga_id": saga_id, "arguments": text.replace(row["saga_id"], saga_id)})
    origin = {"dag_id": f"dag_{number % DAGS}", "run_id": f"run_{number}", "logical_date": f"{day}T00:00:00+00:00"}
    spec = {"owner": f"owner_{number % OWNERS}", "name": "load", "key": f"dag_{number % DAGS}/run_{number}/load"}
    arguments = json.loads(rows[0]["arguments"]) | spec | {"origin": origin}
    rows[0] |= {"arguments": json.dumps(arguments, separators=(",", ":")), "resource": spec["key"]}
    return rows
