"""Why a backfill's source is refused, in the same words on every engine."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.core.errors import Code, RollbackError


def no_merge_key(label: str) -> RollbackError:
    return RollbackError(
        Code.NO_COLUMN,
        f"A merge into {label} needs a key, and a source that has its columns.",
        "Give key=, and select those columns.",
    )


def empty_source(label: str) -> RollbackError:
    return RollbackError(
        Code.EMPTY_SOURCE,
        f"The source of the backfill into {label} has no rows. Nothing was changed.",
        "Check the source and its dates. If no rows is right, set allow_empty=True.",
    )


def bad_keys(count: int, key: Sequence[str]) -> RollbackError:
    return RollbackError(
        Code.BAD_SOURCE,
        f"The source has {count:,} NULL or repeated values of the key ({', '.join(key)}). Nothing was changed.",
        "Select one row for each key.",
    )
