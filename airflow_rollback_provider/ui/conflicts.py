"""A preview's conflicts, and the ways in which a person may settle them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastapi import HTTPException

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.outcomes import NO_CONFLICT, Reason, TableOutcome, left_behind
from airflow_rollback_provider.ui.reading import Reading

SETTLED_BY_ROW = 100
RESTORABLE = (Reason.EDITED, Reason.KEY_TAKEN, Reason.BUILT_ON, Reason.UNSURE)
"""With any other reason, overwriting fails, or does not bring the old row back."""


def conflicts_of(inbox: Reading, outcome: Mapping[str, Any]) -> dict[str, Any]:
    """A preview keeps every conflict that can be kept, so as to reach all steps. It stops at any other.

    A sample is of the table as it is. Where this undo takes back a later write first, it may show rows as conflicts
    that will be none. It is then used only if it agrees with the preview's count.
    """
    places, written, why, can_keep, can_overwrite = [], set[str](), "", True, True
    for result in (*outcome["cascaded"], outcome):
        samples: dict[str, Any] | None = None
        for step in filter(lambda each: each["undo"], reversed(result["steps"])):
            for table in step["undo"]["tables"]:
                label, stops = table["table"], sum(table["conflicts"].values())
                if not (count := stops + table["left"]):
                    continue
                if samples is None:
                    samples, why = _samples(inbox, result["saga_id"])
                found = samples.get(step["name"], {}).get(label, ())
                rows = [row for row in found if row["verdict"] not in NO_CONFLICT]
                can_keep &= not stops
                can_overwrite &= bool(stops) or (bool(rows) and all(row["verdict"] in RESTORABLE for row in rows))
                if label in written and (len(rows) != count or count >= SETTLED_BY_ROW):
                    rows = []
                named = {"saga_id": result["saga_id"], "step": step["name"], "table": label}
                places.append(named | {"count": count, "reasons": list(table["conflicts"]), "rows": rows})
            written |= {table["table"] for table in step["undo"]["tables"]}
    return {
        "places": places,
        "count": sum(place["count"] for place in places),
        "shown": sum(len(place["rows"]) for place in places) * can_keep,
        "can_keep": can_keep,
        "can_overwrite": can_overwrite,
        "restorable": RESTORABLE,
        "kept": left_behind(TableOutcome(place["table"], left=place["count"]) for place in places),
        "why": why,
    }


def _samples(inbox: Reading, saga_id: str) -> tuple[dict[str, Any], str]:
    try:
        return inbox.rows(saga_id, SETTLED_BY_ROW)["steps"], ""
    except RollbackError as error:
        return {}, str(error)
    except HTTPException as refusal:
        return {}, refusal.detail
