"""The undo of a git change: a commit that reverts it, in the repository and in its working clone."""

from __future__ import annotations

import socket
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Ending
from airflow_rollback_provider.core.saga import TargetRef
from airflow_rollback_provider.effects.built_in import BuiltIn, Sight, Standing
from airflow_rollback_provider.effects.git.access import AS_GIT, Credentials, address_of, is_local
from airflow_rollback_provider.effects.git.clone import Clone, is_clone, publish
from airflow_rollback_provider.effects.git.history import Reversal, landed_as, overtaken_by, reversal, standing_undo
from airflow_rollback_provider.effects.git.program import listed
from airflow_rollback_provider.effects.git.record import CANCELS, UNDOES, Record
from airflow_rollback_provider.effects.git.remote import PUSHES, Fate, Remote, pause


class _Verdict(NamedTuple):
    """`commit` is ours. One that is in place with no way `back` is a push that may still arrive."""

    standing: Standing
    text: str
    commit: str | None = None
    back: Reversal | None = None


class GitChange(BuiltIn):
    _accepted: dict[str, str | None] | None = None
    """The conflicting files as the last look saw them. No others are overwritten."""

    def look(self) -> Sight:
        return self.foresee(())

    def foresee(self, later: Sequence[BuiltIn]) -> Sight:
        record = self._record
        if not record.files:
            return Sight(Standing.UNDONE, f"Nothing was changed on {record.where}.")
        if not self._may_have_landed:
            return Sight(Standing.UNDONE, f"Nothing was pushed to {record.where}.")
        head = self._head()
        tip = self._remote.tip(record.branch)
        verdict = self._judge(*self._without(later, tip))
        self._accepted = self._conflicting(tip, verdict) if verdict.standing is Standing.CHANGED else None
        if verdict.standing is Standing.CHANGED:
            return Sight(Standing.CHANGED, verdict.text)
        follows = self._clone_follows(head, tip, verdict.back.tree if verdict.back else tip)
        if follows and verdict.standing is Standing.UNDONE:
            return Sight(Standing.IN_PLACE, f"{verdict.text} The working clone has it still.")
        return Sight(verdict.standing, verdict.text, remains=self._out_of_reach(head))

    def undo(self) -> None:
        record, remote = self._record, self._remote
        push, last = None, None
        for attempt in range(PUSHES + 1):
            head = self._head()
            tip = remote.tip(record.branch)
            verdict = self._judge(tip)
            if verdict.standing is Standing.CHANGED and self._conflicting(tip, verdict) != self._accepted:
                return
            tree = verdict.back.overwritten(remote.trees) if verdict.back else tip
            follows = self._clone_follows(head, tip, tree, overwrites=verdict.standing is Standing.CHANGED)
            if verdict.standing is not Standing.UNDONE:
                if push and push.is_last(attempt, moved=tip != last):
                    raise remote.not_pushed(push, record.branch)
                commit = remote.trees.commit(tree, [tip], self._message(verdict))
                push, last = publish(remote, self._clone, record, commit), tip
                if push.fate is not Fate.LANDED:
                    pause(attempt)
                    continue
                tip = commit
            if follows and self._clone and record.checkout:
                self._clone.bring(remote, record.checkout.branch, tip)
            return

    @cached_property
    def _record(self) -> Record:
        return Record.of(self.effect)

    @property
    def _landed(self) -> bool:
        return any(closing.ending == Ending.DONE for closing in self.closings)

    @property
    def _may_have_landed(self) -> bool:
        """A try that fails says which commits it may have pushed. One that is killed says nothing."""
        return not self.closings or any(closing.jobs or closing.ending != Ending.FAILED for closing in self.closings)

    @cached_property
    def _clone(self) -> Clone | None:
        checkout = self._record.checkout
        return Clone(checkout.path, self._record.timeout) if checkout and is_clone(checkout.path) else None

    @cached_property
    def _remote(self) -> Remote:
        record = self._record
        settings = self._clone.sign_in if self._clone else ()
        return Remote(address_of(record.address), self._credentials(), record.timeout, settings)

    def _credentials(self) -> Credentials:
        """Where Airflow has no such connection, this machine's own git set-up is tried."""
        record = self._record
        if record.conn_id is None:
            return Credentials()
        try:
            found: Credentials = self.reach(TargetRef("git", record.address, "", record.conn_id, AS_GIT)).connect()
        except RollbackError as error:
            if error.code is not Code.NO_CONNECTION:
                raise
            return Credentials()
        if record.named_by_connection and not (found.url and address_of(found.url) == record.address):
            raise RollbackError(
                Code.WRONG_TARGET,
                f"The connection {record.conn_id!r} no longer leads to {record.address}, which was changed.",
                "Point it at that repository again. If the repository has moved, revert there, and keep the saga.",
            )
        return found

    def _without(self, later: Sequence[BuiltIn], tip: str) -> tuple[str, list[str]]:
        """What the undos of later steps on this branch would make of `tip`, and their keys. Nothing is pushed."""
        trees, keys = self._remote.trees, list[str]()
        for step in later:
            if isinstance(step, GitChange) and step._record.where == self._record.where and step._may_have_landed:
                twin = GitChange(step.effect, self.reach, step.closings)
                twin._remote = self._remote
                if back := twin._judge(tip, keys).back:
                    tip = trees.stand_in(back.overwritten(trees), tip)
                keys.append(step._record.key)
        return tip, keys

    def _judge(self, tip: str, undone: Collection[str] = ()) -> _Verdict:
        """`undone` are the keys of the later changes that `tip` has been cleared of, with no commit to say so."""
        record, remote, trees = self._record, self._remote, self._remote.trees
        commit = landed_as(trees, record, tip)
        if commit is None and not any(trees.contains(tip, root) for root in record.roots):
            raise RollbackError(
                Code.WRONG_TARGET,
                f"{record.where} has none of the history that was changed: it is another repository, or all of it "
                "was rewritten.",
                "Restore the repository, and undo again. Or put it right by hand, and keep the saga.",
            )
        if undo := standing_undo(remote, record, tip, commit):
            return _Verdict(Standing.UNDONE, f"Commit {undo[:12]} has reverted it on {record.where}.")
        untouched = trees.contains(tip, record.previous) and not trees.unlike(tip, record.before)
        if commit is None and not self._landed and untouched:
            # A server may yet accept a push whose sender has died, unless the branch moves on.
            if is_local(record.address) or trees.mentioning(tip, record.trailer(CANCELS)):
                return _Verdict(Standing.UNDONE, f"Its commit never reached {record.where}.")
            return _Verdict(Standing.IN_PLACE, f"Its push may still reach {record.where}.")
        back = reversal(remote, record, tip, commit)
        differs = bool(trees.differences(tip, back.tree))
        if commit and back.conflicts:
            text = f"Reverting {commit[:12]} on {record.where} meets a merge conflict in {listed(back.conflicts)}."
            if back.rewritten:
                text += f" A file that it added seems to live on in {listed(back.rewritten)}, which no undo changes."
            for undo in trees.mentioning(tip, record.trailer(UNDOES))[:1]:
                text += f" Commit {undo[:12]} reverted it once, and that has been changed since."
            return _Verdict(Standing.CHANGED, text, commit, back)
        if commit and (theirs := overtaken_by(remote, record, tip, commit, undone)):
            text = (
                f"A later saga's commit {theirs[:12]} on {record.where} has removed this change, or made it again, "
                "so that saga must be undone first."
            )
            return _Verdict(Standing.CHANGED, text, commit, back)
        if commit and not differs:
            return _Verdict(Standing.UNDONE, f"Someone has reverted {commit[:12]} on {record.where}.")
        if commit or (self._landed and differs and not back.conflicts):
            return _Verdict(Standing.IN_PLACE, f"It is on {record.where}.", commit, back)
        why = "its history was rewritten" if self._landed else "the step was cut off, and others have written there"
        text = (
            f"The step's commit is not on {record.where}, and {why}. It cannot be told whether the change is in "
            f"{listed(back.conflicts or record.after)}."
        )
        return _Verdict(Standing.CHANGED, text, None, back)

    def _conflicting(self, tip: str, verdict: _Verdict) -> dict[str, str | None]:
        files = self._remote.trees.files(tip)
        return {path: files.get(path) for path in (verdict.back.conflicts if verdict.back else ())}

    def _message(self, verdict: _Verdict) -> str:
        record = self._record
        if verdict.back is None:
            text = "Cancel a push that was cut off\n\nWith the branch moved on, the server can no longer accept it."
            return record.message(text, CANCELS)
        text = f"Revert the change of {listed(record.after, 3)}"
        if verdict.commit:
            subject = self._remote.trees.message(verdict.commit).strip().partition("\n")[0]
            text = f'Revert "{subject}"\n\nThis takes out what a saga changed in commit {verdict.commit}.'
        if overwritten := verdict.back.conflicts.keys() - verdict.back.rewritten:
            text += f"\n\nA person chose to overwrite later changes in {listed(overwritten)}."
        return record.message(text, UNDOES)

    def _head(self) -> str | None:
        """Read before the tip is, so that another saga's commit in between does not look unpushed."""
        checkout = self._record.checkout
        return self._clone.head(checkout.branch) if self._clone and checkout else None

    def _clone_follows(self, head: str | None, tip: str, tree: str, *, overwrites: bool = False) -> bool:
        """Whether the clone must be brought to `tree`. Raises if it cannot be."""
        record, clone = self._record, self._clone
        if clone is None or record.checkout is None or head is None:
            return False
        if (overwrites and head == tip) or self._holds(clone, record.checkout.branch, head):
            clone.require_free(self._remote, record.checkout.branch, head, tip, tree)
            return True
        clone.require_clean(record.after)  # a fast-forward that was killed leaves our files, and the old HEAD
        return False

    def _holds(self, clone: Clone, branch: str, head: str) -> bool:
        record, remote, trees = self._record, self._remote, self._remote.trees
        if trees.missing([head]):
            remote.git("fetch", "-q", "--no-tags", "--update-shallow", "--", clone.path, f"refs/heads/{branch}")
        commit = landed_as(trees, record, head)
        if standing_undo(remote, record, head, commit):
            return False
        if commit is None and not (self._landed and trees.unlike(head, record.before)):
            return False
        return reversal(remote, record, head, commit).changes(trees, head)

    def _out_of_reach(self, head: str | None) -> tuple[str, ...]:
        """On another machine, a clone at the same path is ours only if it has had the commit."""
        record, checkout = self._record, self._record.checkout
        if checkout is None or checkout.machine == socket.gethostname():
            return ()
        if head and landed_as(self._remote.trees, record, head):
            return ()
        return (f"the clone {checkout.path} on {checkout.machine} is out of reach, and needs a git pull --ff-only",)
