"""The child process: loads each DAG file as Airflow does, and applies the rules to its DAGs."""

from __future__ import annotations

import json
import os
import sys
import zipfile
from pathlib import Path
from typing import Any

from airflow.utils.file import list_py_file_paths

from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import unexpected
from airflow_rollback_provider.hooks.dag_files import dag_bag
from airflow_rollback_provider.lint.findings import Rule
from airflow_rollback_provider.lint.import_errors import finding_of
from airflow_rollback_provider.lint.inspection import Inspection
from airflow_rollback_provider.lint.job import Answer, Job
from airflow_rollback_provider.lint.places import Places
from airflow_rollback_provider.lint.roots import folders_of
from airflow_rollback_provider.lint.rules import RULES
from airflow_rollback_provider.lint.rules.schedule import sweeps


def main(asked: str, answered: str) -> None:
    job = load(Job, json.loads(Path(asked).read_text()))
    folders = [str(folder) for path in job.paths for folder in folders_of(Path(path))]
    sys.path += [entry for entry in (*folders, *job.import_path) if entry not in sys.path]
    sys.dont_write_bytecode = True
    places, bag = Places(folders), dag_bag(folders[0], collect_dags=False)
    places.watch()
    files = dict.fromkeys(file for path in job.paths for file in sorted(list_py_file_paths(path)))
    with Path(answered).open("a", buffering=1) as out:
        for file in files:
            if file not in job.skip and (file.endswith(".py") or zipfile.is_zipfile(file)):
                out.write(json.dumps(dump(Answer(file))) + "\n")
                out.write(json.dumps(dump(_answer(file, bag, places, job))) + "\n")


def _answer(file: str, bag: Any, places: Places, job: Job) -> Answer:
    places.begin(file)
    bag.import_errors.clear()
    dags = sorted(bag.process_file(file), key=lambda dag: dag.dag_id)
    findings = [finding_of(text, file, places) for text in bag.import_errors.values()]
    seen = [_inspected(Inspection(dag, places, job)) for dag in dags]
    return Answer(
        file,
        done=True,
        loaded=not findings,
        dag_ids=tuple(dag.dag_id for dag in dags),
        findings=(*findings, *(finding for each in seen for finding in each.findings)),
        unchecked=tuple(note for each in seen for note in each.unchecked),
        read=tuple(places.files),
        sweeps=any(map(sweeps, dags)),
    )


def _inspected(inspection: Inspection) -> Inspection:
    for rule in RULES:
        try:
            rule(inspection)
        except Exception as error:  # which must not pass for a clean DAG
            problem = unexpected(error, "Until then, waive it.")
            inspection.report(Rule.NO_IMPORT, inspection.dag, f"A rule broke. {problem.message}", problem.fix)
    return inspection


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # a DAG file may have left a thread running
