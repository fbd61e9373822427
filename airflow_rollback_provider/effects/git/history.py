"""Whether a change is on a branch. Trailers say where to look, and the content decides."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.git.program import listed
from airflow_rollback_provider.effects.git.record import LANDS, UNDOES, Record
from airflow_rollback_provider.effects.git.remote import Remote
from airflow_rollback_provider.effects.git.trees import Entries, Trees


class Reversal(NamedTuple):
    """`tree` is a tip without the change, but for `conflicts`, which has what those files held before it.

    `rewritten` are the conflicts that began as a file of ours, and are now mostly another's. They stay as they are.
    """

    tree: str
    conflicts: Entries
    rewritten: Collection[str] = ()

    def changes(self, trees: Trees, tip: str) -> bool:
        """Whether `tip` holds anything of the change."""
        return bool(self.conflicts or trees.differences(tip, self.tree))

    def overwritten(self, trees: Trees) -> str:
        return trees.overlay(self.tree, self.conflicts) if self.conflicts else self.tree


def landed_as(trees: Trees, record: Record, tip: str) -> str | None:
    """The first commit that has the change's trailer. A later one has only copied its message."""
    return next(reversed(trees.mentioning(tip, record.trailer(LANDS))), None)


def reversal(remote: Remote, record: Record, tip: str, commit: str | None) -> Reversal:
    """Takes out what the ledger says that we changed. After a squash, `commit` holds others' work too."""
    _require_old_content(remote, record)
    try:
        if not remote.trees.unlike(tip, record.after):
            return Reversal(remote.trees.overlay(tip, record.before), {})
        return _merged_out(remote, record, tip, commit)
    except RollbackError as error:
        if error.code is not Code.CONFLICT:
            raise
        return Reversal(tip, record.before)


def _merged_out(remote: Remote, record: Record, tip: str, commit: str | None) -> Reversal:
    trees, before = remote.trees, record.before
    # With nothing to compare such a file with, our lines in it cannot be told from theirs.
    unsure = {path: before[path] for path in _lost(remote, record.after)}
    start = (commit and trees.parent(commit)) or (tip if trees.missing([record.previous]) else record.previous)
    old, new = trees.overlay(start, {**record.after, **unsure}), trees.overlay(start, before)
    merged = trees.replay(old, new, tip)
    now = trees.files(tip)
    # Where a file meets a folder, git sets one of them aside under a name of its own making.
    if any(path not in before and path not in now for path in merged.conflicts):
        return Reversal(tip, before)
    conflicts = {path: before.get(path, was) for path, was in merged.conflicts.items()} | unsure
    left = trees.files(merged.tree)
    gone = [path for path, entry in before.items() if entry is None and path not in now]
    rewritten = {path: left[path] for path in _later_names(trees, gone, start, tip) & left.keys() - conflicts.keys()}
    return Reversal(merged.tree, conflicts | rewritten, tuple(rewritten))


def _later_names(trees: Trees, paths: Collection[str], start: str, tip: str) -> set[str]:
    """To a merge, a file that was renamed and mostly rewritten looks deleted, though lines of it are still there."""
    names = set(paths)
    for old, new in trees.renames(start, tip) if names else ():
        if old in names:
            names.add(new)
    return names - set(paths)


def standing_undo(remote: Remote, record: Record, tip: str, commit: str | None) -> str | None:
    """Our own undo, if its content is what it says, and the files are still as it left them."""
    trees = remote.trees
    for undo in trees.mentioning(tip, record.trailer(UNDOES))[:1]:
        if (parent := trees.parent(undo)) is None:
            continue
        left = trees.files(undo)
        paths = {*record.after, *trees.differences(parent, undo)}
        if trees.unlike(tip, {path: left.get(path) for path in paths}):
            continue
        back = reversal(remote, record, parent, commit)
        files = {**trees.files(back.tree), **back.conflicts}
        paths |= {*back.conflicts, *trees.differences(parent, back.tree)}
        if not trees.unlike(tip, {path: files.get(path) for path in paths}):
            return undo
    return None


def overtaken_by(remote: Remote, record: Record, tip: str, commit: str, undone: Collection[str]) -> str | None:
    """Another step's commit, not undone, that took our change out or put it back. Its undo would do the opposite."""
    trees = remote.trees

    def holds(at: str) -> bool:
        return reversal(remote, record, at, commit).changes(trees, at)

    for later in trees.mentioning(f"{commit}..{tip}", f"{LANDS}: "):
        parent = trees.parent(later)
        if parent is None or record.after.keys().isdisjoint(trees.differences(parent, later)):
            continue
        keys = set(re.findall(rf"{LANDS}: (\S+)", trees.message(later))) - {record.key, *undone}
        if any(not trees.mentioning(tip, f"{UNDOES}: {key}") for key in keys) and holds(parent) != holds(later):
            return later
    return None


def _require_old_content(remote: Remote, record: Record) -> None:
    if lost := _lost(remote, record.before, [record.previous]):
        raise RollbackError(
            Code.NO_HISTORY,
            f"The history of {record.where} was rewritten, and no longer has what {listed(lost)} held before.",
            f"Push commit {record.previous[:12]} to any branch there, from a clone that has it, and undo again.",
        )


def _lost(remote: Remote, entries: Entries, holders: Sequence[str] = ()) -> list[str]:
    """A submodule's commit is in another repository."""
    ids = {path: entry.split()[1] for path, entry in entries.items() if entry and not entry.startswith("160000")}
    missing = remote.trees.missing(ids.values())
    for wanted in (holders, sorted(missing)):
        if missing and wanted:
            remote.seek(wanted)
            missing = remote.trees.missing(missing)
    return [path for path, blob in ids.items() if blob in missing]
