"""`verify`: checks the hash chain, and exports its head."""

from __future__ import annotations

import os
import re
from pathlib import Path

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.core.errors import Code, Problem, RollbackError
from airflow_rollback_provider.ledger import Head, Verification
from airflow_rollback_provider.sql.files import read_text


def execute(call: Call) -> Reply:
    args, ledger = call.args, call.client.ledger
    exported = _read_head(args.head) if args.head else None
    with call.meter.working("Verifying the chain"):
        if args.seal and (exported is None or ledger.verify(exported).ok):
            ledger.seal(actor=call.client.journal.actor, tool="cli")
        found = ledger.verify(exported)
    if found.ok and args.export_head:
        _write_head(Path(args.export_head), found.head)
    call.out.fields(
        [
            ("Ledger", ledger.location),
            ("Entries", found.entries),
            ("Hashes", "HMAC-SHA-256" if found.keyed else "SHA-256"),
            ("Head", str(found.head)),
        ]
    )
    call.out.gap()
    call.out.table(["Entry", "Fault"], [[fault.seq, fault.message] for fault in found.faults])
    if found.ok:
        call.out.say(("The chain verifies", "green"), ", and holds the exported head." if exported else ".")
        if not found.entries:
            call.note("The ledger is empty, or does not exist yet.")
        if args.export_head:
            call.out.line(f"Its head is saved in {args.export_head}")
        elif not exported:
            call.out.say("Only a head kept elsewhere can show a cut-off tail: see --export-head and --head.")
    data = {"ok": found.ok, "entries": found.entries, "head": str(found.head), "keyed": found.keyed}
    return Reply(statuses.OK if found.ok else statuses.FAULT, data | {"faults": found.faults}, problem_of(found))


def problem_of(found: Verification) -> Problem | None:
    if found.ok:
        return None
    return Problem(
        Code.LEDGER_FORMAT.value,
        f"The chain does not verify. {found.faults[0].message}",
        "Check the ledger's URL and key. If they are right, keep a copy as evidence and restore it from a backup.",
    )


def _read_head(text: str) -> Head:
    is_file = os.path.lexists(text) or not re.match(r"\s*[0-9]+:", text)
    return Head.parse(read_text(text) if is_file else text)


def _write_head(path: Path, head: Head) -> None:
    """Replaces an earlier head in one step, and never a file of another kind, such as the ledger."""
    try:
        if path.exists() and not (path.is_file() and _holds_a_head(path)):
            raise RollbackError(
                Code.BAD_FILE, f"{path} exists, and is not an exported head.", "Give --export-head another path."
            )
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_text(f"{head}\n")
        draft.replace(path)
    except OSError as error:
        raise RollbackError(
            Code.BAD_FILE,
            f"Cannot write {path}: {error.strerror}.",
            "Give a path in a folder that this user may write.",
        ) from None


def _holds_a_head(path: Path) -> bool:
    try:
        if text := read_text(path).strip():
            Head.parse(text)
    except RollbackError:
        return False
    return True
