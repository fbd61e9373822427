"""Installing a server's programs where the machine has none."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


class NotInstalledError(Exception):
    pass


def find_or_install(package: str, find: Callable[[], Path | None], prefix: Path | None, apt: bool = True) -> Path:
    """What `find` finds, if need be after installing `package`: from conda-forge into `prefix`, or else from apt."""
    if found := find():
        return found
    TOOLS.mkdir(exist_ok=True)
    failures = []
    with (TOOLS / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := find():  # by another xdist worker
            return found
        for commands in _installers(package, prefix, apt):
            failure = run_all(commands)
            if not failure and (found := find()):
                return found
            failures.append(failure or f"{commands[0][0]} gave no usable {package}")
    raise NotInstalledError(
        "; ".join(failures) or "no micromamba, mamba or conda to install it with, and no apt as root"
    )


def python_of(version: str) -> Path:
    """A Python such as 3.13: this one, one on the `PATH`, pyenv's, or one from conda-forge."""
    pyenv, own = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")), TOOLS / f"python{version}"
    probe = f"import sys; sys.exit('%d.%d' % sys.version_info[:2] != {version!r})"

    def find() -> Path | None:
        places = [sys.executable, shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}*/bin/python")]
        for python in map(Path, filter(None, [*places, own / "bin/python"])):
            if python.exists() and subprocess.run([python, "-c", probe], capture_output=True).returncode == 0:
                return python
        return None

    return find_or_install(f"python={version}", find, own, apt=False)


def _installers(package: str, prefix: Path | None, apt: bool) -> Iterator[list[list[str]]]:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and prefix:
        yield [[conda, "create", "-y", "-q", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package]]
    if apt and os.geteuid() == 0 and shutil.which("apt-get"):
        yield [["apt-get", "update"], ["apt-get", "install", "-y", "--no-install-recommends", package]]


def run_all(commands: list[list[str]]) -> str | None:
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
