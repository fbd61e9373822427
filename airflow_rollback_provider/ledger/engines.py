"""How SQLite and Postgres are each opened, and locked for writing."""

from __future__ import annotations

import sqlite3
from importlib.util import find_spec
from typing import Any

import sqlalchemy as sa

from airflow_rollback_provider.core.extras import missing_extra
from airflow_rollback_provider.ledger.address import Address

_ADVISORY_LOCK = int.from_bytes(b"rbledger")
_POSTGRES_DEFAULTS = {"connect_timeout": "10", "application_name": "airflow-rollback-ledger"}
# The idle timeout frees the lock when its holder's machine freezes or vanishes.
_POSTGRES_SETTINGS = sa.text("""
    SELECT set_config('lock_timeout', :wait, true),
           set_config('idle_in_transaction_session_timeout', '45s', true),
           CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END
""")


def create_engine(address: Address, lock_timeout: float) -> sa.Engine:
    if address.path:
        # No pool: an open SQLite connection must not cross a fork.
        engine = sa.create_engine(
            address.url,
            poolclass=sa.NullPool,
            hide_parameters=True,
            connect_args={"timeout": lock_timeout, "isolation_level": None},
        )
        sa.event.listen(engine, "connect", _prepare_sqlite)
        return engine
    if find_spec("psycopg") is None:
        raise missing_extra("A ledger in Postgres needs psycopg.", "postgres")
    defaults = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in address.url.query}
    return sa.create_engine(
        address.url,
        # At a stricter level the snapshot would be taken before the lock is won, and miss the newest entry.
        isolation_level="READ COMMITTED",
        pool_size=1,
        max_overflow=-1,
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={**defaults, "client_encoding": "utf8", "prepare_threshold": None},
    )


def lock_chain(connection: sa.Connection, lock_timeout: float) -> None:
    """Begin a durable transaction that shuts out every other writer. It works before the tables exist."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.execute(_POSTGRES_SETTINGS, {"wait": f"{max(1, round(lock_timeout * 1000))}ms"})
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")


def _prepare_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    # Text that was damaged must reach `verify`, not stop it.
    connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
    # With FULL, a power cut could bring the deleted journal back, and that would undo the commit.
    connection.execute("PRAGMA synchronous = EXTRA")
    connection.execute("PRAGMA fullfsync = ON")
