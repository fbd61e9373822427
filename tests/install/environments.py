"""Builds the provider, and installs it into new environments outside the checkout."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import TOOLS

ROOT = Path(__file__).parents[2]
PINS = {"oldest": ROOT / "constraints-oldest.txt", "newest": ROOT / "constraints.txt"}
UV = shutil.which("uv") or TOOLS / "uv/bin/uv"


def call(*command: str | Path, cwd: Path) -> str:
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def repository(folder: Path) -> Path:
    """The checkout as it would be committed now. What git ignores is left out, as it is from a clone."""
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-verify", "--message", "All"]):
        call("git", *arguments, cwd=folder)
    return folder


def wheel(source: Path, folder: Path) -> Path:
    """Built from the source distribution, so a file that either lacks is missed."""
    call(UV, "build", "--out-dir", folder, cwd=source)
    [built] = folder.glob("*.whl")
    return built


@dataclass(frozen=True)
class Environment:
    folder: Path
    pins: Path

    @classmethod
    def create(cls, folder: Path, python: Path, pins: Path) -> Environment:
        call(UV, "venv", "--python", python, folder, cwd=folder.parent)
        return cls(folder, pins)

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    @property
    def variables(self) -> dict[str, str]:
        """Nothing in them leads to the checkout."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "VIRTUAL_ENV"))}
        others = [folder for folder in os.get_exec_path() if not Path(folder).is_relative_to(ROOT)]
        return kept | {"PATH": os.pathsep.join([str(self.bin), *others])}

    def install(self, *arguments: str) -> None:
        python = self.bin / "python"
        call(UV, "pip", "install", "--python", python, "--constraints", self.pins, *arguments, cwd=self.folder)
