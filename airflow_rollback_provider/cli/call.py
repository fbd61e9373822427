"""One call of the command line: what was asked, where to answer, and the client that does the work."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.cli.progress import Meter
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.core.saga import Saga

if TYPE_CHECKING:
    from airflow_rollback_provider.client import RollbackClient


@dataclass(frozen=True)
class Reply:
    """`data` is what `--json` prints."""

    status: int
    data: dict[str, Any] = field(default_factory=dict)
    error: Problem | None = None


class Call:
    """
    :ivar out: standard output. It prints nothing under `--json`.
    :ivar known: what has been learnt so far, which the JSON holds even if the command then fails.
    """

    def __init__(self, args: Namespace, program: str, out: Page, err: Page) -> None:
        self.args = args
        self.program = program
        self.out = out
        self.err = err
        self.meter = Meter(err)
        self.known: dict[str, Any] = {}

    @cached_property
    def client(self) -> RollbackClient:
        from airflow_rollback_provider.client import RollbackClient

        lock_timeout = getattr(self.args, "lock_timeout", None)
        # A rehearsal opens no ledger, and looking for the configured one could import Airflow.
        ledger = "unopened.db" if self.args.command == "rehearse" else self.args.ledger
        client = RollbackClient(ledger, tool="cli", progress=self.meter, lock_timeout=lock_timeout)
        client.targets.moved = getattr(self.args, "moved", False)
        return client

    def close(self) -> None:
        if "client" in vars(self):
            self.client.ledger.close()

    def interrupt(self) -> None:
        if "client" in vars(self):
            self.client.targets.interrupt()

    def saga(self) -> Saga:
        """The one that the command names, as the ledger has it."""
        saga = self.client.saga(self.args.saga_id)
        self.known |= {"saga_id": saga.id, "state": saga.state, "conflicts": saga.conflicts}
        return saga

    def command(self, *words: str) -> str:
        """A command for the person to copy, on the same ledger."""
        ledger = ["--ledger", self.client.ledger.location] if self.args.ledger else []
        return f"{self.program} {shlex.join([*words, *ledger])}"

    def note(self, text: str, problem: Problem | None = None) -> None:
        note = f"{text} {problem}" if problem else text
        self.known.setdefault("notes", []).append(note)
        if not self.args.json:
            self.err.say(("Note: ", "yellow"), note)

    def confirm(self, what: str, preview: Callable[[Page], None]) -> None:
        """Return only if the person has agreed to `what`."""
        if self.args.yes:
            return
        if not (sys.stdin and sys.stdin.isatty()):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{what} needs a person's consent, and there is no terminal on which to ask. Nothing was changed.",
                "Add --yes." + (" To see first what it would do, add --dry-run." if "dry_run" in self.args else ""),
            )
        preview(self.err)
        self.err.outlet.write("\nGo ahead? [y/N] ")
        if sys.stdin.readline().strip().lower() not in {"y", "yes"}:
            raise RollbackError(Code.BAD_ARGUMENT, "Not confirmed. Nothing was changed.", "Answer y, or add --yes.")

    def misuse(self, message: str) -> RollbackError:
        return RollbackError(Code.BAD_ARGUMENT, message, f"See `{self.program} {self.args.command} --help`.")
