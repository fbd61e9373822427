"""Airflow's connections, and `airflow rollback`."""

from __future__ import annotations

import json
import os
import sys

from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL, PROGRAM, spawn
from tests.support.versions import AIRFLOW


def connection(db) -> dict[str, str]:
    return {"AIRFLOW_CONN_SHOP": json.dumps({"conn_type": "duckdb", "host": db.path})}


def test_a_connection_serves_run_and_undo_and_airflows_log_stays_off_stdout(cli, db, tmp_path):
    home = {"AIRFLOW_HOME": str(tmp_path / "home"), **connection(db)}
    loud = {**os.environ, **home, "AIRFLOW__LOGGING__LOGGING_LEVEL": "DEBUG"}
    ran = cli.process("run", "--conn-id", "shop", "--sql", DOUBLE, "--json", env=loud)
    assert (ran.status, ran.json["state"], db.orders()) == (0, "committed", DOUBLED)
    db.sql("UPDATE orders SET amount = 77 WHERE id = 1")
    program = [sys.executable, "-m", "airflow", "rollback"] if AIRFLOW >= (3, 2) else PROGRAM
    airflow = [*program, "--json", "--ledger", cli.ledger]
    undone = spawn(*airflow, "undo", ran.json["saga_id"], "--on-conflict", "skip", env={**os.environ, **home})
    assert (undone.status, undone.json["conflicts"], db.amounts()) == (3, 1, [77, 20, 30])


def test_a_missing_connection_is_refused(cli, db):
    ran = cli("run", "--conn-id", "nowhere", "--sql", DOUBLE, "--json")
    assert (ran.status, ran.code, db.orders()) == (2, "RB201", ORIGINAL)
    assert "RB201" in cli("doctor", "--conn-id", "nowhere").out


def test_with_a_connection_a_missing_route_is_a_fault(cli, db, monkeypatch):
    monkeypatch.setenv(*connection(db).popitem())
    ran = cli("doctor", "--conn-id", "shop", "--table", "orders", "--json")
    assert (ran.status, ran.json["faults"], ran.code) == (1, 1, "RB506")
