"""The service with its defaults filled in."""

from __future__ import annotations

import getpass
import os

from airflow_rollback_provider.core.ports import Progress
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.service import SagaService


class RollbackClient(SagaService):
    """Runs and undoes changes, with or without Airflow."""

    def __init__(
        self,
        ledger: str | os.PathLike[str] | Ledger | None = None,
        *,
        actor: str | None = None,
        tool: str = "python",
        progress: Progress | None = None,
        lock_timeout: float | None = None,
    ) -> None:
        if not isinstance(ledger, Ledger):
            ledger = Ledger(os.fspath(ledger or os.environ["AIRFLOW__ROLLBACK__LEDGER_URL"]))
        super().__init__(
            ledger, actor=actor or getpass.getuser(), tool=tool, progress=progress, lock_timeout=lock_timeout
        )
