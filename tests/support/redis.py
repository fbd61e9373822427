"""A real Redis server for the tests."""

from __future__ import annotations

import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.postgres import free_port
from tests.support.programs import TOOLS, find_or_install

PREFIX = TOOLS / "redis"


def installed() -> Path | None:
    found = shutil.which("redis-server") or shutil.which("redis-server", path=PREFIX / "bin")
    return Path(found) if found else None


@contextmanager
def running_redis(folder: Path) -> Iterator[str]:
    """The URL of a server that lasts for the block, and keeps nothing on disk."""
    program = find_or_install("redis-server", installed, PREFIX)
    port, password, log = free_port(), secrets.token_hex(12), folder / "redis.log"
    options = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--save", ""]
    with log.open("wb") as output:
        process = subprocess.Popen([program, *options], cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while "Ready to accept connections" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Redis did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield f"redis://:{password}@127.0.0.1:{port}/0"
    finally:
        process.kill()
        process.wait()
