"""Airflow's store of connections and its secrets masker, from any kind of process."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow.sdk import Connection

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"
_MASKER = "airflow.sdk._shared.secrets_masker"


@contextmanager
def reading_connections() -> Iterator[None]:
    """Outside a task, Airflow looks in its database only for a "server". Tasks and callbacks ignore this."""
    unset = _PROCESS_CONTEXT not in os.environ
    os.environ.setdefault(_PROCESS_CONTEXT, "server")
    try:
        yield
    finally:
        if unset:
            os.environ.pop(_PROCESS_CONTEXT, None)


def find_connection(conn_id: str) -> Connection | None:
    from airflow.exceptions import AirflowNotFoundException  # type: ignore[attr-defined]
    from airflow.sdk import BaseHook

    try:
        with reading_connections():
            return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        return None


def hide(text: str) -> str:
    """Mask the secrets that Airflow has seen in this process."""
    masker = sys.modules.get(_MASKER)
    return str(masker.redact(text)) if masker else text
