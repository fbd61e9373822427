"""Runs the core suite against the wheel, in a new environment. Other arguments go to pytest."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.install.environments import PINS, Environment, repository, wheel
from tests.support.programs import TOOLS, python_of

CORE = (
    "tests/agents",
    "tests/airflow_front",
    "tests/batches",
    "tests/checks",
    "tests/cli",
    "tests/conformance/test_duckdb.py",
    "tests/conformance/test_postgres.py",
    "tests/docs",
    "tests/drills",
    "tests/effects",
    "tests/engines",
    "tests/files",
    "tests/inbox",
    "tests/ledger",
    "tests/lint",
    "tests/migrations",
    "tests/operations",
    "tests/policy",
    "tests/sql",
)
LEFT_OUT = ("exhaustive", "scheduler", "snowflake", "bigquery", "databricks", "delta", "iceberg", "dbt", "all_extras")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--python", required=True, help="such as 3.13")
    parser.add_argument("--pins", choices=PINS, required=True)
    parser.add_argument("--sample", action="store_true", help="only the part that CI runs")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="rollback-core-") as name:
        folder = Path(name)
        source = repository(folder / "source")
        environment = Environment.create(folder / "environment", python_of(args.python), PINS[args.pins])
        built = wheel(source, folder / "dist")
        environment.install(f"{built}[postgres,mcp,demo]", "--group", f"{source}/pyproject.toml:core-tests")
        shutil.rmtree(source / "airflow_rollback_provider")  # or the tests would import that, and not the wheel
        TOOLS.mkdir(exist_ok=True)
        (source / TOOLS.name).symlink_to(TOOLS)
        marks = [f"not {mark}" for mark in LEFT_OUT] + ["core_sample"] * args.sample
        command = [environment.bin / "pytest", *CORE, "-m", " and ".join(marks), *others]
        return subprocess.run(command, cwd=source, env=environment.variables).returncode


if __name__ == "__main__":
    sys.exit(main())
