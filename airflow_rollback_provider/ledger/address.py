"""Where a ledger is, read from what a person typed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from airflow_rollback_provider.core.errors import Code, RollbackError

_SQLITE = "sqlite:///"
_POSTGRES = ("postgresql://", "postgres://", "postgresql+psycopg://")
# With any other @, a part of the password could be taken for the host, and then be shown.
_ONE_READING = re.compile(r"[^/]+//(?:[^@/?]*@)?[^@]*")
_NOT_A_PATH = re.compile(r"^[a-z][a-z0-9+]+:|://|\bpassword\s*=|\0", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"password|secret|token|scram_\w+_key|conninfo", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """`location` holds no secret, and names the same ledger from any folder. `path` is for SQLite only."""

    location: str
    url: URL = field(repr=False)
    path: Path | None = None
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def parse_address(text: str) -> Address:
    if text.startswith(_POSTGRES):
        return _postgres(text)
    if text.startswith(_SQLITE):
        if "?" in text:
            raise _refusal("A SQLite ledger's URL takes no options.")
        return _sqlite(unquote(text.removeprefix(_SQLITE)))
    return _sqlite(text)


def _sqlite(name: str) -> Address:
    if name.strip() in {"", ":memory:", "sqlite://"}:
        raise _refusal("The ledger must outlive the process, so it cannot be in memory.")
    if _NOT_A_PATH.search(name):
        raise _refusal("The ledger must be a SQLite file or a Postgres database.")
    try:
        path = Path(name).expanduser().absolute()
    except (RuntimeError, OSError):
        raise _refusal("The ledger's path starts from a folder that does not exist.") from None
    location = _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")
    return Address(location, URL.create("sqlite", database=str(path)), path)


def _postgres(text: str) -> Address:
    try:
        url = make_url(text) if _ONE_READING.fullmatch(text) else None
    except (ArgumentError, ValueError):
        url = None
    if url is None:
        raise _refusal("The ledger's Postgres URL is malformed; any @, / or ? in a value must be percent-encoded.")
    hidden = [name for name in url.query if _SECRET_OPTION.search(name)]
    secrets = [url.password, *(value for name in hidden for value in url.normalized_query[name])]
    shown = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    return Address(
        shown.difference_update_query(hidden).render_as_string(),
        url.set(drivername="postgresql+psycopg"),
        secrets=tuple(filter(None, secrets)),
    )


def _refusal(message: str) -> RollbackError:
    return RollbackError(
        Code.BAD_ARGUMENT, message, "Give a file's path, sqlite:///path or postgresql://user@host:port/database."
    )
