"""One table with a column for every type, in which each row exercises one pair of values of one type."""

from __future__ import annotations

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.harness import Harness
from airflow_rollback_provider.testing.trial import Trial

Samples = dict[str, list[str]]
"""SQL expressions by type. The first two differ, and compare as equal where the type has such a pair."""


def _fill(db: Harness, table: str, samples: Samples, cells: list[tuple[str, str]], key: str = "") -> None:
    columns = ", ".join(f"{quote(f'c{number}')} {kind}" for number, kind in enumerate(samples))
    names = {kind: f"c{number}" for number, kind in enumerate(samples)}
    rows = [f"INSERT INTO {table} (id, {names[kind]}) VALUES ({n}, {value})" for n, (kind, value) in enumerate(cells)]
    db.execute(f"BEGIN; CREATE TABLE {table} (id INTEGER {key}, {columns}); {'; '.join(rows)}; COMMIT")


def check_values_survive(trial: Trial, samples: Samples, *, keyed: bool) -> None:
    """Each value is updated to its neighbour, and deleted, and inserted."""
    rings = {kind: [*values, "NULL"] for kind, values in samples.items()}
    old = [(kind, value) for kind, ring in rings.items() for value in ring]
    new = [(kind, value) for kind, ring in rings.items() for value in [*ring[1:], ring[0]]]
    _fill(trial.db, "typed", samples, old * 2, "PRIMARY KEY" if keyed else "")
    _fill(trial.db, "staged", samples, new)
    # Reloaded, because DuckDB's UPDATE skips a value that compares equal to the one in place.
    reload = f"DELETE FROM typed WHERE id < {len(old)}; INSERT INTO typed SELECT * FROM staged"
    trial.round_trip(f"{reload}; UPDATE typed SET id = -id WHERE id >= {len(old)}")


def check_edits_are_seen(trial: Trial, samples: Samples) -> None:
    """We write each type's first value, and another writer its second."""
    _fill(trial.db, "typed", samples, [(kind, "NULL") for kind in samples], "PRIMARY KEY")
    _fill(trial.db, "ours", samples, [(kind, values[0]) for kind, values in samples.items()])
    _fill(trial.db, "theirs", samples, [(kind, values[1]) for kind, values in samples.items()])
    saga_id = trial.commit("DELETE FROM typed; INSERT INTO typed SELECT * FROM ours")
    trial.db.execute("DELETE FROM typed; INSERT INTO typed SELECT * FROM theirs")
    assert trial.blocked(saga_id, Code.CONFLICT, "skip").conflicts == len(samples)
