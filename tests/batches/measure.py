"""The figures of docs/batches.md: python -m tests.batches.measure postgres|duckdb ROWS SIZE... (0: no batches)."""

import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import duckdb
import psycopg

from airflow_rollback_provider import Batch, RollbackClient
from airflow_rollback_provider.backends.rows.session import Session
from tests.support.postgres import running_postgres

transactions = []
untimed = Session.transaction


@contextmanager
def timed(*arguments, **options):
    began = time.monotonic()
    with untimed(*arguments, **options):
        yield
    transactions.append(time.monotonic() - began)


def measure(what, batches, work):
    transactions.clear()
    began, cpu = time.monotonic(), time.process_time()
    result = work()
    took, cpu = time.monotonic() - began, time.process_time() - cpu
    assert result.error is None, result.error
    each = f"{took / batches * 1000:.0f} ms a batch, {cpu / batches * 1000:.0f} of them our CPU"
    print(f"{what} of {batches} batches: {took:.1f} s, {each}; longest transaction {max(transactions):.2f} s")
    return result


def run(url, connect, folder, rows, size):
    with closing(connect()) as connection:
        connection.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, amt INTEGER, note VARCHAR)")
        connection.execute(f"INSERT INTO t SELECT n, n, md5(CAST(n AS VARCHAR)) FROM generate_series(1, {rows}) g(n)")
        connection.execute("ANALYZE t")
    client, batches = RollbackClient(folder / "ledger.db"), rows // (size or rows)
    batch = Batch("id", size) if size else None
    result = measure("change", batches, lambda: client.run(url, "UPDATE t SET amt = amt + 1", batch=batch))
    measure("undo", batches, lambda: client.undo(result.saga_id))
    with closing(connect()) as connection:
        assert connection.execute("SELECT count(*) FROM t WHERE amt = id").fetchone() == (rows,)


def main(engine, rows, size):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if engine == "duckdb":
            run(f"duckdb:///{folder}/w.duckdb", lambda: duckdb.connect(folder / "w.duckdb"), folder, rows, size)
        else:
            url = stack.enter_context(stack.enter_context(running_postgres()).database()).url
            run(url, lambda: psycopg.connect(url, autocommit=True), folder, rows, size)


if __name__ == "__main__":
    Session.transaction = timed
    for size in sys.argv[3:]:
        main(sys.argv[1], int(sys.argv[2]), int(size))
