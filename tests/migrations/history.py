"""Tries the undo on a project's whole migration history.

    python -m tests.migrations.history FOLDER --db URL

The database must be empty, and is left at the last migration. Before each one, rows are put in the tables. It is
then applied from its forward SQL alone, undone, compared with `pg_dump`, and applied again.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import psycopg

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.ledger import Ledger
from airflow_rollback_provider.service.results import Result
from tests.migrations.postgres.dumps import Dump, dump, notes_of
from tests.migrations.postgres.seeding import Seeder
from tests.support.postgres_programs import obtain

_DOWN = re.compile(r"(^|[._-])down\.sql$|^U\d.*__")


class Verdict(StrEnum):
    EXACT = "undone exactly"
    REFUSED = "refused beforehand"
    FAILED = "failed by itself"
    STUCK = "not undone, and said so"
    NOT_REAPPLIED = "undone, but not reapplied exactly"
    WRONG = "WRONGLY reported as restored"


FAULTS = {Verdict.STUCK, Verdict.NOT_REAPPLIED, Verdict.WRONG}


@dataclass(frozen=True)
class Outcome:
    """
    :param over_rows: a table that its text names held rows.
    :param changed_rows: it changed or removed something that such a table held.
    :param moved: a column came back in another position, as the plan had said it would.
    """

    verdict: Verdict
    details: Sequence[str] = ()
    over_rows: bool = False
    changed_rows: bool = False
    moved: bool = False
    no_effect: bool = False


def forward_files(*folders: Path) -> list[Path]:
    """In the order of the numbers in their names."""

    def key(item: tuple[Path, Path]) -> list[str | int]:
        parts = re.split(r"(\d+)", str(item[1].relative_to(item[0])))
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    files = [(folder, file) for folder in folders for file in folder.rglob("*.sql") if not _DOWN.search(file.name)]
    return [file for _, file in sorted(files, key=key)]


class History:
    def __init__(self, client: RollbackClient, url: str, pg_dump: Path) -> None:
        self._client = client
        self._url = url
        self._pg_dump = pg_dump

    def walk(self, folder: Path, extra: Path | None = None) -> Iterator[tuple[str, Outcome]]:
        """Files in `extra` are applied directly, in their place among the others, and are not counted."""
        uncounted = forward_files(extra) if extra else []
        with psycopg.connect(self._url, autocommit=True, prepare_threshold=None) as connection:
            seeder = Seeder(connection)
            for file in forward_files(folder, *filter(None, [extra])):
                sql = file.read_text(encoding="utf-8-sig")
                seeder.fill()
                outcome = self._directly(sql) if file in uncounted else self._try(sql)
                if outcome.verdict is Verdict.FAILED:
                    seeder.empty()
                    outcome = self._directly(sql) if file in uncounted else self._try(sql)
                if file not in uncounted or outcome.verdict is Verdict.FAILED:
                    yield str(file.relative_to(extra if file in uncounted else folder)), outcome

    def _dump(self) -> Dump:
        return dump(self._pg_dump, self._url)

    def _directly(self, sql: str, *details: str) -> Outcome:
        try:
            with psycopg.connect(self._url, autocommit=True) as connection:
                connection.execute(sql)
        except psycopg.DatabaseError as error:
            return Outcome(Verdict.FAILED, [str(error)])
        return Outcome(Verdict.REFUSED, details)

    def _try(self, sql: str) -> Outcome:
        before = self._dump()
        result = self._client.run(self._url, Migration(sql))
        after = self._dump()
        if result.state is State.COMMITTED:
            return self._cycle(sql, result, before, after)
        if faults := before.faults(after, notes_of(result)):
            return Outcome(Verdict.STUCK if result.state.open else Verdict.WRONG, [str(result.error), *faults])
        return self._directly(sql, str(result.error))

    def _cycle(self, sql: str, result: Result, before: Dump, after: Dump) -> Outcome:
        undo = self._client.undo(result.saga_id)
        if undo.state is not State.ROLLED_BACK:
            return Outcome(Verdict.STUCK, [f"{undo.state}: {undo.error}"])
        undone = self._dump()
        again = self._client.reapply(result.saga_id) if before.faults(after) or after.faults(undone) else result
        redone = after.differences(self._dump())
        if again.state is not State.COMMITTED:
            self._directly(sql)
            redone = [str(again.error)]
        if faults := before.faults(undone, notes_of(result)):
            return Outcome(Verdict.WRONG, faults)
        words = set(re.findall(r"\w+", sql.lower()))
        filled = [name for name, rows in before.rows.items() if rows]
        return Outcome(
            Verdict.NOT_REAPPLIED if redone else Verdict.EXACT,
            redone,
            over_rows=any(name.rpartition(".")[2].strip('"').lower() in words for name in filled),
            changed_rows=any(before.rows[name] != after.rows.get(name) for name in filled),
            moved=bool(before.reordered(undone)),
            no_effect=before == after,
        )


def summary(outcomes: Sequence[Outcome]) -> list[str]:
    counts = Counter(outcome.verdict for outcome in outcomes)
    exact = [outcome for outcome in outcomes if outcome.verdict is Verdict.EXACT]
    among = {
        "apart from an announced column position": sum(outcome.moved for outcome in exact),
        "ran over rows, in a table that they name": sum(outcome.over_rows for outcome in exact),
        "changed the rows, columns or name of a table with rows": sum(outcome.changed_rows for outcome in exact),
        "had no effect to undo": sum(outcome.no_effect for outcome in exact),
    }
    first, *rest = (f"{counts[verdict]:5} {verdict}" for verdict in Verdict)
    return [f"{len(outcomes):5} migrations", first, *(f"{count:9} {what}" for what, count in among.items()), *rest]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--db", required=True, help="the URL of an empty Postgres database")
    parser.add_argument("--extra", type=Path, help="SQL that stands in for migrations written in another language")
    parser.add_argument("--pg-dump", type=Path, help="by default the newest installed")
    options = parser.parse_args(arguments)
    pg_dump = options.pg_dump or obtain() / "pg_dump"
    if not forward_files(options.folder):
        parser.error(f"{options.folder} has no migrations")
    if dump(pg_dump, options.db).order:
        parser.error("the database has tables, and this would write to them and empty them")
    outcomes = []
    with tempfile.TemporaryDirectory() as folder, closing(Ledger(f"{folder}/ledger.db")) as ledger:
        for name, outcome in History(RollbackClient(ledger), options.db, pg_dump).walk(options.folder, options.extra):
            outcomes.append(outcome)
            print(f"{name}: {outcome.verdict}", *outcome.details[:20], sep="\n    ", flush=True)
    print("", *summary(outcomes), sep="\n")
    return int(any(outcome.verdict in FAULTS for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
