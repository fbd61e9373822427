"""`list`: sagas, newest first."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from airflow_rollback_provider.cli import records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.catching_up import CatchUp
from airflow_rollback_provider.core.saga import Saga


def execute(call: Call) -> Reply:
    limit = call.args.limit
    found = [records.summary(saga) for saga in islice(_matching(call), limit + 1)]
    shown, more = found[:limit], len(found) > limit
    call.out.table(
        ["Saga", "State", "Begun (UTC)", "Owner", "Tables", "Rows"],
        [
            [
                saga["saga_id"],
                views.state(saga["state"]),
                views.moment(saga["begun_at"])[:-3],
                saga["owner"],
                ", ".join(saga["tables"]),
                saga["rows"],
            ]
            for saga in shown
        ],
        whole=["Saga", "State", "Begun (UTC)"],
    )
    if not shown:
        call.out.line(f"No sagas found in {call.client.ledger.location}")
    if more and not call.args.json:
        call.note(f"There are more than these {limit:,}. Raise --limit to see them.")
    return Reply(statuses.OK, {"sagas": shown, "more": more})


def _matching(call: Call) -> Iterator[Saga]:
    args, catch_up = call.args, CatchUp(call)
    for saga in call.client.sagas():
        if args.owner in {None, saga.spec.owner} and args.domain in {None, saga.spec.domain}:
            saga = catch_up(saga) if saga.state.open else saga
            if not args.state or saga.state in args.state or ("open" in args.state and saga.state.open):
                yield saga
