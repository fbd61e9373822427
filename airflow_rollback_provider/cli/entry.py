"""Runs one command, and turns however it ends into an answer and an exit status."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.signals import hearing_ctrl_c
from airflow_rollback_provider.cli.streams import Outlet, reserved_stdout
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError, unexpected

if TYPE_CHECKING:
    from airflow_rollback_provider.cli.call import Call, Reply
    from airflow_rollback_provider.cli.page import Page


def main(argv: Sequence[str] | None = None, *, program: str = "airflow-rollback") -> int:
    """Returns the exit status."""
    try:
        with reserved_stdout() as stdout:
            return _answer(list(sys.argv[1:] if argv is None else argv), program, stdout)
    except KeyboardInterrupt:
        return statuses.INTERRUPTED


def _answer(argv: list[str], program: str, stdout: Outlet) -> int:
    from airflow_rollback_provider.cli import grammar
    from airflow_rollback_provider.cli.call import Call, Reply
    from airflow_rollback_provider.cli.page import Page
    from airflow_rollback_provider.cli.parser import Answered

    as_json = "--json" in argv
    out, err = Page(Outlet(None) if as_json else stdout), Page(Outlet(sys.stderr))
    command = None
    try:
        args = grammar.parse(argv, program)
    except Answered as answered:
        out.outlet.write(answered.text)
        reply = Reply(statuses.OK, {"text": answered.text})
    except RollbackError as error:
        reply = Reply(statuses.REFUSED, error=error.problem)
    else:
        command = args.command
        reply = _dispatch(Call(args, program, out, err))
    problem = reply.error and _masked(reply.error)
    if as_json:
        stdout.write(json.dumps(dump({**reply.data, "error": problem})) + "\n")
    elif problem:
        err.problem(problem)
    if stdout.failure:
        _report_lost_output(stdout.failure, err)
        return reply.status or statuses.of_error(command, Code.UNEXPECTED)
    return reply.status


def _dispatch(call: Call) -> Reply:
    from airflow_rollback_provider.cli.call import Reply

    name, interrupted = call.args.command, threading.Event()
    try:
        with closing(call), hearing_ctrl_c(interrupted, call.interrupt):
            reply: Reply = import_module(f"{__package__}.commands.{name}").execute(call)
    except RollbackError as error:
        reply = Reply(statuses.of_error(name, error.code), error=error.problem)
    except (Exception, KeyboardInterrupt) as error:
        call.known.pop("state", None)
        look = f"`{call.program} list` shows where each saga stands."
        if interrupted.is_set() or isinstance(error, KeyboardInterrupt):
            reply = Reply(statuses.INTERRUPTED, error=Problem(Code.TASK_FAILED.value, "Interrupted.", look))
        else:
            reply = Reply(statuses.of_error(name, Code.UNEXPECTED), error=unexpected(error, look))
    return replace(reply, data={**call.known, **reply.data})


def _masked(problem: Problem) -> Problem:
    """An error may repeat what was typed."""
    from airflow_rollback_provider.sql.masking import mask

    return replace(problem, message=mask(problem.message))


def _report_lost_output(failure: OSError, err: Page) -> None:
    message = f"The command ran, but its output could not be written: {failure.strerror}."
    err.problem(Problem(Code.BAD_FILE.value, message, "Send the output somewhere else."))
