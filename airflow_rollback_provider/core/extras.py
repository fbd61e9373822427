"""What to say when an optional dependency is not installed."""

from __future__ import annotations

import re
from importlib import metadata

from airflow_rollback_provider.core.errors import Code, RollbackError

DISTRIBUTION = "airflow-rollback-provider"


def missing_extra(message: str, extra: str, advice: str = "") -> RollbackError:
    """The command names the extra's own packages, so that it works however the provider was installed."""
    fix = f'In a clone of {DISTRIBUTION}, run: pip install ".[{extra}]"'
    if packages := " ".join(f'"{requirement}"' for requirement in _requirements(extra)):
        fix = f'Run: pip install {packages} (or, in a clone of {DISTRIBUTION}: pip install ".[{extra}]").'
    return RollbackError(Code.MISSING_EXTRA, message, f"{fix} {advice}".rstrip())


def _requirements(extra: str) -> list[str]:
    try:
        declared = [line.partition(";") for line in metadata.requires(DISTRIBUTION) or ()]
    except metadata.PackageNotFoundError:
        return []
    return [name.strip() for name, _, marker in declared if re.search(rf"extra == .{re.escape(extra)}.$", marker)]
