"""What a step starts does not outlive the step, and nothing else is touched."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.effects.guardian import alive
from airflow_rollback_provider.effects.processes import MARK, Custody
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.testing.faults import PATIENCE

WORKER = """
import os, subprocess, sys, time
from airflow_rollback_provider.effects import processes
from airflow_rollback_provider.ledger import Ledger

def shell(script, **options):
    started = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
    return int(started.stdout.readline())

PROGRAM = "echo $$; exec /bin/sleep 600"
ledger, token, limits = sys.argv[1:]
if limits == "none":
    processes._spare_limits = lambda: None
lock = Ledger(ledger).lock("step")
assert lock.take()
older = shell(PROGRAM)
custody = processes.Custody(token, {}, lock.fileno())
pids = [
    shell(PROGRAM, start_new_session=True),
    shell("/bin/sleep 600 & echo $!; wait"),  # a grandchild
    shell("/bin/sleep 600 & echo $!"),  # an orphan
]
if limits != "none":
    pids += [shell(PROGRAM, env={}), shell("/bin/sleep 600 & echo $!", env={}, start_new_session=True)]
    if not (forked := os.fork()):
        os.close(lock.fileno())
        time.sleep(600)
    pids.append(forked)
print(older, *pids, flush=True)
custody.end(kill=sys.stdin.readline() == "fail\\n")
lock.release()
print("ended", flush=True)
sys.stdin.read()
"""


class Step:
    """A worker in the middle of a step. `spared` are its child from before, and a program of another step's."""

    def __init__(self, folder, limits):
        self.ledger = Ledger(str(folder / "ledger.db"))
        self.worker = subprocess.Popen(
            [sys.executable, "-c", WORKER, str(folder / "ledger.db"), os.urandom(8).hex(), limits],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        older, *self.programs = (psutil.Process(int(pid)) for pid in self.worker.stdout.readline().split())
        self.unrelated = psutil.Popen(["/bin/sleep", "600"], env={MARK: "another"})
        self.spared = [older, self.unrelated]

    def end(self, how):
        print(how, file=self.worker.stdin, flush=True)
        assert self.worker.stdout.readline() == "ended\n"

    def kill(self):
        """Returns the programs that were alive when the lock came free."""
        lock, deadline = self.ledger.lock("step"), time.monotonic() + PATIENCE
        self.worker.kill()
        while not lock.take():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        living = list(filter(alive, self.programs))
        lock.release()
        return living

    def close(self):
        with self.worker, self.unrelated:
            for process in (self.worker, *self.programs, *self.spared):
                with suppress(psutil.Error):
                    process.kill()


@pytest.fixture
def step(request, tmp_path):
    """With `none`, as on a system that has no resource limit to mark programs with."""
    step = Step(tmp_path, getattr(request, "param", "spare" if sys.platform == "linux" else "none"))
    yield step
    step.close()


def test_a_killed_workers_programs_are_dead_before_its_lock_is_free(step):
    assert all(map(alive, step.programs))
    assert step.kill() == []
    assert all(map(alive, step.spared))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["none"], indirect=True)
def test_the_environment_alone_marks_programs_too(step):
    assert step.kill() == []
    assert all(map(alive, step.spared))


@pytest.mark.slow
def test_a_failed_steps_programs_are_killed_and_its_worker_is_not(step):
    step.end("fail")
    assert not any(map(alive, step.programs))
    assert step.worker.poll() is None and all(map(alive, step.spared))


@pytest.mark.slow
def test_a_finished_steps_programs_are_spared_even_if_its_worker_is_then_killed(step):
    step.end("finish")
    assert step.kill() == step.programs


def test_a_step_leaves_no_mark_on_what_starts_after_it(monkeypatch):
    def inherited():
        return subprocess.check_output(f"echo ${MARK} $KEY; cat /proc/self/limits 2>&1; true", shell=True, text=True)

    monkeypatch.setenv("KEY", "old")
    before = inherited()
    with open(os.devnull) as lock:  # noqa: PTH123
        custody = Custody("token", {"KEY": "new"}, lock.fileno())
    during = inherited()
    custody.end(kill=False)
    assert during.startswith("token new\n") and inherited() == before


def test_a_step_does_not_run_without_its_guardian(tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with open(os.devnull) as lock, pytest.raises(RollbackError, match="could not start"):  # noqa: PTH123
        Custody("token", {}, lock.fileno())
    assert MARK not in os.environ
