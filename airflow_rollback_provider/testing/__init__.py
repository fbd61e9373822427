"""Tools for testing DAGs, and a back end against the promises. Most need pytest.

Every pytest run imports this package for its plugin, so the names load on first use.
"""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_rollback_provider.core.approvals import Answer
    from airflow_rollback_provider.testing.approvals import answering
    from airflow_rollback_provider.testing.drills.drill import Drill
    from airflow_rollback_provider.testing.drills.verdict import DrillFailed, DrillWarning
    from airflow_rollback_provider.testing.integrity import dag_tests

__all__ = ["Answer", "Drill", "DrillFailed", "DrillWarning", "answering", "dag_tests"]

_HOMES = {
    "Answer": "core.approvals",
    "Drill": "testing.drills.drill",
    "DrillFailed": "testing.drills.verdict",
    "DrillWarning": "testing.drills.verdict",
    "answering": "testing.approvals",
    "dag_tests": "testing.integrity",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"airflow_rollback_provider.{_HOMES[name]}"), name)


with suppress(ImportError):
    import pytest

    pytest.register_assert_rewrite(f"{__name__}.conformance", f"{__name__}.trial")
