"""Makes sure that the programs which a step starts do not outlive it."""

from __future__ import annotations

import os
import resource
import secrets
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError

MARK = "ROLLBACK_STEP"
_RLIMIT_LOCKS = 10
"""Linux keeps this limit but has not enforced it since 2.4.25. As a mark, it survives a fork and a new environment."""


class Custody:
    """Marks this process for its children to inherit, and leaves a guardian that inherits the step's lock.

    If this process is killed, the lock is thus free only once the step's programs are dead too.
    """

    def __init__(self, token: str, environment: Mapping[str, str], lock: int) -> None:
        self._limits = _spare_limits()
        stamp = (1 << 61) + secrets.randbits(61)
        arguments = [os.getpid(), MARK, token, *((_RLIMIT_LOCKS, stamp) if self._limits else ())]
        self._guardian = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("guardian.py")), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
        assert self._guardian.stdout is not None
        if not self._guardian.stdout.read(1):
            self._guardian.communicate()
            raise RollbackError(
                Code.NOT_UNDOABLE,
                "The process that stops a killed step's programs could not start, so the step was not run.",
                f"Check that `{sys.executable} -P -c 'import psutil'` works.",
            )
        marks = {**environment, MARK: token}
        self._before = {name: os.environ.get(name) for name in marks}
        os.environ.update(marks)
        if self._limits:
            resource.setrlimit(_RLIMIT_LOCKS, (stamp, self._limits[1]))

    def end(self, *, kill: bool) -> None:
        for name, value in self._before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if self._limits:
            resource.setrlimit(_RLIMIT_LOCKS, self._limits)
        with suppress(OSError):
            self._guardian.communicate(b"k" if kill else b"s")


def _spare_limits() -> tuple[int, int] | None:
    limits = resource.getrlimit(_RLIMIT_LOCKS) if sys.platform == "linux" else None
    return limits if limits and limits[1] == resource.RLIM_INFINITY else None
