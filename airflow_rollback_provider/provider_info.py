"""What Airflow reads about this provider."""

from __future__ import annotations

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-rollback-provider",
        "name": "Rollback",
        "description": "Undoable backfills and data changes.",
    }
