"""`reject`: refuses the plan of a command that waits for a person, or sends it back."""

from __future__ import annotations

from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.cli.commands.approve import answer
from airflow_rollback_provider.core.approvals import Choice


def execute(call: Call) -> Reply:
    if call.args.send_back and not call.args.comment:
        raise call.misuse("--send-back needs a --comment that says what to change.")
    return answer(call, Choice.SEND_BACK if call.args.send_back else Choice.REJECT)
