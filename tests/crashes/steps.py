"""The steps that sagas are made of. Each has a table or a file to itself, and says what that holds before and after."""

from __future__ import annotations

import json
import secrets
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import psycopg

from airflow_rollback_provider.core.approvals import Answer
from airflow_rollback_provider.core.changes import Backfill, Batch, Slice, SqlChange, Step, Target
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.effects.python import digest_of
from airflow_rollback_provider.service.gate import ApprovalNeeded
from tests.crashes.worlds import Place

CANARY = "canary-in-every-row"
OURS = "id < 100"
RAISE = "UPDATE {} SET n = n + 1000 WHERE {}"

Row = dict[str, Any]


def rows(*ids: int, plus: int = 0) -> list[Row]:
    return [{"id": id, "n": id * 10 + plus, "note": "old", "secret": f"{CANARY}-{id}"} for id in ids]


@dataclass(frozen=True)
class Part:
    """
    :param run: is given the worker, and this part.
    :param atomic: it is never seen half done.
    :param replaces: it overwrites whole rows, so other writers' edits to them last only if they come after it.
    :param sole_writer: other writers keep away while it runs.
    """

    name: str
    run: Callable[[Any, Part], None]
    before: list[Row] = field(default_factory=lambda: rows(1, 2, 3))
    after: list[Row] = field(default_factory=lambda: rows(1, 2, 3, plus=1000))
    is_table: bool = True
    keyed: bool = True
    atomic: bool = True
    replaces: bool = False
    sole_writer: bool = False
    reversible: bool = True

    def create(self, place: Place, connection: Any) -> None:
        if not self.is_table:
            _write(place, self.name, self.before)
            return
        key = "PRIMARY KEY" * self.keyed
        connection.execute(f"CREATE TABLE {self.name} (id integer {key}, n integer, note text, secret text)")
        connection.execute(f"INSERT INTO {self.name} VALUES {values(self.before)}")

    def read(self, place: Place, connection: Any) -> list[Row]:
        if not self.is_table:
            return _read(place, self.name)
        cursor = connection.execute(f"SELECT * FROM {self.name}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def values(table: list[Row]) -> str:
    return ", ".join(repr(tuple(row.values())) for row in table)


def _read(place: Place, name: str) -> list[Row]:
    return json.loads((place.folder / name).read_text())


def _write(place: Place, name: str, content: list[Row]) -> None:
    (place.folder / name).write_text(json.dumps(content))


@dataclass(frozen=True)
class Sql:
    change: Any
    options: dict[str, Any] = field(default_factory=dict)

    def step(self, place: Place, name: str) -> Step:
        return Step(name, Target(place.target), self.change, **self.options)

    def __call__(self, worker: Any, part: Part) -> None:
        worker.client.run_step(worker.saga_id, self.step(worker.place, part.name))


def _take_turn(worker: Any, part: Part, work: Any, do: Callable[[Any], None]) -> None:
    client, step = worker.client, OutsideStep(part.name, secrets.token_hex(8), work)
    try:
        turn = client.enter(worker.saga_id, step)
    except ApprovalNeeded as needed:
        [owner] = client.ask(worker.saga_id, needed, asker=part.name).people
        client.answer(worker.saga_id, Answer("approve", owner), asker=part.name)
        turn = client.enter(worker.saga_id, step)
    if not turn.done:
        try:
            do(turn)
        except psycopg.OperationalError:
            turn.fail()
            raise RollbackError(Code.TASK_FAILED, "The tool lost its connection.", "Try again.") from None
    turn.finish()


@dataclass(frozen=True)
class Tool:
    """It commits twice, on a connection of its own."""

    options: dict[str, bool]

    def __call__(self, worker: Any, part: Part) -> None:
        def write(_turn: Any) -> None:
            with closing(worker.place.connect()) as connection:
                for where in ("id = 1", "id IN (2, 3)"):
                    sql = RAISE.format(part.name, where)
                    worker.tap.outside(sql, lambda sql=sql: connection.execute(sql))

        _take_turn(worker, part, Protected(Target(worker.place.target), [Slice(part.name)], **self.options), write)


def functions(worker: Any) -> dict[str, Callable[..., Any]]:
    def undo(captured):
        worker.tap.outside("undo", lambda: _write(worker.place, QUOTA.name, captured))

    return {"undo": undo, "confirm": lambda captured: _read(worker.place, QUOTA.name) == captured}


def _raise_quota(worker: Any, part: Part) -> None:
    """Like an API that ignores a request whose idempotency key it has seen."""

    def capture(_key: str) -> Effect:
        digests = {role: digest_of(function) for role, function in functions(worker).items()}
        return Effect(digests=digests, values={"captured": _read(worker.place, part.name)})

    def call(turn: Any) -> None:
        if not (seen := worker.place.folder / turn.idempotency_key).exists():
            seen.touch()
            _write(worker.place, part.name, [{**row, "n": row["n"] + 1000} for row in _read(worker.place, part.name)])

    _take_turn(worker, part, capture, lambda turn: worker.tap.outside("raise the quota", lambda: call(turn)))


def _send_mail(worker: Any, part: Part) -> None:
    def send() -> None:
        _write(worker.place, part.name, [*_read(worker.place, part.name), {"id": 1}])

    _take_turn(worker, part, lambda _: Effect("mail cannot be recalled"), lambda _: worker.tap.outside("send", send))


UPDATE = Part("accounts", Sql(SqlChange(RAISE.format("accounts", OURS))))
BACKFILL = Part(
    "orders",
    Sql(Backfill(Slice("orders", OURS), "SELECT * FROM landing", "replace")),
    after=rows(1, 2, 4, plus=1000),
    replaces=True,
)
KEYLESS = Part(
    "visits",
    Sql(SqlChange("INSERT INTO visits SELECT id, n - 1000, note, secret FROM landing WHERE id < 3")),
    before=rows(1, 3),
    after=rows(1, 1, 2, 3),
    keyed=False,
)
MIGRATION = Part(
    "people",
    Sql(Migration(["ALTER TABLE people DROP COLUMN secret", RAISE.format("people", OURS)])),
    after=[{name: row[name] for name in ("id", "n", "note")} for row in rows(1, 2, 3, plus=1000)],
)
# The engine's error quotes the value that it could not cast.
BROKEN = Part("prices", Sql(SqlChange(f"UPDATE prices SET n = CAST(secret AS integer) WHERE {OURS}")))
WINDOW = Part("stock", Tool({"sole_writer": True}), atomic=False, sole_writer=True)
CAPTURED = Part("shelves", Tool({"triggers": True}), atomic=False)
BATCHED = Part("events", Sql(SqlChange(RAISE.format("events", OURS)), {"batch": Batch("id", 2)}), atomic=False)
QUOTA = Part("quota", _raise_quota, [{"id": 1, "n": 10}], [{"id": 1, "n": 1010}], is_table=False)
MAIL = Part("mail", _send_mail, [], [{"id": 1}], is_table=False, reversible=False)

LANDING = Part("landing", Sql(None), before=BACKFILL.after)
PARTS = {
    part.name: part for part in (UPDATE, BACKFILL, KEYLESS, MIGRATION, BROKEN, WINDOW, CAPTURED, BATCHED, QUOTA, MAIL)
}
