"""Airflow's assets: through the Task SDK inside a task, and from its database elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any
from urllib.parse import quote

from airflow_rollback_provider.core.downstream import AssetLink
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.hooks.rest import RestRuns
from airflow_rollback_provider.hooks.run_control import in_dag_test
from airflow_rollback_provider.hooks.runs import asking, database_session
from airflow_rollback_provider.service.assets import Found

RECENT_EVENTS = 20
MOST_REQUESTS = 200
_ELSEWHERE = "Enable the sweeper DAG, or run `airflow-rollback sweep` with Airflow's configuration and database."


class TaskAssets:
    """A worker may look up one asset and its events. Only the REST API tells it which DAGs are scheduled on one."""

    at_once = False

    def __init__(self, context: Mapping[str, Any], api_conn_id: str = "") -> None:
        self._context = context
        self._api_conn_id = api_conn_id
        self._answers: dict[tuple[str, str], Any] = {}

    def find(self, wanted: Sequence[AssetLink], *, consumers: bool) -> Found:
        if consumers and in_dag_test():
            return DatabaseAssets(str).find(wanted, consumers=True)
        # Each table costs requests of its own, which only an emission must make in full.
        asked = wanted[:MOST_REQUESTS] if consumers else wanted
        with self._asking():
            links = [replace(link, name=it.name, uri=it.uri) for link in asked if (it := self._asset(link))]
        gaps = [f"assets past the first {MOST_REQUESTS} that were asked for"] * (len(asked) < len(wanted))
        if not (consumers and links):
            return Found(tuple(links), tuple(gaps))
        why = "[rollback] api_conn_id is not set, and a worker has no other way to ask. `show` lists them"
        if self._api_conn_id:
            try:
                api = _RestAssets(self._api_conn_id)
                return Found(tuple(replace(link, dags=api.scheduled_on(link)) for link in links), tuple(gaps))
            except RollbackError as error:
                why = error.message
        with self._asking():
            links = [replace(link, dags=self._started_by(link)) for link in links]
        seen = " that no recent event has started" * _can_limit()
        return Found(tuple(links), (*gaps, f"DAGs scheduled on the assets{seen}: {why}"))

    def emit(self, events: Sequence[tuple[AssetLink, dict[str, Any]]], then: Callable[[], None]) -> None:
        """Airflow reads a task's outlets when it has succeeded, so none of these need be declared."""
        from airflow.sdk import Asset

        task = self._context["ti"].task
        for link, extra in events:
            asset = Asset(name=link.name, uri=link.uri)
            self._context["outlet_events"][asset].extra = extra
            task.outlets = [*task.outlets, asset]
        task.on_success_callback = [lambda _: then(), *task.on_success_callback]

    def extras(self, asset: AssetLink, since: datetime) -> list[Mapping[str, Any]]:
        with self._asking():
            return [event.extra or {} for event in self._events(asset, after=since)]

    def _asset(self, link: AssetLink) -> Any:
        from airflow.sdk.execution_time.comms import GetAssetByName, GetAssetByUri

        key = (link.name, "") if link.name else ("", link.uri)
        if key not in self._answers:
            try:
                answer = _send(GetAssetByName(name=link.name) if link.name else GetAssetByUri(uri=link.uri))
            except Exception as error:
                if not _is_not_found(getattr(error, "error", None)):
                    raise
                answer = None
            self._answers[key] = None if _is_not_found(answer) else answer
        return self._answers[key]

    def _started_by(self, link: AssetLink) -> dict[str, str]:
        events = self._events(link, ascending=False, limit=RECENT_EVENTS) if _can_limit() else ()
        return {run.dag_id: "" for event in events for run in event.created_dagruns}

    def _events(self, link: AssetLink, **bounds: Any) -> Any:
        from airflow.sdk.execution_time.comms import GetAssetEventByAsset

        return _send(GetAssetEventByAsset(name=link.name, uri=link.uri, **_bounds(**bounds))).asset_events

    def _asking(self) -> AbstractContextManager[None]:
        return asking("Airflow's API server", "The next sweep tries again.")


class _RestAssets(RestRuns):
    def scheduled_on(self, link: AssetLink) -> dict[str, str]:
        found = self._call("GET", f"assets?name_pattern={quote(link.name, safe='')}&limit=100") or {}
        asset = next((each for each in found.get("assets", ()) if each["name"] == link.name), None)
        if asset is None:
            raise self._failure(f"does not list the asset {link.name}")
        ids = [each["dag_id"] for each in asset["scheduled_dags"]]
        dags = {dag_id: self._call("GET", f"dags/{quote(dag_id, safe='')}") or {} for dag_id in ids}
        return {dag_id: ", ".join(dag.get("owners", ())) for dag_id, dag in dags.items() if not dag.get("is_stale")}


class DatabaseAssets:
    """Imports Airflow only when it is asked.

    :param obstacle: says why this process is not to ask Airflow, if it is not.
    """

    at_once = True

    def __init__(self, obstacle: Callable[[], str]) -> None:
        self._obstacle = obstacle

    def find(self, wanted: Sequence[AssetLink], *, consumers: bool) -> Found:
        with self._session() as session:
            models = _active(session, wanted)
            by_name, by_uri = {model.name: model for model in models}, {model.uri: model for model in models}
            links = [
                replace(link, name=model.name, uri=model.uri, dags=_scheduled_on(session, model) if consumers else {})
                for link in wanted
                if (model := by_name.get(link.name) if link.name else by_uri.get(link.uri))
            ]
        return Found(tuple(links))

    def emit(self, events: Sequence[tuple[AssetLink, dict[str, Any]]], then: Callable[[], None]) -> None:
        """As Airflow's REST API does it."""
        with self._session() as session:
            from airflow.assets.manager import asset_manager

            for link, extra in events:
                for model in _active(session, [AssetLink(link.name)]):
                    asset_manager.register_asset_change(asset=model, extra=extra, session=session)
        then()

    def extras(self, asset: AssetLink, since: datetime) -> list[Mapping[str, Any]]:
        with self._session() as session:
            from airflow.models.asset import AssetEvent, AssetModel
            from sqlalchemy import select

            query = select(AssetEvent.extra).join(AssetModel, AssetModel.id == AssetEvent.asset_id)
            found = session.scalars(query.where(AssetModel.name == asset.name, AssetEvent.timestamp >= since))
            return [extra or {} for extra in found]

    @contextmanager
    def _session(self) -> Iterator[Any]:
        if why := self._obstacle():
            raise RollbackError(Code.NO_AIRFLOW, why, _ELSEWHERE)
        with database_session() as session:
            yield session


def _active(session: Any, wanted: Sequence[AssetLink]) -> list[Any]:
    from airflow.models.asset import AssetModel
    from sqlalchemy import or_, select

    names, uris = [link.name for link in wanted if link.name], [link.uri for link in wanted if not link.name]
    named = or_(AssetModel.name.in_(names), AssetModel.uri.in_(uris))
    return list(session.scalars(select(AssetModel).where(AssetModel.active.has(), named)))


def _scheduled_on(session: Any, model: Any) -> dict[str, str]:
    from airflow.models.asset import DagScheduleAssetNameReference as ByName
    from airflow.models.asset import DagScheduleAssetUriReference as ByUri
    from airflow.models.dag import DagModel
    from sqlalchemy import select

    ids = {reference.dag_id for holder in (model, *model.aliases) for reference in holder.scheduled_dags}
    ids.update(session.scalars(select(ByName.dag_id).where(ByName.name == model.name)))
    ids.update(session.scalars(select(ByUri.dag_id).where(ByUri.uri == model.uri)))
    present = select(DagModel.dag_id, DagModel.owners).where(DagModel.dag_id.in_(ids), ~DagModel.is_stale)
    return {dag_id: owners or "" for dag_id, owners in session.execute(present)}


def _send(request: Any) -> Any:
    from airflow.sdk.execution_time import task_runner

    return task_runner.SUPERVISOR_COMMS.send(request)


def _is_not_found(answer: Any) -> bool:
    return getattr(getattr(answer, "error", None), "name", "") == "ASSET_NOT_FOUND"


def _can_limit() -> bool:
    """Airflow 3.1 gives a task all of an asset's events or none, and all may be very many."""
    from airflow.sdk.execution_time.comms import GetAssetEventByAsset

    return "limit" in GetAssetEventByAsset.model_fields


def _bounds(**bounds: Any) -> dict[str, Any]:
    return bounds if _can_limit() else {}
