"""Judging a chain, one row at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ledger.rows import GENESIS, Row, digest, key_id

SEALED = "ledger.sealed"
MOST_FAULTS = 100


@dataclass(frozen=True)
class Head:
    """The end of the chain at some moment. Kept elsewhere, it pins every entry up to there."""

    seq: int
    hash: str

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> Head:
        match = re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())
        if not match:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "A ledger head is an entry's number, a colon and 64 hexadecimal digits.",
                "Give SEQ:HASH as `airflow-rollback verify` printed it.",
            )
        return cls(int(match[1]), match[2])


EMPTY = Head(0, GENESIS)


@dataclass(frozen=True)
class Fault:
    seq: int
    message: str


@dataclass(frozen=True)
class Verification:
    """`keyed` says that the chain has entries written with a key."""

    ok: bool
    entries: int
    head: Head
    faults: tuple[Fault, ...]
    keyed: bool


class Verifier:
    """Give it every row in order of `seq`, then ask for the result."""

    def __init__(self, key: bytes | None, exported: Head | None) -> None:
        self.entries = 0
        self.head = EMPTY
        self._key = key
        self._key_id = key_id(key)
        self._exported = exported
        self._exported_found = exported in (None, EMPTY)
        self._faults: list[Fault] = []
        self._unlisted = 0
        self._keyed = False
        self._last_key_id: object = None
        # The last of the unkeyed entries at the start, until a seal or the exported head vouches for them.
        self._unvouched = 0

    def add(self, row: Row) -> None:
        for message in self._own_faults(row):
            self.fault(row["seq"], message)
        self._check_link(row)
        self.entries += 1
        self.head = Head(row["seq"], str(row["hash"]))
        self._last_key_id = row["key_id"]
        self._keyed = self._keyed or row["key_id"] is not None
        if not self._keyed:
            self._unvouched = row["seq"]
        elif row["action"] == SEALED:
            self._unvouched = 0
        if self.head == self._exported:
            self._exported_found = True
            self._unvouched = 0

    def fault(self, seq: int, message: str) -> None:
        if len(self._faults) < MOST_FAULTS:
            self._faults.append(Fault(seq, message))
        else:
            self._unlisted += 1

    def result(self) -> Verification:
        faults = sorted([*self._faults, *self._faults_of_the_whole()], key=lambda fault: fault.seq)
        if self._unlisted:
            faults.append(Fault(self.head.seq, f"{self._unlisted} more faults are not listed."))
        return Verification(not faults, self.entries, self.head, tuple(faults), self._keyed)

    def _own_faults(self, row: Row) -> Iterator[str]:
        seq, used = row["seq"], row["key_id"]
        first_of_its_kind = used != self._last_key_id
        if used is None and self._keyed and first_of_its_kind:
            yield f"Entry {seq} has no key but follows a keyed entry: the chain was rewritten from here."
        if used in (None, self._key_id):
            if digest(row, self._key if used else None) != row["hash"]:
                yield f"Entry {seq} does not match its hash: it was edited or moved."
        elif first_of_its_kind:
            given = "another key was given" if self._key else "none was given"
            yield f"From entry {seq} the chain has a key, and {given}. Set [rollback] ledger_key to check it."

    def _check_link(self, row: Row) -> None:
        seq, expected = row["seq"], max(self.head.seq, 0) + 1
        if seq > expected:
            gone = f"Entry {expected} is" if seq == expected + 1 else f"Entries {expected} to {seq - 1} are"
            self.fault(expected, f"{gone} missing.")
        elif seq < expected or row["previous_hash"] != self.head.hash:
            self.fault(seq, f"Entry {seq} does not follow the entry before it: one of them was replaced or moved.")

    def _faults_of_the_whole(self) -> Iterator[Fault]:
        if self._exported and not self._exported_found:
            seq = self._exported.seq
            if seq > self.head.seq:
                yield Fault(seq, f"The chain ends at entry {self.head.seq}, but had reached {seq}: it was cut off.")
            else:
                yield Fault(seq, f"Entry {seq} is not the exported head: the chain was rewritten, or is another.")
        # Were the next keyed entry enough, anyone could rewrite the whole chain unkeyed and wait for one.
        if self._key and self._unvouched:
            yield Fault(
                1,
                f"Entries 1 to {self._unvouched} have no key: they are older than it, or were rewritten without it. "
                "Verify against a head that covers them, or seal the ledger if you trust them.",
            )


def faults_among(rows: Mapping[int, Row], own: Collection[int], last: int, key: bytes | None) -> list[Fault]:
    """Of the entries `own`. `rows` has them and their neighbours, of a chain that reaches `last`."""
    faults: list[Fault] = []
    for seq in sorted({each + step for each in own for step in (-1, 0, 1)}):
        row, before = rows.get(seq), rows.get(seq - 1)
        if row is None:
            faults += [Fault(seq, f"Entry {seq} is missing.")] * (0 < seq <= last)
            continue
        verifier = Verifier(key, None)
        verifier.head = Head(seq - 1, str(before["hash"] if before else row["previous_hash"]))
        verifier.add(row)
        faults += verifier._faults
    return faults[:MOST_FAULTS]
