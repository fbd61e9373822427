"""One row for each saga, in a local SQLite file, so that listing and searching replay none.

It is only a cache. It follows the ledger by the number of its last entry, and is built anew if that entry is gone.
"""

from __future__ import annotations

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, fields
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Event
from airflow_rollback_provider.core.replay import replay
from airflow_rollback_provider.core.saga import Saga
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.ledger.outline import begun_before, histories
from airflow_rollback_provider.service.dispatch import Dispatch, triggered_by
from airflow_rollback_provider.service.marks import Marks, marks_of, recovery_of

VERSION = 1
SAGAS_AT_ONCE = 400
ENTRIES_AT_ONCE = 2000
MOST_WORDS = 8

MARKS = tuple(each.name for each in fields(Marks))
_SHOWN = (
    *("seq", "saga_id", "state", "name", "owner", "domain", "dag_id", "run_id", "actor", "begun_at", "changed_at"),
    *("expires_at", "tables", "rows", "cause", "acknowledged", "people"),
)
_COLUMNS = (*_SHOWN, "last_seq", "realm", "words", "recovery", *MARKS)
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS sagas (seq INTEGER PRIMARY KEY, {", ".join(_COLUMNS[1:])});
CREATE INDEX IF NOT EXISTS by_state ON sagas (state, expires_at, dag_id);
CREATE INDEX IF NOT EXISTS by_realm ON sagas (realm, dag_id);
CREATE INDEX IF NOT EXISTS by_run ON sagas (dag_id, run_id);
CREATE TABLE IF NOT EXISTS reach (high, hash, low);
"""


@dataclass(frozen=True)
class Query:
    """The sagas that meet every condition that is given.

    :param dags: those that the reader may see. "" stands for sagas that have none.
    :param text: words, each of which is in its id, names, tables, people or cause.
    """

    dags: Collection[str]
    text: str = ""
    states: Sequence[str] = ()
    domain: str = ""
    owner: str = ""
    dag_id: str = ""
    run_id: str = ""
    since: datetime | None = None
    expires: tuple[datetime, datetime] | None = None
    before: int | None = None

    def where(self) -> tuple[str, list[Any]]:
        terms: list[tuple[str, Any]] = [("+dag_id IN (SELECT value FROM json_each(?))", json.dumps(list(self.dags)))]
        terms += [("instr(words, ?)", word) for word in self.text.casefold().split()[:MOST_WORDS]]
        given = {
            "state IN (SELECT value FROM json_each(?))": self.states and json.dumps(list(self.states)),
            "realm = ?": self.domain.strip().casefold(),
            "owner = ?": self.owner,
            "dag_id = ?": self.dag_id,
            "run_id = ?": self.run_id,
            "begun_at >= ?": self.since and self.since.isoformat(),
            "expires_at > ?": self.expires and self.expires[0].isoformat(),
            "expires_at <= ?": self.expires and self.expires[1].isoformat(),
            "seq < ?": self.before,
        }
        terms += [(term, value) for term, value in given.items() if value]
        return " AND ".join(term for term, _ in terms), [_storable(value) for _, value in terms]


class Index:
    """Threads and processes may share it."""

    def __init__(self, ledger: Ledger, folder: Path) -> None:
        self._ledger = ledger
        self._path = (
            folder / f"{hashlib.sha256(ledger.location.encode(errors='replace')).hexdigest()[:16]}-{VERSION}.db"
        )

    def follow(self) -> bool:
        """Take in some of the newest entries. Returns whether that was all."""
        head = self._ledger.head()
        with self._open() as db:
            reach = db.execute("SELECT high, hash FROM reach").fetchone()
            if reach and tuple(reach) == (head.seq, head.hash):
                return True
            last = list(self._ledger.entries(after=reach[0] - 1, limit=ENTRIES_AT_ONCE)) if reach and reach[0] else []
            if not last or (last[0].seq, last[0].hash) != tuple(reach):
                db.execute("BEGIN IMMEDIATE")
                if db.execute("SELECT high, hash FROM reach").fetchone() == reach:
                    db.execute("DELETE FROM sagas")
                    db.execute("DELETE FROM reach")
                    db.execute("INSERT INTO reach VALUES (?, ?, ?)", (head.seq, head.hash, head.seq + 1))
                return True
            self._put(db, {event.saga_id for event in last[1:]})
            db.execute(
                "UPDATE reach SET high = ?, hash = ? WHERE high < ?", (last[-1].seq, last[-1].hash, last[-1].seq)
            )
            return last[-1].seq >= head.seq

    def fill(self) -> bool:
        """Take in some of the sagas that are older than the file, newest first. Returns whether that was all."""
        with self._open() as db:
            (low,) = db.execute("SELECT low FROM reach").fetchone() or (0,)
            if not low:
                return True
            begun = begun_before(self._ledger, low, SAGAS_AT_ONCE)
            self._put(db, [saga_id for _, saga_id in begun])
            done = len(begun) < SAGAS_AT_ONCE
            db.execute("UPDATE reach SET low = ? WHERE low = ?", (0 if done else begun[-1][0], low))
            return done

    def sagas(self, query: Query, limit: int, *, first: str = "", soonest: bool = False) -> list[dict[str, Any]]:
        """Newest first, or by their expiry. Before all others come those that the person `first` must answer for."""
        where, values = query.where()
        order = "(owner = ? OR instr(people, ?) > 0) DESC, " * bool(first) + ("expires_at" if soonest else "seq DESC")
        values += [_storable(first), json.dumps(first)] if first else []
        with self._open() as db:
            found = db.execute(
                f"SELECT {', '.join(_SHOWN)} FROM sagas WHERE {where} ORDER BY {order} LIMIT ?", [*values, limit]
            )
            rows = [dict(zip(_SHOWN, row, strict=True)) for row in found]
        return [row | {name: json.loads(row[name]) for name in ("tables", "people")} for row in rows]

    def count(self, query: Query) -> int:
        where, values = query.where()
        with self._open() as db:
            return int(db.execute(f"SELECT count(*) FROM sagas WHERE {where}", values).fetchone()[0])

    def days(self, query: Query) -> dict[str, dict[str, tuple[Marks, list[float]]]]:
        """By domain and by the day on which they began: the sum of the sagas' marks, and their times to recover."""
        where, values = query.where()
        sums = ", ".join(f"sum({name})" for name in MARKS)
        found: dict[str, dict[str, tuple[Marks, list[float]]]] = {}
        with self._open() as db:
            select = f"SELECT realm, substr(begun_at, 1, 10), group_concat(recovery), {sums} FROM sagas WHERE {where}"
            for realm, day, times, *marks in db.execute(f"{select} GROUP BY 1, 2", values):
                found.setdefault(realm, {})[day] = (Marks(*marks), [*map(float, times.split(","))] if times else [])
        return found

    def dags(self) -> dict[str, set[str]]:
        """Each domain's."""
        found: dict[str, set[str]] = {}
        with self._open() as db:
            for realm, dag_id in db.execute("SELECT DISTINCT realm, dag_id FROM sagas"):
                found.setdefault(realm, set()).add(dag_id)
        return found

    def _put(self, db: sqlite3.Connection, saga_ids: Collection[str]) -> None:
        """A row is never replaced by one that has seen less."""
        ids, rows = filter(None, saga_ids), list[tuple[Any, ...]]()
        while some := list(islice(ids, SAGAS_AT_ONCE)):
            rows += filter(None, map(_row, histories(self._ledger, some)))
        updates = ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS[1:])
        db.executemany(
            f"INSERT INTO sagas VALUES ({', '.join('?' * len(_COLUMNS))}) "
            f"ON CONFLICT (seq) DO UPDATE SET {updates} WHERE excluded.last_seq > last_seq",
            rows,
        )

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30)) as db:
                if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'reach'").fetchone():
                    db.executescript(f"PRAGMA journal_mode = WAL; {_SCHEMA}")
                db.execute("PRAGMA synchronous = NORMAL")
                with db:
                    yield db
        except (sqlite3.Error, OSError) as error:
            raise RollbackError(
                Code.LEDGER_UNAVAILABLE,
                f"The index {self._path} cannot be used: {error}.",
                "Let the API server write that folder. The file is only a cache, and can be deleted.",
            ) from None


def _row(events: list[Event]) -> tuple[Any, ...] | None:
    with suppress(RollbackError, LookupError, TypeError, ValueError):  # a damaged saga must not hide the others
        return tuple(map(_storable, _values(replay(events))))
    return None


def _values(saga: Saga) -> tuple[Any, ...]:
    spec, tables = saga.spec, saga.tables
    dag_id, run_id, actor = (
        str(each or "") for each in (*map(spec.origin.get, ("dag_id", "run_id")), triggered_by(saga))
    )
    cause = saga.stop.cause.message if saga.stop else "; ".join(each.proposal.why for each in saga.awaited)
    words = " ".join([saga.id, spec.name, spec.owner, spec.domain, dag_id, run_id, actor, *tables, cause[:300]])
    return (
        *(saga.events[0].seq, saga.id, saga.state.value, spec.name, spec.owner, spec.domain, dag_id, run_id, actor),
        *(saga.begun_at.isoformat(), saga.changed_at.isoformat()),
        saga.expires_at.isoformat() if saga.undoable and saga.accepted else None,
        *(json.dumps(tables), saga.rows, cause[:300]),
        saga.state.needs_person and Dispatch.of(saga).ack is not None,
        json.dumps([person for approval in saga.awaited for person in approval.people]),
        *(saga.events[-1].seq, spec.domain.strip().casefold(), words.casefold(), recovery_of(saga)),
        *astuple(marks_of(saga)),
    )


def _storable(value: Any) -> Any:
    """SQLite takes no lone surrogate."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
