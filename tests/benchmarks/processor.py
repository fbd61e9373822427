"""Stands in for the DAG processor: imports Airflow, then has forks of itself parse the files that it is given.

It must run in a new interpreter, which has imported nothing of the provider.
"""

from __future__ import annotations

import gc
import json
import os
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

import structlog
from airflow.dag_processing import processor
from airflow.listeners.listener import get_listener_manager

CLOCK = "parsing_clock"
LOADED = ("airflow.cli.commands.dag_processor_command", "airflow.api_fastapi.execution_api.routes")
"""What the DAG processor has imported by the time that it forks."""


def parse(path: Path) -> dict:
    """CPU seconds for each part. The file notes when it starts, when its imports end, and when it ends."""
    marks = vars(sys.modules[CLOCK])["marks"] = []
    serialize = processor._serialize_dags

    def timed(*args):
        marks.append(time.process_time())
        return serialize(*args)

    processor._serialize_dags = timed
    request = processor.DagFileParseRequest(file=str(path), bundle_path=path.parent, bundle_name="dags-folder")
    start = time.process_time()
    result = processor._parse_file(request, structlog.get_logger())
    end = time.process_time()
    processor._serialize_dags = serialize
    assert not result.import_errors, result.import_errors
    opened, imported, built, validated = marks
    [dag] = result.serialized_dags
    return {
        "import": imported - opened,
        "build": built - imported,
        "validate": opened - start + validated - built,
        "serialize": end - validated,
        "total": end - start,
        "tasks": len(dag.data["dag"]["tasks"]),
    }


def in_a_fork(path: Path) -> dict:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, json.dumps({"cold": parse(path), "warm": parse(path)}).encode())
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer)


def main(output: str, trials: str, *files: str) -> None:
    sys.modules[CLOCK] = type(sys)(CLOCK)
    sys.argv[1:] = ["dag-processor"]
    for name in LOADED:
        import_module(name)
    get_listener_manager()  # which loads the plugins
    for file in files:
        processor._pre_import_airflow_modules(file, structlog.get_logger())
    gc.freeze()
    found = [{Path(file).stem: in_a_fork(Path(file)) for file in files} for _ in range(int(trials))]
    Path(output).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
