"""What dbt is asked to do."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from shutil import which
from typing import Any, NoReturn

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.extras import missing_extra

COMMANDS = ("build", "run", "seed", "snapshot")
_TYPES = {"run": "model", "seed": "seed", "snapshot": "snapshot"}
_TRUE = {"1", "true", "t", "yes", "y", "on"}


@dataclass(frozen=True)
class DbtJob:
    """The arguments of `DbtBuildOperator` that concern dbt. With `profiles_dir` or `profile`, that is the user's."""

    project_dir: Path
    command: str = "build"
    select: str | Sequence[str] | None = None
    exclude: str | Sequence[str] | None = None
    selector: str | None = None
    full_refresh: bool = False
    vars: Mapping[str, Any] | None = None
    target: str | None = None
    profiles_dir: Path | None = None
    profile: str | None = None
    schema: str | None = None
    executable: str | None = None
    env: Mapping[str, str] | None = field(default=None, repr=False)
    threads: int | None = None
    event_time_start: str | date | None = None
    event_time_end: str | date | None = None

    def __post_init__(self) -> None:
        one_of("command", self.command, COMMANDS)
        if self.select is not None and not _criteria("select", self.select):
            _bad("select is empty, so dbt would build the whole project.", "Name some models, or leave it out.")
        if self.selector is not None and not str(self.selector).strip():
            _bad("selector is empty, so dbt would build the whole project.", "Name one, or leave it out.")
        if self.selector and (self.select or _criteria("exclude", self.exclude)):
            _bad("With a selector, dbt ignores select and exclude.", "Give one or the other.")
        if self.full_refresh and self.command == "snapshot":
            _bad("A snapshot has no full refresh.", "Leave out full_refresh.")
        if self.schema is not None and self.has_own_profile:
            _bad("schema is for a profile that is made from the connection.", "Set it in your own profile.")
        if bool(self.event_time_start) != bool(self.event_time_end):
            _bad("dbt needs both ends of the event time.", "Give event_time_start and event_time_end.")
        if self.event_time_start and self.command not in ("build", "run"):
            _bad(f"dbt {self.command} takes no event time.", "Leave it out, or use build or run.")
        if self.threads is not None and (type(self.threads) is not int or self.threads < 1):
            _bad(f"threads cannot be {self.threads!r}.", "Give a whole number, 1 or more.")
        for name in ("vars", "env"):
            if not isinstance(getattr(self, name), Mapping | None):
                _bad(f"{name} is not a mapping.", "Give a dict.")

    @property
    def has_own_profile(self) -> bool:
        return bool(self.profiles_dir or self.profile)

    @property
    def refreshes_fully(self) -> bool:
        return self.full_refresh or (self.command != "snapshot" and self.is_on("FULL_REFRESH"))

    @property
    def asked(self) -> dict[str, Any]:
        """For the receipt. The values of `vars` and `env` may be secrets, so they are left out."""
        given = {
            "command": self.command,
            "project_dir": str(self.project_dir),
            "select": _criteria("select", self.select),
            "exclude": _criteria("exclude", self.exclude),
            "selector": self.selector,
            "full_refresh": self.refreshes_fully,
            "target": self.target,
            "vars": sorted(map(str, self.vars or ())),
            "event_time": [_moment(end) for end in (self.event_time_start, self.event_time_end) if end],
        }
        return {"dbt": {name: value for name, value in given.items() if value}}

    @property
    def digest(self) -> str:
        """Without `project_dir`: a retry may find the same project in another folder."""
        same = [self.asked["dbt"] | {"project_dir": ""}, self._vars(), self.profile, self.schema]
        return hashlib.sha256(json.dumps(same).encode()).hexdigest()

    def environment(self) -> dict[str, str]:
        """Another environment's dbt must not import from ours."""
        foreign = ("PYTHONPATH", "PYTHONHOME") if self.executable else ()
        own = {name: value for name, value in os.environ.items() if name not in foreign}
        return own | {str(name): str(value) for name, value in (self.env or {}).items()}

    def setting(self, name: str) -> str:
        """dbt reads each of its variables under two names."""
        variables = self.environment()
        return variables.get(f"DBT_ENGINE_{name}") or variables.get(f"DBT_{name}") or ""

    def is_on(self, name: str) -> bool:
        return self.setting(name).strip().lower() in _TRUE

    def program(self) -> str:
        search = self.environment().get("PATH")
        if self.executable:
            if found := which(Path(self.executable).expanduser(), path=search):
                return str(Path(found).absolute())
            raise RollbackError(
                Code.BAD_FILE, f"dbt_executable {self.executable!r} is not a program.", "Give the path of bin/dbt."
            )
        if found := which("dbt", path=Path(sys.executable).parent) or which("dbt", path=search):
            return str(Path(found).absolute())
        raise missing_extra(
            "dbt is not installed.",
            "dbt",
            "Add the adapter that you need, such as dbt-postgres. Or give dbt_executable.",
        )

    def parsing(self) -> list[str]:
        """The flags that decide how the project is read, and so go to every call."""
        return [
            *(["--vars", self._vars()] if self.vars else ()),
            *(["--target", self.target] if self.target else ()),
        ]

    def listing(self) -> list[str]:
        only = ["--resource-type", _TYPES[self.command]] if self.command in _TYPES else []
        return ["ls", *self._selection(), *only, "--output", "json", "--output-keys", "unique_id"]

    def running(self) -> list[str]:
        flags = {
            "--threads": self.threads and str(self.threads),
            "--event-time-start": self.event_time_start and _moment(self.event_time_start),
            "--event-time-end": self.event_time_end and _moment(self.event_time_end),
        }
        given = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
        return [self.command, *self._selection(), *given, *["--full-refresh"] * self.refreshes_fully]

    def _selection(self) -> list[str]:
        flags = ["--selector", self.selector] if self.selector else []
        for name in ("select", "exclude"):
            if criteria := _criteria(name, getattr(self, name)):
                flags += [f"--{name}", *criteria]
        return flags

    def _vars(self) -> str:
        """As YAML, which reads some of JSON's numbers as text."""
        import yaml  # type: ignore[import-untyped]

        plain = json.loads(json.dumps(dict(self.vars or {}), default=str))
        return str(yaml.safe_dump(plain, default_flow_style=True, width=sys.maxsize)).strip()


def _criteria(name: str, value: str | Sequence[str] | None) -> list[str]:
    given = [value] if isinstance(value, str) else value or ()
    if not isinstance(given, Sequence) or not all(isinstance(each, str) for each in given):
        _bad(f"{name} is not text.", "Give dbt's selection syntax, or a list of it.")
    criteria = [word for each in given for word in each.split()]
    if flag := next((word for word in criteria if word.startswith("-")), None):
        _bad(f"{name} holds the flag {flag}.", "Give only what to select. The flags have arguments of their own.")
    return criteria


def _moment(value: str | date) -> str:
    """dbt takes UTC, and no offset."""
    try:
        moment = datetime.fromisoformat(str(value).strip())
    except ValueError:
        _bad(f"The event time {value!r} is not a date or a time.", "Write it as 2024-03-02 or 2024-03-02T10:00:00.")
    return (moment.astimezone(UTC) if moment.tzinfo else moment).strftime("%Y-%m-%dT%H:%M:%S")


def _bad(message: str, fix: str) -> NoReturn:
    raise RollbackError(Code.BAD_ARGUMENT, message, fix) from None
