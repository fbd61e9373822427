"""Calls the command line, and reads the databases behind its back."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import pytest

from airflow_rollback_provider.cli import main

ORDERS = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, day INTEGER, amount INTEGER, note TEXT);
INSERT INTO orders VALUES (1, 1, 10, 'apricot'), (2, 1, 20, 'bilberry'), (3, 2, 30, 'cherry')
"""
ORIGINAL = [(1, 1, 10, "apricot"), (2, 1, 20, "bilberry"), (3, 2, 30, "cherry")]
DOUBLE = "UPDATE orders SET amount = amount * 2 WHERE day = 1"
DOUBLED = [(1, 1, 20, "apricot"), (2, 1, 40, "bilberry"), (3, 2, 30, "cherry")]
PROGRAM = [sys.executable, "-m", "airflow_rollback_provider.cli"]


@dataclass(frozen=True)
class Database:
    url: str

    @property
    def path(self) -> str:
        return self.url.removeprefix("duckdb:///")

    def sql(self, text: str) -> list[tuple[Any, ...]]:
        is_duckdb = self.url.startswith("duckdb")
        with closing(duckdb.connect(self.path) if is_duckdb else psycopg.connect(self.url, autocommit=True)) as link:
            cursor = link.execute(text)
            return cursor.fetchall() if cursor.description else []

    def orders(self) -> list[tuple[Any, ...]]:
        return self.sql("SELECT * FROM orders ORDER BY id")

    def amounts(self) -> list[int]:
        return [row[2] for row in self.orders()]


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self) -> dict[str, Any]:
        """Fails unless standard output is exactly one object."""
        data = json.loads(self.out)
        assert isinstance(data, dict)
        return data

    @property
    def code(self) -> str:
        """The code of the error, which must come with its fix and no traceback."""
        assert "Traceback" not in self.out + self.err
        if self.out.startswith("{"):
            assert self.json["error"]["fix"]
            return self.json["error"]["code"]
        match = re.search(r"^Error \[(RB\d{3})\] .+\nFix: .+", self.err, re.MULTILINE)
        assert match, self
        return match[1]

    def offered(self, word: str) -> list[str]:
        """The arguments of the first printed command that has `word`."""
        commands = [shlex.split(line) for line in self.out.splitlines() if line.startswith("  airflow-rollback ")]
        return next(command[1:] for command in commands if word in command)


@dataclass
class Cli:
    ledger: str
    capsys: pytest.CaptureFixture[str]

    def __call__(self, *arguments: str) -> Ran:
        return self.bare(*arguments, "--ledger", self.ledger)

    def bare(self, *arguments: str) -> Ran:
        self.capsys.readouterr()
        status = main(arguments)
        return Ran(status, *self.capsys.readouterr())

    def process(self, *arguments: str, **options: Any) -> Ran:
        return spawn(*PROGRAM, *arguments, "--ledger", self.ledger, **options)

    def change(self, db: Database, sql: str = DOUBLE, *flags: str, state: str = "committed") -> str:
        """Returns the saga's id."""
        data = self("run", "--db", db.url, "--sql", sql, *flags, "--json").json
        assert data["state"] == state, data
        return data["saga_id"]

    def hold(self, db: Database, *flags: str) -> str:
        return self.change(db, DOUBLE, "--suite", suite(Path(self.ledger).parent, 30), *flags, state="held")

    def state(self, saga_id: str) -> str:
        return self("show", saga_id, "--json").json["state"]


def spawn(*command: str, **options: Any) -> Ran:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, **options)
    return Ran(done.returncode, done.stdout, done.stderr)


def suite(folder: Path, most: int) -> str:
    """A file that expects no amount above `most`."""
    expectation = {"type": "expect_column_values_to_be_between", "kwargs": {"column": "amount", "max_value": most}}
    path = folder / f"at-most-{most}.json"
    path.write_text(json.dumps({"name": "orders", "expectations": [expectation]}))
    return str(path)
