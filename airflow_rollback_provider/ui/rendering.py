"""Templates. They escape everything, and none marks text as safe."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import quote, urlsplit

import jinja2
from airflow.configuration import conf
from fastapi import Request
from fastapi.responses import HTMLResponse

from airflow_rollback_provider import __version__
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.outcomes import NO_CONFLICT, REASONS
from airflow_rollback_provider.core.policy import class_of
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.narration import span, statements
from airflow_rollback_provider.ui import PREFIX, drawings
from airflow_rollback_provider.ui.access import Access

_VERDICTS = {**NO_CONFLICT, **{str(k): v for k, v in REASONS.items()}}


def airflow_root() -> str:
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")


def root_of(request: Request) -> str:
    return airflow_root() + PREFIX


def render(request: Request, access: Access | None, name: str, status: int = 200, **shown: Any) -> HTMLResponse:
    frame = {"root": root_of(request), "airflow": airflow_root(), "version": __version__, "here": name}
    visitor = {"me": access and access.name, "token": access and access.token}
    text = _environment().get_template(name).render(dump(shown) | frame | visitor)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "moment": lambda text: f"{datetime.fromisoformat(text).astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        "ago": _ago,
        "span": span,
        "n": lambda number: f"{number:,}",
        "words": lambda text: str(text).replace("_", " "),
        "part": lambda text: quote(str(text), safe="", errors="replace"),
        "typed": lambda value: value if isinstance(value, str) else json.dumps(value),
        "verdict": lambda verdict: _VERDICTS.get(verdict, verdict),
        "class_of": class_of,
        "statements": statements,
        "columns": _columns,
    }
    environment.globals |= {"states": [state.value for state in State], "graph": drawings.graph, "bars": drawings.bars}
    return environment


def _ago(text: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(text)).total_seconds()
    number, unit = span(abs(seconds)).split()
    rough = f"{float(number):.0f} {unit}"
    return "just now" if abs(seconds) < 60 else f"{rough} ago" if seconds > 0 else f"in {rough}"


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that an update saved come first: its key, and what it changed."""
    sides = [row[side] for row in rows for side in ("before", "after", "now") if row[side]]
    return list(dict.fromkeys(name for side in sorted(sides, key=len) for name in side))
