"""Finds the later sagas that read what an earlier one wrote, from the SQL in their receipts. No step pays for it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from airflow_rollback_provider.core.downstream import BlastRadius, Dependent
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.folding import folded
from airflow_rollback_provider.core.lakes import LAKES
from airflow_rollback_provider.core.names import display
from airflow_rollback_provider.core.saga import StepState
from airflow_rollback_provider.service.addresses import address_of, key_of
from airflow_rollback_provider.service.horizon import Horizon
from airflow_rollback_provider.service.journal import Journal
from airflow_rollback_provider.sql.reads import tables_read


def texts_of(step: StepState) -> list[str]:
    change = step.request.get("change", {})
    given = change.get("select") or change.get("sql") or ()
    return [text for text in ([given] if isinstance(given, str) else given) if isinstance(text, str)]


def reads_of(step: StepState) -> list[str] | None:
    """What its tool said that it reads, or else what its SQL names. `None` if that cannot be parsed."""
    if "reads" in step.request or step.target is None:
        return list(step.request.get("reads", ()))
    dialect = "duckdb" if step.target.engine in LAKES else step.target.engine
    found = [tables_read(text, dialect) for text in texts_of(step)]
    if None in found:
        return None
    return list(dict.fromkeys(display(*name) for names in found for name in names or ()))


def readers(
    journal: Journal,
    target_id: str,
    spans: Mapping[str, tuple[int, float]],
    other_than: Collection[str],
    horizon: Horizon,
) -> BlastRadius:
    """The sagas, still in place, with a step that read one of the names between the two entries given for it."""
    wanted = {key_of(name): name for name in spans}
    # The ledger's JSON escapes what is not ASCII, so it is searched for a plain stretch of each name.
    words = {max(re.findall(r"[a-z0-9_]*", key[-1]), key=len) for key in wanted}
    after, before = min(start for start, _ in spans.values()), max(end for _, end in spans.values())
    sagas, more = horizon.later(journal.ledger, target_id, (after, before), words, Action.STEP_INTENDED, other_than)
    gaps = [f"later sagas past the first {len(sagas)} that may read it" if sagas else "much later sagas"] * more
    found: dict[str, Dependent] = {}
    for saga in map(folded, sagas):
        for step in (step for step in saga.live if step.target and step.target.id == target_id):
            if (reads := reads_of(step)) is None:
                gaps.append(f"what {step.name} of the later saga {saga.id} read: its SQL cannot be parsed")
            for read in (_key(step, name) for name in reads or ()):
                for key, name in wanted.items():
                    if key[-len(read) :] == read and spans[name][0] < step.order < spans[name][1]:
                        found.setdefault(saga.id, Dependent("saga", saga.id, name, saga.spec.owner))
    return BlastRadius((), tuple(found.values()), tuple(gaps))


def _key(step: StepState, name: str) -> tuple[str, ...]:
    """The ledger does not have Postgres's search path, so a bare name there may be any schema's."""
    assert step.target is not None
    if step.target.engine == "postgres":
        return key_of(name)
    address = address_of(step.target.engine, step.target.location, name)
    return tuple(part.lower() for part in (address.schema, address.table) if part)
