"""Finds a DAG again from a process that is not running it."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.hooks.secrets import reading_connections


def place_of(task: Any) -> dict[str, str]:
    dag = task.dag
    return {"file": dag.fileloc, "relative": dag.relative_fileloc or "", "dag_id": dag.dag_id, "task_id": task.task_id}


def dag_bag(*args: Any, **kwargs: Any) -> Any:
    """Airflow's `DagBag`, wherever this version keeps it."""
    try:
        make = pkgutil.resolve_name("airflow.dag_processing.dagbag:DagBag")
    except ImportError:  # before Airflow 3.2
        make = pkgutil.resolve_name("airflow.models.dagbag:DagBag")
    return make(*args, **kwargs)


def load_dag(place: Mapping[str, str]) -> Any:
    """Parse its file as it is now. `None` if this machine does not have it."""
    for file in dict.fromkeys(str(path) for path in _candidates(place) if path.is_file()):
        with reading_connections():
            bag = dag_bag(file, collect_dags=False)
            for dag in bag.process_file(file):
                if dag.dag_id == place["dag_id"]:
                    return dag
    return None


def functions_in(dag: Any, place: Mapping[str, str]) -> Mapping[str, Callable[..., Any]]:
    task = dag.task_dict.get(place["task_id"])
    return getattr(getattr(task.operator_class, "saga_role", None), "functions", {}) if task else {}


def find_functions(place: Mapping[str, str]) -> Mapping[str, Callable[..., Any]]:
    if (dag := load_dag(place)) is None:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"The undo of {place['task_id']} is a function of the DAG {place['dag_id']}, "
            f"which cannot be loaded from {place['file']}.",
            "Undo it with the undo DAG, or on a machine that can parse that file.",
        )
    return functions_in(dag, place)


def _candidates(place: Mapping[str, str]) -> Iterator[Path]:
    """Machines that share no folder keep their DAGs in different places."""
    from airflow.configuration import conf

    if relative := place.get("relative"):
        yield Path(conf.get("core", "dags_folder"), relative)
    yield Path(place["file"])
