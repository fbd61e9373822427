"""Whether a DAG's schedule gives its steps the dates that they use, and its timeout leaves a saga unsettled."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Any

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.lint.rules.statements import in_a_saga
from airflow_rollback_provider.lint.samples import Sample
from airflow_rollback_provider.operators.dates import DATE_NAMES, require_dates
from airflow_rollback_provider.operators.membership import is_a
from airflow_rollback_provider.operators.rendering import arguments_of
from airflow_rollback_provider.settings import is_set

_AT_A_MOMENT = {"NullTimetable", "OnceTimetable", "EventsTimetable"}
_TRIGGERS = {"CronTriggerTimetable", "DeltaTriggerTimetable", "MultipleCronTriggerTimetable"}
_SWEEP_COMMAND = re.compile(r"airflow[- ]rollback\b.*\bsweep\b")


def intervals(seen: Inspection) -> None:
    dag = seen.dag
    has_no_date = type(dag.timetable).__name__ == "AssetTriggeredTimetable"
    if not has_no_date and not _has_empty_intervals(dag.timetable):
        return
    is_plain = isinstance(dag.schedule, str | timedelta) and type(dag.timetable).__name__ in _TRIGGERS
    may_differ = is_plain and not is_set("scheduler", "create_cron_data_intervals")
    for node, work in in_a_saga(seen):
        context = Sample(work.task, seen.date).context
        context |= dict.fromkeys(DATE_NAMES) if has_no_date else {"data_interval_end": context["data_interval_start"]}
        try:
            require_dates(
                work.task, context, [*work.templates, *(arguments_of(node).values() if node is work.task else ())]
            )
        except RollbackError as error:
            name = getattr(node, "task_id", None) or node.group_id
            if has_no_date:
                message = f"{name} uses the run's dates, and a run that an asset starts has none. It would be refused."
                seen.report(Rule.EMPTY_INTERVAL, node, message, "Take the date from the triggering event, or a param.")
            else:
                unless = ", unless [scheduler] create_cron_data_intervals is on" * may_differ
                message = (
                    f"{name} uses both ends of the data interval, which this schedule always leaves empty{unless}."
                )
                seen.report(Rule.EMPTY_INTERVAL, node, message, error.fix, warning=may_differ)


def _has_empty_intervals(timetable: Any) -> bool:
    name = type(timetable).__name__
    if name == "AssetOrTimeSchedule":
        return _has_empty_intervals(timetable.timetable)
    parts = getattr(timetable, "timetables", None) or getattr(timetable, "_timetables", [timetable])
    lengths = [getattr(each, "interval", None) or getattr(each, "_interval", None) for each in parts]
    return name in _AT_A_MOMENT or (name in _TRIGGERS and not any(lengths))


def timeouts(seen: Inspection) -> None:
    """Reported of every such DAG, and withdrawn if any file has a sweeper."""
    if seen.sagas and seen.dag.dagrun_timeout:
        message = "When dagrun_timeout ends a run, Airflow skips its undo tasks, and no sweeper would settle the saga."
        fix = "Add a DAG file with: from airflow_rollback_provider.dags import rollback_sweeper"
        seen.report(Rule.NO_SWEEPER, seen.dag, message, fix, "dagrun_timeout")


def sweeps(dag: Any) -> bool:
    commands = [str(getattr(task, "bash_command", "")) for task in dag.tasks]
    does = any(is_a(task, {"_SweepOperator"}) for task in dag.tasks) or any(map(_SWEEP_COMMAND.search, commands))
    return does and type(dag.timetable).__name__ not in {"NullTimetable", "OnceTimetable"}
