"""What the test's process and the process that runs Airflow say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any


@dataclass(frozen=True)
class Choice:
    """A DAG, and what the user has said of its tasks. Each name is a task's id or a group's.

    :param path: its file, or a folder that holds it.
    :param root: the folder that it imports from; by default that of `path`.
    """

    path: str
    dag_id: str | None
    steps: tuple[str, ...] | None = None
    run: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    root: str | None = None


@dataclass(frozen=True)
class Outline:
    """The answer to a `Choice`: where the DAG is, and the steps after which it is to fail."""

    path: str
    root: str
    dag_id: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Order:
    """One run, which fails after `step`."""

    choice: Choice
    step: str
    logical_date: datetime
    params: dict[str, Any]


class Moment(Enum):
    """The run waits at each of these, while the test's process looks at the data."""

    SAGA_BEGINS = auto()
    STEP_BEGINS = auto()
    STEP_IS_DONE = auto()
    SAGA_HAS_ENDED = auto()


@dataclass
class Account:
    """How a run went.

    :param reached: the step finished, and the failure was injected.
    :param failures: by task, the errors that came of themselves before that.
    :param not_run: the tasks before the step that were only marked successful.
    :param state: the saga's, at the end; `None` if it never began.
    :param held: it was held, and then undone as its owner would.
    :param problems: why an undo did not finish.
    :param remains: what the ledger says that no undo took back, or confirmed.
    """

    reached: bool = False
    failures: dict[str, str] = field(default_factory=dict)
    not_run: tuple[str, ...] = ()
    task_states: tuple[str, ...] = ()
    state: str | None = None
    held: bool = False
    problems: list[str] = field(default_factory=list)
    remains: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setting:
    """The surroundings in which a `Choice` or an `Order` is carried out."""

    environment: dict[str, str] = field(repr=False)
    import_path: list[str]
    folder: str
    log: str
