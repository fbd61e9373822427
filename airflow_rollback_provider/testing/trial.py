"""A database, a ledger and a client, with the moves that most cases share."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Backfill, Slice, SqlChange, Step
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.saga import SagaSpec, State
from airflow_rollback_provider.service.outside import Turn
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.testing.faults import WatchedLedger
from airflow_rollback_provider.testing.harness import Harness

Change: TypeAlias = str | SqlChange | Backfill

BY_CALL, BY_FAILURE, BY_HAND = "by call", "by failure", "by hand"
WAYS = (BY_CALL, BY_FAILURE, BY_HAND)


def code_of(result: Result) -> str | None:
    return result.error.code if result.error else None


def reasons_of(result: Result) -> dict[str, int]:
    """The rows in conflict, by reason."""
    counts: Counter[str] = Counter()
    for step in result.steps:
        for table in step.undo.tables if step.undo else ():
            counts.update(table.conflicts)
    return dict(+counts)


class Trial:
    def __init__(self, db: Harness, ledger: WatchedLedger) -> None:
        self.db = db
        self.ledger = ledger
        self.client = RollbackClient(ledger, actor="dana")

    def step(self, change: Change, name: str = "change") -> Step:
        change = SqlChange(change) if isinstance(change, str) else change
        if isinstance(change, SqlChange) and self.db.portable:
            adapt = self.db.adapt
            change = replace(
                change, sql=adapt(change.sql) if isinstance(change.sql, str) else [*map(adapt, change.sql)]
            )
        return Step(name, self.db.target, change)

    def run(self, change: str | Backfill, *writes: Slice, **options: Any) -> Result:
        change = self.db.adapt(change) if isinstance(change, str) else change
        return self.client.run(self.db.target, change, writes, **options)

    def commit(self, change: str | Backfill, *writes: Slice, **options: Any) -> str:
        """Run a change that must commit, and return its saga's id."""
        result = self.run(change, *writes, **options)
        assert result.state is State.COMMITTED, result.error
        assert result.saga_id is not None
        return result.saga_id

    def refuse(self, codes: Code | Sequence[Code], change: str | Backfill, *writes: Slice, **options: Any) -> str:
        """Run a change that must be refused and leave every table as it was. Returns the error's text."""
        before = self.db.snapshot()
        result = self.run(change, *writes, **options)
        assert self.db.snapshot() == before
        assert result.state is State.REFUSED, result.error
        assert code_of(result) in ([codes] if isinstance(codes, Code) else codes), result.error
        assert result.error and result.error.fix
        return str(result.error)

    def begin(self, *changes: Change, **spec: Any) -> str:
        """Begin a saga, and run a step for each change."""
        saga_id = self.client.begin(SagaSpec("dana", **spec)).id
        for number, change in enumerate(changes, 1):
            self.client.run_step(saga_id, self.step(change, f"step{number}"))
        return saga_id

    def protect(
        self, saga_id: str, *writes: Slice, sole_writer: bool = True, triggers: bool = False, **more: Any
    ) -> Turn:
        """Enter a protected step. Until it is ended, the harness stands for its tool."""
        work = Protected(self.db.target, writes or [Slice("t")], sole_writer, triggers)
        usual: dict[str, Any] = {"name": "tool", "token": secrets.token_hex(8), "work": work}
        return self.client.enter(saga_id, OutsideStep(**usual | more))

    def end(self, saga_id: str, way: str, on_conflict: str = "stop") -> Result:
        """Undo a running saga in one of the `WAYS`. A failure follows the `on_conflict` that it began with."""
        if way == BY_FAILURE:
            try:
                self.client.run_step(saga_id, self.step("DELETE FROM no_such_table WHERE TRUE", "failing"))
            except RollbackError as error:
                return self.client.settle(saga_id, error.problem)
            raise AssertionError("A step on a missing table passed.")
        self.client.commit(saga_id)
        if way == BY_CALL:
            return self.client.undo(saga_id, on_conflict)
        if not self.db.capabilities.scripts:
            return self._by_command(saga_id)
        clean = all(self.db.run_script(script) for script in self.client.scripts(saga_id).values())
        state = self.client.refresh(saga_id).state
        assert clean or state is not State.ROLLED_BACK, "The script undid the saga, and also showed an error."
        return Result(saga_id, state)

    def undo(
        self, saga_id: str, on_conflict: str = "stop", *, ending: State = State.ROLLED_BACK, **options: Any
    ) -> Result:
        """An undo that must be complete."""
        result = self.client.undo(saga_id, on_conflict, **options)
        assert (result.state, result.error, result.conflicts) == (ending, None, 0)
        return result

    def blocked(self, saga_id: str, code: Code, on_conflict: str = "stop", **options: Any) -> Result:
        """An undo that must change neither a table nor the saga's state."""
        before, state = self.db.snapshot(), self.client.saga(saga_id).state
        result = self.client.undo(saga_id, on_conflict, **options)
        assert self.db.snapshot() == before
        assert (result.state, code_of(result)) == (state, code), result.error
        return result

    def script(self, saga_id: str) -> str:
        [script] = self.client.scripts(saga_id).values()
        return script

    def script_fails(self, saga_id: str) -> Callable[[], None]:
        """Make the script now. The function returned runs it, which must fail. An engine with none must say so."""
        if not self.db.capabilities.scripts:
            with pytest.raises(RollbackError, match=Code.NOT_UNDOABLE):
                self.client.scripts(saga_id)
            return lambda: None
        script = self.script(saga_id)

        def run() -> None:
            assert not self.db.run_script(script)

        return run

    def reapply(self, saga_id: str, on_conflict: str = "stop") -> str:
        result = self.client.reapply(saga_id, on_conflict)
        assert result.state is State.COMMITTED, result.error
        assert result.saga_id is not None
        return result.saga_id

    def round_trip(self, change: str | Backfill, *writes: Slice, **options: Any) -> None:
        """Change, undo, reapply and undo by hand, comparing every table exactly at each turn."""
        before = self.db.snapshot()
        saga_id = self.commit(change, *writes, **options)
        after = self.db.snapshot()
        assert after != before, "The change changed nothing."
        self.undo(saga_id)
        assert self.db.snapshot() == before
        again = self.reapply(saga_id)
        assert self.db.snapshot() == after
        if self.db.capabilities.scripts:
            assert self.db.run_script(self.script(again))
        else:
            assert self._by_command(again).state is State.ROLLED_BACK
        assert self.db.snapshot() == before

    def _by_command(self, saga_id: str) -> Result:
        """What a person does where there is no script: another client, which has only the ledger."""
        return RollbackClient(self.ledger, actor="sam").undo(saga_id, db=self.db.url)
