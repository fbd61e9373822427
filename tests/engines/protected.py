"""Moves that the tests of protected steps share."""

from __future__ import annotations

from contextlib import suppress

import psycopg

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State


def as_tool(url, *statements):
    """Connects as a program that the task started would: with the tag in the environment, if there is one."""
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def sleeping(db):
    return db.query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()")


class Protecting:
    """A block in which a saga's one protected step is open. Afterwards `plan` is its undo."""

    def __init__(self, trial, *writes, **options):
        self.trial, self.before, self.saga_id = trial, trial.db.snapshot(), trial.begin()
        self.turn = trial.protect(self.saga_id, *writes, **options)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            with suppress(RollbackError):
                self.turn.fail()
            return
        try:
            self.turn.finish()
        except RollbackError as error:
            if error.code is not Code.OUTSIDE_SLICE:
                raise
        self.plan = self.trial.client.saga(self.saga_id).steps["tool"].plan

    def tool(self, *statements):
        as_tool(self.trial.db.url, *statements)

    def settle(self):
        """Ends the saga as a later failure would."""
        return self.trial.client.settle(self.saga_id, RollbackError(Code.TASK_FAILED, "It failed.", "Look.").problem)

    def undo(self, on_conflict="stop"):
        assert self.settle().state is State.HELD
        return self.trial.client.undo(self.saga_id, on_conflict)

    def rolls_back(self):
        assert self.trial.db.snapshot() != self.before
        result = self.settle()
        assert result.state is State.ROLLED_BACK, (result.error, self.plan.objections, self.plan.remains)
        assert self.trial.db.snapshot() == self.before

    def round_trip(self):
        """Undo, reapply and undo by hand."""
        trial, after = self.trial, self.trial.db.snapshot()
        self.rolls_back()
        again = trial.reapply(self.saga_id)
        assert trial.db.snapshot() == after
        assert trial.db.run_script(trial.script(again))
        assert trial.client.refresh(again).state is State.ROLLED_BACK
        assert trial.db.snapshot() == self.before


def captured(trial, *writes, **options):
    return Protecting(trial, *writes, **{"triggers": True, "sole_writer": False} | options)
