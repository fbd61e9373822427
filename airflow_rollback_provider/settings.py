"""The `[rollback]` section, read by Airflow's rules but without importing Airflow, which takes seconds."""

from __future__ import annotations

import configparser
import math
import os
import shlex
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.saga import DEFAULT_RETENTION_DAYS, MAX_RETENTION_DAYS, check_retention
from airflow_rollback_provider.provider_info import OPTIONS
from airflow_rollback_provider.ui import PREFIX

SECTION = "rollback"
LEDGER_CONN_ID = "rollback_default"


@dataclass(frozen=True)
class Settings:
    ledger_url: str = field(repr=False)
    ledger_key: str = field(repr=False)
    policy_file: str
    retention_days: float
    lock_timeout: float | None
    notify_email: str
    notify_smtp_conn_id: str
    notify_slack_webhook_conn_id: str
    notify_user_email: str
    notify: str
    remind_after: timedelta | None
    warn_before: timedelta | None
    api_conn_id: str
    dbt_manifests: tuple[str, ...] | None
    asset_events: bool


def airflow_home() -> Path:
    return Path(_expanded(os.environ.get("AIRFLOW_HOME") or "~/airflow")).absolute()


def config_file() -> Path:
    return Path(_expanded(os.environ.get("AIRFLOW_CONFIG", "")) or airflow_home() / "airflow.cfg")


def airflow_is_set_up() -> bool:
    """False where asking Airflow would only create its home."""
    files = (config_file(), airflow_home() / "airflow.db")
    return _in_environment("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN") or any(map(os.path.exists, files))


def may_have_connection(conn_id: str) -> bool:
    return airflow_is_set_up() or _in_environment(f"AIRFLOW_CONN_{conn_id.upper()}", "AIRFLOW__SECRETS__BACKEND")


def read_settings() -> Settings:
    values = _read(name for name in OPTIONS if name != "sweep_minutes")
    days, timeout = (_number(name, values.pop(name)) for name in ("retention_days", "lock_timeout"))
    days = DEFAULT_RETENTION_DAYS if days is None else days
    check_retention(days)
    remind, warn = (_span(name, values.pop(name)) for name in ("remind_minutes", "expiry_warning_days"))
    manifests, events = _paths(values.pop("dbt_manifests")), _flag("asset_events", values.pop("asset_events"))
    values["policy_file"] = _from_home(values["policy_file"])
    return Settings(
        retention_days=days,
        lock_timeout=timeout,
        remind_after=remind,
        warn_before=warn,
        dbt_manifests=manifests,
        asset_events=events,
        **values,
    )


def inbox_url() -> str:
    """Under `[api] base_url`. Without that, nobody knows the address at which people reach Airflow."""
    base = os.environ.get("AIRFLOW__API__BASE_URL")
    base = _in_file("api", "base_url") if base is None else base
    return f"{base.strip().rstrip('/')}{PREFIX}" if "://" in base else ""


def sweep_interval() -> timedelta | None:
    """Read alone, since it is needed when a DAG is parsed, and other options may come from a secrets backend."""
    return _span("sweep_minutes", _read(["sweep_minutes"])["sweep_minutes"])


def policy_path() -> str:
    """Read alone, so that no secret is fetched. Empty if there is no policy."""
    return _from_home(_read(["policy_file"])["policy_file"])


def is_configured() -> bool:
    """Whether any option differs from its default. No secret is fetched."""
    plain = _read(name for name, option in OPTIONS.items() if not option["sensitive"])
    secret = (name + form for name in OPTIONS.keys() - plain.keys() for form in ("", "_cmd", "_secret"))
    changed = any(value != str(OPTIONS[name]["default"]) for name, value in plain.items())
    return changed or any(is_set(SECTION, name) for name in secret)


def is_set(section: str, name: str) -> bool:
    return bool(os.environ.get(f"AIRFLOW__{section}__{name}".upper()) or _in_file(section, name, raw=True))


def _from_home(path: str) -> str:
    return path and str(airflow_home() / path)


def _in_environment(*prefixes: str) -> bool:
    return any(name.startswith(prefixes) for name in os.environ)


def _in_file(section: str, name: str, *, raw: bool = False) -> str:
    """Empty if the file is broken, which `_read` reports."""
    with suppress(configparser.Error, UnicodeDecodeError):
        return _file().get(section, name, raw=raw, fallback="")
    return ""


def _file() -> configparser.ConfigParser:
    """Read each time, and parsed again only when its text has changed."""
    try:
        return _parsed(config_file().read_text(encoding="utf-8"))
    except OSError:
        return _parsed("")


@lru_cache(maxsize=1)
def _parsed(text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(strict=False)
    parser.read_string(text)
    return parser


def _read(names: Iterable[str]) -> dict[str, str]:
    try:
        parser = _file()
        return {name: _option(parser, name) for name in names}
    except (configparser.Error, UnicodeDecodeError) as error:
        # The parser's message quotes the line, which may hold a password.
        raise RollbackError(
            Code.BAD_FILE,
            f"{config_file()} cannot be read ({type(error).__name__}).",
            "Mend the file. A % in a value is written %%.",
        ) from None


def _option(parser: configparser.ConfigParser, name: str) -> str:
    forms: dict[str, Callable[[str], str]] = {name: _expanded}
    if OPTIONS[name]["sensitive"]:
        forms |= {f"{name}_cmd": _output_of, f"{name}_secret": _secret}
    for key, resolve in forms.items():
        if (text := os.environ.get(f"AIRFLOW__{SECTION}__{key}".upper())) is not None:
            return resolve(text).strip()
    # Airflow writes every option into a new airflow.cfg, so an empty one there is not set.
    for key, resolve in forms.items():
        if text := parser.get(SECTION, key, fallback=""):
            return resolve(text).strip()
    return str(OPTIONS[name]["default"])


def _expanded(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111 (a Path would fold the slashes of a URL)


def _output_of(command: str) -> str:
    try:
        return subprocess.run(shlex.split(command), capture_output=True, text=True, check=True).stdout
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError):
        raise RollbackError(
            Code.BAD_ARGUMENT, f"The command of a _cmd option in [{SECTION}] failed.", "Run it by hand to see why."
        ) from None


def _secret(path: str) -> str:
    from airflow.configuration import get_custom_secret_backend

    backend = get_custom_secret_backend()
    if not (value := backend.get_config(path) if backend else None):
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"The secrets backend has no value under {path!r}, which a _secret option in [{SECTION}] names.",
            "Store it there, and set [secrets] backend.",
        )
    return str(value)


def _paths(text: str) -> tuple[str, ...] | None:
    paths = tuple(path.strip() for path in text.split(",") if path.strip().lower() not in {"", "none"})
    return paths if text else None


def _flag(name: str, text: str) -> bool:
    word = (text or OPTIONS[name]["default"]).lower()
    if word not in {"true", "t", "1", "false", "f", "0"}:
        raise RollbackError(Code.BAD_ARGUMENT, f"[{SECTION}] {name} cannot be {text!r}.", "Give True or False.")
    return word in {"true", "t", "1"}


def _span(name: str, text: str) -> timedelta | None:
    """The option's name ends with its unit. 0 is `None`."""
    unit = timedelta(**{name.rpartition("_")[2]: 1})
    number = _number(name, text or OPTIONS[name]["default"]) or 0
    return min(number, timedelta(days=MAX_RETENTION_DAYS) / unit) * unit or None


def _number(name: str, text: str) -> float | None:
    try:
        number = float(text) if text else None
    except ValueError:
        number = math.nan
    if number is not None and not 0 <= number < math.inf:
        raise RollbackError(Code.BAD_ARGUMENT, f"[{SECTION}] {name} cannot be {text!r}.", "Give a number, 0 or more.")
    return number
