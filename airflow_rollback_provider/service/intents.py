"""Says what a step is going to do, without doing any of it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends import backend_for
from airflow_rollback_provider.backends.rows.scopes import bound_condition
from airflow_rollback_provider.core.approvals import Intent
from airflow_rollback_provider.core.changes import Backfill, Batches, Parameters, Slice, SqlChange, Step
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.policy import Consequence, in_order
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.service.redaction import Secrets, mask_command
from airflow_rollback_provider.service.targets import Targets
from airflow_rollback_provider.sql.consequences import consequences_of

Move: TypeAlias = Step | OutsideStep | Intent
"""A step about to run. An `Intent` stands for one that is neither kind, or is not known yet."""

LONGEST_ARGUMENT = 2000
_ROUNDS = 50_000
_ONLY_NAMES = ("env", "env_vars", "environment", "headers")
_ROWS = (
    "Its rows are saved with the change. The undo takes back only those writes, stops at a conflict with another "
    "writer, and is confirmed by re-reading."
)
_SCHEMA = "The reverse statements are derived, and proven before it commits. Data that it destroys is saved first."
_WINDOW = "Its slices are copied first. The undo takes back all that changed there while it ran, whoever wrote it."


def is_irreversible(move: Move) -> bool:
    accepts = isinstance(move, Step) and isinstance(move.change, Migration) and bool(move.change.accept)
    return accepts or Consequence.IRREVERSIBLE in move.consequences


def intent_of(move: Move, journal: Journal, targets: Targets) -> Intent:
    if isinstance(move, Intent):
        return move
    judged = {"checks": [check.name for check in (*move.pre_checks, *move.checks)], "max_rows": move.limits.max_rows}
    if isinstance(move, Step):
        return _of_step(move, judged, journal, targets)
    consequences = in_order(move.consequences or [Consequence.COMPENSABLE])
    intent = Intent(
        move.name, "", consequences, text=shown(move.asked | move.shown, journal), undo=journal.hide(move.undo)
    )
    if not isinstance(work := move.work, Protected):
        return replace(intent, digest=_digest(move.digest, move.contents, judged))
    source, secrets = targets.resolve(work.target), Secrets(dump(work.writes), journal.hide)
    return replace(
        intent,
        digest=_digest(move.digest, move.contents, judged, source.location, work.writes, work.sole_writer),
        target=source.location,
        slices=tuple(map(secrets.text, _slices(work.writes, backend_for(source.engine).dialect))),
        undo=_WINDOW + ("" if work.sole_writer or work.triggers else " So only a person can start it."),
    )


def shown(arguments: dict[str, Any], journal: Journal) -> str:
    """An operator's arguments, one on each line, with what looks like a secret masked."""
    plain = dump(arguments)
    masked = Secrets(plain, lambda text: journal.hide(mask_command(text))).data(plain)
    masked |= {name: list(masked[name]) for name in _ONLY_NAMES if isinstance(masked.get(name), dict)}
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in masked.items() if value}
    cut = f" ... (cut at {LONGEST_ARGUMENT:,} characters)"
    return "\n".join(
        f"{name}: {text[:LONGEST_ARGUMENT]}{cut * (len(text) > LONGEST_ARGUMENT)}" for name, text in texts.items()
    )


def statements_of(change: SqlChange | Migration, dialect: str) -> str:
    texts = _bound([change.sql] if isinstance(change.sql, str) else change.sql, change.parameters, dialect)
    return texts[0].strip() if len(texts) == 1 else "\n".join(map(terminated, texts))


def terminated(text: str) -> str:
    """A last line may be a comment."""
    text = text.strip()
    return text + ("\n;" if "--" in text.rpartition("\n")[2] else "" if text.endswith(";") else ";")


def query_of(change: Backfill, dialect: str) -> str | None:
    return _bound([change.select], change.parameters, dialect)[0].strip() if change.select else None


def _of_step(step: Step, judged: dict[str, Any], journal: Journal, targets: Targets) -> Intent:
    change, source = step.change, targets.resolve(step.target)
    assert isinstance(change, SqlChange | Backfill | Migration)
    dialect, secrets = backend_for(source.engine).dialect, Secrets(dump(change), journal.hide)
    writes = () if isinstance(change, Migration) else change.writes
    undo, found = _ROWS, {Consequence.COMPENSABLE}
    if isinstance(change, Backfill):
        files = "Arrow data" if isinstance(change.source, Batches) else json.dumps(dump(change.source))
        text = f"-- {change.mode} into {change.into.table}\n{query_of(change, dialect) or f'-- from {files}'}"
        writes = (change.into, *writes)
    else:
        text = statements_of(change, dialect)
        if not (isinstance(change, Migration) and change.program):
            found = consequences_of(change.sql, change.parameters, dialect)
    if isinstance(change, Migration):
        undo = _SCHEMA + (f" There is none for: {', '.join(change.accept)}." if change.accept else "")
        found |= {Consequence.IRREVERSIBLE} if change.accept else set()
    work = change if step.made_from is None else [step.made_from, writes]
    return Intent(
        step.name,
        _digest(work, judged, source.location, step.target.hook_params or None, step.batch, step.sole_writer),
        in_order([*found, *step.consequences]),
        source.location,
        secrets.text(text),
        tuple(map(secrets.text, _slices(writes, dialect, change.parameters))),
        undo,
    )


def _slices(writes: Sequence[Slice], dialect: str, shared: Parameters = None) -> Iterator[str]:
    for piece in writes:
        where = piece.where
        with suppress(RollbackError):
            where = bound_condition(dialect, piece, shared)
        yield f"{piece.table}, where {where}" if where else f"all of {piece.table}"


def _bound(texts: Sequence[str], parameters: Parameters, dialect: str) -> Sequence[str]:
    """SQL that cannot be bound is shown as it is. Its step will be refused."""
    with suppress(RollbackError):
        return sql.bind_all(texts, parameters, dialect)
    return texts


def _digest(*parts: Any) -> str:
    """Of the unmasked text, so that no edit hides behind a mask. So it is slow, like any hash of a password."""
    text = json.dumps(dump(parts), sort_keys=True)
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"airflow-rollback plan", _ROUNDS).hex()
