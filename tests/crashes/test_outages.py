"""The worker lives, and is left in doubt: a commit or its reply is lost, Postgres restarts, or it wakes too late."""

from __future__ import annotations

import pytest

from tests.crashes.calls import Harm
from tests.crashes.matrix import RETRY, SETTLE, commits
from tests.crashes.stories import ENGINES, committing, failing

pytestmark = pytest.mark.slow

STEP_AND_UNDO = pytest.mark.parametrize("task", ["accounts", "settle"])


def explore(matrix, task, engine, ledger, harm, at=commits):
    story, recoveries = (failing, [SETTLE]) if task == "settle" else (committing, [RETRY, SETTLE])
    return matrix(story("accounts"), engine, ledger).explore(task, recoveries, harm, at)


@STEP_AND_UNDO
@pytest.mark.parametrize(("engine", "ledger"), [("duckdb", "sqlite"), ("postgres", "postgres")])
def test_a_commit_of_unknown_outcome(matrix, engine, ledger, task):
    left = explore(matrix, task, engine, ledger, Harm.CUT)
    assert len({sight.effect(sight.parts[0]) for sight in left}) == 2


@STEP_AND_UNDO
@pytest.mark.parametrize("ledger", ["sqlite", "postgres"])
def test_a_restart_at_each_commit(matrix, ledger, task):
    def at(call, after):
        return call.commits and (call.to == "target" or (ledger == "postgres" and after))

    explore(matrix, task, "postgres", ledger, Harm.RESTART, at)


@pytest.mark.parametrize("step", ["stock", "mail"])
def test_a_restart_of_the_ledger_does_not_hand_a_live_step_to_the_sweep(matrix, step):
    """The sweep runs as soon as the server is back, while the worker is in the middle of its work."""

    def at(call, after):
        return call.to == "outside" and after and "IN" not in call.what

    (left,) = matrix(committing(step), "postgres", "postgres").explore(step, [RETRY], Harm.RESTART, at)
    assert left.saga.active


@pytest.mark.parametrize("engine", ENGINES)
def test_a_worker_that_wakes_after_its_saga_was_settled(matrix, engine):
    """Not while it holds the ledger's lock or the mutex of the slices, for which a recovery simply waits."""

    def at(call, after):
        return call.what.startswith("append") or "following step.prepared" in call.what

    left = matrix(committing("accounts"), engine).explore("accounts", [SETTLE], Harm.FREEZE, at)
    assert not any(sight.saga.active for sight in left)
