"""A plan in words, for a form, a message, a log and the command line."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_rollback_provider.core.approvals import Approval, Intent, Proposal
from airflow_rollback_provider.core.policy import class_of
from airflow_rollback_provider.core.saga import Saga

LONGEST_TEXT = 30_000


def lines(proposal: Proposal) -> Iterator[str]:
    yield f"Plan {proposal.id}, at {proposal.level}. It does not run at once, because {_plain(proposal.why)}."
    if proposal.values:
        yield _plain("Parameters: " + ", ".join(f"{name} = {value!r}" for name, value in proposal.values.items()))
    for number, intent in enumerate(proposal.intents, 1):
        yield from ["", *_step(number, intent)]
    yield from ["", "Blast radius:", *(f"  - {_plain(each)}" for each in proposal.downstream or ["nothing was found"])]


def text(proposal: Proposal, saga_id: str) -> str:
    """For a form or a message, which has a limit."""
    whole = "\n".join(lines(proposal))
    if len(whole) <= LONGEST_TEXT:
        return whole
    return f"{whole[:LONGEST_TEXT]}\n\nTHE PLAN IS CUT HERE. Read all of it first: airflow-rollback show {saga_id}"


def scripts(proposal: Proposal, saga_id: str) -> dict[str, str]:
    """By file name. A change and its undo are never in one file, which someone might run whole."""
    files = {}
    for number, intent in enumerate(proposal.intents, 1):
        change, found, undo = intent.script.rpartition("\n-- UNDO\n")
        for kind, script in (("change", change), ("undo", undo)) if found else ():
            title = f"-- The {kind} of step {number} ({_plain(intent.name)}) of saga {saga_id}, to run by hand."
            files[f"{kind}-{saga_id}-{number}.sql"] = f"{title}\n{script.strip()}\n"
    return files


def standing(approval: Approval) -> str:
    plan = f"plan {approval.proposal.id}"
    if approval.verdict is None:
        then = f"; then {', then '.join(approval.then)}" if approval.then else ""
        return f"{plan} waits for {' or '.join(approval.people)} until {approval.deadline:%Y-%m-%d %H:%M} UTC{then}"
    by = f" by {approval.by}" if approval.by and approval.verdict != "void" else ""
    return f"{plan}: {approval.verdict}{by}" + (f" ({approval.comment})" if approval.comment else "")


def once_approved(saga: Saga) -> str:
    """An agent's saga holds its change. Any other has to be given it again."""
    actor = saga.events[0].actor
    if "command" in saga.spec.origin:
        return f"The MCP server of {actor} runs it now, or when it is next started within a day."
    return f"It runs when {actor} gives the same command again, within a day."


def _step(number: int, intent: Intent) -> Iterator[str]:
    kind = f"class {class_of(intent.consequences)}" if intent.digest else "NOT PART OF THIS PLAN"
    yield _plain(f"Step {number}, {intent.name}: {kind}" + (f", on {intent.target}" if intent.target else ""))
    yield from _quoted(intent.text)
    yield from (f"  Slice: {_plain(each)}" for each in intent.slices)
    yield from (f"  Rehearsal: {_plain(each)}" for each in intent.effects)
    if intent.failure:
        yield f"  THE REHEARSAL FAILED: {_plain(intent.failure)}"
    yield from (f"  Note: {_plain(each)}" for each in intent.notes)
    if intent.undo:
        said, _, statements = intent.undo.partition("\n")
        yield from [f"  Undo: {_plain(said)}", *_quoted(statements)]


def _quoted(text: str) -> Iterator[str]:
    """With a bar before each line, nothing that a user typed can pass for a part of the plan."""
    return (f"  | {_plain(line)}" for line in text.expandtabs(4).splitlines())


def _plain(line: str) -> str:
    return "".join(each if each.isprintable() else " " if each.isspace() else ascii(each)[1:-1] for each in line)
