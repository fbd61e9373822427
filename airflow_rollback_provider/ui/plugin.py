"""What Airflow mounts and links to. Every task loads this module, so the app is built only when it is first called."""

from __future__ import annotations

import sys
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import quote

from airflow.plugins_manager import AirflowPlugin

from airflow_rollback_provider.ui import PREFIX

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="{}" stroke-width="2" '
    'stroke-linecap="round" stroke-linejoin="round"><path d="M8 3 3 8l5 5M3 8h11.500a6.500 6.500 0 0 1 0 13H8"/></svg>'
)
_FOR_PARSING = ("task_group", *(f"operators.{name}" for name in ("backfill", "migration", "sql_change", "stock_sql")))


class InboxApp:
    @cached_property
    def _app(self) -> Any:
        from airflow_rollback_provider.ui.app import build

        return build()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)


def _icon(colour: str) -> str:
    return "data:image/svg+xml," + quote(_ICON.format(colour))


class RollbackPlugin(AirflowPlugin):
    name = "rollback"
    fastapi_apps: ClassVar[list[Any]] = [{"app": InboxApp(), "url_prefix": PREFIX, "name": "Rollback"}]  # type: ignore[misc]
    # Relative, since Airflow may be served under a path.
    external_views: ClassVar[list[Any]] = [  # type: ignore[misc]
        {
            "name": "Rollback",
            "href": f"{PREFIX[1:]}/",
            "destination": "nav",
            "url_route": "rollback",
            "nav_top_level": True,
            "icon": _icon("#7f8ea3"),  # also seen on the dark ground of the chosen entry
            "icon_dark_mode": _icon("#e4e4e7"),
        },
        {
            "name": "Sagas",
            "href": f"{PREFIX[1:]}/runs/{{DAG_ID}}/{{RUN_ID}}",
            "destination": "dag_run",
            "url_route": "rollback-sagas",
        },
    ]

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """The DAG processor forks for each file, and by itself imports beforehand only what is under `airflow.`."""
        from airflow.configuration import conf

        if sys.argv[1:2] == ["dag-processor"] and conf.getboolean("dag_processor", "parsing_pre_import_modules"):
            for name in _FOR_PARSING:
                import_module(f"airflow_rollback_provider.{name}")
