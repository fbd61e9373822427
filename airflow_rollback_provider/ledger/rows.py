"""An entry as it is stored and hashed. All stored text is printable ASCII, so no database can alter or refuse it."""

from __future__ import annotations

import hashlib
import hmac
import json
from datetime import UTC, datetime
from typing import Any, TypeAlias

from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Draft, Event
from airflow_rollback_provider.ledger.schema import FORMAT

Row: TypeAlias = dict[str, Any]

GENESIS = "0" * 64
_TEXT_FIELDS = ("saga_id", "action", "actor", "tool", "tenant", "resource", "outcome", "approver", "policy_hash")
_LONGEST_INDEXED = 1000
# Python may be set to refuse decimal integers of as few as 640 digits.
_WIDEST_INTEGER_BITS = 2048


def escape(text: str) -> str:
    """Reversible, and the escape of a prefix is a prefix of the escape."""
    return text.encode("unicode_escape").decode("ascii")


def unescape(stored: object) -> str:
    """Never fails: what is wrong with tampered text is for `verify` to say."""
    return str(stored).encode("ascii", "backslashreplace").decode("unicode_escape", "replace")


def key_id(key: bytes | None) -> str | None:
    return hmac.new(key, b"airflow-rollback ledger key", "sha256").hexdigest()[:16] if key else None


def digest(row: Row, key: bytes | None) -> str:
    covered = {name: value for name, value in row.items() if name != "hash"}
    # A tampered column can hold any type. As a list, it cannot pass for the text that it replaced.
    canonical = json.dumps(covered, sort_keys=True, separators=(",", ":"), default=lambda odd: [repr(odd)]).encode()
    return (hmac.new(key, canonical, "sha256") if key else hashlib.sha256(canonical)).hexdigest()


def encode(draft: Draft) -> Row:
    """The columns that do not depend on the entry's place in the chain."""
    row: Row = {name: None if (value := getattr(draft, name)) is None else escape(str(value)) for name in _TEXT_FIELDS}
    for name in ("saga_id", "action"):
        if len(row[name]) > _LONGEST_INDEXED:
            raise RollbackError(
                Code.PAST_LIMIT, f"The {name} is too long for the ledger.", f"Keep it to {_LONGEST_INDEXED} bytes."
            )
    try:
        row["arguments"] = json.dumps(_writable(dump(draft.arguments)), separators=(",", ":"))
    except (RecursionError, ValueError):
        raise RollbackError(
            Code.BAD_ARGUMENT, "An entry's arguments cannot be written as JSON.", "Give plain data with no cycle in it."
        ) from None
    return row


def link(content: Row, last: Row | None, time: datetime, key: bytes | None) -> Row:
    """The whole row that follows `last`."""
    row = {
        **content,
        "seq": last["seq"] + 1 if last else 1,
        "format": FORMAT,
        "time": time.astimezone(UTC).isoformat(timespec="microseconds"),
        "key_id": key_id(key),
        "previous_hash": str(last["hash"]) if last else GENESIS,
    }
    return {**row, "hash": digest(row, key)}


def decode(row: Row) -> Event:
    try:
        text: Row = {name: row[name] and unescape(row[name]) for name in _TEXT_FIELDS}
        return Event(
            **text,
            arguments={**json.loads(row["arguments"])},
            seq=row["seq"],
            time=datetime.fromisoformat(row["time"]),
            previous_hash=row["previous_hash"],
            hash=row["hash"],
        )
    except (RecursionError, TypeError, ValueError):
        pass
    raise RollbackError(
        Code.LEDGER_FORMAT,
        f"Entry {row['seq']} of the ledger is damaged.",
        "Run `airflow-rollback verify`, and restore the ledger from a backup.",
    )


def _writable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _writable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_writable(item) for item in value]
    return hex(value) if isinstance(value, int) and value.bit_length() > _WIDEST_INTEGER_BITS else value
