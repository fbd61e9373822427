"""The transactions of a migration and of its undo: locks first, a short wait, and a bounded number of tries."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from airflow_rollback_provider.backends.migrations.engine import SchemaEngine
from airflow_rollback_provider.backends.migrations.recording import Unwatched, find_all
from airflow_rollback_provider.backends.rows.attempts import persist
from airflow_rollback_provider.backends.rows.session import Beyond, LockTimeout
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import MigrationStatement

T = TypeVar("T")

LOCK_BUDGET = 30.0
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 4.0


class Attempts:
    """Remembers across tries what has to be copied first (`watched`), and what restored rows' triggers write."""

    def __init__(
        self,
        engine: SchemaEngine,
        watched: Iterable[str],
        altered: Iterable[str] = (),
        statements: Sequence[MigrationStatement] = (),
    ) -> None:
        self._engine = engine
        self._altered = list(altered)
        self._statements = statements
        self.watched = list(watched)
        self.row_watch: list[str] = []

    def alone(self, work: Callable[[], T], *, leased: bool = True) -> T:
        """In a transaction of its own. Between tries it holds no lock, so whoever queued behind it gets through."""
        engine, session = self._engine, self._engine.session
        budget = LOCK_BUDGET if session.limits.lock_timeout is None else session.limits.lock_timeout

        def once(_: bool) -> T:
            session.forget()
            locks = self._locks()
            hinted = [name for statement in self._statements for name in statement.alters]
            tables = find_all(engine, [*self.watched, *self._altered, *hinted])
            with (
                session.holding([(table, None) for table in tables]) if leased else nullcontext(),
                engine.transaction(),
            ):
                session.execute(locks)
                return work()

        waited, pause = 0.0, FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                return persist(session, once, self._widen)
            except LockTimeout:
                waited += time.monotonic() - began + pause
                if waited >= budget:
                    raise RollbackError(
                        Code.LOCKED,
                        f"Other transactions held the tables throughout {budget:g} s of short tries. "
                        "Nothing was changed.",
                        "End the long transaction, try at a quieter time, or raise lock_timeout.",
                    ) from None
            session.progress("The tables are in use; letting others through before the next try")
            time.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    def within(self, work: Callable[[], T]) -> T:
        """In the open transaction. Without savepoints, a try that has to be repeated fails."""
        session = self._engine.session

        def once(_: bool) -> T:
            session.forget()
            with session.tentatively():
                session.execute(self._locks())
                return work()

        return persist(session, once, self._widen if session.has_savepoints else None)

    def _locks(self) -> list[str]:
        engine = self._engine
        return engine.lock_statements(self._statements, find_all(engine, self.watched), find_all(engine, self._altered))

    def _widen(self, beyond: Beyond) -> None:
        self.watched += beyond.names if isinstance(beyond, Unwatched) else []
        self.row_watch += [table.sql for table in beyond.tables]
