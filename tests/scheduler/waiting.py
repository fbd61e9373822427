"""Waiting for an event. The time limit only turns a hang into a failure."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 150

interrupted = threading.Event()
signs_of_life: list[Callable[[], object]] = []
"""For as long as what these return keeps changing, the machine is only slow."""


def eventually(look: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    deadline, life = 0.0, None
    while not (found := look()):
        if time.monotonic() > deadline:
            before, life = life, [sign() for sign in signs_of_life]
            assert life != before, f"Gave up waiting for {what}."
            deadline = time.monotonic() + seconds
        assert not interrupted.wait(0.25), f"Interrupted while waiting for {what}."
    return found
