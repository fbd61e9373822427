"""A program that waits beside a step, and kills what the step started if the step fails or dies.

It is run by its path, so that it starts without importing the package. Arguments: the worker's process id, the name
and value of the variable that the step's programs inherit, and a resource and the limit on it that they inherit too,
if the system has one to spare. It reads `s` to spare them, or `k`.
"""

from __future__ import annotations

import os
import select
import signal
import sys
import time
from contextlib import suppress

import psutil

POLL = 0.2


def children(worker: psutil.Process) -> set[psutil.Process]:
    with suppress(psutil.Error):
        return set(worker.children(recursive=True))
    return set()


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_marked(process: psutil.Process, name: str, value: str, limit: tuple[str, ...]) -> bool:
    with suppress(psutil.Error, OSError):
        if limit and sys.platform == "linux" and process.rlimit(int(limit[0]))[0] == int(limit[1]):
            return True
    with suppress(psutil.Error, OSError):
        return process.environ().get(name) == value
    return False


def main(worker_id: str, name: str, value: str, *limit: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker = psutil.Process(int(worker_id))
    older = children(worker) | {psutil.Process()}

    def offspring() -> set[psutil.Process]:
        """Without that of the children which the worker had before the step."""
        return (children(worker) - older).difference(*map(children, older))

    started: set[psutil.Process] = set()
    os.write(1, b".")
    # A forked child keeps the pipe open, so the worker itself is watched too.
    while not (told := select.select([0], [], [], POLL)[0]) and alive(worker):
        if not limit:  # once the worker is dead, nothing would show whose a child with another environment was
            started = set(filter(alive, started | offspring()))
    if told and os.read(0, 1) == b"s":
        return
    started |= offspring()
    while True:
        started |= {process for process in psutil.process_iter() if is_marked(process, name, value, limit)}
        started = set(filter(alive, started - older - {worker}))
        if not started:
            return
        started = started.union(*map(children, started))
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
