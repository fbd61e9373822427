"""The service with its defaults filled in."""

from __future__ import annotations

import getpass
import os
from datetime import UTC, datetime, timedelta
from itertools import islice

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.hooks import AirflowConnections, hide
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.notifications.courier import Courier
from airflow_rollback_provider.service import SagaService
from airflow_rollback_provider.service.escalation_delivery import (
    NO_ROUTE,
    Delivery,
    Dispatch,
    Outbox,
    Route,
    recorded_routes,
)
from airflow_rollback_provider.settings import (
    LEDGER_CONN_ID,
    Settings,
    airflow_home,
    may_have_connection,
    read_settings,
)

EAGER_ROUNDS = 5
PATIENT_PAUSE = timedelta(hours=1)
RECENT_SAGAS = 200
RETRIES_IN_PASSING = 5


class RollbackClient(SagaService):
    """Runs and undoes changes. Given a ledger and URLs, it imports Airflow only to send an escalation.

    :param ledger: a SQLite file or a Postgres URL. By default `[rollback] ledger_url`, else the connection
        `rollback_default`, else a file in `AIRFLOW_HOME`.
    :param actor: who acts, for the receipts; the OS user by default.
    :param lock_timeout: seconds to wait for a lock, where a step sets none.
    """

    def __init__(
        self,
        ledger: str | os.PathLike[str] | Ledger | None = None,
        *,
        actor: str | None = None,
        tool: str = "python",
        progress: Progress | None = None,
        lock_timeout: float | None = None,
    ) -> None:
        self.settings = read_settings()
        self.ledger_source = "the caller"
        if not isinstance(ledger, Ledger):
            if ledger is None:
                ledger, self.ledger_source = _configured_ledger(self.settings)
                # A Postgres ledger's location lacks the password that the configuration has.
                self.ledger_is_implied = ledger.startswith("postgres")
            ledger = Ledger(os.fspath(ledger), key=os.fsencode(self.settings.ledger_key))
        super().__init__(
            ledger,
            actor=actor or _os_user(),
            tool=tool,
            connections=AirflowConnections(),
            progress=progress,
            hide=hide,
            lock_timeout=self.settings.lock_timeout if lock_timeout is None else Limits(0, lock_timeout).lock_timeout,
        )
        self.retention_days = self.settings.retention_days
        self.courier = Courier(self.settings)

    def escalate(self, saga_id: str, routes: list[Route] | None = None, *, retry: bool = True) -> list[Delivery]:
        """Tell the owner of a saga that did not commit, on each route that has not told them yet.

        :param routes: by default those that the saga began with, else the route in `[rollback]`.
        :param retry: whether a route that has failed is tried again.
        """
        saga = self.saga(saga_id)
        dispatch = Dispatch.of(saga)
        if not routes and not dispatch.routes:
            routes = list(recorded_routes(saga)) or self.courier.default_routes(saga.spec.owner)
        return self._outbox.deliver(saga, routes or [], retry=retry)

    def retry_escalations(self) -> list[Delivery]:
        """Send again what could not be delivered. An owner whom no route has reached gets the default route too."""
        return [delivery for saga in self._outbox.undelivered() for delivery in self._retry(saga)]

    def retry_in_passing(self, own_saga_id: str) -> list[Delivery]:
        """A run's share of the retries: a few of other sagas', and only hourly one that keeps failing."""
        due = (saga for saga in self._outbox.undelivered(RECENT_SAGAS) if saga.id != own_saga_id and self._due(saga))
        return [delivery for saga in islice(due, RETRIES_IN_PASSING) for delivery in self._retry(saga)]

    def findings(self) -> list[Finding]:
        """The configuration, whether the routes to owners work, and what is undelivered. Sends nothing."""
        settings = self.settings
        key = "set" if settings.ledger_key else "not set, so whoever can write the ledger can rebuild its chain"
        findings = [
            Finding("ledger setting", f"{self.ledger.location}, from {self.ledger_source}"),
            Finding("ledger key", key),
            Finding("retention", f"{settings.retention_days:g} days"),
        ]
        try:
            recent = list(islice(self.sagas(), RECENT_SAGAS))
            undelivered = [saga.id for saga in self._outbox.undelivered()]
        except RollbackError as error:
            recent, undelivered = [], []
            findings.append(Finding("escalations", "", error.problem))
        findings += self._route_findings(recent)
        if undelivered:
            message = f"The escalations of {len(undelivered):,} sagas are undelivered: {', '.join(undelivered[:5])}."
            fix = "Mend the route, and run `airflow-rollback sweep`."
            findings.append(Finding("escalations", "", Problem(Code.UNDELIVERED.value, message, fix)))
        return findings

    @property
    def _outbox(self) -> Outbox:
        return Outbox(self.journal, self.escalation, self.courier.send)

    def _retry(self, saga: Saga) -> list[Delivery]:
        spare = [] if Dispatch.of(saga).told else self.courier.default_routes(saga.spec.owner)
        return self._outbox.deliver(saga, spare)

    def _due(self, saga: Saga) -> bool:
        dispatch = Dispatch.of(saga)
        if not dispatch.routes:
            return bool(self.courier.default_routes(saga.spec.owner))
        return len(dispatch.rounds) < EAGER_ROUNDS or datetime.now(UTC) - dispatch.rounds[-1].time > PATIENT_PAUSE

    def _route_findings(self, recent: list[Saga]) -> list[Finding]:
        """The default route, and those of each group's latest run."""
        default = self.courier.default_routes("{owner}")
        groups = {
            f"route of {saga.spec.origin['dag_id']}/{saga.spec.name}": saga
            for saga in reversed(recent)
            if "dag_id" in saga.spec.origin
        }
        routes = {"default route": default} if default or not groups else {}
        routes |= {name: list(recorded_routes(saga)) or default for name, saga in groups.items()}
        unique = {route.name: route for found in routes.values() for route in found}
        problems = {name: self.courier.probe(route, connect=True) for name, route in unique.items()}
        return [
            finding
            for subject, found in routes.items()
            for finding in [Finding(subject, route.name, problems[route.name]) for route in found]
            or [Finding(subject, "", NO_ROUTE)]
        ]


def _configured_ledger(settings: Settings) -> tuple[str, str]:
    if settings.ledger_url:
        return settings.ledger_url, "[rollback] ledger_url"
    if may_have_connection(LEDGER_CONN_ID) and (url := AirflowConnections().ledger_url(LEDGER_CONN_ID)):
        return url, f"the connection {LEDGER_CONN_ID}"
    return str(airflow_home() / "rollback-ledger.db"), "AIRFLOW_HOME"


def _os_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
