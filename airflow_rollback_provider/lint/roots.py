"""The folder of DAGs that a path belongs to. Its DAGs import from there, and its policy lies there."""

from __future__ import annotations

from pathlib import Path

POLICY_NAME = "rollback-policy.toml"


def folders_of(path: Path) -> list[Path]:
    """Its own, and then the nearest one around that which is called `dags`."""
    own = path if path.is_dir() else path.parent
    return list(dict.fromkeys([own, next((each for each in (own, *own.parents) if each.name == "dags"), own)]))


def policy_beside(path: Path) -> str:
    """Empty if there is none."""
    return next((str(each / POLICY_NAME) for each in folders_of(path) if (each / POLICY_NAME).is_file()), "")
