"""Back ends, one per engine. Each registers through the entry point group `airflow_rollback_provider.backends`."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from airflow_rollback_provider.backends.base import Backend
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.extras import missing_extra

_ALIASES = {"postgresql": "postgres"}
_EXTRAS = {"bigquery": "google"}


@cache
def backend_for(engine: str) -> type[Backend]:
    """The back end for an engine's name or a URL's scheme."""
    name = engine.lower().partition("+")[0]
    name = _ALIASES.get(name, name)
    known = entry_points(group="airflow_rollback_provider.backends")
    if name not in known.names:
        raise RollbackError(
            Code.UNKNOWN_ENGINE,
            f"There is no back end for {engine!r}, so a change there could not be undone.",
            f"Use one of: {', '.join(sorted(known.names))}.",
        )
    try:
        backend: type[Backend] = known[name].load()
    except ModuleNotFoundError as error:
        raise missing_extra(f"The {name} back end needs the package {error.name}.", _EXTRAS.get(name, name)) from None
    return backend
