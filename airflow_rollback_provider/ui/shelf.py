"""What the API server's requests share: the ledger's connections, and the index."""

from __future__ import annotations

import logging
import threading
import time
from functools import cache

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.changes import Limits
from airflow_rollback_provider.core.errors import Problem, RollbackError
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.service.index import Index
from airflow_rollback_provider.settings import airflow_home

log = logging.getLogger(__name__)

PATIENCE = 1.0
LOCK_TIMEOUT = 5


class Bystander(RollbackClient):
    """It undoes nothing. A saga that it ends with changes in place, as by a rejection, is held."""

    inside_airflow = True

    def unwind(self, saga_id: str, step: str | None = None, cause: Problem | None = None) -> Saga:
        return self.stop(saga_id, cause)

    def stop(
        self, saga_id: str, cause: Problem | None = None, *, hold: bool | None = None, limits: Limits | None = None
    ) -> Saga:
        return super().stop(saga_id, cause, hold=True if self.saga(saga_id).live else hold, limits=limits)


class Shelf:
    def __init__(self) -> None:
        self._usual = RollbackClient()
        self._ledger = self._usual.ledger
        self.index = Index(self._ledger, airflow_home() / "rollback-index")
        self._working = threading.Lock()

    def client(self, user: str) -> RollbackClient:
        client = Bystander(self._ledger, actor=user, tool="inbox", lock_timeout=LOCK_TIMEOUT)
        client.ledger_source, client.ledger_is_implied = self._usual.ledger_source, self._usual.ledger_is_implied
        return client

    def catch_up(self) -> bool:
        """Whether the index is whole. What takes longer than a moment goes on in a thread."""
        deadline = time.monotonic() + PATIENCE
        while not (self.index.follow() and not self._working.locked() and self.index.fill()):
            if self._working.locked():
                return False
            if time.monotonic() > deadline:
                threading.Thread(target=self._finish, name="rollback index", daemon=True).start()
                return False
        return True

    def _finish(self) -> None:
        if not self._working.acquire(blocking=False):
            return
        try:
            while not (self.index.follow() and self.index.fill()):
                time.sleep(0.05)  # the server's own requests come first
        except RollbackError as error:
            log.warning("The inbox's index is not complete. %s", error)
        finally:
            self._working.release()


shelf = cache(Shelf)
