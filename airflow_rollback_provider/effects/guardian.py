"""A program that waits beside a step, and kills what the step started if the step fails or dies.

It is run by its path, so that it starts without importing the package. Arguments: the worker's process id, and the
name and value of the variable that the step's programs inherit. It reads `s` to spare them, or `k`.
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


def marked(name: str, value: str) -> set[psutil.Process]:
    return {
        process for process in psutil.process_iter(["environ"]) if (process.info["environ"] or {}).get(name) == value
    }


def main(worker_id: str, name: str, value: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    worker = psutil.Process(int(worker_id))
    earlier = children(worker) | {psutil.Process(), worker}
    started: set[psutil.Process] = set()
    os.write(1, b".")
    # A forked child keeps the pipe open, so the worker itself is watched too.
    while not (told := select.select([0], [], [], POLL)[0]) and alive(worker):
        started = set(filter(alive, started | _descendants(children(worker) - earlier, earlier - {worker})))
    if told and os.read(0, 1) == b"s":
        return
    started |= _descendants(children(worker) - earlier, earlier - {worker})
    while doomed := set(filter(alive, started.union(marked(name, value), *map(children, started)) - earlier)):
        started |= doomed
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


def _descendants(found: set[psutil.Process], older: set[psutil.Process]) -> set[psutil.Process]:
    """Without the offspring of children that the worker had before the step."""
    return found.difference(*map(children, older))


if __name__ == "__main__":
    main(*sys.argv[1:])
