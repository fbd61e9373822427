"""Parsing a DAG of 50 steps, against the same DAG with stock SQL operators."""

from __future__ import annotations

import compileall
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from tests.benchmarks.page import ROOT, seconds, table, times

STEPS = 50
GOAL = 1.3
SOURCE = """\
import time
from parsing_clock import marks
marks.append(time.process_time())
from airflow.sdk import DAG, TaskGroup, chain
{imports}
marks.append(time.process_time())
with DAG("steps"), {group}:
    chain(*(
        {operator}(task_id=f"step_{{n}}", conn_id="warehouse", sql=f"UPDATE orders SET amount = 0 WHERE id = {{n}}")
        for n in range({steps})
    ))
    {more}
marks.append(time.process_time())
"""
STOCK = "from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator"
SAGA = 'SagaTaskGroup("s", owner="dana")'
FILES = {
    "stock": {"imports": STOCK, "group": 'TaskGroup("s")', "operator": "SQLExecuteQueryOperator"},
    "padded": {
        "imports": f"{STOCK}\nfrom airflow.sdk import BaseOperator",
        "group": 'TaskGroup("s")',
        "operator": "SQLExecuteQueryOperator",
        "more": f'[BaseOperator(task_id=f"bare_{{n}}") for n in range({STEPS + 4})]',
    },
    "saga": {
        "imports": "from airflow_rollback_provider import SagaTaskGroup, SqlChangeOperator",
        "group": SAGA,
        "operator": "SqlChangeOperator",
    },
    "stock_in_saga": {
        "imports": f"{STOCK}\nfrom airflow_rollback_provider import SagaTaskGroup",
        "group": SAGA,
        "operator": "SQLExecuteQueryOperator",
    },
}
TITLES = {
    "stock": "Stock SQL operators",
    "padded": "The same, and as many bare tasks as a saga adds",
    "saga": "A saga of `SqlChangeOperator`",
    "stock_in_saga": "A saga of stock ones",
}
PARTS = {"import": "Imports", "build": "Building", "validate": "DagBag", "serialize": "Serializing", "total": "Total"}


def write_files(folder: Path) -> list[Path]:
    for name, words in FILES.items():
        (folder / f"{name}.py").write_text(SOURCE.format(steps=STEPS, **{"more": ""} | words))
    return [folder / f"{name}.py" for name in FILES]


def measure(quick: bool) -> dict:
    compileall.compile_dir(ROOT / "airflow_rollback_provider", quiet=1)  # as pip does
    with tempfile.TemporaryDirectory(prefix="rollback-bench-") as name:
        output = Path(name, "times.json")
        files = write_files(Path(name))
        command = [sys.executable, "-m", "tests.benchmarks.processor", output, "3" if quick else "15", *files]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        trials = json.loads(output.read_text())
    return {
        heat: {
            name: {part: median(t[name][heat][part] for t in trials) for part in [*PARTS, "tasks"]} for name in FILES
        }
        for heat in ("cold", "warm")
    }


def sections(result: dict) -> dict[str, str]:
    rows = []
    for heat, how in {"cold": "In a new fork", "warm": "Again"}.items():
        for name, found in result[heat].items():
            ratio = found["total"] / result[heat]["stock"]["total"]
            figures = [seconds(found[part]) for part in PARTS]
            against = "" if name == "stock" else times(ratio, ratio <= GOAL or name == "padded")
            rows.append([how, TITLES[name], f"{found['tasks']:.0f}", *figures, against])
    return {"parsing": table(["Parsed", "DAG", "Tasks", *PARTS.values(), "Against stock"], rows)}
