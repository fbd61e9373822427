"""What a warehouse adds to a step's record, in words: its own history, its jobs, and the bytes that it bills."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from airflow_rollback_provider.backends.base import Backend, Finding
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.plans import RestorePoint
from airflow_rollback_provider.core.saga import Saga, StepState

_HOUR, _DAY = 3600, 86400
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")


def first_points(saga: Saga) -> list[tuple[StepState, RestorePoint]]:
    """For each table, where its history has it as it was before the saga."""
    found: dict[tuple[str, str], tuple[StepState, RestorePoint]] = {}
    for step in saga.applied:
        for point in step.plan.restore_points if step.plan and step.target else ():
            key = (step.target.id if step.target else "", point.table)
            # An earlier statement no longer works once the table has gone.
            if key not in found or point.caveat:
                found[key] = (step, point)
    return list(found.values())


def redefined(saga: Saga, point: RestorePoint) -> bool:
    """Whether the saga changed more of the table than its rows."""
    plans = saga.plans
    migrated = any(plan.schema and point.label in plan.labels for plan in plans)
    return migrated or any(
        other.caveat for plan in plans for other in plan.restore_points if other.table == point.table
    )


def is_usable(point: RestorePoint) -> bool:
    return bool(point.statement) and datetime.now(UTC).timestamp() < point.expires


def standing(point: RestorePoint) -> str:
    if not point.statement:
        return f"{point.label}: the warehouse keeps no history of it"
    expiry = "expires" if is_usable(point) else "expired"
    text = f"{point.label} as it was at {moment(point.at)}; that history {expiry} at {moment(point.expires)}"
    return f"{text}. {point.caveat}" if point.caveat else text


def kept_for(point: RestorePoint) -> str:
    seconds = point.expires - point.at
    if not point.statement:
        return "no history"
    number, unit = (round(seconds / _HOUR), "hour") if round(seconds) % _DAY else (round(seconds / _DAY), "day")
    return f"{number} {unit}{'s' * (number != 1)} of history"


def shortfalls(points: Iterable[RestorePoint], retention_days: float) -> Iterator[str]:
    """Warnings, for the tables whose history ends before the undo does."""
    short: dict[str, list[str]] = {}
    for point in points:
        if round(point.expires - point.at) < retention_days * _DAY:
            short.setdefault(kept_for(point), []).append(point.label)
    for span, labels in short.items():
        yield (
            f"The warehouse keeps {span} for {', '.join(dict.fromkeys(labels))}, less than the undo window of "
            f"{retention_days:g} day{'s' * (retention_days != 1)}. The saved rows still cover the undo for all of it."
        )


def findings(backend: Backend, tables: Sequence[str], retention_days: float) -> Iterator[Finding]:
    """For `doctor`. A table that cannot be looked at has a finding of its own already."""
    history = backend.history()
    try:
        points = history.points(tables) if history else ()
    except RollbackError:
        return
    for point in points:
        warning = next(shortfalls([point], retention_days), None)
        yield Finding(f"history of {point.label}", warning or kept_for(point), warning=bool(warning))


def estimate(number: int) -> str:
    power = min(max(number.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    size = f"{number / 1024**power:.1f} {_UNITS[power]} ({number:,} bytes)" if power else f"{number:,} bytes"
    return f"BigQuery expected its statements to read {size}"


def job_list(jobs: Sequence[str], most: int = 5) -> str:
    """The last ones, since those wrote the table."""
    return ", ".join(jobs[-most:]) + (f", and {len(jobs) - most:,} before them" if len(jobs) > most else "")


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
