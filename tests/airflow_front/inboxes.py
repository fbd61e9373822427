"""An SMTP server and a Slack on loopback, which keep what they are sent and can be made to refuse it."""

from __future__ import annotations

import email
import email.policy
import html
import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from aiosmtpd.controller import Controller

from tests.support import free_port

HOST = "127.0.0.1"
WEBHOOK_TOKEN = "T000/B000/webhook-token-value"


@dataclass(frozen=True)
class Mail:
    to: list[str]
    subject: str
    html: str
    files: dict[str, str]

    @property
    def text(self) -> str:
        return html.unescape(re.sub("<[^>]+>", "", self.html))


@dataclass
class Mailbox:
    port: int = field(default_factory=free_port)
    refusals: float = 0
    mails: list[Mail] = field(default_factory=list)

    @property
    def connection(self) -> str:
        extra = {"disable_ssl": True, "disable_tls": True, "from_email": "airflow@example.com", "retry_limit": 1}
        return json.dumps({"conn_type": "smtp", "host": HOST, "port": self.port, "extra": extra})

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:
        if self.refusals > 0:
            self.refusals -= 1
            return "451 Try later"
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        files = {part.get_filename(): part.get_content().decode() for part in message.iter_attachments()}
        self.mails.append(Mail(envelope.rcpt_tos, message["Subject"], message.get_body().get_content(), files))
        return "250 OK"


@contextmanager
def running_mailbox() -> Iterator[Mailbox]:
    mailbox = Mailbox()
    controller = Controller(mailbox, hostname=HOST, port=mailbox.port, server_hostname="localhost")
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()


@dataclass
class Slack:
    url: str = ""
    refusing: bool = False
    messages: list[dict[str, Any]] = field(default_factory=list)
    uploads: list[str] = field(default_factory=list)

    @property
    def connection(self) -> str:
        return json.dumps({"conn_type": "slackwebhook", "password": f"{self.url}/{WEBHOOK_TOKEN}"})

    def answer(self, path: str, body: bytes) -> dict[str, Any]:
        if path.endswith((WEBHOOK_TOKEN, "chat.postMessage")):
            self.messages.append(json.loads(body))
        elif path == "/upload":
            self.uploads.append(body.decode())
        return {"ok": True, "upload_url": f"{self.url}/upload", "file_id": "F1", "files": [{"id": "F1"}]}


@contextmanager
def running_slack() -> Iterator[Slack]:
    slack = Slack()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = json.dumps({"ok": False, "path": self.path} if slack.refusing else slack.answer(self.path, body))
            self.send_response(500 if slack.refusing else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        slack.url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield slack
        server.shutdown()
