"""Starts the process that loads DAG files, away from the deployment's database and secrets. A file may kill it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from airflow_rollback_provider.core.codec import dump, load
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.lint.findings import ERROR, Finding, Rule
from airflow_rollback_provider.lint.job import Answer, Job
from airflow_rollback_provider.settings import airflow_home, config_file
from airflow_rollback_provider.sql.masking import mask


def ask(job: Job, policy_file: str) -> list[Answer]:
    answers: dict[str, Answer] = {}
    with TemporaryDirectory(prefix="rollback-lint-") as name:
        folder = Path(name)
        while True:
            status, written = _run(replace(job, skip=tuple(answers)), folder, _environment(folder, policy_file))
            answers |= {answer.file: answer for answer in written}
            if written and not written[-1].done:
                answers[written[-1].file] = _killed(written[-1].file, status)
            elif status:
                raise _died(status, next(reversed(written), None), folder / "log")
            else:
                return list(answers.values())


def _run(job: Job, folder: Path, environment: dict[str, str]) -> tuple[int, list[Answer]]:
    asked, answered = folder / "job", folder / "answers"
    asked.write_text(json.dumps(dump(job)))
    answered.write_text("")
    with (folder / "log").open("wb") as log:
        # -P: a folder called airflow, in the working directory, must not stand for the package.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", str(asked), str(answered)]
        ended = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    *whole_lines, _ = answered.read_text().split("\n")
    return ended.returncode, [load(Answer, json.loads(line)) for line in whole_lines]


def _environment(folder: Path, policy_file: str) -> dict[str, str]:
    """Its home stays where there is one, for the plugins and cluster policies in it. Nothing is written there."""
    return {
        **os.environ,
        "AIRFLOW_HOME": str(airflow_home() if airflow_home().is_dir() else folder),
        "AIRFLOW_CONFIG": str(config_file() if config_file().is_file() else folder / "airflow.cfg"),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder / 'airflow.db'}",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_ASYNC": f"sqlite+aiosqlite:///{folder / 'airflow.db'}",
        "AIRFLOW__SECRETS__BACKEND": "",
        "AIRFLOW__WORKERS__SECRETS_BACKEND": "",
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(folder / "logs"),
        "AIRFLOW__LOGGING__DAG_PROCESSOR_CHILD_PROCESS_LOG_DIRECTORY": str(folder / "logs"),
        "AIRFLOW__LOGGING__REMOTE_LOGGING": "False",
        "AIRFLOW__METRICS__STATSD_ON": "False",
        "AIRFLOW__METRICS__OTEL_ON": "False",
        "AIRFLOW__TRACES__OTEL_ON": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACKS": "True",
        "AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACK_DEPTH": "200",
        "AIRFLOW__ROLLBACK__LEDGER_URL": str(folder / "ledger.db"),
        "AIRFLOW__ROLLBACK__LEDGER_KEY": "",
        "AIRFLOW__ROLLBACK__POLICY_FILE": policy_file,
        "GX_ANALYTICS_ENABLED": "false",
        "_AIRFLOW_PROCESS_CONTEXT": "server",
    }


def _died(status: int, last: Answer | None, log: Path) -> RollbackError:
    """While it was loading no file, so none can be blamed and skipped."""
    if last:
        return RollbackError(
            Code.NO_AIRFLOW,
            f"The process that loads the DAGs ended with {_how(status)} after {last.file}, so files may be unchecked.",
            "Lint again. If it recurs, look for a lack of memory, or for a thread that a DAG file leaves running.",
        )
    said = log.read_text(errors="replace").strip().rpartition("\n")[2]
    return RollbackError(
        Code.NO_AIRFLOW,
        f"Airflow could not be started to load the DAGs: {mask(said)[:500]}",
        'See what `python -c "import airflow"` says.',
    )


def _how(status: int) -> str:
    return f"signal {-status}" if status < 0 else f"exit status {status}"


def _killed(file: str, status: int) -> Answer:
    message = f"Loading the file ended the process, with {_how(status)}."
    fix = "Move what it does as it is imported into a task."
    return Answer(file, done=True, findings=(Finding(Rule.NO_IMPORT, ERROR, file, 1, message, fix),))
