"""Finding Postgres's programs, or installing them."""

from __future__ import annotations

import fcntl
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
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


class NoPostgresError(Exception):
    pass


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
    if bindir := installed():
        return bindir
    TOOLS.mkdir(exist_ok=True)
    failures = []
    with (TOOLS / "postgres.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if bindir := installed():  # by another xdist worker
            return bindir
        for commands in _installers():
            failure = _run_all(commands)
            if not failure and (bindir := installed()):
                return bindir
            failures.append(failure or f"{commands[0][0]} gave no usable Postgres")
    raise NoPostgresError("; ".join(failures) or "no micromamba, mamba or conda to install it with, and no apt as root")


def _installers() -> Iterator[list[list[str]]]:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    # Under root's home folder, say, the server's user could not reach what was installed.
    if conda and _as_server_user("test", "-x", TOOLS) is not None:
        prefix = str(TOOLS / "postgres")
        yield [[conda, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", "postgresql"]]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        yield [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", "postgresql"]]


def _run_all(commands: list[list[str]]) -> str | None:
    """Why they failed, if they did."""
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    for command in commands:
        try:
            done = subprocess.run(
                command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
            )
        except subprocess.TimeoutExpired:
            return f"{command[0]} timed out"
        if done.returncode:
            return f"{command[0]} failed: {(done.stderr or done.stdout).strip()[-300:]}"
    return None


def _as_server_user(*command: str | Path) -> str | None:
    try:
        return subprocess.run(command, cwd="/", capture_output=True, text=True, check=True, **unprivileged()).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
