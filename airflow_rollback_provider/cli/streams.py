"""Standard output, kept for the command's own answer."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import TextIO


class Outlet:
    """A stream that never raises: a reader that has left must not interrupt an undo, or change its exit status.

    :ivar failure: why output was lost, unless it was only a closed pipe.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        self.failure: OSError | None = None

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is not None:
            try:
                self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
                self._stream.flush()
            except OSError as error:
                self.failure = None if isinstance(error, BrokenPipeError) else error
                _discard(self._stream)
                self._stream = None
        return len(text)

    def flush(self) -> None:
        """Every write is flushed already."""

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Be descriptor 1 and `sys.stdout` again, for a library that then reserves them in its own way."""
        descriptor = _descriptor(self._stream)
        with ExitStack() as stack:
            if descriptor is not None and descriptor != 1:
                diverted = os.dup(1)
                stack.callback(os.close, diverted)
                stack.callback(os.dup2, diverted, 1)
                os.dup2(descriptor, 1)
            # Unbuffered, or what is printed while the library has diverted it would come out afterwards.
            stream = io.TextIOWrapper(io.FileIO(1, "w", closefd=False), "utf-8", write_through=True)
            stack.enter_context(redirect_stdout(stream))
            yield


@contextmanager
def reserved_stdout() -> Iterator[Outlet]:
    """Yields the only way to standard output. What libraries print meanwhile, from Python or C, goes to stderr."""
    with ExitStack() as stack:
        stream = sys.stdout
        if _descriptor(stream) == 1 and _descriptor(sys.stderr) == 2:
            stream = stack.enter_context(_moved(stream))
        stack.enter_context(redirect_stdout(sys.stderr))
        yield Outlet(stream)


@contextmanager
def _moved(stdout: TextIO) -> Iterator[TextIO]:
    stdout.flush()
    original = os.dup(1)
    # A file or a pipe gets UTF-8 in any locale, since it may hold SQL to be run.
    with os.fdopen(os.dup(1), "w", encoding=stdout.encoding if stdout.isatty() else "utf-8") as private:
        os.dup2(2, 1)
        try:
            yield private
        finally:
            with suppress(OSError):
                stdout.flush()
            os.dup2(original, 1)
            os.close(original)


def _descriptor(stream: TextIO | None) -> int | None:
    try:
        return stream.fileno() if stream else None
    except (io.UnsupportedOperation, ValueError):
        return None


def _discard(stream: TextIO) -> None:
    """Or else Python would fail again on what is buffered, when it closes the stream."""
    if (descriptor := _descriptor(stream)) is not None:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
