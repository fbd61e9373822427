"""What a signed-in user may do. Airflow leaves a plugin's routes open, so each of ours depends on `Visitor`."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Iterable
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails, DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from fastapi import Depends, HTTPException, Request

from airflow_rollback_provider.core.saga import Saga

UNDO_DAG = "rollback_undo"
"""A saga that has no DAG is authorized against this one."""

_OWN_SITE = {None, "same-origin", "none"}


def dag_of(saga: Saga) -> str:
    return str(saga.spec.origin.get("dag_id") or "")


class Access:
    def __init__(self, user: Any) -> None:
        self.user = user
        self.name = str(user.get_name())
        self._answers: dict[tuple[str, str, str], bool] = {}

    @property
    def token(self) -> str:
        """For forms: another site can make the browser send its cookie, but cannot know this."""
        key = conf.get("api", "secret_key", fallback="") or conf.get("api_auth", "jwt_secret", fallback="") or ""
        return hmac.new(key.encode(), f"rollback inbox {self.user.get_id()}".encode(), hashlib.sha256).hexdigest()

    def may_see(self, dag_id: str) -> bool:
        return self._may("GET", DagAccessEntity.RUN, dag_id)

    def may_act(self, dag_id: str) -> bool:
        return self.may_see(dag_id) and self._may("PUT", DagAccessEntity.RUN, dag_id)

    def may_answer(self, dag_id: str) -> bool:
        return self.may_see(dag_id) and self._may("PUT", DagAccessEntity.HITL_DETAIL, dag_id)

    def may_read_rows(self, saga: Saga) -> bool:
        """Whoever may see a connection could read its tables anyway."""
        from airflow.models.connection import Connection

        conn_ids = {step.target.conn_id for step in saga.steps.values() if step.target} or {None}
        details = [ConnectionDetails(conn_id=each, **_team(Connection, each)) if each else None for each in conn_ids]
        allowed = (
            get_auth_manager().is_authorized_connection(method="GET", details=d, user=self.user) for d in details
        )
        return self.may_see(dag_of(saga)) and all(allowed)

    def visible(self, dag_ids: Iterable[str]) -> set[str]:
        """In one question to the auth manager. A DAG that has been deleted is asked about alone."""
        known = get_auth_manager().get_authorized_dag_ids(user=self.user, method="GET")
        wanted = set(dag_ids)
        if not self._may("GET", DagAccessEntity.RUN, next(iter(known), UNDO_DAG)):
            known = set()
        return {each for each in wanted if each in known or self.may_see(each)}

    def _may(self, method: Any, entity: DagAccessEntity, dag_id: str) -> bool:
        from airflow.models.dag import DagModel

        if (key := (method, entity.value, dag_id)) not in self._answers:
            details = DagDetails(id=dag_id or UNDO_DAG, **_team(DagModel, dag_id or UNDO_DAG))
            self._answers[key] = get_auth_manager().is_authorized_dag(
                method=method, access_entity=entity, details=details, user=self.user
            )
        return self._answers[key]


def _team(model: Any, name: str) -> dict[str, Any]:
    """Airflow 3.1 has no teams."""
    return {"team_name": model.get_team_name(name)} if conf.getboolean("core", "multi_team", fallback=False) else {}


async def _visitor(request: Request, user: GetUserDep) -> Access:
    access = Access(user)
    by_cookie = not request.headers.get("authorization", "").lower().startswith("bearer ")
    if request.method not in {"GET", "HEAD"} and by_cookie:
        given = request.headers.get("x-csrf-token")
        if given is None and request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            given = str((await request.form()).get("token", ""))
        is_ours = hmac.compare_digest((given or "").encode(errors="replace"), access.token.encode())
        if not is_ours or request.headers.get("sec-fetch-site") not in _OWN_SITE:
            raise HTTPException(403, "This request did not come from the inbox's own page. Reload it, and try again.")
    return access


Visitor = Annotated[Access, Depends(_visitor)]
