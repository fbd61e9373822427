"""Many writers, forks and kills."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Ledger
from tests.support.ledgers import draft, fill, raw_sql

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

FORK = multiprocessing.get_context("fork")


def in_processes(count, work):
    """Runs `work(n)` in each, all starting together, and returns their exit codes."""
    barrier = FORK.Barrier(count)
    processes = [FORK.Process(target=lambda n=n: (barrier.wait(60), work(n))) for n in range(count)]
    for process in processes:
        process.start()
    deadline = time.monotonic() + 120
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
    return [process.exitcode for process in processes]


def compete(ledger, n):
    for turn in range(5):
        ledger.append(draft(f"own{n}", outcome=str(turn)))
        ledger.append(draft(f"once{turn}"), lambda events: not events)
        assert ledger.verify().ok


def assert_one_chain(ledger, writers):
    result = ledger.verify()
    assert (result.faults, result.entries, result.head.seq) == ((), writers * 5 + 5, writers * 5 + 5)
    assert {"".join(event.outcome for event in ledger.events(f"own{n}")) for n in range(writers)} == {"01234"}
    assert [len(ledger.events(f"once{turn}")) for turn in range(5)] == [1] * 5


def test_ten_processes_create_one_ledger_and_one_chain(url, ledger):
    def work(n):
        own = Ledger(url)
        assert own.events(f"own{n}") == []
        compete(own, n)

    assert in_processes(10, work) == [0] * 10
    assert_one_chain(ledger, 10)


def test_threads_share_one_ledger(ledger):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: compete(ledger, n), range(8)))
    assert_one_chain(ledger, 8)


def test_threads_create_different_ledgers(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        events = pool.map(lambda n: Ledger(str(tmp_path / f"{n}.db")).append(draft()), range(6))
        assert [event.seq for event in events] == [1] * 6


def test_a_used_ledger_crosses_a_fork(ledger):
    compete(ledger, 4)
    assert in_processes(4, lambda n: (compete(ledger, n), ledger.close())) == [0] * 4
    assert_one_chain(ledger, 5)


def test_a_fork_while_another_thread_is_appending(open_ledger):
    ledger, inside = open_ledger(lock_timeout=10), threading.Event()
    ledger.probe()

    def slow(events):
        inside.set()
        time.sleep(0.5)
        return True

    with ThreadPoolExecutor(1) as pool:
        pool.submit(ledger.append, draft("parent"), slow)
        assert inside.wait(30)
        assert in_processes(1, lambda n: ledger.append(draft("child"))) == [0]
    assert [event.saga_id for event in ledger.entries()] == ["parent", "child"]


@pytest.mark.parametrize("before", [0, 2], ids=["while creating it", "later"])
def test_a_writer_killed_with_the_lock_leaves_only_what_it_committed(url, ledger, before):
    def work(n):
        doomed = Ledger(url)
        fill(doomed, before)
        doomed.append(draft(), lambda events: os.kill(os.getpid(), signal.SIGKILL))

    assert in_processes(1, work) == [-signal.SIGKILL]
    assert ledger.append(draft()).seq == before + 1
    assert ledger.verify().ok


def test_a_held_lock_stops_writers_for_a_bounded_time_and_readers_not_at_all(ledger, open_ledger):
    events, other = fill(ledger, 1), open_ledger(lock_timeout=0.2)

    def meanwhile(history):
        assert other.events("saga") == events
        with pytest.raises(RollbackError, match="still locked") as raised:
            other.append(draft())
        return raised.value.transient

    assert ledger.append(draft(), meanwhile).seq == 2


def test_a_serializable_database_still_gives_one_chain(postgres_url):
    raw_sql(postgres_url, "ALTER ROLE CURRENT_USER SET default_transaction_isolation = serializable")
    ledger = Ledger(postgres_url)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: compete(ledger, n), range(4)))
    assert_one_chain(ledger, 4)


def test_a_lost_connection_fails_one_append_at_most(postgres_url):
    def disconnect(events=None):
        others = "usename = current_user AND pid <> pg_backend_pid()"
        return raw_sql(postgres_url, f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}")

    ledger = Ledger(postgres_url)
    fill(ledger, 1)
    assert disconnect()
    assert ledger.append(draft()).seq == 2
    with pytest.raises(RollbackError) as raised:
        ledger.append(draft(), disconnect)
    assert raised.value.code is Code.LEDGER_UNAVAILABLE
    assert ledger.append(draft()).seq == 3
