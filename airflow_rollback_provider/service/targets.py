"""Opens the databases that steps run on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.base import Backend
from airflow_rollback_provider.core.changes import Limits, Target
from airflow_rollback_provider.core.dag_runs import RunControl
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.ports import Connections, Functions, Progress, Source
from airflow_rollback_provider.core.saga import StepState, TargetRef

_READ_ANY_FILE = ("delta", "iceberg")
"""Their SQL runs on a local DuckDB that must itself read files."""


class Targets:
    """Remembers the URLs that it was given, in memory only, since the ledger holds none of their passwords."""

    moved = False
    """A person says that a restored or upgraded database has replaced the one that was changed."""

    functions: Functions | None = None
    runs: RunControl | None = None

    def __init__(self, connections: Connections | None, progress: Progress, lock_timeout: float | None) -> None:
        self.progress = progress
        self._connections = connections
        self._lock_timeout = lock_timeout
        self._by_id: dict[str, Source] = {}
        self._urls: dict[str, str] = {}
        self._supplied: dict[str, Source] = {}
        self._interruptible: WeakSet[Any] = WeakSet()
        self._only: dict[tuple[str, str], Source] | None = None

    def confine(self, targets: Sequence[Target]) -> None:
        """From now on open only these, with these credentials, and keep DuckDB's SQL from every other file."""
        sources = [self._admitted(self.resolve(target)) for target in targets]
        if loose := next((source for source in sources if source.engine in _READ_ANY_FILE), None):
            raise RollbackError(
                Code.UNKNOWN_ENGINE,
                f"SQL on {loose.location} could not be kept from reading other files, so an agent is not given it.",
                "Leave out Delta and Iceberg tables.",
            )
        self._only = {(source.engine, source.location): source for source in sources}

    @contextmanager
    def confined(self, targets: Sequence[Target]) -> Iterator[None]:
        before = self._only
        self.confine(targets)
        try:
            yield
        finally:
            self._only = before

    def resolve(self, target: Target) -> Source:
        if target.url is not None:
            return _from_url(target.url)
        if target.conn_id is None or self._connections is None:
            raise RollbackError(Code.NO_CONNECTION, "No database is named.", "Give a URL or an Airflow connection.")
        return self._connections.resolve(target.conn_id, target.hook_params)

    def open(self, source: Source, limits: Limits | None = None) -> closing[Backend]:
        limits = limits or Limits()
        if limits.lock_timeout is None:
            limits = replace(limits, lock_timeout=self._lock_timeout)
        source, kind = self._admitted(source), backend_for(source.engine)
        watched = replace(source, connect=lambda: self._watch(source.connect()))
        if self._only is not None and source.engine == "duckdb":
            return closing(_sealed(kind)(_without_files(watched), limits, self.progress))
        return closing(kind(watched, limits, self.progress))

    def interrupt(self) -> None:
        """From another thread, stop what drivers are running that may not hear Ctrl-C themselves, as DuckDB's."""
        for connection in list(self._interruptible):
            with suppress(Exception):  # it may be closed
                connection.interrupt()

    def register(self, backend: Backend, source: Source, target: Target) -> TargetRef:
        identity, hook_params = f"{backend.prepare()}@{backend.instance()}", dict(target.hook_params or {})
        reference = TargetRef(source.engine, source.location, identity, target.conn_id, hook_params or None)
        if target.url is not None:
            self._by_id[reference.id] = source
            self._urls[reference.id] = target.url
        return reference

    def supply(self, url: str, references: list[TargetRef]) -> None:
        """Use `url` to reach whichever of the recorded targets it leads to."""
        source = _from_url(url)
        with self.open(source) as backend:
            faults = {reference.id: self.mismatch(backend, source, reference) for reference in references}
            if faults and None not in faults.values():
                raise next(fault for fault in faults.values() if fault)
            if not references:
                self._supplied[str(backend.identity())] = source
        self._by_id |= {target_id: source for target_id, fault in faults.items() if fault is None}
        self._urls |= {target_id: url for target_id, fault in faults.items() if fault is None}

    def mismatch(self, backend: Backend, source: Source, reference: TargetRef) -> RollbackError | None:
        identity, _, instance = reference.id.partition("@")
        if backend.identity() != identity:
            return RollbackError(
                Code.WRONG_TARGET,
                f"{source.location} does not hold the id of the database that was changed ({reference.location}).",
                "Point the connection, or --db, at that database. If its _rollback schema was "
                "dropped, restore that first.",
            )
        if self.moved or backend.instance() == instance or backend.has_moved_from(instance):
            return None
        return RollbackError(
            Code.WRONG_TARGET,
            f"{source.location} is a copy of the database that was changed ({reference.location}). "
            "An undo there would leave the change in place.",
            "Point the connection, or --db, at the original. If the copy has replaced it, say so with --moved.",
        )

    @contextmanager
    def reopen(self, step: StepState, limits: Limits | None = None) -> Iterator[Backend]:
        """The very database that a step ran on."""
        reference = step.target
        assert reference is not None
        source = self._by_id.get(reference.id) or self._supplied.get(reference.id.partition("@")[0])
        if source is None and self._only is not None:
            source = self._admitted(reference)
        if source is None:
            known = reference.conn_id is not None and self._connections is not None
            target = Target(conn_id=reference.conn_id, hook_params=reference.hook_params)
            source = self.resolve(target) if known else self._recorded(reference)
        with self.open(source, limits) as backend:
            if fault := self.mismatch(backend, source, reference):
                raise fault
            yield backend

    def reach(self, reference: TargetRef) -> Source:
        """For an effect that keeps no id in a database, and must itself see that it is in the right place."""
        if self._only is not None:
            return self._admitted(reference)
        for source in (*self._supplied.values(), *self._by_id.values()):
            if source.engine == reference.engine:
                return source
        if reference.conn_id is None or self._connections is None:
            return self._recorded(reference)
        return self.resolve(Target(conn_id=reference.conn_id, hook_params=reference.hook_params))

    def of(self, step: StepState) -> Target:
        """For a new step on the database that `reopen` reaches."""
        reference = step.target
        assert reference is not None
        if reference.id in self._urls:
            return Target(url=self._urls[reference.id])
        if reference.conn_id is not None and self._connections is not None:
            return Target(conn_id=reference.conn_id, hook_params=reference.hook_params)
        return Target(url=reference.location)

    def _admitted(self, place: Source | TargetRef) -> Source:
        if self._only is None and isinstance(place, Source):
            return place
        if source := (self._only or {}).get((place.engine, place.location)):
            return source
        raise RollbackError(
            Code.NO_CONNECTION,
            f"{place.location} is not among the databases that this process was given.",
            "Leave it to the owner.",
        )

    def _watch(self, connection: Any) -> Any:
        if hasattr(connection, "interrupt"):
            self._interruptible.add(connection)
        return connection

    def _recorded(self, reference: TargetRef) -> Source:
        is_url = "://" in reference.location
        return _from_url(reference.location if is_url else f"{reference.engine}:///{reference.location}")


def _without_files(source: Source) -> Source:
    """While the file is open, DuckDB lets no statement switch that back."""

    def connect() -> Any:
        connection = source.connect()
        connection.execute("SET enable_external_access = false")
        return connection

    return replace(source, connect=connect)


def _sealed(kind: type[Backend]) -> type[Backend]:
    """A migration of several parts is rehearsed on a copy of the file, which the back end opens by its URL."""
    return type(kind.__name__, (kind,), {"source": staticmethod(lambda url: _without_files(kind.source(url)))})


def _from_url(url: str) -> Source:
    scheme = re.match(r"([A-Za-z][\w+.-]*)://", url)
    if scheme is None:
        raise RollbackError(
            Code.BAD_ARGUMENT,
            "The database is not given as a URL.",
            "Write duckdb:///relative/path, duckdb:////absolute/path, postgresql://user@host/database, "
            "snowflake://user@account/database/schema, bigquery://project/dataset, delta:////absolute/path, "
            "iceberg://catalog?uri=... or databricks://host/catalog/schema.",
        )
    return backend_for(scheme[1]).source(url)
