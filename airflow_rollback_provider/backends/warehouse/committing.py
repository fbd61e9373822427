"""Commits patches together with their saved rows and a marker."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse import store
from airflow_rollback_provider.backends.warehouse.errors import Again
from airflow_rollback_provider.backends.warehouse.patch import CHANGED, Patch, census, subjects
from airflow_rollback_provider.backends.warehouse.session import Guard, Move, Warehouse, Write
from airflow_rollback_provider.backends.warehouse.writing import mismatches, writes
from airflow_rollback_provider.core.errors import Code, RollbackError


def moved(label: str) -> Again:
    return Again(
        Code.LOCKED, f"Other writers kept changing the same rows of {label}.", "Try again when the table is less busy."
    )


def require_committable(session: Warehouse, patches: Sequence[Patch]) -> None:
    alone = [patch.plan.label for patch in patches if patch.plan.saved and not session.is_transactional(patch.table)]
    if alone and sum(bool(patch.plan.saved) for patch in patches) > 1:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"{commas(alone)} is written without transactions, so it cannot change together with another table. "
            "Nothing was changed.",
            "Give each table a step of its own.",
        )


def require_unaltered(session: Warehouse, patches: Sequence[Patch]) -> None:
    """A patch that was made before a column was added would lose what is in that column."""
    for patch in patches:
        if patch.plan.saved and session.describe(patch.table.address).signature != patch.table.signature:
            raise Again(Code.LOCKED, f"{patch.plan.label} kept being altered.", "Try again when that has ended.")


def commit(
    session: Warehouse,
    key: str,
    attempt: str,
    patches: Sequence[Patch],
    *,
    first: Sequence[Move] = (),
    then: Sequence[Move] = (),
    applied: bool = False,
    undoes: bool = False,
) -> str:
    """Returns what the marker `key` holds. Patches that are `applied` already are only saved.

    An attempt's saved rows are made anew at each try, so a try may follow only one that has surely not committed.
    """
    spell = session.spell
    patches = sorted((patch for patch in patches if patch.plan.saved), key=lambda patch: patch.plan.label)
    keep = [_keeping(session, patch) for patch in patches]
    alone = not applied and bool(patches) and not session.is_transactional(patches[0].table)
    winner = None
    try:
        _make_room(session, patches)
        if alone:
            confirm = [_confirmation(session, patches[0], written=True)] if undoes else []
            winner = session.commit_alone(key, attempt, patches[0], keep, [*confirm, *then])
            return winner
        moves = list(first)
        for patch in [] if applied else patches:
            unmoved = Guard(mismatches(spell, patch, after=False), moved(patch.plan.label))
            moves += [*spell.rights(patch.table), unmoved, *(_write(patch, *one) for one in writes(spell, patch))]
            moves.append(_confirmation(session, patch))
        winner = session.commit(key, attempt, [*moves, *keep, *then])
        return winner
    except RollbackError as error:
        if error.code is not Code.OUTCOME_UNKNOWN and not (alone and undoes):
            winner = ""
        raise
    finally:
        if winner not in {None, attempt}:
            with suppress(RollbackError):
                store.drop(session, [patch.plan.saved or "" for patch in patches])


def save(session: Warehouse, patch: Patch) -> None:
    """An applied patch, ahead of its marker: a transaction can write only so many tables."""
    _make_room(session, [patch])
    session.query(_keeping(session, patch))


def saving_census(session: Warehouse, patch: Patch) -> str:
    """The statement that adds the tally of the slice's other keys to the saved rows."""
    table = patch.table
    tally = census(session.spell, table, patch.plan, patch.key or range(len(table.stored)), subjects(patch))
    return f"INSERT INTO {_saved(session, patch)} (op, nth, bf) SELECT 'c', nth, bf FROM ({tally}) x"


def _keeping(session: Warehouse, patch: Patch) -> str:
    return f"INSERT INTO {_saved(session, patch)} SELECT * FROM {patch.rows} p WHERE {CHANGED}"


def _make_room(session: Warehouse, patches: Sequence[Patch]) -> None:
    """No transaction can create a table. Each is empty of rows until it is private, and its commit fills it."""
    spell, statements = session.spell, []
    for patch in patches:
        plan = patch.plan
        statements.append(spell.create_stored(plan.saved or "", f"AS SELECT * FROM {patch.rows} p WHERE FALSE"))
        if plan.census:
            statements.append(saving_census(session, patch))
    session.run(statements)
    for patch in patches:
        session.make_private(_saved(session, patch))


def _write(patch: Patch, text: str, least: int) -> Write:
    write = Write(text)
    write.least, write.short = least, moved(patch.plan.label)
    return write


def _confirmation(session: Warehouse, patch: Patch, *, written: bool = False) -> Guard:
    """Without snapshots, the cause is most likely a write that committed between two of our statements."""
    found = f"Read again, some rows of {patch.plan.label} were not as they should be"
    if written:
        error = RollbackError(Code.UNCONFIRMED, f"{found}. The undo is written, but not confirmed.", "Undo again.")
    else:
        kind = RollbackError if session.spell.snapshots else Again
        error = kind(Code.UNCONFIRMED, f"{found}, so nothing was changed.", "Try again when the table is less busy.")
    return Guard(mismatches(session.spell, patch, after=True), error)


def _saved(session: Warehouse, patch: Patch) -> str:
    return session.spell.stored(patch.plan.saved or "")
