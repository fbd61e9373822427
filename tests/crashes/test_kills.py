"""SIGKILL at each call of a task, and then at each of its recovery."""

from __future__ import annotations

import pytest

from tests.crashes.matrix import RETRY, SETTLE, SWEEP, ledger_and_writes, writes
from tests.crashes.stories import COMMAND, ENGINES, THREE, committing, failing, reapplied, spread, undone

pytestmark = pytest.mark.slow
each_engine = pytest.mark.parametrize("engine", ENGINES)


def calls_of(task, engine):
    """The reads of the ledger are the same on both engines, so one of them takes the kills at those."""
    return ledger_and_writes if (engine == "duckdb") == (task in ("accounts", "visits", "fail")) else writes


def test_the_beginning_of_three_steps(matrix):
    matrix(committing(*THREE), "postgres").explore("begin", [RETRY, SWEEP], at=ledger_and_writes)


@each_engine
def test_the_first_of_three_steps(matrix, engine):
    matrix(committing(*THREE), engine).explore(
        THREE[0], [RETRY, SETTLE, SWEEP], at=calls_of(THREE[0], engine), again=[RETRY, SWEEP], contested=True
    )


@each_engine
@pytest.mark.parametrize("task", [*THREE[1:], "commit"])
def test_the_rest_of_three_steps(matrix, engine, task):
    abandon = SWEEP if task == THREE[1] else SETTLE
    matrix(committing(*THREE), engine).explore(
        task,
        [RETRY, abandon],
        at=calls_of(task, engine),
        again=[abandon],
        until="saga.stopped",
        contested=(engine, task) in [("duckdb", "orders"), ("postgres", "visits")],
    )


@each_engine
@pytest.mark.parametrize("task", ["fail", "settle"])
def test_three_steps_that_fail(matrix, engine, task):
    matrix(failing(*THREE), engine).explore(task, [SETTLE], at=calls_of(task, engine))


@each_engine
def test_an_undo_and_the_recovery_of_that(matrix, engine):
    matrix(failing(THREE[0]), engine).explore("settle", [SWEEP], again=[SWEEP], contested=True)


@pytest.mark.parametrize(("engine", "task"), spread("undo", "reapply", first=1))
def test_what_a_person_asks_for(matrix, engine, task):
    if task == "undo":
        matrix(undone("accounts", "visits"), engine).explore(task, [RETRY, SWEEP])
    else:
        matrix(reapplied("accounts"), engine).explore(task, [RETRY])


@pytest.mark.parametrize(("engine", "task"), spread(*COMMAND.tasks, first=1))
def test_a_command_whose_step_fails(matrix, engine, task):
    matrix(COMMAND, engine).explore(task, [SWEEP])


KINDS = {"migration": "people", "window": "stock", "batches": "events", "python": "quota", "irreversible": "mail"}
ON_POSTGRES = [("postgres", "triggers")]
STEPS = {**KINDS, "triggers": "shelves"}


@pytest.mark.parametrize(("engine", "kind"), spread(*KINDS, first=1) + ON_POSTGRES)
def test_a_step_of_another_kind(matrix, engine, kind):
    matrix(committing(STEPS[kind]), engine).explore(STEPS[kind], [RETRY, SETTLE])


@pytest.mark.parametrize(("engine", "kind"), spread(*list(KINDS)[:-1]))
def test_the_undo_of_another_kind(matrix, engine, kind):
    matrix(failing(STEPS[kind]), engine).explore("settle", [SETTLE])
