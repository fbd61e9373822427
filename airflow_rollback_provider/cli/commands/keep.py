"""`keep`: accepts a saga as it stands."""

from __future__ import annotations

from airflow_rollback_provider.cli import records, statuses, views
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.core.saga import State


def execute(call: Call) -> Reply:
    result = call.client.keep(call.saga().id, call.args.reason, db=call.args.db)
    saga = call.saga()
    call.out.say(f"Saga {saga.id} is ", views.state(State.KEPT), ".")
    if not saga.pruned:
        call.out.say(f"It can still be undone until {views.moment(saga.expires_at)} UTC.")
    return Reply(statuses.OK, records.of_result(result))
