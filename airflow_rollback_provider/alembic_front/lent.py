"""A psycopg connection lent to SQLAlchemy, through which its transaction cannot be ended."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NoReturn

import psycopg
from psycopg.sql import Composable

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Reversibility
from airflow_rollback_provider.sql import read_migration
from airflow_rollback_provider.sql.tokens import Source, keys

OFFLINE = "Run that revision in offline mode, which can commit in parts."

_CONTROL = {"ABORT", "BEGIN", "COMMIT", "END", "ROLLBACK", "START"}
_HARMLESS = {"RELEASE", "ROLLBACK", "SAVEPOINT", "SHOW"}
_PLACEHOLDER = re.compile(r"%(?:(%)|(?:\([^)]*\))?[sbt])")


class LentConnection:
    """A commit is put off until the step's own. A rollback cannot be honoured, so it fails the step.

    :ivar lent: the revisions are running. At other times a rollback is SQLAlchemy's housekeeping.
    :ivar refusal: kept, since a revision may catch it.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.lent = False
        self.refusal: RollbackError | None = None
        self._connection = connection
        self._screened: set[str] = set()

    def cursor(self, *args: Any, **options: Any) -> _Cursor:
        return _Cursor(self, psycopg.Cursor(self._connection))

    def execute(self, *args: Any, **options: Any) -> Any:
        return self.cursor().execute(*args, **options)

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def rollback(self) -> None:
        if self.lent:
            self.refuse("rolls its transaction back", "Use a savepoint: connection.begin_nested().")

    def add_notice_handler(self, handler: Any) -> None:
        """A notice may quote a row, so none is logged."""

    @property
    def autocommit(self) -> bool:
        return False

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        if value:
            self.refuse("turns autocommit on, and so would commit without its undo", OFFLINE)

    def __getattr__(self, name: str) -> Any:
        if name not in {"broken", "closed", "info"}:
            raise AttributeError(name)
        return getattr(self._connection, name)

    def refuse(self, what: str, fix: str) -> NoReturn:
        self.refusal = self.refusal or RollbackError(Code.NOT_UNDOABLE, f"An Alembic revision {what}.", fix)
        raise self.refusal

    def screen(self, query: str | bytes | Composable) -> None:
        """Refuse what ends the transaction, or has an effect that no undo could take back."""
        if isinstance(query, Composable):
            query = query.as_string(self._connection)
        text = query.decode() if isinstance(query, bytes) else query
        if not self.lent or text in self._screened:
            return
        statements = [keys(tokens) for tokens in Source(text, "postgres").statements()]
        for words in _outside_bodies(statements):
            ends = words[0] in _CONTROL and not (words[0] == "ROLLBACK" and "TO" in words)
            if ends or words[:2] == ["PREPARE", "TRANSACTION"]:
                self.refuse(f"runs {words[0]}, but must commit together with its undo", f"Take it out. {OFFLINE}")
        if any(words[0] not in _HARMLESS for words in statements):
            self._classify(_PLACEHOLDER.sub(lambda found: found[1] or "NULL", text))
        self._screened.add(text)

    def _classify(self, text: str) -> None:
        for statement in read_migration(text, None, "postgres"):
            if statement.said.reversibility == Reversibility.IRREVERSIBLE:
                self.refuse(
                    f"runs {statement.said.name}, which cannot be undone ({statement.said.reason})",
                    "Run that revision in offline mode, where a person can accept the statement by name.",
                )
            if statement.sequences:
                self.refuse(
                    "calls setval, which no rollback takes back",
                    "Use ALTER SEQUENCE ... RESTART, or run that revision in offline mode.",
                )


class _Cursor:
    def __init__(self, connection: LentConnection, cursor: psycopg.Cursor[Any]) -> None:
        self.connection = connection
        self._cursor = cursor

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._cursor, name)
        if name not in {"copy", "execute", "executemany", "stream"}:
            return member

        def screened(query: Any, *args: Any, **options: Any) -> Any:
            self.connection.screen(query)
            result = member(query, *args, **options)
            return self if result is self._cursor else result

        return screened

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cursor)

    def __enter__(self) -> _Cursor:
        return self

    def __exit__(self, *error: object) -> None:
        self._cursor.close()


def _outside_bodies(statements: list[list[str]]) -> Iterator[list[str]]:
    """Without the END that closes a function's BEGIN ATOMIC."""
    in_body = False
    for words in statements:
        if in_body:
            in_body = words[0] != "END"
        else:
            in_body = words[0] == "CREATE" and "BEGIN ATOMIC" in " ".join(words) and words[-2:] != ["ATOMIC", "END"]
            yield words
