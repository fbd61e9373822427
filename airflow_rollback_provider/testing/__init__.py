"""Tools for testing DAGs, and a back end against the promises. The latter need pytest."""

from contextlib import suppress

from airflow_rollback_provider.core.approvals import Answer
from airflow_rollback_provider.testing.approvals import answering

__all__ = ["Answer", "answering"]

with suppress(ImportError):
    import pytest

    pytest.register_assert_rewrite(f"{__name__}.conformance", f"{__name__}.trial")
