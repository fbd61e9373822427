"""The same commands as `airflow rollback …`. Airflow imports this on every call of its own command line."""

from __future__ import annotations

import argparse

from airflow.cli.cli_config import ActionCommand, Arg, CLICommand

from airflow_rollback_provider.cli.entry import main


class _Everything(Arg):
    """Takes the rest of the line unread, so that one parser decides flags, help and usage errors for both fronts."""

    def add_to_parser(self, parser: argparse.ArgumentParser) -> None:
        parser.prefix_chars = "\0"
        parser.add_argument(*self.flags, nargs=argparse.REMAINDER)


def _run(args: argparse.Namespace) -> None:
    raise SystemExit(main(args.rollback_arguments, program="airflow rollback"))


def get_commands() -> list[CLICommand]:
    everything = _Everything(("rollback_arguments",))  # type: ignore[no-untyped-call]
    return [ActionCommand("rollback", "Run, undo and audit undoable data changes", _run, (everything,))]
