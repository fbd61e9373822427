"""Finding Postgres's programs, or installing them."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

from tests.support.programs import TOOLS, find_or_install

PROGRAMS = ("initdb", "postgres", "psql", "pg_dump")
OLDEST = 15  # MERGE
USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def unprivileged() -> dict[str, Any]:
    """Arguments for `subprocess`: Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def major_version(bindir: Path) -> int:
    """0 unless the folder has every program, and the server's user can run them."""
    if not all(os.access(bindir / name, os.X_OK) for name in PROGRAMS):
        return 0
    found = re.search(r"\d+", _as_server_user(bindir / "postgres", "--version") or "")
    return int(found[0]) if found else 0


def installed() -> Path | None:
    folders = [folder for pattern in USUAL_FOLDERS for folder in Path("/").glob(pattern)]
    folders.append(TOOLS / "postgres" / "bin")
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    version, newest = max((major_version(folder), folder) for folder in folders)
    return newest if version >= OLDEST else None


def obtain() -> Path:
    """The newest installed Postgres; failing that one from conda-forge, or else from apt."""
    # Under root's home folder, say, the server's user could not reach what was installed.
    reachable = _as_server_user("test", "-x", TOOLS.parent) is not None
    return find_or_install("postgresql", installed, TOOLS / "postgres" if reachable else None)


def _as_server_user(*command: str | Path) -> str | None:
    try:
        return subprocess.run(command, cwd="/", capture_output=True, text=True, check=True, **unprivileged()).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
