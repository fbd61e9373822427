"""Tools for testing DAGs, and a back end against the promises. Most need pytest.

Every pytest run imports this package for its plugin, so the names load on first use.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from airflow_rollback_provider import _lazy_names

if TYPE_CHECKING:
    from airflow_rollback_provider.core.approvals import Answer
    from airflow_rollback_provider.testing.approvals import answering
    from airflow_rollback_provider.testing.drills.drill import Drill
    from airflow_rollback_provider.testing.drills.verdict import DrillFailed, DrillWarning
    from airflow_rollback_provider.testing.integrity import dag_tests

__all__ = ["Answer", "Drill", "DrillFailed", "DrillWarning", "answering", "dag_tests"]

_HOMES = {
    "Answer": ".core.approvals",
    "Drill": "drills.drill",
    "DrillFailed": "drills.verdict",
    "DrillWarning": "drills.verdict",
    "answering": "approvals",
    "dag_tests": "integrity",
}

__getattr__ = _lazy_names(__name__, _HOMES)


with suppress(ImportError):
    import pytest

    pytest.register_assert_rewrite(f"{__name__}.conformance", f"{__name__}.trial")
