"""A policy file, and people who work under it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.core.approvals import Answer
from tests.airflow_front.warehouse import Warehouse

RAISE = "UPDATE raw.orders SET amount = amount + 1 WHERE id = 1"


def policy_text(level: str, **rules: Any) -> str:
    """Dana owns every domain, and Lee approves."""
    given = {"level": level, "owner": "dana", "approvers": ["lee"]} | rules
    return '[domains."*"]\n' + "".join(f"{name} = {json.dumps(value)}\n" for name, value in given.items())


@dataclass(frozen=True)
class Office:
    path: Path
    warehouse: Warehouse

    def rule(self, level: str, **rules: Any) -> None:
        self.path.write_text(policy_text(level, **rules))

    def person(self, name: str = "tom") -> RollbackClient:
        return RollbackClient(actor=name)

    def run(self, sql: Any = RAISE, by: str = "tom", **options: Any):
        return self.person(by).run(self.warehouse.url, sql, **options)

    def answer(self, saga_id: str, choice: str = "approve", by: str = "lee", **more: Any):
        return self.person(by).answer(saga_id, Answer(choice, **more))

    def saga(self, saga_id: str):
        return self.person().saga(saga_id)
