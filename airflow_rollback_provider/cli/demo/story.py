"""The four acts. Every figure is read from the table, the ledger or Airflow, and every claim is tested."""

from __future__ import annotations

import re
import shlex
import textwrap
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any

from rich.text import Text

from airflow_rollback_provider.cli.demo.ending import Claim, judge_ledger, judge_table
from airflow_rollback_provider.cli.demo.home import DAG_ID, DagRun, Home
from airflow_rollback_provider.cli.demo.warehouse import (
    BLIZZARD_DAY,
    GOOD_DAY,
    LATE_ROWS,
    NEW_TAILNUM,
    SOURCE,
    TABLE,
    Correction,
    Warehouse,
)
from airflow_rollback_provider.cli.page import Page, safe
from airflow_rollback_provider.cli.progress import Meter
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.replay import replay
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.ledger import Ledger

_COMMAND = re.compile(r"^\s*(airflow-rollback undo \S+.*)$", re.MULTILINE)
_PUBLISHED = "mart.daily_flights"


class Story:
    """`facts` gathers the figures as they are told."""

    def __init__(self, page: Page, meter: Meter, home: Home) -> None:
        self.claims: list[Claim] = []
        self.facts: dict[str, Any] = {"rows": {}}
        self._page = page
        self._meter = meter
        self._home = home
        self._warehouse = Warehouse(home.warehouse)
        self._ledger = Ledger(str(home.ledger))

    @property
    def broken(self) -> list[Claim]:
        return [claim for claim in self.claims if not claim.holds]

    def tell(self, flights: Path, *, undo: bool = True) -> None:
        """Stops after the first act in which a claim does not hold. Without `undo`, the bad backfill stays held."""
        with closing(self._ledger):
            self._set_the_stage(flights)
            self._a_good_backfill()
            if self.broken:
                return
            saga, command = self._a_bad_backfill()
            if self.broken:
                return
            correction = self._another_writer()
            if undo:
                self._the_undo(saga, command, correction)
            else:
                self._act("4. You are the owner")

    def _set_the_stage(self, flights: Path) -> None:
        self._page.say(("A backfill goes wrong, and is undone without touching anyone else's rows", "bold"))
        self._page.gap()
        with self._meter.working("Loading the flights"):
            self._warehouse.load(flights)
        self.facts["flights"] = self._warehouse.count(SOURCE)
        self._page.say(
            f"{SOURCE} holds the {self.facts['flights']:,} real flights that left New York in 2013. Two daily loads "
            f"from there into {TABLE} died halfway. The DAG {DAG_ID} reloads one day in a saga, checks it with "
            "Great Expectations, and then publishes it. All of this is in DuckDB, and a throwaway Airflow."
        )
        with self._meter.working("Making Airflow's database"):
            self._home.migrate()

    def _a_good_backfill(self) -> None:
        self._act("1. A backfill that works")
        run, saga = self._backfill(GOOD_DAY, "is")
        rows, checks = self._count("february_7_after", GOOD_DAY), saga.all_checks
        passed = sum(result.passed for result in checks)
        self._claim(
            f"The day now has {rows:,} rows, the same as the source in every cell.",
            self._warehouse.differences(TABLE, SOURCE, GOOD_DAY) == 0,
        )
        self._claim(f"{passed} of {len(checks)} checks passed.", 0 < passed == len(checks))
        self._claim(f"Saga {saga.id} is committed.", saga.state is State.COMMITTED)
        self._claim(
            "The DAG run succeeded, and downstream published the day.",
            run.state == "success" and self._warehouse.count(_PUBLISHED, GOOD_DAY, f"flights = {rows}") == 1,
        )

    def _a_bad_backfill(self) -> tuple[Saga, str]:
        self._act("2. A backfill that fails its check")
        run, saga = self._backfill(BLIZZARD_DAY, "is also")
        rows = self._count("february_8_held", BLIZZARD_DAY)
        nulls = self._warehouse.count(TABLE, BLIZZARD_DAY, "dep_time IS NULL")
        failed = [result for result in saga.all_checks if result.blocks]
        self.facts |= {"saga_id": saga.id, "state": saga.state, "null_dep_times": nulls}
        self._claim(
            f"The day now has {rows:,} rows. A blizzard left {nulls:,} of them ({nulls / rows:.0%}) with no dep_time, "
            "and that check failed.",
            len(failed) == 1 and "dep_time" in failed[0].name and not failed[0].errored,
        )
        self._claim(f"Saga {saga.id} is held: its rows are live, and wait for its owner.", saga.state is State.HELD)
        self._claim(
            "The DAG run failed, and downstream did not run.",
            (run.state, run.tasks.get("publish")) == ("failed", "upstream_failed")
            and not self._warehouse.count(_PUBLISHED, BLIZZARD_DAY),
        )
        messages = self._home.delivered()
        command = next(iter(_COMMAND.findall("\n".join(messages))), "")
        self._claim(
            f"The owner, {saga.spec.owner}, got one message, with its undo:", len(messages) == 1 and saga.id in command
        )
        for message in messages:
            self._quote(message)
        self.facts |= {"escalation": "\n".join(messages), "undo_command": command}
        return saga, command

    def _another_writer(self) -> Correction:
        self._act("3. Meanwhile, someone else writes to that day")
        correction = self._warehouse.write_as_another()
        self._page.say(
            f"Another writer adds {LATE_ROWS} late flights (made up for the demo), and corrects the tail number of "
            f"{correction.carrier} {correction.flight} from {correction.old_tailnum} to {NEW_TAILNUM}. Our backfill "
            "had filled in the arrival time of that same row."
        )
        self._page.gap()
        rows = self._count("february_8_other_writer", BLIZZARD_DAY)
        self._page.say(f"The day now has {rows:,} rows. Restoring a snapshot would lose their work.")
        return correction

    def _the_undo(self, saga: Saga, command: str, correction: Correction) -> None:
        self._act("4. The owner runs the undo from the message")
        self._page.line((f"$ {command}", "cyan"))
        with self._meter.working("Undoing"):
            status, output = self._home.rollback(shlex.split(command)[1:])
        self._quote(output)
        self._page.gap()
        rows = self._count("february_8_undone", BLIZZARD_DAY)
        self._page.say(f"The day now has {rows:,} rows. The demo checks the rest for itself:")
        self._page.gap()
        self._claim("The command exited with status 0.", status == 0)
        for claim in (*judge_table(self._warehouse, correction), *judge_ledger(self._ledger, saga.id)):
            self._claim(claim.text, claim.holds)
        saga = replay(self._ledger.events(saga.id))
        self.facts |= {"state": saga.state, "conflicts": saga.conflicts, "head": str(self._ledger.head())}

    def _backfill(self, day: date, verb: str) -> tuple[DagRun, Saga]:
        rows, whole = self._count(f"february_{day.day}_before", day), self._warehouse.count(SOURCE, day)
        self._page.say(f"{day.day} February {verb} {1 - rows / whole:.0%} short: {rows:,} rows of {whole:,}.")
        self._page.gap()
        self._page.line((f"$ airflow dags test {DAG_ID} {day}", "cyan"))
        before = self._ledger.head().seq
        with self._meter.working("Airflow is running the DAG"):
            run = self._home.run_dag(day)
        self._page.gap()
        width = max(map(len, run.tasks), default=0) + 2
        for task, state in run.tasks.items():
            style = {"success": "green", "skipped": "dim"}.get(state, "red")
            self._page.say(task.ljust(width), (str(state), style), indent=2)
        self._page.gap()
        saga_id = next(self._ledger.saga_ids(action=Action.SAGA_BEGUN, after=before), None)
        if saga_id is None:
            raise RollbackError(Code.TASK_FAILED, "The DAG run began no saga.", f"Read the end of {self._home.log}")
        return run, replay(self._ledger.events(saga_id))

    def _count(self, name: str, day: date) -> int:
        rows = self.facts["rows"][name] = self._warehouse.count(TABLE, day)
        return rows

    def _act(self, title: str) -> None:
        self._page.gap()
        self._page.console.rule(Text(title, "bold"), align="left", style="dim")
        self._page.gap()

    def _claim(self, text: str, holds: bool) -> None:
        self.claims.append(Claim(text, holds))
        mark = ("ok     ", "green") if holds else ("WRONG  ", "bold red")
        self._page.say(mark, text, indent=2, hang=len(mark[0]))

    def _quote(self, text: str) -> None:
        """Another program's words, set off by a bar. Its commands are not wrapped."""
        self._page.gap()
        bar = ("  │ " if self._page.console.encoding.startswith("utf") else "  | ", "dim")
        for line in text.strip("\n").splitlines():
            words = line.lstrip()
            indent = line[: len(line) - len(words)]
            if words.startswith("airflow-rollback "):
                self._page.line(Text.assemble(bar, indent, (safe(words), "cyan")))
                continue
            room = self._page.console.width - len(bar[0])
            hang = indent + "  " * bool(indent or words.startswith("- "))
            for part in textwrap.wrap(safe(line), room, subsequent_indent=hang, break_on_hyphens=False) or [""]:
                self._page.line(Text.assemble(bar, part) if part else (bar[0].rstrip(), bar[1]))
