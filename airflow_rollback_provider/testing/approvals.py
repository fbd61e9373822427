"""Answers approvals under `dag.test()`, where no person can."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from airflow_rollback_provider.core.approvals import Answer, Approval, Proposal


@contextmanager
def answering(*answers: str | Answer | None, by: str = "") -> Iterator[list[Proposal]]:
    """Give these answers in order, and the last to every further plan. Yields the plans as they are put.

    An answer is judged by the policy like any other, and one that does not count is followed by silence.

    :param answers: "approve", "reject", "send back", an `Answer`, or `None` to let a turn run out.
    :param by: who answers; by default the first person whose turn it is.
    """
    from airflow_rollback_provider.operators.asking import stand_ins

    left, asked = list(answers), dict[int, Proposal]()
    plans: list[Proposal] = []

    def stand_in(approval: Approval) -> Answer | None:
        is_new = approval.seq not in asked
        if is_new:
            plans.append(asked.setdefault(approval.seq, approval.proposal))
        given = left.pop(0) if left else answers[-1] if answers and is_new else None
        answer = Answer(given) if isinstance(given, str) else given
        return answer and replace(answer, by=answer.by or by or approval.people[0])

    stand_ins.append(stand_in)
    try:
        yield plans
    finally:
        stand_ins.remove(stand_in)
