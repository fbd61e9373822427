"""What reaches the terminal, a pipe and a script, however a command ends."""

from __future__ import annotations

import io
import os
import signal
import subprocess
import sys
import time

import pytest

from airflow_rollback_provider.cli.page import Page
from airflow_rollback_provider.cli.streams import Outlet
from airflow_rollback_provider.client import RollbackClient
from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL, PROGRAM, Ran, spawn, suite

COMMANDS = ["run", "undo", "reapply", "keep", "list", "show", "audit", "verify", "prune", "sweep", "doctor", "demo"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_answers_bad_usage_in_json(cli, command):
    helped = cli.bare(command, "--help")
    assert (helped.status, "--json" in helped.out, "--ledger" in helped.out) == (0, True, True)
    ran = cli(command, "--no-such-flag", "--json")
    assert (ran.status, ran.code, ran.err) == (2, "RB101", "")


def test_no_command_is_bad_usage(cli):
    assert [(ran.status, ran.code) for ran in (cli.bare(), cli.bare("--json"), cli.bare("undoo"))] == [(2, "RB101")] * 3


def test_common_flags_may_come_before_the_command(cli, db):
    saga_id = cli.change(db)
    assert cli.bare("--json", "--ledger", cli.ledger, "undo", saga_id).json["state"] == "rolled_back"
    assert db.orders() == ORIGINAL


def test_users_text_is_neither_markup_nor_control(cli, db):
    hostile = "[/x][red]:smile:\x1b[2J\x07\u202e\r"
    sql = f"UPDATE orders SET note = '{hostile}' WHERE id = 1"
    saga_id = cli.change(db, sql, "--owner", hostile, "--domain", hostile)
    for command in (["list"], ["show", saga_id, "--sample"], ["audit"], ["show", hostile]):
        ran = cli(*command)
        assert "[/x][red]:smile:\\x1b" in ran.out + ran.err
        assert not set(ran.out + ran.err) & set("\x1b\x07\u202e\r")
    assert cli("list", "--json").json["sagas"][0]["owner"] == hostile


def test_piped_output_is_not_wrapped(cli, db, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    saga_id = cli.change(db, DOUBLE, "--owner", "a very long name " * 10)
    _, line = cli("list").out.splitlines()
    assert line.startswith(f"{saga_id}  committed")
    assert cli("show", saga_id).offered("undo")[:2] == ["undo", saga_id]


@pytest.mark.parametrize("width", [20, 40, 80])
def test_a_narrow_terminal_keeps_ids_whole(width):
    screen = io.StringIO()
    Page(Outlet(screen), width).table(["Saga", "Owner", "Rows"], [["s0123456789abcd", "z" * 90, 10**6]], whole=["Saga"])
    assert "s0123456789abcd" in screen.getvalue() and "1,000,000" in screen.getvalue()
    assert screen.getvalue().count("z") == 90


@pytest.mark.parametrize(("command", "status"), [("run", 3), ("undo", 3), ("prune", 1)])
def test_an_unexpected_error_keeps_its_text_to_itself(cli, db, monkeypatch, command, status):
    def fail(*_, **__):
        raise ValueError("Key (note)=(apricot)")

    arguments = {"run": ["--db", db.url, "--sql", DOUBLE], "undo": [cli.change(db)], "prune": []}[command]
    monkeypatch.setattr(RollbackClient, command, fail)
    for ran in (cli(command, *arguments), cli(command, *arguments, "--json")):
        assert (ran.status, ran.code, "apricot" in ran.out + ran.err) == (status, "RB999", False)


def test_airflow_is_not_imported_and_noise_stays_off_stdout(cli, db, tmp_path):
    script = """
import os, sys
from airflow_rollback_provider.cli import main
from airflow_rollback_provider.client import RollbackClient

def noisy(client, saga_id, load=RollbackClient.saga):
    print("noise from Python"), os.write(1, b"noise from C")
    return load(client, saga_id)

RollbackClient.saga = noisy
status = main(sys.argv[1:])
assert not [name for name in sys.modules if name.partition(".")[0] == "airflow"]
sys.exit(status)
"""

    def call(*arguments):
        return spawn(sys.executable, "-c", script, *arguments, "--ledger", cli.ledger, "--json")

    ran = call("run", "--db", db.url, "--sql", DOUBLE, "--suite", suite(tmp_path, 30))
    assert (ran.status, ran.json["state"], db.orders()) == (3, "held", DOUBLED), ran.err
    assert "noise from Python" in ran.err and "noise from C" in ran.err
    assert (call("undo", ran.json["saga_id"]).status, db.orders()) == (0, ORIGINAL)
    assert call("doctor", "--db", db.url).status == 0


def test_a_closed_pipe_changes_neither_the_work_nor_the_status(cli, db):
    saga_id = cli.change(db)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, "undo", saga_id, "--ledger", cli.ledger], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, b"Error" in done.stderr, db.orders()) == (0, False, ORIGINAL)


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs a device that is always full")
def test_output_lost_to_a_full_disk_is_a_failure(cli):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*PROGRAM, "verify", "--ledger", cli.ledger], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"RB105" in done.stderr, b"Traceback" in done.stderr) == (1, True, False)


def test_ctrl_c_ends_the_saga_and_changes_nothing(cli, either):
    forever = (
        "(SELECT length(pg_sleep(60)::text))"
        if either.url.startswith("postgres")
        else "(SELECT max(hash(range)) % 9 FROM range(100000000000))"
    )
    sql = f"{DOUBLE}; UPDATE orders SET amount = {forever}"
    command = [*PROGRAM, "run", "--db", either.url, "--sql", sql, "--ledger", cli.ledger, "--json"]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True, preexec_fn=_hear_ctrl_c) as process:
        try:
            while process.poll() is None and cli("verify", "--json").json["entries"] < 2:
                time.sleep(0.1)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    ran = Ran(process.returncode, out, err)
    assert (ran.status, ran.code, either.orders()) == (130, "RB507", ORIGINAL)
    assert [saga["state"] for saga in cli("list", "--json").json["sagas"]] == ["refused"]


def _hear_ctrl_c() -> None:
    """A process started in the background inherits it as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
