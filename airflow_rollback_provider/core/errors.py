"""Coded errors. Each names its cause and its fix, and holds no row value or secret."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


class Code(StrEnum):
    # What was asked for
    BAD_ARGUMENT = "RB101"
    BAD_SQL = "RB102"
    PAST_LIMIT = "RB103"
    NOT_UNDOABLE = "RB104"
    BAD_FILE = "RB105"
    BAD_SUITE = "RB106"
    BAD_DAG = "RB107"
    MISSING_EXTRA = "RB108"
    # The target database
    NO_CONNECTION = "RB201"
    UNKNOWN_ENGINE = "RB202"
    UNREACHABLE = "RB203"
    LOCKED = "RB204"
    NO_TABLE = "RB205"
    NO_COLUMN = "RB206"
    NO_PRIVILEGE = "RB207"
    WRONG_TARGET = "RB208"
    # The change
    OUTSIDE_SLICE = "RB301"
    TOO_MANY_ROWS = "RB302"
    EMPTY_SOURCE = "RB303"
    BAD_SOURCE = "RB304"
    STATEMENT_FAILED = "RB305"
    CHECK_FAILED = "RB306"
    OVERLAP = "RB307"
    OUTCOME_UNKNOWN = "RB308"
    # The undo
    CONFLICT = "RB401"
    UNCONFIRMED = "RB402"
    SCHEMA_DRIFT = "RB403"
    SAVED_ROWS_DAMAGED = "RB404"
    PRUNED = "RB405"
    NO_HISTORY = "RB406"
    WINDOW_AT_STAKE = "RB407"
    # The ledger and the saga
    LEDGER_UNAVAILABLE = "RB501"
    LEDGER_FORMAT = "RB502"
    NO_SAGA = "RB503"
    WRONG_STATE = "RB504"
    UNDELIVERED = "RB505"
    NO_ROUTE = "RB506"
    TASK_FAILED = "RB507"
    ABANDONED = "RB508"
    NO_AIRFLOW = "RB509"
    RUN_FENCED = "RB510"
    # The policy
    BAD_POLICY = "RB601"
    UNKNOWN_DOMAIN = "RB602"
    NOT_RUN = "RB603"
    NEEDS_APPROVAL = "RB604"
    NOT_APPROVED = "RB605"
    APPROVAL_VOID = "RB606"
    NOT_AN_APPROVER = "RB607"
    HALTED = "RB608"
    OUT_OF_TIME = "RB609"
    NOT_REMEDIED = "RB610"
    UNEXPECTED = "RB999"


BY_POLICY = frozenset(code for code in Code if Code.BAD_POLICY <= code <= Code.OUT_OF_TIME)
"""These say that a change was not allowed, and not that it went wrong."""


@dataclass(frozen=True)
class Problem:
    """An error as data, for the ledger and for results."""

    code: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"[{self.code}] {self.message} Fix: {self.fix}"


class RollbackError(Exception):
    """Every failure that this package expects. Raise it `from None` when the cause may quote a row or a secret."""

    def __init__(self, code: Code, message: str, fix: str) -> None:
        super().__init__(code, message, fix)
        self.code = code
        self.message = message
        self.fix = fix

    @property
    def problem(self) -> Problem:
        return Problem(self.code.value, self.message, self.fix)

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later with nothing mended."""
        return self.code in {Code.UNREACHABLE, Code.LOCKED, Code.OUTCOME_UNKNOWN, Code.LEDGER_UNAVAILABLE}

    def __str__(self) -> str:
        return str(self.problem)


def unexpected(error: BaseException, look: str) -> Problem:
    package = Path(__file__).parents[1]
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if package in Path(frame.filename).parents]
    place = f" at {Path(ours[-1].filename).relative_to(package)}:{ours[-1].lineno}" if ours else ""
    return Problem(
        Code.UNEXPECTED.value,
        f"An unexpected {type(error).__name__} was raised{place}. Its text is withheld, since it may quote rows.",
        f"Report this as a bug. {look}",
    )
