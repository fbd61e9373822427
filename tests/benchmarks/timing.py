"""Times a change and its undo through the public client, and says where the time went."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.backends.duckdb.session import DuckDBSession
from airflow_rollback_provider.backends.postgres.session import PostgresSession
from airflow_rollback_provider.backends.rows.saved import census_name
from airflow_rollback_provider.ledger.store import Store
from tests.benchmarks.tables import Change, Table


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@dataclass(frozen=True)
class Trial:
    """Seconds, and the tables of saved rows."""

    change: float
    undo: float
    saved: tuple[str, ...]
    profiles: tuple[Counter, Counter]


def change_and_undo(client: RollbackClient, table: Table, change: Change) -> Trial:
    with profiled() as forwards:
        result = client.run(table.db.url, change.ours)
    assert result.state == "committed" and result.steps[0].plan.rows, result.error
    with profiled() as backwards:
        undone = client.undo(result.saga_id)
    assert undone.state == "rolled_back", undone.error
    written = result.steps[0].plan.written
    saved = [*(plan.saved for plan in written), *(census_name(plan) for plan in written if plan.census)]
    return Trial(
        forwards.total(), backwards.total(), tuple(f'_rollback."{name}"' for name in saved), (forwards, backwards)
    )


@contextmanager
def profiled() -> Iterator[Counter]:
    """Seconds by statement, with the ledger, connecting and Python as the rest. They add up to the block's time."""
    spent: Counter = Counter()
    depth = 0

    def watch(kind: type, method: str, label: Callable[..., str]):
        original = getattr(kind, method)

        def watched(*args, **kwargs):
            nonlocal depth
            depth, began = depth + 1, time.perf_counter()
            try:
                return original(*args, **kwargs)
            finally:
                depth -= 1
                if not depth:
                    spent[label(*args)] += time.perf_counter() - began

        return patch.object(kind, method, watched)

    with ExitStack() as stack:
        for session in (PostgresSession, DuckDBSession):
            stack.enter_context(watch(session, "query", lambda _, sql: _plain(sql)))
            stack.enter_context(watch(session, "run_users", lambda _, sql: f"the step's own: {_plain(sql)}"))
            stack.enter_context(watch(session, "__init__", lambda *_: "connecting"))
            stack.enter_context(watch(session, "close", lambda *_: "disconnecting"))
        stack.enter_context(watch(Store, "read", lambda *_: "reading the ledger"))
        stack.enter_context(watch(Store, "write", lambda *_: "writing the ledger"))
        began = time.perf_counter()
        yield spent
        spent["Python"] = time.perf_counter() - began - spent.total()


def _plain(sql: str) -> str:
    return re.sub(r"_rb_[0-9a-f]{6}_|(?<=s)[0-9a-f]{14}|pg_temp\.|temp\.main\.", "", " ".join(sql.split()))
