"""What a check is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from airflow_rollback_provider.core.tables import Table


@dataclass(frozen=True)
class CheckResult:
    """One verdict. `expected` and `observed` hold counts and numeric aggregates, never a row's value.

    A check that could not be evaluated is `errored`, and blocks whatever its severity.
    """

    name: str
    passed: bool
    expected: str = ""
    observed: str = ""
    severity: str = "critical"
    errored: bool = False

    @property
    def blocks(self) -> bool:
        return self.errored or (not self.passed and self.severity == "critical")


class Reader(Protocol):
    """An open transaction on a target, which may hold a step's uncommitted rows. A check must never end it."""

    @property
    def dialect(self) -> str:
        """The engine's SQL: `postgres` or `duckdb`."""

    @property
    def connection(self) -> Any:
        """The driver's own connection."""

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Run one statement, with no placeholders. An engine error is raised as a `RollbackError`."""

    def table(self, name: str) -> Table:
        """Look up a table or view by the name that a user gave."""


@dataclass(frozen=True)
class CheckScope:
    """A slice that a step wrote, or is about to write. `where` has its parameters bound."""

    table: Table
    where: str | None


class Check(Protocol):
    """Building one does no I/O and imports nothing heavy."""

    conn_id: str | None
    table: str | None

    @property
    def name(self) -> str: ...

    def validate(self, dialect: str) -> None:
        """Raise a `RollbackError` if the check is broken. Called before anything is changed."""

    def run(self, reader: Reader, scopes: Sequence[CheckScope]) -> list[CheckResult]:
        """Judge the data. `scopes` are the step's slices, its main one first. Returns at least one result."""
