"""Locks that end with the process that holds them, and so tell a live worker from a dead one.

Everyone who shares the ledger shares them: they are files beside a SQLite ledger, and session locks in a Postgres one.
"""

from __future__ import annotations

import fcntl
import glob
import hashlib
import os
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger.address import Address
from airflow_rollback_provider.ledger.engines import create_engine

PULSE = 1.0
"""Seconds within which a Postgres lock is taken again, after the server has dropped its connection."""
# The server then notices within a minute that a holder's machine has gone.
_KEEPALIVES = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
# A crash resets the statistics, also when the postmaster itself lives on.
_UPTIME = (
    "SELECT extract(epoch FROM clock_timestamp() - greatest(pg_postmaster_start_time(), stats_reset)) "
    "FROM pg_catalog.pg_stat_bgwriter"
)
STRAY_AFTER = 60.0
"""Seconds after which a lock file that nobody holds is taken for a killed holder's, and removed."""


class Lock(ABC):
    grace = 0.0
    """Seconds for which a live holder may be without it."""

    def __init__(self, address: Address, name: str, shared: bool) -> None:
        self._address = address
        self._digest = hashlib.sha256(name.encode(errors="replace")).digest()[:8]
        self._shared = shared

    def take(self) -> bool:
        """Without waiting for its holder."""
        try:
            return self._take()
        except RollbackError:
            raise
        except Exception as error:
            reason = self._address.masked(str(getattr(error, "orig", error))).strip().partition("\n")[0].rstrip(".")
        self.release()
        raise RollbackError(
            Code.LEDGER_UNAVAILABLE,
            f"The ledger at {self._address.location} cannot be written: {reason}.",
            "Check that this user may write its folder, or that its server answers.",
        )

    @abstractmethod
    def _take(self) -> bool: ...

    @abstractmethod
    def release(self) -> None:
        """Never raises."""

    @abstractmethod
    def fileno(self) -> int:
        """A process that inherits this keeps the lock if its holder is killed."""


def lock_for(address: Address, name: str, shared: bool) -> Lock:
    return (_FileLock if address.path else _SessionLock)(address, name, shared)


class _FileLock(Lock):
    _file: int | None = None

    @property
    def _path(self) -> Path:
        assert self._address.path is not None
        ledger = self._address.path.resolve()
        return ledger.with_name(f"{ledger.name}-{self._digest.hex()}.lock")

    def _take(self) -> bool:
        self._path.parent.mkdir(exist_ok=True)
        while self._file is None:
            file = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if self._shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                if _is_named(file, self._path):
                    self._file = file
            except BlockingIOError:
                return False
            finally:
                if self._file is None:
                    os.close(file)
        return True

    def release(self) -> None:
        file, self._file = self._file, None
        if file is None:
            return
        with suppress(OSError):
            _give_up(file, self._path)
        for path in self._others():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > STRAY_AFTER:
                    _give_up(os.open(path, os.O_RDONLY), path)

    def fileno(self) -> int:
        assert self._file is not None
        return self._file

    def _others(self) -> list[Path]:
        with suppress(OSError):
            ledger = self._path.name.rpartition("-")[0]
            return list(self._path.parent.glob(f"{glob.escape(ledger)}-{'[0-9a-f]' * 16}.lock"))
        return []


def _give_up(file: int, path: Path) -> None:
    """Close it, and remove it unless someone else holds it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_named(file, path):
            path.unlink()
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _is_named(file: int, path: Path) -> bool:
    """The last holder removes the file, perhaps between our opening and our locking it."""
    try:
        return os.path.samestat(os.fstat(file), path.stat())
    except FileNotFoundError:
        return False


class _SessionLock(Lock):
    grace = 3 * PULSE

    def __init__(self, address: Address, name: str, shared: bool) -> None:
        super().__init__(address, name, shared)
        self._connection: Any = None
        self._keeper: threading.Thread | None = None
        self._released = threading.Event()

    def _take(self) -> bool:
        self._connect()
        if not self._shared:
            # A restart drops every lock. Their holders come first.
            (uptime,) = self._connection.execute(_UPTIME).fetchone()
            time.sleep(min(max(self.grace - float(uptime), 0), self.grace))
        if not self._lock():
            return False
        self._released.clear()
        self._keeper = threading.Thread(target=self._keep, name="rollback-presence", daemon=True)
        self._keeper.start()
        return True

    def release(self) -> None:
        self._released.set()
        if self._keeper is not None:
            self._keeper.join()
        self._keeper = None
        self._disconnect()

    def fileno(self) -> int:
        return int(self._connection.fileno())

    def _connect(self) -> None:
        engine = create_engine(self._address, 0)
        pooled = engine.raw_connection()
        self._connection = pooled.driver_connection
        pooled.detach()
        engine.dispose()
        self._pooled = pooled  # collecting it would roll the connection back from another thread
        self._connection.autocommit = True
        self._connection.execute(_KEEPALIVES)

    def _lock(self) -> bool:
        call = f"pg_try_advisory_lock{'_shared' * self._shared}({int.from_bytes(self._digest) >> 1})"
        (taken,) = self._connection.execute(f"SELECT {call}").fetchone()
        if not taken:
            self._disconnect()
        return bool(taken)

    def _keep(self) -> None:
        while not self._released.wait(PULSE):
            try:
                self._connection.execute("SELECT 1")
            except Exception:
                self._disconnect()
                try:
                    self._connect()
                    self._lock()
                except Exception:
                    self._disconnect()  # or the next pulse would take the connection for the lock

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.execute("SELECT pg_advisory_unlock_all()")  # closing alone frees it only a moment later
            with suppress(Exception):
                self._pooled.close()
