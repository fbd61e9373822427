"""Keeps sagas off each other's slices. A warehouse has no lock that dies with its holder, so these are rows.

A saga inserts its claim and then reads all claims: of two that race, at least one sees the other and backs off. A
claim lasts while its holder renews it. A protected step's reservation, which names a saga, lasts until it is closed.
"""

from __future__ import annotations

import random
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.base import Occupied
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.session import Guard, Rows, Warehouse
from airflow_rollback_provider.core.errors import Code, RollbackError

LIFE = 120
RENEW_EVERY = 30.0
LONGEST_POLL = 10.0
RELEASE_PAUSES = (0, 1, 3, 10)
_COLUMNS = "token, name, worker, saga, step, label, slice"

Slices = Sequence[tuple[str, str | None]]
"""Each table's label, and a condition."""


@dataclass(frozen=True)
class Lease:
    session: Warehouse
    token: str
    key: str
    slices: Slices

    @property
    def guard(self) -> Guard:
        """For a holder that stalled for so long that it was taken for dead."""
        held = f"SELECT CASE WHEN COUNT(*) = 0 THEN 1 ELSE 0 END FROM {_table(self.session)} WHERE {self._own}"
        return Guard(held, Again(Code.LOCKED, "Another saga took over the slice.", "Try again."))

    @property
    def _own(self) -> str:
        return f"token = {self.session.spell.literal(self.token)}"

    def claim(self, holder: tuple[str, str] | None = None) -> str:
        spell = self.session.spell
        start = (self.token, self.key, *(("", *holder) if holder else (self.session.worker, "", "")))
        rows = (commas(map(spell.literal, (*start, label, where or ""))) for label, where in self.slices)
        return f"INSERT INTO {_table(self.session)} " + " UNION ALL ".join(f"SELECT {row}, {spell.now}" for row in rows)

    def take(self) -> None:
        session = self.session
        labels = commas(session.spell.literal(label) for label, _ in self.slices)
        others = (
            f"SELECT {_COLUMNS}, {session.spell.now} - MAX(seen) FROM {_table(session)} "
            f"WHERE label IN ({labels}) AND NOT ({self._own}) GROUP BY {_COLUMNS}"
        )
        deadline, pause = time.monotonic() + session.patience, 0.2
        while True:
            session.query(self.claim())
            if not (label := self._rival(session.query(others))):
                return
            self.release()
            session.progress(f"Waiting for another saga that is writing the same slice of {label}")
            while True:
                if time.monotonic() >= deadline:
                    raise RollbackError(
                        Code.LOCKED,
                        f"Another saga was still writing the same slice of {label} after {session.patience:g} s.",
                        "Try again when it has ended, or raise lock_timeout.",
                    )
                time.sleep(min(random.uniform(0.2, 1) * pause, max(deadline - time.monotonic(), 0)))
                pause = min(pause * 1.5, LONGEST_POLL)
                if not self._rival(session.query(others)):
                    break

    def release(self) -> None:
        self.session.query(f"DELETE FROM {_table(self.session)} WHERE {self._own}")

    def keep_alive(self, done: threading.Event) -> None:
        """By inserting, since BigQuery lets few statements at a time update one table."""
        table, now = _table(self.session), self.session.spell.now
        while not done.wait(RENEW_EVERY):
            with suppress(RollbackError), closing(self.session.sibling()) as other:
                other.query(f"INSERT INTO {table} SELECT DISTINCT {_COLUMNS}, {now} FROM {table} WHERE {self._own}")

    def _rival(self, claims: Rows) -> str | None:
        session, found = self.session, None
        for token, _, _, saga, step, label, theirs, age in claims:
            if all(own != label or sql.disjoint(ours, theirs or None, session.dialect) for own, ours in self.slices):
                continue
            if saga:
                raise Occupied(saga, step, label)
            if age > LIFE:
                evict(session, f"token = {session.spell.literal(token)}")
            else:
                found = label
        return found


@contextmanager
def holding(session: Warehouse, key: str, slices: Slices) -> Iterator[Lease]:
    """Wait until no other saga is writing the slices, and keep them out. `key` is the marker to be committed."""
    lease, done = Lease(session, secrets.token_hex(8), key, slices or [(key, None)]), threading.Event()
    try:
        lease.take()
        threading.Thread(target=lease.keep_alive, args=[done], daemon=True).start()
        yield lease
    finally:
        done.set()
        _let_go(lease)


def evict(session: Warehouse, condition: str) -> None:
    """End the sessions that hold those leases, and free their slices. Reservations stay."""
    which = f"FROM {_table(session)} WHERE saga = '' AND {condition}"
    workers = session.query(f"SELECT DISTINCT worker {which}")
    for (worker,) in workers:
        if worker and worker != session.worker:
            session.end(worker)
    if workers:
        session.query(f"DELETE {which}")


def join(session: Warehouse, token: str) -> None:
    """Note in a reservation that this connection does its step's work."""
    literal, table = session.spell.literal, _table(session)
    columns = _COLUMNS.replace("worker", literal(session.worker))
    session.query(f"INSERT INTO {table} SELECT DISTINCT {columns}, seen FROM {table} WHERE token = {literal(token)}")


def end_workers(session: Warehouse, token: str) -> None:
    which = f"token = {session.spell.literal(token)} AND worker <> ''"
    for (worker,) in session.query(f"SELECT DISTINCT worker FROM {_table(session)} WHERE {which}"):
        session.end(worker)


def _let_go(lease: Lease) -> None:
    """If this fails, the lease runs out."""
    for pause in RELEASE_PAUSES:
        time.sleep(pause)
        try:
            lease.release()
        except RollbackError as error:
            if error.code is Code.LOCKED:
                continue
            with suppress(RollbackError):
                lease.session.renew()
                lease.release()
        return


def _table(session: Warehouse) -> str:
    return session.spell.stored("lease")
