"""Asks a child process about the DAG files, and makes a report of its answers."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias, TypeVar

from airflow_rollback_provider.core.changes import one_of
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.lint.child import ask
from airflow_rollback_provider.lint.findings import ERROR, WARNING, Finding, Report, Rule, Unchecked
from airflow_rollback_provider.lint.job import ANY_CONNECTION, DIALECTS, Answer, Job
from airflow_rollback_provider.lint.roots import folders_of, policy_beside
from airflow_rollback_provider.lint.waivers import waive
from airflow_rollback_provider.service.policies import PolicyFile
from airflow_rollback_provider.settings import is_configured, policy_path

Where: TypeAlias = str | os.PathLike[str]
Placed = TypeVar("Placed", Finding, Unchecked)

SAMPLE_DATE = datetime(2024, 3, 1, tzinfo=UTC)


def lint(
    paths: Where | Sequence[Where],
    *,
    policy: Where | None = None,
    errors: Sequence[str] | str = (),
    dialect: Mapping[str, str] | str | None = None,
    date: datetime = SAMPLE_DATE,
) -> Report:
    """Load the DAGs in folders or files, as Airflow would, and apply the rules.

    :param policy: by default `[rollback] policy_file`, or else `rollback-policy.toml` in the first folder.
    :param errors: codes whose warnings are errors, or `all`.
    :param dialect: of every connection, or of each by its id.
    :param date: the logical date with which templates are rendered.
    """
    roots = _roots([paths] if isinstance(paths, str | os.PathLike) else paths)
    raised, dialects = _codes([errors] if isinstance(errors, str) else errors), _dialects(dialect)
    policy_file = _policy(policy, roots[0])
    job = Job(tuple(map(str, roots)), date.isoformat(), is_configured(), dialects, tuple(filter(None, sys.path)))
    answers = ask(job, policy_file)
    found = [finding for answer in answers for finding in answer.findings]
    dag_ids = tuple(dict.fromkeys(dag_id for answer in answers for dag_id in answer.dag_ids))
    if not dag_ids and not found:
        raise RollbackError(
            Code.BAD_FILE,
            f"There is no DAG in {', '.join(map(str, roots))}.",
            "Give the DAGs' folder. Airflow reads only files that hold the words airflow and dag.",
        )
    is_whole = all(folders_of(root)[-1] in roots for root in roots)
    found = [*_policy_faults(policy_file), *_given_sweepers(found, answers, is_whole)]
    files = {file: False for answer in answers for file in answer.read}
    files |= {answer.file: answer.loaded for answer in answers}
    standing, waived = waive(found, files)
    standing = [replace(each, severity=ERROR) if each.code in raised else each for each in standing]
    return Report(
        dag_ids,
        _once(_in_order(standing)),
        _in_order(waived),
        _in_order(each for answer in answers for each in answer.unchecked),
        _shown(policy_file) if policy_file else None,
    )


def _roots(paths: Sequence[Where]) -> list[Path]:
    if not paths:
        raise RollbackError(Code.BAD_ARGUMENT, "There is nothing to lint.", "Give the DAGs' folder.")
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a long name)
            raise RollbackError(Code.BAD_FILE, f"There is no folder or file {os.fspath(path)!r}.", "Correct the path.")
    return list(dict.fromkeys(Path(path).resolve() for path in paths))


def _codes(given: Sequence[str]) -> set[str]:
    codes = {code.strip().upper() for each in given for code in each.split(",")}
    known = [rule.value for rule in Rule]
    if unknown := sorted(codes - {"ALL", *known}):
        raise RollbackError(Code.BAD_ARGUMENT, f"There is no rule {unknown[0]!r}.", f"Give all, or {', '.join(known)}.")
    return set(known) if "ALL" in codes else codes


def _dialects(given: Mapping[str, str] | str | None) -> dict[str, str]:
    named = {ANY_CONNECTION: given} if isinstance(given, str) else given or {}
    dialects = {conn_id: name.strip().lower() for conn_id, name in named.items()}
    for name in dialects.values():
        one_of("dialect", name, DIALECTS)
    return dialects


def _policy(given: Where | None, root: Path) -> str:
    if given is not None:
        if not os.path.isfile(given):  # noqa: PTH113
            raise RollbackError(Code.BAD_FILE, f"There is no policy file {os.fspath(given)!r}.", "Correct the path.")
        return str(Path(given).resolve())
    return policy_path() or policy_beside(root)


def _policy_faults(path: str) -> list[Finding]:
    try:
        PolicyFile(path).read()
    except RollbackError as error:
        line = error.message.rpartition("(at line ")[2].partition(",")[0]
        fix = "Mend it. Until then no saga runs, and owners and domains are not checked."
        return [Finding(Rule.BAD_POLICY, ERROR, path, int(line) if line.isdecimal() else 1, error.message, fix)]
    return []


def _given_sweepers(found: list[Finding], answers: list[Answer], whole_folders: bool) -> list[Finding]:
    """The child judges each file alone. Beside a part of a folder, there may be a sweeper that was not looked at."""
    if any(answer.sweeps for answer in answers):
        return [each for each in found if each.code != Rule.NO_SWEEPER]
    return [
        replace(each, severity=WARNING) if each.code == Rule.NO_SWEEPER and not whole_folders else each
        for each in found
    ]


def _in_order(items: Iterable[Placed]) -> tuple[Placed, ...]:
    shown = dict.fromkeys(replace(each, file=_shown(each.file)) for each in items)
    return tuple(sorted(shown, key=lambda each: (each.file, each.line)))


def _once(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    first = {(each.code, each.message): each for each in reversed(findings) if each.shared}
    return tuple(each for each in findings if not each.shared or first[each.code, each.message] is each)


def _shown(file: str) -> str:
    """From the working directory, which is how editors and GitHub want it."""
    path, here = Path(file), Path.cwd().resolve()
    return str(path.relative_to(here)) if path.is_relative_to(here) else file
