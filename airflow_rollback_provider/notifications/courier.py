"""Turns notifiers into routes that the ledger can keep, and routes back into notifiers."""

from __future__ import annotations

import logging
import pkgutil
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.policy import NO_POLICY, Person
from airflow_rollback_provider.hooks import find_connection, reading_connections
from airflow_rollback_provider.hooks.dag_files import load_dag
from airflow_rollback_provider.notifications.channels import SLACK_WEBHOOK, SMTP, class_path, deliver, rendered
from airflow_rollback_provider.service.dispatch import Route
from airflow_rollback_provider.service.escalation import Escalation
from airflow_rollback_provider.service.policies import PolicyFile
from airflow_rollback_provider.settings import Settings, inbox_url

if TYPE_CHECKING:
    from airflow_rollback_provider.task_group import SagaTaskGroup

log = logging.getLogger(__name__)

_MAILBOX = re.compile(r"[\w.+'-]+")
_ADDRESS = re.compile(_MAILBOX.pattern + r"@[\w.-]+")


class Courier:
    """E-mail and Slack webhook routes are rebuilt from their address; any other, from the DAG file that names it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._at_hand: list[tuple[Route, Any, Mapping[str, Any]]] = []

    @property
    def inbox_url(self) -> str:
        return inbox_url()

    def default_routes(self, owner: str) -> list[Route]:
        settings, person = self._settings, self._person(owner)
        routes = [_email(settings.notify_smtp_conn_id, to=list(person.email))] if person.email else []
        if routes := routes + [_slack(conn_id) for conn_id in filter(None, [person.slack_webhook_conn_id])]:
            return routes
        if to := _addresses(settings.notify_email):
            to = [owner if "@" in owner and "{owner}" in each else each.replace("{owner}", owner) for each in to]
            routes.append(_email(settings.notify_smtp_conn_id, to=to))
        if settings.notify_slack_webhook_conn_id:
            routes.append(_slack(settings.notify_slack_webhook_conn_id))
        if settings.notify:
            routes.append(Route(settings.notify, {"kind": "configured"}))
        return routes

    def copy_routes(self, user: str | None, owner: str, routes: Sequence[Route]) -> list[Route]:
        """An e-mail to whoever triggered a saga, through the server that the owner's goes through."""
        settings = self._settings
        mails = [route.address for route in routes if route.address.get("kind") == "email"]
        if not user or user == owner:
            return []
        listed = self._person(user).email
        if not (listed or mails or settings.notify_email or settings.notify_user_email):
            return []
        reached = {each.lower() for mail in mails for name in ("to", "cc", "bcc") for each in mail.get(name, ())}
        to = listed[0] if listed else self._address_of(user)
        if not to or to.lower() in reached:
            return []
        server = mails[0] if mails else {"conn_id": settings.notify_smtp_conn_id}
        sender = {name: server.get(name) for name in ("from_email", "auth_type")}
        return [_email(server["conn_id"], to=[to], copy=True, **sender)]

    def _person(self, name: str) -> Person:
        return (PolicyFile(self._settings.policy_file).if_readable() or NO_POLICY).person(name)

    def _address_of(self, user: str) -> str | None:
        entries = _addresses(self._settings.notify_user_email)
        named = {name.strip(): to.strip() for name, equals, to in (each.partition("=") for each in entries) if equals}
        if user in named or _ADDRESS.fullmatch(user):
            return named.get(user, user)
        owners = [each.replace("{owner}", "{user}") for each in _addresses(self._settings.notify_email)]
        pattern = next((each for each in (*entries, *owners) if "{user}" in each and "=" not in each), None)
        return pattern.replace("{user}", user) if pattern and _MAILBOX.fullmatch(user) else None

    def adopt(self, group: SagaTaskGroup, notifiers: Sequence[Any], context: Mapping[str, Any]) -> list[Route]:
        """The routes of a group's notifiers, which this process then sends through as they are."""
        routes: dict[str, Route] = {}
        for number, notifier in enumerate(notifiers, 1):
            route = _portable(notifier, context) or _in_dag(group, notifier, number)
            if routes.setdefault(route.name, route) is route:
                self._at_hand.append((route, notifier, context))
        return list(routes.values())

    def send(self, route: Route, escalation: Escalation) -> None:
        with _failing_as(Code.UNDELIVERED, route), reading_connections():
            notifier, context = self._notifier(route)
            deliver(notifier, escalation, context)

    def probe(self, route: Route, *, connect: bool = False) -> Problem | None:
        """Why a route would not work, as far as can be told without sending. `connect` logs in to an SMTP server."""
        try:
            with _failing_as(Code.NO_ROUTE, route), reading_connections():
                notifier, _ = self._notifier(route)
                if route.address["kind"] == "email" and connect:
                    with notifier.hook:
                        pass
        except RollbackError as error:
            return error.problem
        return None

    def _notifier(self, route: Route) -> tuple[Any, Mapping[str, Any]]:
        address = dict(route.address)
        kind = address.pop("kind")
        address.pop("copy", None)
        if "conn_id" in address:
            _require_connection(route)
        for known, notifier, context in self._at_hand:
            if known == route:
                return notifier, context
        if kind == "dag":
            return _from_dag_file(route)
        if kind == "configured":
            return _imported(self._settings.notify, "Correct notify in [rollback]."), {}
        extra = "smtp" if kind == "email" else "slack"
        build = _imported(SMTP if kind == "email" else SLACK_WEBHOOK, f"pip install apache-airflow-providers-{extra}")
        conn_id = address.pop("conn_id")
        if kind == "email":
            notifier = build(smtp_conn_id=conn_id, **address)
        else:
            notifier = build(slack_webhook_conn_id=conn_id, text="")
        notifier.template_fields = ()  # the address has been rendered once already
        return notifier, {}


def _addresses(value: Any) -> list[str]:
    parts = re.split("[,;]", value) if isinstance(value, str) else value or ()
    return [part.strip() for part in parts if part.strip()]


def _email(conn_id: str, **fields: Any) -> Route:
    fields = {name: value for name, value in fields.items() if value or name == "to"}
    copied = [*fields.get("cc", ()), *fields.get("bcc", ())]
    name = f"e-mail to {', '.join([*fields['to'], *copied])} through {conn_id}"
    return Route(name, {"kind": "email", "conn_id": conn_id, **fields})


def _slack(conn_id: str) -> Route:
    return Route(f"Slack webhook {conn_id}", {"kind": "slack_webhook", "conn_id": conn_id})


def _portable(notifier: Any, context: Mapping[str, Any]) -> Route | None:
    """A proxy or a header may hold a secret, so a notifier that has one stays in its DAG file."""
    path = class_path(type(notifier))
    if path not in {SMTP, SLACK_WEBHOOK} or any(getattr(notifier, name, None) for name in ("proxy", "custom_headers")):
        return None
    try:
        ready = rendered(notifier, {**context, "escalation": Escalation("", "", "", "", "")})
        if path == SLACK_WEBHOOK:
            return _slack(ready.slack_webhook_conn_id)
        people = {name: _addresses(getattr(ready, name)) for name in ("to", "cc", "bcc")}
        return _email(ready.smtp_conn_id, from_email=ready.from_email, auth_type=ready.auth_type, **people)
    except Exception:
        return None  # sending fails in the same way, and leaves a receipt


def _in_dag(group: SagaTaskGroup, notifier: Any, number: int) -> Route:
    name = f"{_label(notifier)} (notifier {number} of {group.dag.dag_id}/{group.group_id})"
    dag = group.dag
    place = {"file": dag.fileloc, "relative": dag.relative_fileloc or "", "dag_id": dag.dag_id}
    return Route(
        name, {"kind": "dag", **place, "group_id": group.group_id, "number": number, "label": _label(notifier)}
    )


def _label(notifier: Any) -> str:
    return str(getattr(notifier, "__name__", type(notifier).__name__))


def _from_dag_file(route: Route) -> tuple[Any, Mapping[str, Any]]:
    address = route.address
    dag = load_dag(address)
    group = dag.task_group_dict.get(address["group_id"]) if dag else None
    notifiers = getattr(group, "notifiers", [])
    for notifier in [*notifiers[address["number"] - 1 : address["number"]], *notifiers]:
        if dag and _label(notifier) == address["label"]:
            return notifier, {"dag": dag, "params": dag.params.dump()}
    raise RollbackError(
        Code.NO_ROUTE,
        f"{route.name} cannot be loaded from {address['file']}.",
        "Sweep on a machine that can parse that DAG file, or set a default route in [rollback].",
    )


def _imported(path: str, fix: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        raise RollbackError(Code.NO_ROUTE, f"The notifier {path!r} cannot be imported.", fix) from None


def _require_connection(route: Route) -> None:
    address = route.address
    connection = find_connection(address["conn_id"])
    if connection is None:
        lack = "does not exist"
    elif address["kind"] == "slack_webhook":
        lack = "" if connection.password else "has no webhook URL or token as its password"
    else:
        lack = "" if address.get("from_email") or connection.extra_dejson.get("from_email") else "has no from_email"
    if lack:
        raise RollbackError(
            Code.NO_ROUTE,
            f"No route reaches the owner by {route.name}: the connection {address['conn_id']!r} {lack}.",
            "Add or mend that connection in Airflow.",
        )


@contextmanager
def _failing_as(code: Code, route: Route) -> Iterator[None]:
    try:
        yield
    except RollbackError:
        raise
    except Exception as error:
        # A notifier's error may quote its token, so only the log, which Airflow masks, gets the text.
        log.warning("%s failed: %s: %s", route.name, type(error).__name__, error)
        reason = getattr(error, "reason", error)
        detail = getattr(reason, "smtp_code", None) or (reason.strerror if isinstance(reason, OSError) else None)
        raise RollbackError(
            code,
            f"{route.name} failed with {type(error).__name__}{f' ({detail})' if detail else ''}.",
            "Mend that route, then run `airflow-rollback sweep`.",
        ) from None
