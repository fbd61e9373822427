"""The rules' codes, and what a run of them gives."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Rule(StrEnum):
    BAD_WAIVER = "RL001"
    UNUSED_WAIVER = "RL002"
    NO_IMPORT = "RL101"
    NO_OWNER = "RL102"
    UNKNOWN_DOMAIN = "RL103"
    UNKNOWN_OWNER = "RL104"
    NO_ROUTE = "RL105"
    BAD_POLICY = "RL106"
    NO_UNDO = "RL201"
    NO_CHECK = "RL202"
    IRREVERSIBLE_TOO_EARLY = "RL203"
    WRITE_OUTSIDE_SAGA = "RL204"
    BAD_SQL = "RL301"
    BAD_SUITE = "RL302"
    UNKNOWN_EXPECTATION = "RL303"
    OUTSIDE_SLICE = "RL304"
    FREE_TEXT_IN_SQL = "RL305"
    BAD_ARGUMENT = "RL306"
    EDGE_BYPASSES_COMMIT = "RL401"
    RULE_BYPASSES_COMMIT = "RL402"
    WINDOW_HELD = "RL403"
    EMPTY_INTERVAL = "RL404"
    NO_SWEEPER = "RL405"

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


ERROR, WARNING = "error", "warning"


@dataclass(frozen=True)
class Place:
    file: str
    line: int = 1


@dataclass(frozen=True)
class Finding:
    """
    :param waivable_at: where a waiver of it counts. Nowhere, for what keeps a DAG from loading.
    :param shared: it says that some configuration is absent, so it is reported once for all that it concerns.
    :param waiver: the reason that was given for waiving it.
    """

    code: str
    severity: str
    file: str
    line: int
    message: str
    fix: str
    dag_id: str | None = None
    task_id: str | None = None
    waivable_at: tuple[Place, ...] = ()
    shared: bool = False
    waiver: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.severity} {self.code} {self.message}\n    Fix: {self.fix}"


@dataclass(frozen=True)
class Unchecked:
    """Something that only a real run can tell. `reason` is a clause."""

    file: str
    line: int
    dag_id: str
    task_id: str | None
    reason: str


@dataclass(frozen=True)
class Report:
    """`policy` is the file that owners and domains were judged by."""

    dag_ids: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    waived: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    policy: str | None = None

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == ERROR)

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == WARNING)
