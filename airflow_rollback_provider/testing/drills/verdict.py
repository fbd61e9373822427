"""Judges one run of a drill, and says what is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.drills.orders import Account, Moment
from airflow_rollback_provider.testing.drills.pictures import Picture, differences

__tracebackhide__ = True

_NO_CONNECTION = re.compile(r"Airflow has no connection '([^']+)'|The conn_id `([^`]+)` isn't defined")
_SHOWN = 20


class DrillFailed(AssertionError):
    """A saga was not undone, or the drill could not show that it was."""


class DrillWarning(UserWarning):
    """A step changed nothing that the drill can see, so its undo was not put to the test."""


@dataclass(frozen=True)
class StepDrill:
    """A run that failed after `step`, and was undone.

    :param changed: the step itself changed something that the drill compares.
    :param state: `rolled_back`, or `compensated` if the ledger could not confirm what the drill has seen.
    :param held: the saga was held, and the drill undid it as its owner would.
    :param remains: why it is only `compensated`.
    """

    step: str
    changed: bool
    state: str
    held: bool
    remains: tuple[str, ...]
    ledger: Path
    log: Path


def no_stand_in(conn_id: str, user: str) -> RollbackError:
    return RollbackError(
        Code.NO_CONNECTION,
        f"{user} uses the connection {conn_id!r}, which has no stand-in. A drill never uses your real connections.",
        f"Before the drill, call drill.database({conn_id!r}, seed), or drill.connection({conn_id!r}, ...) if it is "
        "not a database.",
    )


def faults(step: str, account: Account, pictures: Mapping[Moment, Picture]) -> list[str]:
    """The lines of a message. There are none if the saga is undone, by the ledger and by the data."""
    for user, text in [*account.failures.items(), *((f"The undo after {step}", text) for text in account.problems)]:
        if found := _NO_CONNECTION.search(text):
            raise no_stand_in(found[1] or found[2], user)
    if account.failures or not account.reached:
        return _not_reached(step, account)
    left = differences(pictures[Moment.SAGA_BEGINS], pictures[Moment.SAGA_HAS_ENDED])
    undone = account.state in {State.ROLLED_BACK, State.COMPENSATED}
    # A step that only read leaves nothing in the ledger to undo.
    if not left and (undone or account.state == State.REFUSED):
        return []
    listed = [*left[:_SHOWN], *[f"and {len(left) - _SHOWN:,} more"] * (len(left) > _SHOWN)]
    lines = [f"after a failure that follows {step}, {'the data is not as it was:' if left else 'the undo failed.'}"]
    lines += [f"  {text}" for text in listed]
    if account.state == State.ROLLED_BACK:
        lines.append(
            "The saga ended rolled_back all the same. So a confirm function passed a wrong undo, or a task wrote "
            "what it does not declare."
        )
    else:
        lines.append(f"The saga ended {account.state}.")
    return [*lines, *account.problems, *account.remains]


def _not_reached(step: str, account: Account) -> list[str]:
    if account.failures:
        lines = [f"the run failed by itself before the drill could fail it after {step}."]
        lines += [f"  {task_id}: {error}" for task_id, error in account.failures.items()]
    else:
        ending = " or ".join(sorted(account.task_states))
        lines = [f"{step} never finished, so its undo was not tried."]
        lines.append(
            f"Its task ended {ending}. Give params or a seed with which it runs, or leave it out with steps=."
            if ending
            else "The run did not include it. Give a logical_date between its start_date and its end_date."
        )
    lines.append(f"The saga ended {account.state}." if account.state else "The saga did not begin.")
    if account.not_run:
        lines.append(f"These were only marked successful; name any that it needs in run=: {', '.join(account.not_run)}")
    return lines
