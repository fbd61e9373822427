"""Makes sure that the programs which a step starts do not outlive it."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

MARK = "ROLLBACK_STEP"


class Custody:
    """Marks the environment, and leaves a guardian that inherits the step's lock.

    If this process is killed, the lock is thus free only once the step's programs are dead too.
    """

    def __init__(self, token: str, environment: Mapping[str, str], lock: int) -> None:
        self._guardian = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("guardian.py")), str(os.getpid()), MARK, token],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        assert self._guardian.stdout is not None
        self._guardian.stdout.read(1)
        marks = {**environment, MARK: token}
        self._before = {name: os.environ.get(name) for name in marks}
        os.environ.update(marks)

    def end(self, *, kill: bool) -> None:
        for name, value in self._before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        with suppress(OSError):
            self._guardian.communicate(b"k" if kill else b"s")
