"""Statements that may fail without spoiling the transaction that a check was lent."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from airflow_rollback_provider.core.checks import Reader
from airflow_rollback_provider.core.errors import Code, RollbackError

T = TypeVar("T")

_SAVEPOINT = '"_rollback_probe"'
_POLICY = "current_transaction_invalidation_policy"


class EngineError(Exception):
    """Only the kind of an engine's error, since its message may quote a row."""


class Probe:
    """`broken` is set once the transaction can run nothing more, as after a conversion error on DuckDB."""

    def __init__(self, reader: Reader) -> None:
        self.dialect = reader.dialect
        self.broken = False
        self._connection = reader.connection

    def attempt(self, action: Callable[[Any], T]) -> T:
        """Call `action` with the driver's connection."""
        postgres = self.dialect == "postgres"
        try:
            if postgres:
                self._connection.execute(f"SAVEPOINT {_SAVEPOINT}")
            result = action(self._connection)
            if postgres:
                self._connection.execute(f"RELEASE SAVEPOINT {_SAVEPOINT}")
            return result
        except Exception as error:
            kind = type(error).__name__
        try:
            self._connection.execute(
                f"ROLLBACK TO SAVEPOINT {_SAVEPOINT}; RELEASE SAVEPOINT {_SAVEPOINT}" if postgres else "SELECT 1"
            )
        except Exception:
            self.broken = True
        raise EngineError(kind)


@contextmanager
def probing(reader: Reader) -> Iterator[Probe]:
    if reader.dialect not in ("postgres", "duckdb"):
        raise RollbackError(
            Code.UNKNOWN_ENGINE, f"This check cannot run on {reader.dialect}.", "Use a SqlCheck or a VolumeCheck."
        )
    probe = Probe(reader)
    if reader.dialect == "postgres":
        yield probe
        return
    # DuckDB has no savepoints, and by default even an unknown name aborts the transaction.
    [(policy,)] = reader.query(f"SELECT current_setting('{_POLICY}')")
    reader.connection.execute(f"SET {_POLICY} = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
    try:
        yield probe
    finally:
        try:
            probe.attempt(lambda connection: connection.execute(f"SET {_POLICY} = '{policy}'"))
        except EngineError:
            if not probe.broken:
                raise
