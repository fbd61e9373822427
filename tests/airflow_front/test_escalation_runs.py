"""Escalations from real DAG runs, to a real SMTP server and webhook."""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_rollback_provider import EscalateWithUndo, RollbackClient
from tests.airflow_front.inboxes import WEBHOOK_TOKEN
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL, SPOILED, both_engines

NOTIFIERS = """
    from airflow.providers.smtp.notifications.smtp import SmtpNotifier
    mail = SmtpNotifier(to="{{ params.who }}@example.com")
    chat = SlackWebhookNotifier(slack_webhook_conn_id="slack_default", text="<@U1> {{ dag.dag_id }}")
"""
WHO = "params={'who': 'oncall'}"
HOSTILE = "<b>&{{ 7 * 7 }}<!channel>```"


def shell(command: str, without: str = "") -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name != without}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    return subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)


def receipts(saga) -> list[str]:
    return [event.action.partition(".")[2] for event in saga.events if event.action.startswith("escalation.")]


@both_engines
def test_the_attached_sql_undoes_a_held_saga_and_keeps_other_writers_rows(dags, warehouse, mailbox, slack, request):
    body = f"""
    with SagaTaskGroup("s", owner="dana", notify=[mail, chat], retention_days=9) as saga:
        reload(checks=[SqlCheck(NO_NULLS.sql, name="{{}}".format({HOSTILE!r}))])
    saga >> EmptyOperator(task_id="publish")
    """
    run = run_dag(dags.write(NOTIFIERS + body, f"{WHO}, on_failure_callback=EscalateWithUndo()"), BAD_DAY)
    [mail], [message] = mailbox.mails, slack.messages
    assert (run.state, mail.to, warehouse.amounts()) == ("failed", ["oncall@example.com"], SPOILED)
    assert receipts(run.saga) == ["raised", "delivered", "delivered"]

    live, table, blocked, expiry = mail.text.splitlines()[:4]
    assert live.startswith("BAD DATA IS LIVE.") and mail.subject.startswith("BAD DATA IS LIVE")
    assert re.fullmatch(rf"Table: raw.orders, where .*{BAD_DAY}.*: rows: 1 inserted, 1 updated, 1 deleted", table)
    assert blocked == "Blocked: publish"
    assert (run.saga.expires_at - run.saga.changed_at).days == 9
    assert f"{run.saga.expires_at:%Y-%m-%d}" in expiry
    assert f"{HOSTILE}: expected no rows; observed 2 rows" in mail.text
    assert "undo of s.reload: skipped, because the saga is held" in mail.text
    assert "<b>" not in mail.html
    assert message["text"].startswith(f"<@U1> {run.dag.dag_id}\n```\nBAD DATA IS LIVE.")
    assert "&lt;b&gt;&amp;{{ 7 * 7 }}&lt;!channel&gt;" in message["text"]
    assert message["text"].count("```") == 2
    assert f"airflow-rollback show {run.saga.id} --sql" in message["text"]

    warehouse.run(f"INSERT INTO raw.orders VALUES (99, '{BAD_DAY}', 'paid', 990)")
    script = mail.files[f"undo-{run.saga.id}.sql"]
    if warehouse.is_postgres:
        psql = request.getfixturevalue("postgres_server").bindir / "psql"
        subprocess.run([psql, "-X", "-v", "ON_ERROR_STOP=1", warehouse.url], input=script, text=True, check=True)
        assert warehouse.url.split(":")[2].split("@")[0] not in mail.html + script + repr(run.saga.events)
    else:
        warehouse.run(script)
    assert warehouse.amounts() == ORIGINAL | {99: 990}
    assert RollbackClient().refresh(run.saga.id).state == "rolled_back"


def test_the_command_works_as_pasted_in_a_shell_that_knows_no_ledger(dags, warehouse, mailbox):
    run = run_dag(dags.write('with SagaTaskGroup("s", owner="dana"): reload(checks=[NO_NULLS])'), BAD_DAY)
    [command] = re.findall("airflow-rollback undo .*", mailbox.mails[0].text)
    done = shell(command + " --json", without="AIRFLOW__ROLLBACK__LEDGER_URL")
    assert (done.returncode, json.loads(done.stdout)["state"]) == (0, "rolled_back"), done.stderr
    assert (run.saga.state, warehouse.amounts()) == ("rolled_back", ORIGINAL)


def test_another_process_delivers_what_was_kept(dags, warehouse, mailbox, slack, tmp_path, ledger_path):
    pages = tmp_path / "pager" / "pages.txt"
    body = f"""
    def page(context, token="pager-token-value"):
        import pathlib
        if not pathlib.Path({str(pages.parent)!r}).exists():
            raise RuntimeError("refused " + token)
        with open({str(pages)!r}, "a") as file:
            print(context["escalation"].subject, file=file)

    with SagaTaskGroup("s", owner="dana", notify=[mail, chat, page]):
        reload(checks=[NO_NULLS])
    """
    mailbox.refusals, slack.refusing = math.inf, True
    run = run_dag(dags.write(NOTIFIERS + body, WHO), BAD_DAY)
    assert receipts(run.saga) == ["raised", "failed", "failed", "failed"]
    problems = [finding.problem for finding in RollbackClient().findings() if finding.problem]
    assert [problem.code for problem in problems] == ["RB505"], problems

    mailbox.refusals, slack.refusing = 0, False
    pages.parent.mkdir()
    done = shell("airflow-rollback sweep --json", without="AIRFLOW__ROLLBACK__NOTIFY_EMAIL")
    assert done.returncode == 0 and json.loads(done.stdout)["delivered"] == 3, done.stdout + done.stderr
    assert RollbackClient().retry_escalations() == []
    [mail] = mailbox.mails
    assert (mail.to, len(mail.files), len(slack.messages)) == (["oncall@example.com"], 1, 1)
    assert pages.read_text() == mail.subject + "\n"
    stored = b"".join(path.read_bytes() for path in ledger_path.parent.iterdir())
    assert b"escalation.failed" in stored
    assert WEBHOOK_TOKEN.encode() not in stored and b"pager-token-value" not in stored


def test_a_later_run_of_another_saga_delivers_what_was_kept(dags, warehouse, mailbox):
    mailbox.refusals = math.inf
    held = run_dag(dags.write('with SagaTaskGroup("s", owner="dana"): reload(checks=[NO_NULLS])'), BAD_DAY)
    assert mailbox.mails == []
    mailbox.refusals = 0
    assert run_dag(dags.write('with SagaTaskGroup("t", owner="sam"): add("a", 1)')).state == "success"
    [mail] = mailbox.mails
    assert mail.to == ["dana@example.com"] and held.saga.id in mail.subject


def test_with_no_route_begin_warns_and_doctor_fails(dags, warehouse, capfd):
    run = run_dag(dags.write('with SagaTaskGroup("s", owner="dana"): add("a", 1)'))
    assert run.state == "success"
    assert "If this saga fails, dana may not be told. [RB506]" in "".join(capfd.readouterr())
    [fault] = [finding for finding in RollbackClient().findings() if finding.problem]
    assert (fault.subject, fault.problem.code) == (f"route of {run.dag.dag_id}/s", "RB506")


def test_the_dags_callback_settles_a_saga_whose_teardowns_never_ran(dags, warehouse, slack):
    body = """
    with SagaTaskGroup("s", owner="dana") as saga:
        add("a", 1) >> saga.read_only(task(lambda: 1 / 0, task_id="dies")())
    """
    result = dags.write(body, "on_failure_callback=EscalateWithUndo(SlackWebhookNotifier(text=''))").test(
        mark_success_pattern=r"s\.(undo_a|settle)"
    )
    [saga], [message] = RollbackClient().sagas(), slack.messages
    assert (result.state, saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    assert "No bad data is live." in message["text"]


@pytest.mark.usefixtures("warehouse")
def test_the_owner_is_told_even_when_the_ledger_is_lost(dags, mailbox, ledger_path):
    dag = dags.write('with SagaTaskGroup("s", owner="dana"): add("a", 1)')
    ledger_path.parent.mkdir()
    ledger_path.write_text("not a database" * 100)
    EscalateWithUndo()({"dag": dag, "run_id": "r1", "reason": "task_failure"})
    [mail] = mailbox.mails
    assert mail.subject == f"BAD DATA MAY BE LIVE: {dag.dag_id}/r1/s could not be settled"
