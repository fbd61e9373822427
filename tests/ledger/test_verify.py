"""Tampering with a ledger, with and without a key."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger import Head, Ledger, Verification
from airflow_rollback_provider.ledger.rows import digest
from tests.support.ledgers import draft, fill, raw_connection, raw_sql

pytestmark = pytest.mark.usefixtures("small_pages")

KEY = b"correct horse"


def faults(ledger, head=None):
    result = ledger.verify(head)
    assert result.ok == (not result.faults)
    return [fault.seq for fault in result.faults]


def rewrite(url, start, keep_key_id=False):
    """Change who acted from `start` on, and mend every hash as well as someone with no key can."""
    with raw_connection(url) as connection:
        cursor = connection.execute(f"SELECT * FROM rollback_ledger WHERE seq >= {start} ORDER BY seq")
        rows = [dict(zip((c[0] for c in cursor.description), row, strict=True)) for row in cursor.fetchall()]
        previous = rows[0]["previous_hash"]
        for row in rows:
            row.update(actor="eve", previous_hash=previous, key_id=row["key_id"] if keep_key_id else None)
            forged = digest(row, None)
            connection.execute(
                f"UPDATE rollback_ledger SET actor = 'eve', previous_hash = '{previous}', hash = '{forged}', "
                f"key_id = {'key_id' if keep_key_id else 'NULL'} WHERE seq = {row['seq']}"
            )
            previous = forged


@pytest.mark.parametrize("key", [None, KEY])
def test_an_untouched_chain_verifies_against_each_of_its_heads(open_ledger, key):
    ledger = open_ledger(key=key)
    heads = [ledger.head(), *(Head(event.seq, event.hash) for event in fill(ledger, 6))]
    for head in (None, *heads):
        assert ledger.verify(head) == Verification(True, 6, heads[-1], (), keyed=bool(key))


@pytest.mark.parametrize("key", [None, KEY])
@pytest.mark.parametrize("seq", [1, 4])
def test_an_edit_of_any_column_is_found(open_ledger, url, key, seq):
    ledger = open_ledger(key=key)
    fill(ledger, 4)
    with raw_connection(url) as connection:
        columns = [column[0] for column in connection.execute("SELECT * FROM rollback_ledger LIMIT 0").description]
        connection.execute("CREATE TABLE intact AS SELECT * FROM rollback_ledger")
    assert len(columns) == 16
    for column in columns:
        value = f"{column} + 9" if column in {"seq", "format"} else f"coalesce({column} || ' ', '')"
        raw_sql(url, f"UPDATE rollback_ledger SET {column} = {value} WHERE seq = {seq}")
        assert seq in faults(ledger), column
        raw_sql(url, "DELETE FROM rollback_ledger", "INSERT INTO rollback_ledger SELECT * FROM intact")
    assert faults(ledger) == []


@pytest.mark.parametrize("value", ["CAST(actor AS BLOB)", "CAST(x'ff00' AS TEXT)", "'\\'"])
def test_bytes_that_are_not_text_are_a_fault_not_a_crash(tmp_path, value):
    ledger = Ledger(str(tmp_path / "ledger.db"))
    fill(ledger, 3)
    raw_sql(ledger.location, f"UPDATE rollback_ledger SET actor = {value} WHERE seq = 2")
    assert faults(ledger) == [2]
    assert len(ledger.events("saga")) == 3


def test_an_unreadable_entry_is_a_coded_error(ledger, url):
    fill(ledger, 2)
    raw_sql(url, "UPDATE rollback_ledger SET arguments = '[' WHERE seq = 2")
    with pytest.raises(RollbackError, match=r"RB502.*Entry 2"):
        ledger.events("saga")


@pytest.mark.parametrize(("gone", "first"), [("1", 1), ("3, 4", 3)])
def test_removed_entries_are_found(ledger, url, gone, first):
    fill(ledger, 5)
    raw_sql(url, f"DELETE FROM rollback_ledger WHERE seq IN ({gone})")
    assert faults(ledger) == [first]


def test_swapped_entries_are_found(ledger, url):
    fill(ledger, 5)
    raw_sql(url, *(f"UPDATE rollback_ledger SET seq = {to} WHERE seq = {at}" for at, to in ((2, 9), (3, 2), (9, 3))))
    assert set(faults(ledger)) == {2, 3, 4}


@pytest.mark.parametrize("seq", ["0", "-4", "3", "NULL"])
def test_an_entry_slipped_in_is_found(ledger, url, seq):
    fill(ledger, 5)
    raw_sql(
        url,
        "ALTER TABLE rollback_ledger RENAME TO intact",
        "CREATE TABLE rollback_ledger AS SELECT * FROM intact",
        f"UPDATE rollback_ledger SET seq = {seq} WHERE seq = 3",
        "INSERT INTO rollback_ledger SELECT * FROM intact WHERE seq = 3",
    )
    assert faults(ledger)


@pytest.mark.parametrize("kept", [0, 3])
def test_a_cut_off_tail_is_found_against_a_head_even_once_it_has_regrown(ledger, url, kept):
    fill(ledger, 5)
    head = ledger.head()
    raw_sql(url, f"DELETE FROM rollback_ledger WHERE seq > {kept}")
    assert (faults(ledger), faults(ledger, head)) == ([], [5])
    fill(ledger, 6)
    assert faults(ledger, head) == [5]


def test_without_a_key_a_rewrite_is_found_only_against_a_head(ledger, url):
    fill(ledger, 4)
    head = ledger.head()
    rewrite(url, 2)
    assert (faults(ledger), faults(ledger, head)) == ([], [4])


def test_the_list_of_faults_is_bounded(ledger, url, monkeypatch):
    monkeypatch.setattr("airflow_rollback_provider.ledger.verification.MOST_FAULTS", 2)
    fill(ledger, 6)
    raw_sql(url, "UPDATE rollback_ledger SET actor = 'eve'")
    assert [fault.message for fault in ledger.verify().faults[2:]] == ["4 more faults are not listed."]


@pytest.mark.parametrize("keep_key_id", [False, True])
@pytest.mark.parametrize("start", [1, 3])
def test_a_rewrite_without_the_key_stays_a_fault_after_more_appends(open_ledger, url, start, keep_key_id):
    ledger = open_ledger(key=KEY)
    fill(ledger, 4)
    head = ledger.head()
    rewrite(url, start, keep_key_id)
    assert faults(ledger)[0] == start
    fill(ledger, 2)
    assert faults(ledger)[0] == faults(ledger, head)[0] == start


@pytest.mark.parametrize("key", [None, b"another"])
def test_a_keyed_ledger_is_readable_but_not_writable_or_verified_without_its_key(open_ledger, key):
    owner, stranger = open_ledger(key=KEY), open_ledger(key=key)
    events = fill(owner, 4)
    for write in (stranger.probe, lambda: stranger.append(draft())):
        with pytest.raises(RollbackError, match="ledger_key") as raised:
            write()
        assert raised.value.code is Code.LEDGER_FORMAT
    assert stranger.events("saga") == events
    (fault,) = stranger.verify().faults
    assert "ledger_key" in fault.message
    assert faults(owner) == []


def test_entries_older_than_the_key_need_a_head_or_a_seal(open_ledger, url):
    unkeyed, keyed = open_ledger(), open_ledger(key=KEY)
    first, _ = fill(unkeyed, 2)
    head = unkeyed.head()
    fill(keyed, 2)
    assert faults(keyed) == faults(keyed, Head(first.seq, first.hash)) == [1]
    assert faults(keyed, head) == []

    assert keyed.seal(actor="dana") == keyed.head()
    assert faults(keyed) == []
    assert list(keyed.saga_ids()) == keyed.find("") == ["saga"]

    rewrite(url, 3)
    fill(keyed, 1)
    assert faults(keyed) == [1]


def test_a_seal_needs_the_key_and_a_sound_chain(open_ledger, url):
    fill(open_ledger(), 2)
    with pytest.raises(RollbackError, match="needs its key"):
        open_ledger().seal(actor="dana")
    raw_sql(url, "UPDATE rollback_ledger SET actor = 'eve' WHERE seq = 1")
    with pytest.raises(RollbackError, match="cannot be sealed"):
        open_ledger(key=KEY).seal(actor="dana")
    assert open_ledger().head().seq == 2
