"""The table that the tests start from, and their shared moves."""

from __future__ import annotations

import secrets

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Backfill, Slice, Step, Target
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.testing.trial import code_of
from tests.databricks.stand_in import Workspace

TOKEN = "dapi-canary-0123"
URL = f"databricks://token:{TOKEN}@workspace.invalid/lake/shop?http_path=/sql/1.0/warehouses/1"
THE_MERGE = r"^MERGE INTO `lake`\.`shop`"


def rows_of(*rows: tuple, names: str = "id, day, amt, note") -> str:
    """A query for the rows."""

    def cell(value: object) -> str:
        return "NULL" if value is None else str(value) if isinstance(value, int) else f"'{value}'"

    listed = ", ".join(f"({', '.join(map(cell, row))})" for row in rows)
    return f"SELECT * FROM (VALUES {listed}) AS v({names})"


def load(mode: str, *rows: tuple, where: str | None = None, **more) -> Backfill:
    return Backfill(Slice("t", where), rows_of(*rows), mode, **more)


class Scene:
    def __init__(self, db: Workspace, client: RollbackClient) -> None:
        self.db = db
        self.client = client
        self.target = Target(URL)

    def commit(self, change: Backfill, **options) -> str:
        result = self.client.run(self.target, change, **options)
        assert result.state is State.COMMITTED, result.error
        return result.saga_id

    def refuse(self, code: str, change, *writes: Slice, **options) -> str:
        """A change that must be refused with no commit to any user's table. Returns the error's text."""
        before = self._histories()
        result = self.client.run(self.target, change, writes, **options)
        assert (result.state, code_of(result)) == (State.REFUSED, code), result.error
        assert self._histories() == before
        return str(result.error)

    def begin(self) -> str:
        return self.client.begin(SagaSpec("dana")).id

    def step(self, saga_id: str, change: Backfill, name: str = "load") -> None:
        self.client.run_step(saga_id, Step(name, self.target, change))

    def protect(self, saga_id: str, *writes: Slice, **options):
        work = Protected(self.target, writes or [Slice("t")], **options)
        return self.client.enter(saga_id, OutsideStep("tool", secrets.token_hex(8), work))

    def undo(self, saga_id: str, mode: str = "stop", ending: State = State.ROLLED_BACK):
        result = self.client.undo(saga_id, mode)
        assert (result.state, result.error, result.conflicts) == (ending, None, 0)
        return result

    def blocked(self, saga_id: str, code: str, mode: str = "stop"):
        """An undo that must change neither a table nor the saga's state."""
        before, state = self._histories(), self.client.saga(saga_id).state
        result = self.client.undo(saga_id, mode)
        assert (result.state, code_of(result)) == (state, code), result.error
        assert self._histories() == before
        return result

    def _histories(self) -> dict[str, int]:
        return {name: len(table.commits) for name, table in self.db.tables.items() if name.startswith("shop.")}


def way_of(result) -> str:
    return " ".join(result.steps[-1].undo.notes)
