"""Puts an escalation into a notifier, in the form that its channel needs.

The notifier's own templates are rendered first, so the escalation never passes through Jinja as a template.
"""

from __future__ import annotations

import copy
import html
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow_rollback_provider.service.escalation import Escalation

log = logging.getLogger(__name__)

SMTP = "airflow.providers.smtp.notifications.smtp.SmtpNotifier"
SLACK_WEBHOOK = "airflow.providers.slack.notifications.slack_webhook.SlackWebhookNotifier"
SLACK = "airflow.providers.slack.notifications.slack.SlackNotifier"

_BODIES = ("html_content", "text", "message", "body", "message_body", "content", "description")
_SUBJECTS = ("subject", "title", "summary")
_SLACK_BLOCK = 2900
_SLACK_PLACEHOLDER = "This is a default message"


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def rendered(notifier: Any, context: Mapping[str, Any]) -> Any:
    """A copy, since a notifier may serve many sagas. Wording that cannot be rendered is left out."""
    ready = copy.copy(notifier)
    vars(ready).pop("hook", None)
    values = {**context, **{name: getattr(notifier, name) for name in notifier.template_fields}}
    environment = ready.get_template_env(dag=context.get("dag"))
    for name in notifier.template_fields:
        try:
            setattr(ready, name, ready.render_template(getattr(notifier, name), values, environment))
        except Exception as error:
            if name not in (*_BODIES, *_SUBJECTS, "blocks"):
                raise
            log.warning("The %s of %s is left out: %s", name, type(notifier).__name__, error)
            setattr(ready, name, None)
    return ready


def deliver(notifier: Any, escalation: Escalation, context: Mapping[str, Any]) -> None:
    from airflow.sdk import BaseNotifier

    context = {**context, "escalation": escalation}
    if not isinstance(notifier, BaseNotifier):
        notifier(context)
        return
    ready = rendered(notifier, context)
    kinds = {class_path(kind) for kind in type(notifier).__mro__}
    if SMTP in kinds:
        _mail(ready, escalation, context)
    elif kinds & {SLACK, SLACK_WEBHOOK}:
        _slack(ready, escalation, context, can_attach=SLACK in kinds)
    else:
        _any(ready, escalation, context)


def _after(own: object, ours: str, separator: str) -> str:
    """The notifier's own wording comes first, unless it has placed the escalation itself."""
    return f"{own}{separator}{ours}" if own and ours not in str(own) else str(own or ours)


def _as_html(own: object, escalation: Escalation) -> str:
    block = f'<pre style="white-space: pre-wrap">{html.escape(escalation.text, quote=False)}</pre>'
    return _with_block(str(own or ""), escalation, block)


def _with_block(own: str, escalation: Escalation, block: str) -> str:
    """A template may have placed the escalation's text or subject, which are not escaped yet."""
    parts = own.split(escalation.text)
    subject = html.escape(escalation.subject, quote=False)
    return _after(block.join(part.replace(escalation.subject, subject) for part in parts), block, "\n")


def _mail(notifier: Any, escalation: Escalation, context: Mapping[str, Any]) -> None:
    notifier.subject = " ".join(_after(notifier.subject, escalation.subject, ": ").split())
    notifier.html_content = _as_html(notifier.html_content, escalation)
    with tempfile.TemporaryDirectory(prefix="rollback-") as folder:
        for name, script in escalation.attachments.items():
            Path(folder, name).write_bytes(script.encode())
        notifier.files = [*(notifier.files or ()), *(str(Path(folder, name)) for name in escalation.attachments)]
        notifier.notify(context)


def _slack(notifier: Any, escalation: Escalation, context: Mapping[str, Any], *, can_attach: bool) -> None:
    # Slack has no escape for a backtick, so a zero-width space keeps three of them from ending the block.
    block = "```\n" + html.escape(escalation.text, quote=False).replace("``", "`\u200b`\u200b") + "\n```"
    own = "" if notifier.text == _SLACK_PLACEHOLDER else str(notifier.text or "")
    notifier.text = _with_block(own, escalation, block)
    if notifier.blocks:  # with blocks, Slack shows no text
        parts = [escalation.text[at : at + _SLACK_BLOCK] for at in range(0, len(escalation.text), _SLACK_BLOCK)]
        ours = [{"type": "section", "text": {"type": "plain_text", "text": part, "emoji": False}} for part in parts]
        notifier.blocks = [*notifier.blocks, *ours]
    notifier.notify(context)
    for name, script in escalation.attachments.items() if can_attach else ():
        try:
            notifier.hook.send_file_v1_to_v2(channels=notifier.channel, content=script, filename=name)
        except Exception as error:
            log.warning("%s was not attached in Slack (the bot needs files:write): %s", name, error)


def _any(notifier: Any, escalation: Escalation, context: Mapping[str, Any]) -> None:
    for name in _SUBJECTS:
        if name in notifier.template_fields:
            setattr(notifier, name, _after(getattr(notifier, name), escalation.subject, ": "))
    for name in _BODIES:
        if name in notifier.template_fields and isinstance(own := getattr(notifier, name), str | None):
            body = _as_html(own, escalation) if name == "html_content" else _after(own, escalation.text, "\n\n")
            setattr(notifier, name, body)
            break
    notifier.notify(context)
