"""Judges how the demo ended, from the data and the ledger."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_rollback_provider.cli.demo.warehouse import (
    BLIZZARD_DAY,
    LATE_CARRIER,
    LATE_ROWS,
    NEW_TAILNUM,
    TABLE,
    TWIN,
    Correction,
    Warehouse,
)
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.replay import replay
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.ledger import Ledger


@dataclass(frozen=True)
class Claim:
    text: str
    holds: bool


def judge_table(warehouse: Warehouse, correction: Correction) -> list[Claim]:
    late = f"carrier = '{LATE_CARRIER}'"
    others, expected = (warehouse.count(table, BLIZZARD_DAY, f"NOT {late}") for table in (TABLE, TWIN))
    theirs = warehouse.count(TABLE, BLIZZARD_DAY, late)
    corrected = warehouse.count(TABLE, where=f"{correction.row} AND tailnum = '{NEW_TAILNUM}' AND arr_time IS NULL")
    differences = warehouse.differences(TABLE, TWIN)
    return [
        Claim(
            f"Our rows are gone: without theirs the day has {others:,}, and it had {expected:,} before.",
            others == expected,
        ),
        Claim(f"Their rows are there: {theirs} of {LATE_ROWS}.", theirs == LATE_ROWS),
        Claim(
            f"{correction.carrier} {correction.flight} has their tail number, and no longer our arrival time.",
            corrected == 1,
        ),
        Claim(
            f"All {warehouse.count(TABLE):,} rows match a twin table that only the other writer changed "
            f"({differences:,} differ).",
            differences == 0,
        ),
    ]


def judge_ledger(ledger: Ledger, saga_id: str) -> list[Claim]:
    saga, chain = replay(ledger.events(saga_id)), ledger.verify()
    confirmed = any(event.action == Action.UNDO_APPLIED and event.outcome == "confirmed" for event in saga.events)
    return [
        Claim(
            "The ledger has the saga as rolled_back, and its restore as confirmed.",
            saga.state is State.ROLLED_BACK and confirmed,
        ),
        Claim(f"The hash chain verifies: {chain.entries:,} receipts.", chain.ok),
    ]
