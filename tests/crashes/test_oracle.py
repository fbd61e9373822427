"""The matrix can fail: with a safeguard broken in the workers, the promise that rests on it is named."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.backends.duckdb import session
from airflow_rollback_provider.backends.rows import markers
from airflow_rollback_provider.backends.transactional import TransactionalBackend
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outcomes import UndoOutcome
from airflow_rollback_provider.ledger.schema import ENTRIES
from airflow_rollback_provider.service import lifecycle, sweeping
from airflow_rollback_provider.service.steps import StepRunner
from tests.crashes.matrix import RETRY, SETTLE, SWEEP
from tests.crashes.promises import BrokenPromiseError
from tests.crashes.stories import COMMAND, committing
from tests.crashes.worker import Worker
from tests.support.ledgers import raw_sql


def once_it_has_committed(call, after):
    return after and call.what.startswith("COMMIT following step.prepared")


def write_no_marker():
    markers.marker_insert = lambda *_: "SELECT 1"


def record_no_plan():
    StepRunner.record_prepared = lambda *_: None


def restore_a_backup():
    undo = TransactionalBackend.undo

    def and_more(self, request, sealed):
        self.session.execute("DELETE FROM accounts WHERE id > 100")
        return undo(self, request, sealed)

    TransactionalBackend.undo = and_more


def overwrite_conflicts():
    options = lifecycle.UndoOptions
    lifecycle.UndoOptions = lambda _mode, **more: options("overwrite", **more)


def only_claim_to_undo():
    TransactionalBackend.undo = lambda *_: UndoOutcome(applied=True)


def never_settle():
    sweeping.Sweep.settle = lambda *_: None


def rewrite_history():
    settle = Worker.settle

    def and_forge(self):
        settle(self)
        raw_sql(f"sqlite:///{self.place.ledger}", f"UPDATE {ENTRIES.name} SET actor = 'eve' WHERE seq = 1")

    Worker.settle = and_forge


def quote_the_engine():
    session.translate = lambda error: RollbackError(Code.STATEMENT_FAILED, str(error), "Mend it.")


@pytest.mark.parametrize(
    ("sabotage", "recovery", "promise"),
    [
        (write_no_marker, RETRY, "twice_is_once"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (write_no_marker, SETTLE, "rolled_back_means_re_read"),
                (record_no_plan, SETTLE, "no_change_without_its_undo"),
                (restore_a_backup, SETTLE, "only_our_own_writes_are_undone"),
                (overwrite_conflicts, SETTLE, "a_conflict_goes_to_a_person"),
                (only_claim_to_undo, SETTLE, "rolled_back_means_re_read"),
                (never_settle, SWEEP, "every_saga_ends"),
                (rewrite_history, SETTLE, "everything_leaves_a_receipt"),
            ]
        ),
    ],
)
def test_a_broken_safeguard_is_noticed(matrix, sabotage, recovery, promise):
    broken = matrix(committing("accounts"), "duckdb", sabotage=sabotage, depth="")
    with pytest.raises(BrokenPromiseError, match=f"(?m)^{promise}: "):
        broken.explore("accounts", [recovery], at=once_it_has_committed, contested=True)


@pytest.mark.slow
def test_a_leaked_value_is_noticed(matrix):
    broken = matrix(COMMAND, "duckdb", sabotage=quote_the_engine, depth="")
    with pytest.raises(BrokenPromiseError, match="data_stays_where_it_lives: a row's value is in the ledger"):
        broken.explore(*COMMAND.tasks, [SWEEP])


def test_the_same_kill_breaks_nothing_with_the_safeguards_in_place(matrix):
    sound = matrix(committing("accounts"), "duckdb", depth="")
    (left,) = sound.explore("accounts", [RETRY, SETTLE], at=once_it_has_committed, contested=True)
    assert left.saga.in_doubt
