"""`unhalt`: lifts a halt."""

from __future__ import annotations

from airflow_rollback_provider.cli import statuses, views
from airflow_rollback_provider.cli.call import Call, Reply


def execute(call: Call) -> Reply:
    args, before = call.args, call.client.halts()
    left = call.client.unhalt(args.domain, args.saga, args.reason or "")
    lifted = [halt for halt in before if halt not in left]
    for halt in lifted:
        call.out.say(f"The halt of {halt.scope} is lifted. Nothing that it stopped resumes by itself.")
        call.out.say("In a DAG, clear the failed tasks. For a command, undo its saga and give it again.")
    if not before:
        call.out.say("Nothing is halted.")
    views.listed(call.out, "Still halted", [halt.error.message for halt in left])
    return Reply(statuses.OK, {"lifted": lifted, "halts": left})
