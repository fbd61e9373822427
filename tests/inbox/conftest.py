from __future__ import annotations

from tests.airflow_front.conftest import airflow_database, dags, ledger_path, mailbox, warehouse  # noqa: F401
from tests.operations.conftest import cli, pager, world  # noqa: F401
from tests.policy.conftest import office  # noqa: F401
