"""An argument parser that raises where argparse would print and exit."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_rollback_provider.cli import values
from airflow_rollback_provider.core.errors import Code, RollbackError

if TYPE_CHECKING:
    from _typeshed import SupportsWrite


class Answered(Exception):
    """`--help` or `--version` was given. `text` is all that there is to print."""

    def __init__(self, text: str) -> None:
        self.text = text


class _Once(argparse.Action):
    """Argparse would keep the last of two `--where`s, and drop the other without a word."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("given", set())
        if self.dest in given:
            raise argparse.ArgumentError(self, "it can be given only once")
        given.add(self.dest)
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """Prints nothing and never exits."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _Once)
        self.register("type", None, values.filled)

    def error(self, message: str) -> NoReturn:
        raise RollbackError(Code.BAD_ARGUMENT, f"{message[:1].upper()}{message[1:]}.", f"See `{self.prog} --help`.")

    def print_help(self, file: SupportsWrite[str] | None = None) -> None:
        raise Answered(self.format_help())
