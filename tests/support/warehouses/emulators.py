"""Installing and starting the emulators, on loopback."""

from __future__ import annotations

import fcntl
import ipaddress
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.programs import TOOLS, NotInstalledError, python_of, run_all
from tests.support.warehouses.proxy import LOOPBACK, Upstream

HERE = Path(__file__).parent
PROJECT = "test-project"
_EXTENSIONS = ("ducklake", "icu", "spatial")
_REQUIREMENTS = (
    "local-bigquery==0.3.2",
    "duckdb==1.5.5",
    "duckdb-extensions==1.5.5",
    *(f"duckdb-extension-{name}==1.5.5" for name in _EXTENSIONS),
    "sqlglot==30.41.0",
)
_LOCAL_BIGQUERY = TOOLS / "local-bigquery"


@contextmanager
def running_fakesnow() -> Iterator[Upstream]:
    with tempfile.TemporaryDirectory(prefix="fakesnow-") as name:
        folder = Path(name)
        key, certificate = _certify(folder)
        env = {**os.environ, "HOME": name, "TMPDIR": name}
        with _serving([sys.executable, str(HERE / "serve_fakesnow.py")], [key, certificate], env, folder) as port:
            tls = ssl.create_default_context(cafile=certificate)
            yield Upstream(port, folder / "log", tls, key, certificate)


@contextmanager
def running_local_bigquery() -> Iterator[Upstream]:
    python = install_local_bigquery()
    with tempfile.TemporaryDirectory(prefix="local-bigquery-") as name:
        folder = Path(name)
        (folder / "gcs").mkdir()
        env = {
            "HOME": str(_LOCAL_BIGQUERY),  # DuckDB keeps its extensions there
            "TMPDIR": name,
            "DATA_DIR": str(folder / "data"),
            "GCS_LOCAL_ROOT": str(folder / "gcs"),
            "DEFAULT_PROJECT_ID": PROJECT,
        }
        with _serving([str(python), str(HERE / "serve_local_bigquery.py")], [], env, folder) as port:
            yield Upstream(port, folder / "log")


def install_local_bigquery() -> Path:
    """Its Python. It needs 3.13 and an older DuckDB than ours, so it has an environment of its own."""
    python, stamp, wanted = _LOCAL_BIGQUERY / "bin/python", _LOCAL_BIGQUERY / "installed", " ".join(_REQUIREMENTS)
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "local-bigquery.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if python.exists() and stamp.exists() and stamp.read_text() == wanted:
            return python
        base = str(python_of("3.13"))
        shutil.rmtree(_LOCAL_BIGQUERY, ignore_errors=True)
        if uv := shutil.which("uv") or shutil.which("uv", path=TOOLS / "uv/bin"):
            create = [uv, "venv", "--quiet", "--no-project", "--python", base, str(_LOCAL_BIGQUERY)]
            install = [uv, "pip", "install", "--quiet", "--python", str(python)]
        else:
            create = [base, "-m", "venv", str(_LOCAL_BIGQUERY)]
            install = [str(python), "-m", "pip", "install", "--quiet"]
        unpack = f"import duckdb_extensions as d; [d.import_extension(name) for name in {_EXTENSIONS}]"
        extensions = ["env", f"HOME={_LOCAL_BIGQUERY}", str(python), "-c", unpack]
        if failure := run_all([create, [*install, *_REQUIREMENTS], extensions]):
            raise NotInstalledError(failure)
        stamp.write_text(wanted)
    return python


@contextmanager
def _serving(command: list[str], arguments: list[Path], env: dict[str, str], folder: Path) -> Iterator[int]:
    """The socket listens before the server is up, so the first request waits for it. It ends when its input does."""
    with socket.create_server((LOOPBACK, 0)) as listener, (folder / "log").open("w") as log:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, descriptor = listener.getsockname()[1], listener.fileno()
        process = subprocess.Popen(
            [command[0], "-P", *command[1:], str(descriptor), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=env,
            cwd=folder,
            pass_fds=[descriptor],
        )
    with process:
        try:
            yield port
        finally:
            process.kill()


def _certify(folder: Path) -> tuple[Path, Path]:
    """SnowflakeHook cannot be told to use plain HTTP."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, LOOPBACK)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=7))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    paths = folder / "key.pem", folder / "certificate.pem"
    paths[0].write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    paths[1].write_bytes(certificate.public_bytes(pem.Encoding.PEM))
    return paths
