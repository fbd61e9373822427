"""Locks that tell a live process from a dead one."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Ledger, presence
from airflow_rollback_provider.service.presence import Presence
from airflow_rollback_provider.testing.faults import at_once
from tests.crashes.server import own_server
from tests.support import free_port
from tests.support.ledgers import raw_sql
from tests.support.waits import until

HOLDER = """
import sys
from airflow_rollback_provider.ledger import Ledger
locks = [Ledger(sys.argv[1]).lock("step"), Ledger(sys.argv[1]).lock("saga", shared=True)]
print(all(lock.take() for lock in locks), flush=True)
sys.stdin.read()
"""
HOLDERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE {})"
HERE = HOLDERS.format("datname = current_database()")


def is_free(ledger, name):
    lock = ledger.lock(name)
    free = lock.take()
    lock.release()
    return free


@pytest.fixture
def take(ledger):
    """The lock, or `None`."""
    with ExitStack() as stack:

        def take(name, shared=False):
            lock = ledger.lock(name, shared=shared)
            stack.callback(lock.release)
            return lock if lock.take() else None

        yield take


def test_an_exclusive_lock_keeps_everyone_out_of_its_name_alone(take):
    held = take("a")
    assert held and not take("a") and not take("a", shared=True)
    assert take("b")
    held.release()
    assert take("a")


def test_a_shared_lock_is_held_until_its_last_holder_leaves(take):
    first, second = take("a", shared=True), take("a", shared=True)
    assert first and second and not take("a")
    first.release()
    first.release()
    assert not take("a")
    second.release()
    assert take("a")


def test_those_who_race_for_a_lock_never_hold_it_together(ledger, url):
    inside = []

    def contend():
        most = 0
        for _ in range(100 if url.startswith("sqlite") else 3):
            lock = ledger.lock("a")
            if lock.take():
                inside.append(lock)
                time.sleep(0.001)
                most = max(most, len(inside))
                inside.remove(lock)
            lock.release()
        return most

    assert max(at_once(*[contend] * 4)) == 1


@pytest.mark.slow
def test_a_kill_frees_a_process_s_locks(ledger, url, tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, url], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert not is_free(ledger, "step") and not is_free(ledger, "saga")
        holder.kill()
        until(lambda: is_free(ledger, "step") and is_free(ledger, "saga"))
    assert not list(tmp_path.glob("*.lock"))


def test_a_saga_is_attended_until_the_outermost_block_ends(ledger):
    here = Presence(ledger, print, 0)
    with here.attending("s1"):
        with here.attending("s1"):
            pass
        assert here.attended("s1") and not here.attended("s2")
    assert not here.attended("s1")


def test_a_later_try_of_a_step_waits_for_an_earlier_one(ledger):
    here = Presence(ledger, print, 0)
    with here.alone("s1", "load"), pytest.raises(RollbackError) as raised, here.alone("s1", "load#2"):
        pass
    assert raised.value.code is Code.LOCKED
    assert is_free(ledger, "s1/load")


def test_a_lock_file_that_nobody_asks_about_again_is_removed_later(tmp_path):
    ledger, held = Ledger(str(tmp_path / "l[1].db")), Ledger(str(tmp_path / "l[1].db")).lock("long step", shared=True)
    assert held.take()
    stray, other = tmp_path / f"l[1].db-{'0' * 16}.lock", tmp_path / "l[1].db-mine.lock"
    for path in (stray, other, *tmp_path.glob("*.lock")):
        path.touch()
        os.utime(path, (0, 0))
    assert is_free(ledger, "another")
    assert not stray.exists() and not is_free(ledger, "long step")
    held.release()
    assert list(tmp_path.iterdir()) == [other]


def test_a_ledger_out_of_reach_is_an_error_without_its_password(tmp_path):
    for url in (str(tmp_path / "no" / "such" / "ledger.db"), f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"):
        with pytest.raises(RollbackError) as raised:
            Ledger(url).lock("a").take()
        assert raised.value.code is Code.LEDGER_UNAVAILABLE and "hunter2" not in str(raised.value)


def test_a_lock_is_taken_again_when_its_connection_is_dropped(postgres_url, monkeypatch):
    monkeypatch.setattr(presence, "PULSE", 0.02)
    ledger = Ledger(postgres_url)
    lock = ledger.lock("a")
    with ExitStack() as stack:
        stack.callback(lock.release)
        assert lock.take()
        [(first,)] = raw_sql(postgres_url, HERE)
        raw_sql(postgres_url, f"SELECT pg_terminate_backend({first})")
        until(lambda: raw_sql(postgres_url, HERE) not in ([], [(first,)]))
        assert not is_free(ledger, "a")
    assert raw_sql(postgres_url, HERE) == []


@pytest.mark.slow
def test_a_live_holder_does_not_look_dead_just_after_a_restart():
    with own_server() as server, closing(Ledger(server.admin_url)) as ledger:
        here = Presence(ledger, print, 0)
        with here.attending("s1"):
            server.restart()
            assert here.attended("s1")
        assert not here.attended("s1")
