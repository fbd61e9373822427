"""Ctrl-C. Inside a statement, DuckDB may not hear it, or may replace it with an error that does not name it."""

from __future__ import annotations

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def hearing_ctrl_c(heard: threading.Event, interrupt: Callable[[], None]) -> Iterator[None]:
    """On Ctrl-C, sets `heard` and calls `interrupt` from another thread, even while the main one is inside C code."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def listen() -> None:
        while (number := reader.recv(1)) not in {b"", b"\0"}:
            if number[0] == signal.SIGINT:
                heard.set()
                interrupt()

    listener = threading.Thread(target=listen, daemon=True)
    with reader, writer:
        listener.start()
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            writer.send(b"\0")
            listener.join()
