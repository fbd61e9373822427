"""What a back end does with a `Warehouse` session, whether or not the engine has transactions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from airflow_rollback_provider.backends.base import Backend, Finding, UndoRequest
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.attempts import persist
from airflow_rollback_provider.backends.warehouse.sample import read_sample
from airflow_rollback_provider.backends.warehouse.session import Warehouse
from airflow_rollback_provider.backends.warehouse.undo import Undo
from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.outcomes import SampleRow


class ConnectedBackend(Backend):
    session: Warehouse
    _identity: str | None = None

    def close(self) -> None:
        self.session.close()

    def identity(self) -> str | None:
        self._identity = self._identity or persist(self.session, lambda: store.identity(self.session))
        return self._identity

    @contextmanager
    def reading(self) -> Iterator[Reader]:
        yield self.session

    def jobs(self) -> tuple[str, ...]:
        found = tuple(self.session.jobs)
        self.session.jobs.clear()
        return found

    def sample(self, request: UndoRequest, limit: int, merged_only: bool) -> dict[str, list[SampleRow]]:
        undo = Undo(self.session, replace(request, unresolved=()))
        undo.judge()
        return {one.subject.plan.label: read_sample(one, limit, merged_only) for one in undo.reversals}

    def diagnose(self, tables: Sequence[str]) -> list[Finding]:
        return [
            self.session.diagnose(),
            Finding.of("saved rows", self._try_store),
            *(Finding.of(f"table {name}", partial(self._try_table, name)) for name in tables),
        ]

    @abstractmethod
    def _try_store(self) -> str: ...

    @abstractmethod
    def _try_table(self, name: str) -> str: ...
