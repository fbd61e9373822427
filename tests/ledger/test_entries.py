"""Appending and reading."""

from __future__ import annotations

import hashlib
import hmac
import json
import math
import secrets
from dataclasses import asdict
from datetime import UTC, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa
from hypothesis import example, given
from hypothesis import strategies as st

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Head
from tests.support.ledgers import draft, fill, raw_connection, raw_sql

pytestmark = pytest.mark.usefixtures("small_pages")

ANY_TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def test_an_entry_is_read_back_as_it_was_appended(open_ledger):
    moment = datetime(2013, 2, 8, 7, 30, 0, 5, timezone(timedelta(hours=-5)))
    receipt = draft(resource="flights", arguments={"z": 1, "a": [None]}, outcome="ok", approver="li", policy_hash="ab")
    event = open_ledger(clock=lambda: moment).append(receipt)

    (stored,) = open_ledger().events("saga")
    assert stored == event
    assert asdict(stored) == {
        **asdict(receipt),
        "seq": 1,
        "time": moment,
        "previous_hash": "0" * 64,
        "hash": event.hash,
    }
    assert stored.time.tzinfo is UTC
    assert list(stored.arguments) == ["z", "a"]


@pytest.mark.parametrize("key", [None, b"key"])
def test_the_hash_is_the_documented_one(open_ledger, url, key):
    fill(open_ledger(key=key), 2)
    with raw_connection(url) as connection:
        cursor = connection.execute("SELECT * FROM rollback_ledger ORDER BY seq")
        first, row = (dict(zip((c[0] for c in cursor.description), r, strict=True)) for r in cursor.fetchall())
    stored = row.pop("hash")
    text = json.dumps(row, sort_keys=True, separators=(",", ":")).encode()
    assert stored == (hmac.new(key, text, "sha256") if key else hashlib.sha256(text)).hexdigest()
    assert row["previous_hash"] == first["hash"]


def test_any_text_and_any_json_round_trip(ledger):
    @given(ANY_TEXT, JSON)
    @example(
        "nul\0 \ud800 \ud83d\ude00 \\u0041 \\ 雪 😀 %s :x '\x7f", {"\0": "\udc80", "big": -(2**200), "inf": math.inf}
    )
    def round_trips(text, value):
        names = ("action", "actor", "tool", "tenant", "resource", "outcome", "approver", "policy_hash")
        receipt = draft(f"s{text}", arguments={"value": value}, **dict.fromkeys(names, text))
        ledger.append(receipt)
        assert asdict(receipt).items() <= asdict(ledger.events(receipt.saga_id)[-1]).items()
        assert next(ledger.saga_ids(resource=text, action=text)) == receipt.saga_id
        assert receipt.saga_id in ledger.find(receipt.saga_id[:3])

    round_trips()
    assert ledger.verify().ok


def test_what_json_cannot_hold_is_kept_safely(ledger):
    ledger.append(draft(arguments={"nan": math.nan, "huge": 10**5000, "day": datetime(2013, 2, 8), 1: (2,)}))
    arguments = ledger.events("saga")[0].arguments
    assert math.isnan(arguments.pop("nan"))
    assert int(arguments.pop("huge"), 16) == 10**5000
    assert arguments == {"day": "2013-02-08T00:00:00", "1": [2]}
    assert ledger.verify().ok


def test_what_cannot_be_stored_is_refused(ledger):
    cycle = {}
    cycle["self"] = cycle
    for receipt, code in ((draft(arguments=cycle), Code.BAD_ARGUMENT), (draft("x" * 1001), Code.PAST_LIMIT)):
        with pytest.raises(RollbackError) as raised:
            ledger.append(receipt)
        assert raised.value.code is code
    assert ledger.head().seq == 0


def test_long_resources_are_told_apart(ledger):
    start = secrets.token_hex(10_000)
    ledger.append(draft("a", resource=f"{start}a"))
    ledger.append(draft("b", resource=f"{start}b"))
    assert list(ledger.saga_ids(resource=f"{start}a")) == ["a"]


def test_the_guard_sees_its_saga_and_decides(ledger):
    mine = [ledger.append(draft("mine")), ledger.append(draft("other")), ledger.append(draft("mine"))][::2]
    assert ledger.append(draft("mine"), lambda events: events != mine) is None
    assert ledger.append(draft("mine"), lambda events: events == mine).seq == 4


@pytest.mark.parametrize("error", [OSError("mine"), sa.exc.TimeoutError("mine"), KeyboardInterrupt()])
def test_the_guards_exception_passes_through_and_frees_the_lock(open_ledger, error):
    def guard(events):
        raise error

    with pytest.raises(type(error)) as raised:
        open_ledger().append(draft(), guard)
    assert raised.value is error
    assert open_ledger(lock_timeout=5).append(draft()).seq == 1


def test_entries_are_filtered_and_ordered_across_pages(ledger):
    for n in range(9):
        ledger.append(draft("ab"[n % 2]))

    def numbers(**options):
        return [event.seq for event in ledger.entries(**options)]

    assert numbers() == [1, 2, 3, 4, 5, 6, 7, 8, 9]
    assert numbers(after=2, limit=5) == [3, 4, 5, 6, 7]
    assert numbers(after=2, newest_first=True) == [9, 8, 7, 6, 5, 4, 3]
    assert numbers(saga_id="a", newest_first=True, limit=4) == [9, 7, 5, 3]
    assert numbers(limit=0) == []
    with pytest.raises(RollbackError, match="limit"):
        numbers(limit=-1)


def test_saga_ids_are_distinct_and_ordered_by_their_newest_match(ledger):
    for saga_id, action, resource in ["abx", "bbx", "cby", "apx", "apx", "apx", "cpy", "bdz"]:
        ledger.append(draft(saga_id, action, resource=resource))
    assert list(ledger.saga_ids()) == ["b", "c", "a"]
    assert list(ledger.saga_ids(action="b")) == ["c", "b", "a"]
    assert list(ledger.saga_ids(resource="x")) == ["a", "b"]
    assert list(ledger.saga_ids(resource="x", action="b")) == ["b", "a"]
    assert list(ledger.saga_ids(after=6)) == ["b", "c"]
    assert list(ledger.saga_ids(limit=1)) == ["b"]


def test_a_paused_reader_holds_nothing_and_misses_nothing(ledger, open_ledger, url):
    for name in "abcdefg":
        ledger.append(draft(name))
    ids, entries = ledger.saga_ids(), ledger.entries()
    assert (next(ids), next(entries).seq) == ("g", 1)

    open_ledger(lock_timeout=1).append(draft("a"))
    exclusive = ["BEGIN EXCLUSIVE"] if url.startswith("sqlite") else ["BEGIN", "LOCK rollback_ledger NOWAIT"]
    raw_sql(url, *exclusive, "COMMIT")
    assert "".join(ids) == "fedcba"
    assert [event.seq for event in entries] == [2, 3, 4, 5, 6, 7, 8]


def test_find_takes_a_prefix_literally(ledger):
    for saga_id in ("ab1", "ab1", "ab~", "AB3", "a%", "a_", "ac"):
        ledger.append(draft(saga_id))
    assert ledger.find("ab") == ["ab1", "ab~"]
    assert ledger.find("a%") == ["a%"]
    assert ledger.find("a_") == ["a_"]
    assert ledger.find("z") == []


def test_the_head_survives_being_written_down(ledger):
    assert Head.parse(str(ledger.head())) == Head(0, "0" * 64)
    last = fill(ledger, 2)[-1]
    assert str(ledger.head()) == f"2:{last.hash}"
    assert Head.parse(f" 2:{last.hash.upper()}\n") == ledger.head()


@pytest.mark.parametrize("text", ["", "3", "3:abc", f"-1:{'a' * 64}", f"{'9' * 30}:{'a' * 64}"])
def test_a_malformed_head_is_refused(text):
    with pytest.raises(RollbackError, match="RB101"):
        Head.parse(text)
