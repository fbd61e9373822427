"""`list` and `show` on a ledger of a million entries, against one of a thousand."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from statistics import median

from airflow_rollback_provider.cli import main
from tests.benchmarks.histories import RARE, History, fill
from tests.benchmarks.page import seconds, table, times
from tests.benchmarks.timing import timed

PROGRAM = (sys.executable, "-m", "airflow_rollback_provider.cli")
LISTED = {
    "committed": 50,
    **dict.fromkeys(("held", "open", "refused", "compensated"), RARE),
    **dict.fromkeys(("undo_incomplete", "awaiting_approval", "running"), 0),
}


def commands(history: History) -> dict[str, tuple[list[str], int | None]]:
    """By title: the arguments, and how many sagas are listed. That is the same at any size."""
    first_day = str(History.day_of(0))
    return {
        "`list`": (["list"], 50),
        **{f"`list --state {state}`": (["list", "--state", state], count) for state, count in LISTED.items()},
        "`list --state kept --limit 1`": (["list", "--state", "kept", "--limit", "1"], 1),
        "`list --state rolled_back --limit 3`": (["list", "--state", "rolled_back", "--limit", "3"], 3),
        "`list --dag … --run …`, of an old run": (["list", "--dag", "dag_7", "--run", "run_7"], 1),
        "`list --dag … --from … --to …`, of an old day": (
            ["list", "--dag", "dag_7", "--from", first_day, "--to", first_day],
            1,
        ),
        "`list --owner …`, who has none": (["list", "--owner", "nobody"], 0),
        "`show`, the newest saga": (["show", History.id_of(history.sagas - 1)], None),
        "`show`, the oldest saga": (["show", History.id_of(0)], None),
    }


def call(history: History, arguments: list[str]) -> str:
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()):
        assert main([*arguments, "--ledger", str(history.ledger)]) == 0
    return out.getvalue()


def verify(history: History, arguments: list[str], listed: int | None) -> None:
    answer = json.loads(call(history, [*arguments, "--json"]))
    assert "notes" not in answer and listed in (None, len(answer.get("sagas", ()))), (arguments, answer)


def measure(quick: bool) -> dict:
    with tempfile.TemporaryDirectory(prefix="rollback-bench-") as folder:
        pair = [fill(Path(folder, f"ledger_{size}.db"), size) for size in (1000, 2000 if quick else 1_000_000)]
        cases = {title: [[], []] for title in commands(pair[0])}
        for trial in range(1 if quick else 6):
            for title, found in cases.items():
                for history, trials in zip(pair, found, strict=True):
                    arguments, listed = commands(history)[title]
                    if trial:
                        trials.append(timed(partial(call, history, arguments)))
                    else:
                        trials.append(timed(partial(verify, history, arguments, listed)))
        process = partial(
            subprocess.run, [*PROGRAM, "list", "--ledger", pair[1].ledger], check=True, capture_output=True
        )
        whole = median(timed(process) for _ in range(1 if quick else 3))
    return {
        "entries": [history.entries for history in pair],
        "cases": {title: [median(trials[1:] or trials) for trials in found] for title, found in cases.items()},
        "process": whole,
    }


def sections(result: dict) -> dict[str, str]:
    rows = [
        [title, seconds(small), seconds(large), times(large / small, large <= 2 * small)]
        for title, (small, large) in result["cases"].items()
    ]
    start_up = result["process"] - result["cases"]["`list`"][1]
    figures = table(["Command", *(f"{entries:,} entries" for entries in result["entries"]), "Growth"], rows)
    return {"ledger": f"{figures}\n\nAs a process of its own, `list` takes {seconds(start_up)} more to start."}
