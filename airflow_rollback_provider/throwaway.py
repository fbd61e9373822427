"""The environment of a throwaway Airflow: it sees none of the user's settings, and reports to nobody."""

from __future__ import annotations

import os

_THEIRS = ("AIRFLOW_", "_AIRFLOW", "OTEL_", "OPENLINEAGE_", "GX_", "SENTRY_")
QUIET = {
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "AIRFLOW__METRICS__OTEL_ON": "False",
    "AIRFLOW__METRICS__STATSD_ON": "False",
    "AIRFLOW__TRACES__OTEL_ON": "False",
    "DO_NOT_TRACK": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "OPENLINEAGE_DISABLED": "true",
    "SCARF_ANALYTICS": "false",
}


def inherited(*hidden: str) -> dict[str, str]:
    """This process's variables, less Airflow's and those whose names start with any of `hidden`."""
    return {name: value for name, value in os.environ.items() if not name.startswith((*_THEIRS, *hidden))}
