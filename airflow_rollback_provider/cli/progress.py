"""Says what long work is doing, on standard error."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from airflow_rollback_provider.cli.page import Page, safe

QUIET_SECONDS = 2.0


class Meter:
    """A spinner on a terminal. In a log, a line for each phase that is still going after a while."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._phase = ""

    def __call__(self, phase: str) -> None:
        self._phase = phase

    @contextmanager
    def working(self, phase: str) -> Iterator[None]:
        self._phase = phase
        with self._spinner() if self._page.outlet.isatty() else self._log():
            yield

    @contextmanager
    def _spinner(self) -> Iterator[None]:
        began, spinner = time.monotonic(), Spinner("line")

        def frame() -> Spinner:
            spinner.update(text=Text(f"{safe(self._phase)} ({time.monotonic() - began:.0f} s)", "dim"))
            return spinner

        with Live(console=self._page.console, get_renderable=frame, transient=True, redirect_stdout=False):
            yield

    @contextmanager
    def _log(self) -> Iterator[None]:
        done = threading.Event()

        def report() -> None:
            said = None
            while not done.wait(QUIET_SECONDS):
                if said != self._phase:
                    said = self._phase
                    self._page.line(f"... {said}")

        reporter = threading.Thread(target=report, daemon=True)
        reporter.start()
        try:
            yield
        finally:
            done.set()
            reporter.join()
