"""Who is told, how often, and in what form."""

from __future__ import annotations

import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from airflow_rollback_provider import RollbackClient, SqlCheck
from airflow_rollback_provider.notifications.channels import deliver
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.escalation_delivery import Outbox, Route

TEXT = "BAD DATA IS LIVE. <i>{{ 7 * 7 }}</i>"
MESSAGE = Escalation("s1", "dana", "held", "Held <now>", TEXT, {"undo-s1.sql": "SELECT 'é';"})
PAGER = Route("pager")
PAGES: list[Escalation] = []


def page(context):
    PAGES.append(context["escalation"])


@pytest.fixture
def held(warehouse) -> str:
    change = "UPDATE raw.orders SET amount = NULL WHERE id = 1 /* password='hunter2' */"
    check = SqlCheck("SELECT * FROM raw.orders WHERE amount IS NULL AND status <> 'password=hunter2'")
    result = RollbackClient(actor="dana").run(warehouse.url, change, checks=[check])
    assert result.state == "held"
    return result.saga_id


def test_a_server_that_refuses_at_first_is_tried_again_at_once(held, mailbox):
    mailbox.refusals = 2
    assert [delivery.delivered for delivery in RollbackClient().escalate(held)] == [True]
    assert RollbackClient().escalate(held) == []
    [mail] = mailbox.mails
    assert "hunter2" not in mail.html + "".join(mail.files.values())


def test_racing_senders_tell_the_owner_once(held):
    client, sent = RollbackClient(), []
    saga, escalation = client.saga(held), client.escalation(held)
    outbox = Outbox(client.journal, lambda _: escalation, lambda route, _: sent.append(route))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: outbox.deliver(saga, [PAGER]), range(4)))
    assert sent == [PAGER]


def test_a_sender_that_died_is_replaced_after_its_lease(held):
    client, sent = RollbackClient(), []

    def die(*_):
        raise SystemExit

    def sweep(minutes_later: int) -> list[bool]:
        now = datetime.now(UTC) + timedelta(minutes=minutes_later)
        outbox = Outbox(client.journal, client.escalation, lambda route, _: sent.append(route), lambda: now)
        return [delivery.delivered for saga in outbox.undelivered() for delivery in outbox.deliver(saga, [])]

    with pytest.raises(SystemExit):
        Outbox(client.journal, client.escalation, die).deliver(client.saga(held), [PAGER])
    assert (sweep(1), sweep(11), sweep(30), sent) == ([False], [True], [], [PAGER])


def test_an_escalation_with_no_route_waits_for_one(held, monkeypatch):
    assert [delivery.problem.code for delivery in RollbackClient().escalate(held)] == ["RB506"]
    monkeypatch.setattr("builtins.rollback_test_pager", page, raising=False)
    monkeypatch.setenv("AIRFLOW__ROLLBACK__NOTIFY", "builtins.rollback_test_pager")
    assert [delivery.delivered for delivery in RollbackClient().retry_escalations()] == [True]
    assert PAGES.pop().saga_id == held


def test_what_a_person_has_dealt_with_is_not_sent_late(held, mailbox):
    mailbox.refusals = math.inf
    assert "(451)" in RollbackClient().escalate(held)[0].problem.message
    mailbox.refusals = 0
    RollbackClient().undo(held)
    assert (RollbackClient().retry_escalations(), mailbox.mails) == ([], [])


def test_runs_stop_retrying_a_dead_route_but_sweep_does_not(held, mailbox):
    mailbox.refusals = math.inf
    client = RollbackClient()
    client.escalate(held)
    assert [len(client.retry_in_passing("another")) for _ in range(6)] == [1, 1, 1, 1, 0, 0]
    mailbox.refusals = 0
    assert [delivery.delivered for delivery in client.retry_escalations()] == [True]


def test_with_the_target_out_of_reach_the_message_says_how_to_get_the_sql(held, warehouse, tmp_path):
    (tmp_path / "shop.duckdb").rename(tmp_path / "moved.duckdb")
    escalation = RollbackClient().escalation(held)
    assert escalation.attachments == {}
    assert f"airflow-rollback show {held} --sql" in escalation.text


def test_any_notifier_gets_the_message_in_its_own_fields_unrendered():
    from airflow.sdk import BaseNotifier

    class Pager(BaseNotifier):
        template_fields = ("title", "message", "team")
        title, message, team = None, "Run {{ ti.run_id }}", "{{ escalation.owner }}"

        def notify(self, context):
            seen.append((self.title, self.message, self.team))

    seen, pager = [], Pager()
    deliver(pager, MESSAGE, {"ti": {"run_id": "r1"}})
    deliver(pager, MESSAGE, {})
    assert seen == [("Held <now>", f"Run r1\n\n{TEXT}", "dana"), ("Held <now>", TEXT, "dana")]


def test_a_mail_template_that_places_the_message_gets_it_escaped_and_once(mailbox):
    from airflow.providers.smtp.notifications.smtp import SmtpNotifier

    template = "<h1>{{ escalation.subject }}</h1>{{ escalation.text }}<p>Bye</p>"
    deliver(SmtpNotifier(to="a@example.com", subject="[data]\n", html_content=template), MESSAGE, {})
    [mail] = mailbox.mails
    assert (mail.subject, mail.text, mail.files) == ("[data]: Held <now>", f"Held <now>{TEXT}Bye", MESSAGE.attachments)


def test_a_slack_bot_shows_the_message_beside_blocks_and_attaches_the_sql(slack, monkeypatch):
    from airflow.providers.slack.notifications.slack import SlackNotifier

    monkeypatch.setenv("AIRFLOW_CONN_SLACK_API_DEFAULT", json.dumps({"conn_type": "slack", "password": "xoxb-test"}))
    deliver(SlackNotifier(channel="C0123456789", blocks=[{"type": "divider"}], base_url=f"{slack.url}/"), MESSAGE, {})
    [message] = slack.messages
    assert json.loads(message["blocks"])[1]["text"] == {"type": "plain_text", "text": TEXT, "emoji": False}
    assert slack.uploads == ["SELECT 'é';"]
