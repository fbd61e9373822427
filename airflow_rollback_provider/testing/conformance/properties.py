"""Random changes and random writes by others, then an undo. A test's id holds the seed that replays it."""

from __future__ import annotations

import random
from typing import ClassVar

import pytest

from airflow_rollback_provider.core.changes import Slice, SqlChange
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance import model
from airflow_rollback_provider.testing.conformance.base import (
    Cases,
)
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import BY_CALL, BY_HAND, WAYS, Trial

COLUMNS = ("a", "b", "c")


def _value(rng: random.Random) -> str:
    """Few values, so that writers often put back the old one or hit the same one."""
    return rng.choice(["0", "1", "2", "NULL"])


def _row(rng: random.Random, key: int) -> str:
    return f"({key}, {', '.join(_value(rng) for _ in COLUMNS)})"


def _keyed_write(rng: random.Random, breadth: int) -> str:
    low = rng.randrange(12)
    keys = range(low, low + rng.randint(1, breadth))
    where = f"id BETWEEN {keys[0]} AND {keys[-1]}"
    column, other = rng.sample(COLUMNS, 2)
    return rng.choice(
        [
            f"UPDATE p SET {column} = {_value(rng)} WHERE {where}",
            f"UPDATE p SET {column} = {other}, {other} = {column} WHERE {where}",
            f"UPDATE p SET {column} = {_value(rng)} WHERE {where} AND {column} = {rng.randrange(3)}",
            f"DELETE FROM p WHERE {where}",
            f"DELETE FROM p WHERE {where}; INSERT INTO p VALUES {', '.join(_row(rng, key) for key in keys)}",
        ]
    )


def _own_write(rng: random.Random, table: str, writer: int) -> str:
    """Touches only the rows whose `id` is the writer's, which repeat freely."""
    column, other = rng.sample(COLUMNS, 2)
    where = f"id = {writer} AND {other} IS NOT DISTINCT FROM {_value(rng)}"
    return rng.choice(
        [
            f"INSERT INTO {table} VALUES {', '.join([_row(rng, writer)] * rng.randint(1, 3))}",
            f"INSERT INTO {table} SELECT * FROM {table} WHERE {where}",
            f"UPDATE {table} SET {column} = {_value(rng)} WHERE {where}",
            f"UPDATE {table} SET {other} = {other} + 1 WHERE {where}",
            f"DELETE FROM {table} WHERE {where}",
        ]
    )


def _read(db: Harness) -> model.Table:
    return {row[0]: row[1:] for row in db.rows("p")}


class PropertyCases(Cases):
    seeds: ClassVar[range] = range(12)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "seed" in metafunc.fixturenames:
            metafunc.parametrize("seed", self.seeds)

    def test_a_keyed_undo_agrees_with_the_model(self, trial: Trial, db: Harness, seed: int) -> None:
        rng = random.Random(seed)
        mode = ("stop", "skip", "overwrite", BY_HAND)[seed % 4]
        db.execute(
            "CREATE TABLE p (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER, c INTEGER)",
            f"INSERT INTO p VALUES {', '.join(_row(rng, key) for key in rng.sample(range(12), 8))}",
        )
        saga_id, steps = trial.begin(), []
        for number in range(rng.randint(1, 3)):
            before = _read(db)
            change = SqlChange([_keyed_write(rng, 5) for _ in range(rng.randint(1, 3))], [Slice("p")])
            trial.client.run_step(saga_id, trial.step(change, f"step{number}"))
            steps.append((before, _read(db)))
            db.execute(*(_keyed_write(rng, 2) for _ in range(rng.randint(0, 3))))
        now = _read(db)

        expected = model.undo(steps, now, "stop" if mode == BY_HAND else mode)
        result = trial.end(saga_id, BY_HAND) if mode == BY_HAND else trial.end(saga_id, BY_CALL, mode)
        assert _read(db) == expected.table
        if any(before != after for before, after in steps):
            assert (result.state is State.ROLLED_BACK) == (not (expected.conflicts or expected.missing))

        assert trial.client.undo(saga_id, "overwrite").undone
        assert _read(db) == model.undo(steps, now, "overwrite").table

    def test_a_keyless_undo_leaves_what_only_the_others_would_have_made(
        self, trial: Trial, db: Harness, seed: int
    ) -> None:
        rng = random.Random(seed)
        db.execute(
            "CREATE TABLE p (id INTEGER, a INTEGER, b INTEGER, c INTEGER)",
            f"INSERT INTO p VALUES {', '.join(_row(rng, number % 2) for number in range(30))}",
            "CREATE TABLE twin AS SELECT * FROM p",
        )
        saga_id = trial.begin(f"INSERT INTO p VALUES {_row(rng, 0)}")
        for number in range(rng.randint(1, 2)):
            ours = SqlChange(
                [_own_write(rng, "p", 0) for _ in range(rng.randint(1, 3))], rng.choice([[], [Slice("p")]])
            )
            trial.client.run_step(saga_id, trial.step(ours, f"more{number}"))
            theirs = [_own_write(rng, "{table}", 1) for _ in range(rng.randint(1, 3))]
            db.execute(*(sql.format(table=table) for sql in theirs for table in ("p", "twin")))

        result = trial.end(saga_id, WAYS[seed % 3], rng.choice(["stop", "skip", "overwrite"]))
        assert db.rows("p") == db.rows("twin")
        assert result.state is State.ROLLED_BACK
