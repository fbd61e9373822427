"""Sagas as a DAG's tasks leave them, made by the calls that those tasks make."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property

from airflow_rollback_provider import RollbackClient, RollbackError, Slice, SqlCheck
from airflow_rollback_provider.core.changes import SqlChange, Step, Target
from airflow_rollback_provider.core.saga import SagaSpec
from airflow_rollback_provider.service.escalation import Escalation
from tests.airflow_front.warehouse import Warehouse


@dataclass
class Pager:
    down: bool = False
    pages: list[Escalation] = field(default_factory=list)

    def __call__(self, context) -> None:
        if self.down:
            raise ConnectionError
        self.pages.append(context["escalation"])

    def take(self) -> list[Escalation]:
        pages, self.pages = self.pages, []
        return pages


class Runs(dict):
    """States by run id. A value may be a function, which is called each time."""

    def state(self, dag_id: str, run_id: str) -> str:
        return self[run_id]() if callable(self[run_id]) else self[run_id]


@dataclass
class World:
    warehouse: Warehouse
    runs: Runs = field(default_factory=Runs)

    @cached_property
    def client(self) -> RollbackClient:
        return RollbackClient(actor="airflow")

    def begin(self, day: int, dag_id: str = "daily", owner: str = "dana", days: float = 30, **origin) -> str:
        run_id, date = f"run-{day}", datetime(2024, 3, day, tzinfo=UTC).isoformat()
        origin = {"dag_id": dag_id, "run_id": run_id, "logical_date": date, "run_type": "scheduled", **origin}
        self.runs[run_id] = "running"
        spec = SagaSpec(owner, name="s", key=f"{dag_id}/{origin['run_id']}/s", origin=origin, retention_days=days)
        return self.client.begin(spec).id

    def add(self, saga_id: str, *orders: int, name: str = "add", fails: str | None = None) -> None:
        """Adds 1 to the amounts of these orders."""
        where = f"id IN ({', '.join(map(str, orders))})"
        change = SqlChange(f"UPDATE raw.orders SET amount = amount + 1 WHERE {where}", (Slice("raw.orders", where),))
        checks = (SqlCheck("SELECT * FROM {slice}", name=fails),) if fails else ()
        self.client.run_step(saga_id, Step(name, Target(url=self.warehouse.url), change, checks))

    def commit(self, day: int, *orders: int, **options) -> str:
        saga_id = self.begin(day, **options)
        self.add(saga_id, *orders or [day])
        return self.client.commit(saga_id).id

    def hold(self, day: int, *orders: int, check: str = "no rows", **options) -> str:
        saga_id = self.begin(day, **options)
        with suppress(RollbackError):
            self.add(saga_id, *orders or [day], fails=check)
        assert self.client.settle(saga_id).state == "held"
        return saga_id

    def abandon(self, day: int, *orders: int, run: str = "failed", **options) -> str:
        saga_id = self.begin(day, **options)
        self.add(saga_id, *orders or [day])
        self.runs[f"run-{day}"] = run
        return saga_id

    def sweep(self, dry_run: bool = False, **later: float):
        """By a client of its own, as if `later` had passed."""
        now = datetime.now(UTC) + timedelta(**later) if later else None
        return RollbackClient(actor="sweeper").sweep(runs=self.runs, dry_run=dry_run, now=now)

    def state(self, saga_id: str) -> str:
        return self.client.saga(saga_id).state

    def actions(self, saga_id: str) -> list[str]:
        return [event.action for event in self.client.saga(saga_id).events]
