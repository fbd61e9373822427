"""Waiting for an event. The time limit only turns a hang into a failure."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 300

interrupted = threading.Event()


def eventually(look: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if interrupted.wait(0.25) or time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what}.")
    return found
