"""The service with its defaults filled in."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice

from airflow_rollback_provider.backends.base import Finding
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.policy import NO_POLICY, Policy
from airflow_rollback_provider.core.policy_file import parse_policy
from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.hooks import AirflowConnections, hide
from airflow_rollback_provider.hooks.assets import DatabaseAssets
from airflow_rollback_provider.hooks.dag_files import find_functions
from airflow_rollback_provider.hooks.run_control import AirflowRuns
from airflow_rollback_provider.hooks.runs import DatabaseRuns
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.notifications.courier import Courier
from airflow_rollback_provider.service import reporting
from airflow_rollback_provider.service.agents import Agents
from airflow_rollback_provider.service.dispatch import Dispatch, is_news, recorded_routes
from airflow_rollback_provider.service.escalation_delivery import NO_ROUTE
from airflow_rollback_provider.service.notices import is_failing
from airflow_rollback_provider.service.paging import RECENT_SAGAS
from airflow_rollback_provider.service.policies import recorded_policies, recorded_policy_text
from airflow_rollback_provider.service.selection import BackfillRun
from airflow_rollback_provider.service.survey import Survey
from airflow_rollback_provider.service.sweeping import Runs, Sweep, SweepReport
from airflow_rollback_provider.settings import (
    LEDGER_CONN_ID,
    Settings,
    airflow_home,
    airflow_is_set_up,
    may_have_connection,
    read_settings,
)


class RollbackClient(Agents):
    """Runs and undoes changes. Given a ledger and URLs, it imports Airflow only to send an escalation.

    :param ledger: a SQLite file or a Postgres URL. By default `[rollback] ledger_url`, else the connection
        `rollback_default`, else a file in `AIRFLOW_HOME`.
    :param actor: who acts, for the receipts; the OS user by default.
    :param lock_timeout: seconds to wait for a lock, where a step sets none.
    """

    courier: Courier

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
            actor=actor or os_user(),
            tool=tool,
            connections=AirflowConnections(),
            progress=progress,
            hide=hide,
            lock_timeout=self.settings.lock_timeout if lock_timeout is None else Limits(0, lock_timeout).lock_timeout,
            policy_file=self.settings.policy_file,
        )
        self.targets.functions = find_functions
        self.targets.runs = AirflowRuns(self._has_configured_ledger)
        self.retention_days = self.settings.retention_days
        self.courier = Courier(self.settings)
        self.assets = DatabaseAssets(lambda: self._why_not_ask)
        self.asset_events, self.dbt_manifests = self.settings.asset_events, self.settings.dbt_manifests

    def sweep(self, *, dry_run: bool = False, runs: Runs | None = None, now: datetime | None = None) -> SweepReport:
        """Settle abandoned sagas, send what is undelivered, remind, warn of expiry and prune.

        :param runs: tells the state of DAG runs; by default Airflow's database.
        """
        return self.sweeper(runs, dry_run=dry_run, now=now).everything()

    def sweeper(
        self, runs: Runs | None = None, *, dry_run: bool = False, patient: bool = False, now: datetime | None = None
    ) -> Sweep:
        """A sweep, to be run in parts."""
        spans = {"remind_after": self.settings.remind_after, "warn_before": self.settings.warn_before}
        return Sweep(
            self, runs or DatabaseRuns(self._has_configured_ledger), dry_run=dry_run, patient=patient, now=now, **spans
        )

    def report(self, domain: str | None = None, days: float = reporting.DEFAULT_DAYS) -> list[reporting.DomainReport]:
        """Each domain's record over the last `days`, and whether that earns it the next level."""
        return reporting.report(self.gate, domain, days, datetime.now(UTC))

    def policy(self, hash: str | None = None) -> Policy:
        """The one in force; or the one that the ledger has kept under a receipt's `policy_hash`."""
        if hash is None:
            return self.journal.policy.read()
        _, text = recorded_policy_text(self.ledger, hash)
        return parse_policy(text) if text else NO_POLICY

    def backfill(self, number: int) -> tuple[BackfillRun, ...]:
        """The runs of one of Airflow's backfills, from its database, for a `Selection`."""
        return tuple(DatabaseRuns(self._has_configured_ledger).backfill(number))

    def findings(self) -> list[Finding]:
        """The configuration, whether the routes to owners work, and what is undelivered. Sends nothing."""
        settings, every = self.settings, self.settings.remind_after
        key = "set" if settings.ledger_key else "not set, so whoever can write the ledger can rebuild its chain"
        findings = [
            Finding("ledger setting", f"{self.ledger.location}, from {self.ledger_source}"),
            Finding("ledger key", key),
            Finding("retention", f"{settings.retention_days:g} days"),
            Finding("reminders", f"every {every / timedelta(minutes=1):g} minutes, by a sweep" if every else "off"),
        ]
        try:
            recent = list(islice(self.sagas(), RECENT_SAGAS))
            now = datetime.now(UTC)
            news = [saga for saga in map(self.saga, Survey(self.ledger, now).troubled()) if is_news(saga, now)]
            undelivered = [saga.id for saga in news if Dispatch.of(saga).unfinished or is_failing(saga)]
        except RollbackError as error:
            recent, undelivered = [], []
            findings.append(Finding("escalations", "", error.problem))
        findings += [*self._policy_findings(), *self._route_findings(recent)]
        if undelivered:
            message = f"The escalations of {len(undelivered):,} sagas are undelivered: {', '.join(undelivered[:5])}."
            fix = "Mend the route, and run `airflow-rollback sweep`."
            findings.append(Finding("escalations", "", Problem(Code.UNDELIVERED.value, message, fix)))
        return findings

    @cached_property
    def _why_not_ask(self) -> str:
        """Another ledger's sagas may be another Airflow's, whose assets only share their names with these."""
        if not airflow_is_set_up():
            return "No Airflow is set up here."
        return "" if self._has_configured_ledger() else "This Airflow is configured with another ledger."

    def _has_configured_ledger(self) -> bool:
        return Ledger(_configured_ledger(self.settings)[0]).location == self.ledger.location

    def _policy_findings(self) -> Iterator[Finding]:
        try:
            policy, halts, earlier = self.policy(), self.halts(), recorded_policies(self.ledger)
        except RollbackError as error:
            yield Finding("policy", "", error.problem)
            return
        if policy.text:
            yield Finding("policy", f"{self.settings.policy_file}, with the hash {policy.hash[:12]}")
        else:
            others = ", though other processes have written this ledger under a policy" * bool(earlier)
            yield Finding("policy", f"none, so every domain is at L3{others}", warning=bool(earlier))
        yield from (Finding("halt", halt.error.message, warning=True) for halt in halts)
        people = {name for rules in policy.domains.values() for name in (rules.owner, *rules.named) if name}
        for name in sorted(people):
            routes = self.courier.default_routes(name)
            yield from (Finding(f"route to {name}", route.name, self.courier.probe(route)) for route in routes)
            yield from [Finding(f"route to {name}", "", NO_ROUTE)] * (not routes)

    def _route_findings(self, recent: list[Saga]) -> list[Finding]:
        """The default route, and those of each group's latest run."""
        default = self.courier.default_routes("{owner}")
        groups = {
            f"route of {saga.spec.origin['dag_id']}/{saga.spec.name}": saga
            for saga in reversed(recent)
            if "dag_id" in saga.spec.origin
        }
        routes = {"default route": default} if default or not (groups or self.settings.policy_file) else {}
        routes |= {
            name: (list(recorded_routes(saga)) or default or self.default_routes_of(saga))
            for name, saga in groups.items()
        }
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


def os_user() -> str:
    """By the process's id, and not by $USER, with which anyone could approve as anyone."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user may have no name
        return f"uid {os.getuid()}"
