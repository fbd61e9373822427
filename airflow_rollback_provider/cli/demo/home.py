"""A throwaway Airflow home. Airflow runs only in child processes, which see none of the user's settings."""

from __future__ import annotations

import json
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.throwaway import QUIET, inherited

DAG_ID = "repair_flights"
PATIENCE = 900


@dataclass(frozen=True)
class DagRun:
    """As Airflow's own database has it. `tasks` holds each task's state, in the order in which they ended."""

    state: str
    tasks: dict[str, str]


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "airflow.log"
        self.warehouse = path / "warehouse.duckdb"
        self.ledger = path / "ledger.db"
        self.inbox = path / "inbox"
        self.settings = path / "env.sh"
        self._variables = {
            **QUIET,
            "AIRFLOW_HOME": str(path),
            "AIRFLOW__ROLLBACK__LEDGER_URL": str(self.ledger),
            "AIRFLOW_CONN_WAREHOUSE": json.dumps({"conn_type": "duckdb", "host": str(self.warehouse)}),
        }

    @classmethod
    def create(cls, folder: str | None) -> Home:
        try:
            home = cls(Path(folder or tempfile.mkdtemp(prefix="demo-")).expanduser().resolve())
            home.path.mkdir(parents=True, exist_ok=True)
            if any(home.path.iterdir()):
                raise RollbackError(Code.BAD_FILE, f"{home.path} is not empty.", "Give --keep a new or empty folder.")
            home._furnish()
        except OSError as error:
            raise RollbackError(
                Code.BAD_FILE,
                f"Cannot make the demo's Airflow home: {error.strerror}.",
                "Give --keep a folder that this user may write.",
            ) from None
        return home

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def migrate(self) -> None:
        if self._python("airflow", "db", "migrate").returncode:
            raise self.failure("Airflow could not make its database.")

    def run_dag(self, day: date) -> DagRun:
        self._python("airflow", "dags", "test", DAG_ID, day.isoformat())
        with closing(sqlite3.connect(self.path / "airflow.db")) as metadata:
            runs = "SELECT run_id, state FROM dag_run WHERE dag_id = ? AND date(logical_date) = ?"
            run = metadata.execute(runs, (DAG_ID, day.isoformat())).fetchone()
            if run is None:
                raise self.failure(f"Airflow did not run {DAG_ID}.")
            tasks = "SELECT task_id, state FROM task_instance WHERE dag_id = ? AND run_id = ? ORDER BY end_date"
            return DagRun(run[1], dict(metadata.execute(tasks, (DAG_ID, run[0]))))

    def rollback(self, arguments: Sequence[str]) -> tuple[int, str]:
        """Runs `airflow-rollback` as the owner would. Returns its exit status and standard output."""
        done = self._python("airflow_rollback_provider.cli", *arguments, capture=True)
        return done.returncode, done.stdout

    def configure(self, **variables: str) -> None:
        self._variables |= variables
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self._variables.items())
        self.settings.write_text(exports, encoding="utf-8")

    def start(self, command: Sequence[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
        """One of Airflow's services. The terminal's Ctrl-C does not reach it."""
        with self.log.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "airflow", *command],
                cwd=self.path,
                env=self._environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def has_dag(self, dag_id: str) -> bool:
        with closing(sqlite3.connect(self.path / "airflow.db", timeout=60)) as metadata:
            return bool(metadata.execute("SELECT 1 FROM serialized_dag WHERE dag_id = ?", (dag_id,)).fetchall())

    def delivered(self) -> list[str]:
        """What the DAG's notifier has received."""
        return [message.read_text(encoding="utf-8") for message in sorted(self.inbox.glob("*.txt"))]

    def _furnish(self) -> None:
        shutil.copytree(Path(__file__).with_name("dags"), self.path / "dags", ignore=shutil.ignore_patterns("__*"))
        self.inbox.mkdir()
        self.configure()

    def _environment(self) -> dict[str, str]:
        return {**inherited(), **self._variables, "FORCE_COLOR": "", "TTY_COMPATIBLE": "0"}

    def _python(self, *arguments: str, capture: bool = False) -> subprocess.CompletedProcess[str]:
        with self.log.open("a", encoding="utf-8") as log:
            print(f"$ python -m {shlex.join(arguments)}", file=log, flush=True)
            try:
                return subprocess.run(
                    [sys.executable, "-m", *arguments],
                    cwd=self.path,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE if capture else log,
                    stderr=log,
                    encoding="utf-8",
                    timeout=PATIENCE,
                )
            except subprocess.TimeoutExpired:
                raise self.failure(f"A command was still running after {PATIENCE} seconds.") from None

    def failure(self, message: str) -> RollbackError:
        return RollbackError(Code.TASK_FAILED, message, f"Read the end of {self.log}")
