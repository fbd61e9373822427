"""The linter's rules as one pytest test for each DAG."""

from __future__ import annotations

import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from airflow_rollback_provider.lint import Finding, lint
from airflow_rollback_provider.lint.findings import ERROR


class LintWarning(UserWarning):
    """A finding that does not fail its test."""


def dag_tests(folder: str | os.PathLike[str], **options: Any) -> Callable[..., None]:
    """Assign the result to a name that starts with `test`. A file that does not import gets a test too.

    :param folder: a relative one, like `policy`, is looked for from the caller's folder and each above it.
    :param options: those of `lint`.
    """
    caller = Path(sys._getframe(1).f_code.co_filename).absolute()
    if options.get("policy"):
        options["policy"] = _found(options["policy"], caller)
    report = lint(_found(folder, caller), **options)
    cases: dict[str, list[Finding]] = defaultdict(list, {dag_id: [] for dag_id in report.dag_ids})
    for finding in report.findings:
        cases[finding.dag_id or finding.file].append(finding)

    @pytest.mark.parametrize("findings", cases.values(), ids=list(cases))
    def test_dag(findings: list[Finding]) -> None:
        for finding in findings:
            if finding.severity != ERROR:
                text = f"{finding.code} {finding.message} Fix: {finding.fix}"
                warnings.warn_explicit(text, LintWarning, finding.file, finding.line)
        if errors := [str(finding) for finding in findings if finding.severity == ERROR]:
            pytest.fail("\n".join(errors), pytrace=False)

    return test_dag


def _found(path: str | os.PathLike[str], caller: Path) -> Path:
    """The caller's own folder is passed over: tests/dags/test_dags.py means another `dags`."""
    places = (parent / path for parent in caller.parents)
    return next(
        (each for each in places if each.exists() and (each not in caller.parents or each.parent == each)), Path(path)
    )
