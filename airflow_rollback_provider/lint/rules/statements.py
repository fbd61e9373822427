"""Whether templates render, SQL and suites parse, and writes stay where they are declared."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from airflow_rollback_provider.checks.sql_check import SqlCheck
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.lint.dialects import GUESSES
from airflow_rollback_provider.lint.findings import Place, Rule
from airflow_rollback_provider.lint.grammar import check_grammar
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.lint.samples import MARK
from airflow_rollback_provider.lint.straying import loads_outside, strays
from airflow_rollback_provider.lint.works import Work
from airflow_rollback_provider.lint.writing import writes_anything
from airflow_rollback_provider.operators.membership import enclosing_saga, is_check, is_step
from airflow_rollback_provider.sql import read_text

_RULES = {Code.BAD_SQL: Rule.BAD_SQL, Code.NOT_UNDOABLE: Rule.NO_UNDO, Code.BAD_SUITE: Rule.BAD_SUITE}
_UNKNOWN_TYPE = "is of a type that Great Expectations does not have"
_PARAMS = "'airflow_rollback_provider.lint.samples._Params object'"
_NO_FILE = re.compile("There is no (?:suite )?file|TemplateNotFound")
_SUITE_FILE = re.compile(r"[Tt]he suite (/.+?\.json)\b(?: is not valid JSON: .*? line (\d+))?", re.I)


def in_a_saga(seen: Inspection) -> list[tuple[Any, Work]]:
    """The steps, and the groups with their checks."""
    return [(node, work) for node, work in seen.all_works() if node is not work.task or is_step(node)]


def _deciding(seen: Inspection) -> list[tuple[Any, Work]]:
    """Those, and the check operators that a saga waits for."""
    operators = [(node, work) for node, work in seen.all_works() if is_check(work.task) and enclosing_saga(node)]
    return [*in_a_saga(seen), *operators]


def _report_fault(seen: Inspection, rule: Rule, node: Any, error: RollbackError, at: str | list[Place]) -> None:
    """A file may be in a folder that only the deployment has."""
    absent = [str(folder) for folder in seen.dag.template_searchpath or () if not Path(folder).is_dir()]
    message, fix = error.message.replace(_PARAMS, "params"), error.fix
    is_elsewhere = bool(absent and _NO_FILE.search(message))
    if is_elsewhere:
        message = f"{message} It was not checked, as {absent[0]} in template_searchpath is not on this machine."
        fix = "Build template_searchpath from Path(__file__), so that it holds everywhere."
    seen.report(rule, node, message, fix, at, warning=is_elsewhere)


def templates(seen: Inspection) -> None:
    for node, work in _deciding(seen):
        for name, error in work.faults.items():
            _report_fault(seen, Rule.BAD_ARGUMENT, node, error, name)
        if work.unknown:
            seen.pass_over(node, f"it depends on {', '.join(dict.fromkeys(work.unknown))}")


def sql_of_steps(seen: Inspection) -> None:
    for node, work in _deciding(seen):
        reading = seen.reading(work)
        if not reading.fault or work.faults:
            continue
        rule = _RULES.get(reading.fault.code, Rule.BAD_ARGUMENT)
        if not work.unknown or (rule is Rule.BAD_SQL and work.has_known_shape):
            seen.report(rule, node, f"In {work.task.task_id}: {reading.fault.message}", reading.fault.fix, reading.at)


def slices(seen: Inspection) -> None:
    for node, work in in_a_saga(seen):
        reading = seen.reading(work)
        if reading.fault or not reading.slices or work.faults or any(MARK in str(each) for each in reading.slices):
            continue
        declared = "; ".join(
            f"{each.table} WHERE {each.where}" if each.where else each.table for each in reading.slices
        )
        found = [
            (
                strays("" if MARK in one.statement else one.statement, table, reading.slices, reading.dialect),
                one.text,
                one.line,
            )
            for one in reading.written
            for table in one.tables
            if MARK not in table.lower()
        ]
        if reading.select and MARK not in reading.select:
            found.append((loads_outside(reading.select, reading.slices[0], reading.dialect), work.sql("select")[0], 1))
        for how, text, line in found:
            if how:
                message = f"{node.task_id} would be refused for writing outside its slices ({declared}): {how}."
                fix = "Give the SQL the slice's condition, or declare all that it writes."
                seen.report(Rule.OUTSIDE_SLICE, node, message, fix, text, line=line)


def checks(seen: Inspection) -> None:
    for node, work in in_a_saga(seen):
        for name, check in ((kind, each) for kind in ("checks", "pre_checks") for each in work.values.get(kind, ())):
            if not hasattr(check, "validate"):
                fix = "Give Expectations, SqlCheck, Contract or VolumeCheck."
                seen.report(Rule.BAD_ARGUMENT, node, f"A {type(check).__name__} is not a check.", fix, name)
            elif error := _fault(check, work, seen.dialect(work, getattr(check, "conn_id", None))):
                _report_check(seen, node, name, error)


def _fault(check: Any, work: Work, dialect: str | None) -> RollbackError | None:
    harmless = ("conn_id", "table", *(("where", "sql") if work.has_known_shape else ()))
    if MARK in repr(getattr(check, "__dict__", {}) | dict.fromkeys(harmless)):
        return None
    faults = []
    for guess in [dialect] if dialect else GUESSES:
        try:
            check.validate(guess)
            if isinstance(check, SqlCheck):
                check_grammar(check.query(guess), guess)
            return None
        except RollbackError as error:
            faults.append(error)
    return faults[0]


def _report_check(seen: Inspection, node: Any, name: str, error: RollbackError) -> None:
    """A suite's own file is the place to mend. Being JSON, it is waived where it is used."""
    is_unknown = _UNKNOWN_TYPE in error.message
    rule = Rule.UNKNOWN_EXPECTATION if is_unknown else _RULES.get(error.code, Rule.BAD_ARGUMENT)
    places = seen.places.of(node, name)
    if suite := _SUITE_FILE.search(error.message):
        places.insert(0, Place(suite[1], int(suite[2] or _line_of_type(suite[1], error.message))))
    _report_fault(seen, Rule.BAD_SQL if rule is Rule.NO_UNDO else rule, node, error, places)


def _line_of_type(file: str, message: str) -> int:
    try:
        lines = read_text(file).split("\n")
    except RollbackError:
        return 1
    kinds = re.findall(r"\((\w+)\)|'(\w+)'", message.replace(file, ""))
    quoted = [f'"{one or other}"' for one, other in kinds[:1]]
    return next((number for number, line in enumerate(lines, 1) if any(each in line for each in quoted)), 1)


def writes_with_no_undo(seen: Inspection) -> None:
    for task, work in seen.all_works():
        if task is not work.task or is_step(task) or not writes_anything(work, seen.dialect(work)):
            continue
        if enclosing_saga(task):
            message = f"{task.task_id} is taken to be read-only, but its SQL writes, and nothing would undo that."
            seen.report(Rule.NO_UNDO, task, message, "Make it a step: use saga.protect, not saga.read_only.", "sql")
        else:
            message = f"{task.task_id} writes outside any saga, so nothing could undo it."
            fix = 'Move it into `with SagaTaskGroup("name", owner="..."):`.'
            seen.report(Rule.WRITE_OUTSIDE_SAGA, task, message, fix, warning=True)
