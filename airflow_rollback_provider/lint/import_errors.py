"""Reads the traceback of a file that did not load. What a saga refuses as it is built keeps its own rule."""

from __future__ import annotations

import re

from airflow_rollback_provider.lint.findings import ERROR, WARNING, Finding, Place, Rule
from airflow_rollback_provider.lint.places import Places
from airflow_rollback_provider.sql.masking import mask

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+).*(?:\n    .*)*', re.M)
_OURS = re.compile(r"\[RB\d+\] (.*?) Fix: (.*)", re.S)
_NO_OWNER = re.compile(r"The saga has no owner|(?:Saga|Remediation)TaskGroup.* missing .*'owner'")
_NO_UNDO = re.compile(r"could not undo its task (\S+)|The step (\S+) is outside a saga|writes cannot be told")
_BYPASS = re.compile("runs between tasks of the saga")
_NEEDS_AIRFLOW = re.compile(
    r"VARIABLE_NOT_FOUND|CONNECTION_NOT_FOUND|Variable .* does not exist|conn_id .* isn't defined|SUPERVISOR_COMMS"
    r"|no such table: (?:variable|connection)\b"
)
_FIXES = {
    "ModuleNotFoundError": "Install it where the linter runs, or add its folder to PYTHONPATH.",
    "DagBag import timeout": "Move what it waits for into a task, or raise [core] dagbag_import_timeout.",
    "DuplicatedId": "Give each DAG an id of its own.",
}
_LONGEST = 600


def finding_of(traceback: str, file: str, places: Places) -> Finding:
    frames = list(_FRAME.finditer(traceback))
    own = [Place(frame[1], int(frame[2])) for frame in frames if places.is_users(frame[1])]
    place = own[-1] if own else Place(file) if frames else places.of_dag_in(traceback)
    said = mask(" ".join(traceback[frames[-1].end() if frames else 0 :].split()))
    ours = _OURS.search(said)
    message, fix = ours.groups() if ours else (said.partition(" Please take a look")[0][:_LONGEST], _fix_for(said))
    if _NO_OWNER.search(message):
        fix = 'Name the person who answers for it: owner="...".'
        return Finding(Rule.NO_OWNER, ERROR, place.file, place.line, "The saga has no owner.", fix)
    if ours and (found := _NO_UNDO.search(message)):
        place = places.of_task_named(found[1] or found[2]) or place
        return Finding(Rule.NO_UNDO, ERROR, place.file, place.line, message, fix, task_id=found[1] or found[2])
    if ours and _BYPASS.search(message):
        return Finding(Rule.EDGE_BYPASSES_COMMIT, ERROR, place.file, place.line, message, fix)
    if _NEEDS_AIRFLOW.search(message):
        message = f"The file reads a variable or a connection as it is imported, so it was not checked. {message}"
        fix = "Set AIRFLOW_VAR_<KEY> or AIRFLOW_CONN_<ID> for the linter, or read it in a template or a task."
        return Finding(Rule.NO_IMPORT, WARNING, place.file, place.line, message, fix, waivable_at=tuple(own))
    return Finding(Rule.NO_IMPORT, ERROR, place.file, place.line, f"The file does not import. {message}", fix)


def _fix_for(said: str) -> str:
    return next((fix for cause, fix in _FIXES.items() if cause in said), "Mend it: Airflow would not load it either.")
