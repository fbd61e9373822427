"""The button on a step that leads to its saga in the inbox."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink

from airflow_rollback_provider.ui import PREFIX


class SagaLink(BaseOperatorLink):
    name = "Saga"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from airflow.configuration import conf

        base = (conf.get("api", "base_url", fallback="") or "").rstrip("/")
        run = f"{ti_key.dag_id}/{quote(ti_key.run_id, safe='')}"
        return f"{base}{PREFIX}/runs/{run}?task={quote(ti_key.task_id)}"


def with_saga_link(links: Any) -> Any:
    """An operator may work its links out in a property."""
    if isinstance(links, property):
        return property(lambda task: with_saga_link(links.__get__(task)))
    return links if any(isinstance(link, SagaLink) for link in links or ()) else (*(links or ()), SagaLink())
