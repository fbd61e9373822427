"""Rehearses migrations on DuckDB, which has no savepoints: each part but the last commits, in a copy of the file."""

from __future__ import annotations

import secrets
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from airflow_rollback_provider.backends.base import Tried
from airflow_rollback_provider.backends.migrations.engine import SchemaEngine
from airflow_rollback_provider.backends.migrations.migrating import GivenUndoFails, Migrator
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import MigrationPart, Mode
from airflow_rollback_provider.core.plans import UndoPlan

_COPY = "import shutil, sys; [shutil.copy(name, sys.argv[1]) for name in sys.argv[2:]]"


def copy_database(path: Path, folder: Path) -> Path:
    """In another process: closing any descriptor of a file releases every lock that this one has on it."""
    names = [name for name in (path, path.with_name(path.name + ".wal")) if name.exists()]
    if subprocess.run([sys.executable, "-I", "-c", _COPY, folder, *names], capture_output=True).returncode:
        raise RollbackError(
            Code.BAD_FILE,
            f"{path} cannot be copied to {folder.parent} for the rehearsal.",
            "Set TMPDIR to a folder with room.",
        )
    return folder / path.name


def try_parts(engine: SchemaEngine, parts: Sequence[MigrationPart], then: Callable[[UndoPlan], None]) -> list[Tried]:
    tried: list[Tried] = []
    for number, part in enumerate(parts, 1):
        engine.session.progress(f"Rehearsing {number} of {len(parts)}")
        last = then if number == len(parts) else None
        try:
            try:
                tried.append(Tried(_try(engine, part, last)))
            except GivenUndoFails as error:
                tried.append(Tried(_try(engine, replace(part, given=()), last), given_error=error.problem))
        except RollbackError as error:
            return [*tried, Tried(error=error.problem)]
    return tried


def _try(engine: SchemaEngine, part: MigrationPart, then: Callable[[UndoPlan], None] | None) -> UndoPlan:
    plans: list[UndoPlan] = []
    attempt = f"trial{secrets.token_hex(6)}"

    def sealed(plan: UndoPlan) -> None:
        plans.append(plan)
        if then:
            then(plan)

    Migrator(engine, part).apply(attempt if part.mode is Mode.TRANSACTION and not then else None, attempt, sealed)
    return plans[-1]
