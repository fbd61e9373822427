"""Escalations, through Airflow's notifiers. Airflow is imported only when one is sent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_rollback_provider.notifications.escalate import EscalateWithUndo

__all__ = ["EscalateWithUndo"]


def __getattr__(name: str) -> Any:
    if name != "EscalateWithUndo":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from airflow_rollback_provider.notifications.escalate import EscalateWithUndo

    return EscalateWithUndo
