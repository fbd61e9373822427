"""Appending to the chain, reading it and verifying it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any, TypeAlias

import sqlalchemy as sa

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import NO_SAGA, Draft, Event
from airflow_rollback_provider.ledger.address import parse_address
from airflow_rollback_provider.ledger.presence import Lock, lock_for
from airflow_rollback_provider.ledger.rows import Row, decode, encode, escape, key_id, link, unescape
from airflow_rollback_provider.ledger.schema import ENTRIES, has_resource
from airflow_rollback_provider.ledger.store import Store, fetch
from airflow_rollback_provider.ledger.verification import (
    EMPTY,
    SEALED,
    Fault,
    Head,
    Verification,
    Verifier,
    faults_among,
)

Guard: TypeAlias = Callable[[list[Event]], bool]
Query: TypeAlias = "sa.Select[Any]"

PAGE = 500
_entry = ENTRIES.c
_LAST = sa.select(_entry.seq, _entry.hash, _entry.key_id).order_by(_entry.seq.desc()).limit(1)


@dataclass(frozen=True)
class TailGuard:
    """A guard that knows the saga's earlier events, and is given only those from `seq` on."""

    seq: int
    judge: Guard

    def __call__(self, events: list[Event]) -> bool:
        return self.judge(events)


@dataclass(frozen=True)
class CrossGuard:
    """`require` is given another saga's entries with these actions, and raises to refuse. Then `own` judges."""

    saga_id: str
    actions: tuple[str, ...]
    require: Callable[[list[Event]], None]
    own: Guard

    def __call__(self, events: list[Event]) -> bool:
        return self.own(events)


def _now() -> datetime:
    return datetime.now(UTC)


class Ledger:
    """One chain of receipts. Building one does no I/O. Threads may share it, and it may cross a fork.

    :param url: a file's path, `sqlite:///path` or `postgresql://…`.
    :param key: makes each new entry's hash an HMAC.
    :param lock_timeout: how many seconds to wait for other writers.
    """

    def __init__(
        self, url: str, *, key: bytes | None = None, clock: Callable[[], datetime] = _now, lock_timeout: float = 60
    ) -> None:
        self._address = parse_address(url)
        self._store = Store(self._address, lock_timeout)
        self._key = key or None
        self._clock = clock

    @property
    def location(self) -> str:
        """The URL without its secrets."""
        return self._address.location

    def close(self) -> None:
        """Give up idle connections. A later call opens new ones."""
        self._store.close()

    def lock(self, name: str, *, shared: bool = False) -> Lock:
        """One that is not taken yet."""
        return lock_for(self._address, name, shared)

    def probe(self) -> None:
        """Raise unless an append would work now. Adds no entry."""
        content = encode(Draft(saga_id=NO_SAGA, action="", actor="", tool="", tenant=""))

        def rehearse(connection: sa.Connection) -> None:
            with connection.begin_nested() as savepoint:
                self._insert(connection, content, self._last(connection))
                savepoint.rollback()

        self._store.write(rehearse)

    def append(self, draft: Draft, guard: Guard | None = None) -> Event | None:
        """Add an entry, unless `guard`, given the saga's events under the write lock, returns false."""
        content = encode(draft)

        def work(connection: sa.Connection) -> Event | Exception | None:
            last = self._last(connection)
            if guard is not None:
                own, crossed = guard, []
                while isinstance(own, CrossGuard):
                    rows = fetch(connection, _with_actions(own.saga_id, own.actions))
                    crossed.append((own.require, [decode(row) for row in rows]))
                    own = own.own
                since = own.seq if isinstance(own, TailGuard) else 0
                history = [decode(row) for row in fetch(connection, _of_saga(draft.saga_id, since))]
                try:
                    for require, others in crossed:
                        require(others)
                    if not guard(history):
                        return None
                except Exception as error:
                    return error  # raised here, it could be taken for a failure of the database
            return self._insert(connection, content, last)

        outcome = self._store.write(work)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def seal(self, *, actor: str, tool: str = "python") -> Head:
        """Vouch, with the key, for the entries that were written before the ledger had one."""
        if self._key is None:
            raise RollbackError(Code.BAD_ARGUMENT, "Sealing the ledger needs its key.", "Set [rollback] ledger_key.")
        content = encode(Draft(saga_id=NO_SAGA, action=SEALED, actor=actor, tool=tool, tenant=""))
        if faults := self.verify(self.head()).faults:
            raise RollbackError(
                Code.LEDGER_FORMAT,
                f"The ledger cannot be sealed. {faults[0].message}",
                "Run `airflow-rollback verify`, and mend what it finds.",
            )
        event = self._store.write(lambda connection: self._insert(connection, content, self._last(connection)))
        return Head(event.seq, event.hash)

    def events(self, saga_id: str, since: int = 0) -> list[Event]:
        """Those with `seq >= since`."""
        return [decode(row) for row in self._store.read(_of_saga(saga_id, since))]

    def notes(self, actions: Sequence[str]) -> list[Event]:
        """Those with these actions that belong to no saga."""
        return [decode(row) for row in self._store.read(_with_actions(NO_SAGA, actions))]

    def entries(
        self, *, saga_id: str | None = None, after: int = 0, limit: int | None = None, newest_first: bool = False
    ) -> Iterator[Event]:
        """The entries with `seq > after`, read a page at a time."""
        query = sa.select(ENTRIES).where(_entry.seq > after)
        if saga_id is not None:
            query = query.where(_entry.saga_id == escape(saga_id))
        rows = self._paged(query, newest_first=newest_first, size=_checked(limit))
        return map(decode, islice(rows, limit))

    def saga_ids(
        self,
        *,
        resource: str | None = None,
        action: str | None = None,
        after: int = 0,
        limit: int | None = None,
        other_than: str | None = None,
    ) -> Iterator[str]:
        """The sagas that have a matching entry with `seq > after`, by their newest such entry, newest first."""
        query = sa.select(_entry.seq, _entry.saga_id).where(_entry.seq > after, _entry.saga_id != NO_SAGA)
        if other_than is not None:
            query = query.where(_entry.saga_id != escape(other_than))
        if resource is not None:
            query = query.where(has_resource(escape(resource)))
        if action is not None:
            query = query.where(_entry.action == escape(action))

        def distinct() -> Iterator[str]:
            seen: set[str] = set()
            for row in self._paged(query, newest_first=True):
                if row["saga_id"] not in seen:
                    seen.add(row["saga_id"])
                    yield unescape(row["saga_id"])

        return islice(distinct(), _checked(limit))

    def find(self, prefix: str) -> list[str]:
        """The saga ids that start with `prefix`, sorted."""
        start = escape(prefix)
        query = (
            sa.select(_entry.saga_id)
            .distinct()
            .where(_entry.saga_id.between(start, start + "\x7f"), _entry.saga_id != NO_SAGA)
        )
        return sorted(unescape(row["saga_id"]) for row in self._store.read(query))

    def head(self) -> Head:
        rows = self._store.read(_LAST)
        return Head(rows[0]["seq"], rows[0]["hash"]) if rows else EMPTY

    def verify(self, head: Head | None = None) -> Verification:
        """Check every entry, and that the chain still holds `head`, which was exported earlier."""
        verifier = Verifier(self._key, head)
        for row in self._paged(sa.select(ENTRIES).where(_entry.seq.is_not(None))):
            verifier.add(row)
        # With the primary key dropped, a forged row could hide from paging under a repeated or NULL number.
        count = sa.select(sa.func.count().label("n")).where(
            sa.or_(_entry.seq.is_(None), _entry.seq <= verifier.head.seq)
        )
        if any(row["n"] > verifier.entries for row in self._store.read(count)):
            verifier.fault(verifier.head.seq, "The ledger has entries with no number of their own.")
        return verifier.result()

    def verify_saga(self, saga_id: str) -> list[Fault]:
        """Check a saga's entries, and their links to those on either side. Only `verify` finds one that was removed."""
        head, own = self.head().seq, ENTRIES.alias("own").c
        near = sa.union(*(sa.select(own.seq + step).where(own.saga_id == escape(saga_id)) for step in (-1, 0, 1)))
        rows = {row["seq"]: row for row in self._store.read(sa.select(ENTRIES).where(_entry.seq.in_(near)))}
        mine = {seq for seq, row in rows.items() if row["saga_id"] == escape(saga_id)}
        return faults_among(rows, mine, head, self._key)

    def _paged(self, query: Query, *, newest_first: bool = False, size: int | None = None) -> Iterator[Row]:
        """No connection or lock is held between pages."""
        size = min(PAGE, size or PAGE)
        query = query.order_by(_entry.seq.desc() if newest_first else _entry.seq).limit(size)
        page = self._store.read(query)
        yield from page
        while len(page) == size:
            reached = page[-1]["seq"]
            page = self._store.read(query.where(_entry.seq < reached if newest_first else _entry.seq > reached))
            yield from page

    def _last(self, connection: sa.Connection) -> Row | None:
        """The newest entry, provided that this process may write the next one."""
        last = next(iter(fetch(connection, _LAST)), None)
        if last and last["key_id"] not in (None, key_id(self._key)):
            mine = "a different one" if self._key else "none"
            raise RollbackError(
                Code.LEDGER_FORMAT,
                f"The ledger at {self.location} is written with a key, and this process has {mine}.",
                "Set [rollback] ledger_key (AIRFLOW__ROLLBACK__LEDGER_KEY) to the key that its other writers use.",
            )
        return last

    def _insert(self, connection: sa.Connection, content: Row, last: Row | None) -> Event:
        row = link(content, last, self._clock(), self._key)
        connection.execute(sa.insert(ENTRIES), row)
        return decode(row)


def _of_saga(saga_id: str, since: int) -> Query:
    query = sa.select(ENTRIES).where(_entry.saga_id == escape(saga_id)).order_by(_entry.seq)
    return query.where(_entry.seq >= since) if since else query


def _with_actions(saga_id: str, actions: Sequence[str]) -> Query:
    return _of_saga(saga_id, 0).where(_entry.action.in_(list(map(str, actions))))


def _checked(limit: int | None) -> int | None:
    if limit is not None and not 0 <= limit <= sys.maxsize:
        raise RollbackError(Code.BAD_ARGUMENT, f"limit cannot be {limit}.", "Give a number of entries, 0 or more.")
    return limit
