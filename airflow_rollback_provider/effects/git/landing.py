"""Plans a commit, and lands it once however often it is tried."""

from __future__ import annotations

import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.git.access import Credentials, address_of, is_local
from airflow_rollback_provider.effects.git.change import Change
from airflow_rollback_provider.effects.git.clone import Clone, is_clone, publish
from airflow_rollback_provider.effects.git.history import landed_as, reversal
from airflow_rollback_provider.effects.git.program import listed
from airflow_rollback_provider.effects.git.record import LANDS, Checkout, File, Record
from airflow_rollback_provider.effects.git.remote import PUSHES, Fate, Remote, pause, ref_name


@dataclass(frozen=True)
class Destination:
    """As the user gave it. Relative paths are taken from `base`."""

    repo: object = None
    branch: str | None = None
    checkout: object = None
    conn_id: str | None = None
    timeout: float = 300
    base: str = ""


class Landed(NamedTuple):
    """`commit` is `None` for a change that changed nothing."""

    commit: str | None
    previous: str
    branch: str


class Landing:
    """`pushed` has the commits that have reached the branch, or may have. Its step's closing must record them."""

    def __init__(self, destination: Destination, change: Change, credentials: Credentials | None = None) -> None:
        self.destination, self.change = destination, change
        self.pushed: list[str] = []
        credentials = credentials or Credentials()
        if destination.repo is None and not credentials.url:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "No repository is named.",
                "Give repo=, or put the repository's whole URL in the connection's host.",
            )
        address = address_of(credentials.url if destination.repo is None else destination.repo, destination.base)
        self._branch = None if destination.branch is None else ref_name("branch", destination.branch)
        self._clone = None
        if destination.checkout is not None:
            self._clone = Clone(address_of(destination.checkout, destination.base), destination.timeout)
        self._from_clone = is_local(address) and is_clone(address)
        if self._from_clone:
            address = self._through(address)
        settings = self._clone.sign_in if self._clone else ()
        self.remote = Remote(address, credentials, destination.timeout, settings)

    def close(self) -> None:
        self.remote.close()

    def plan(self, key: str) -> Record:
        """Writes nothing, and refuses what could not be landed."""
        remote, clone, trees, given = self.remote, self._clone, self.remote.trees, self.destination
        branch, checkout = self._branch or ref_name("branch", remote.default_branch()), None
        if clone:
            own = clone.branch()
            follows = own == branch if clone.path == remote.address else clone.follows(own) == branch
            checkout = Checkout(clone.path, own if follows else branch, socket.gethostname())
        head = clone.head(checkout.branch) if clone and checkout else None
        tip, merged = remote.tip(branch), self._merged()
        tree = self.change.applied(trees, tip, merged)
        if clone and checkout:
            clone.require_free(remote, checkout.branch, head, tip, tree)
            clone.require_clean()
        roots = tuple(remote.git("rev-list", "--max-parents=0", "--first-parent", tip, "--").text.split())
        record = Record(key, remote.address, branch, tip, roots, self._files(tip, tree), given.timeout, merged)
        named = given.repo is None and not self._from_clone
        return replace(record, checkout=checkout, conn_id=given.conn_id, named_by_connection=named)

    def land(self, record: Record, say: Callable[[str], None] = lambda _: None) -> Landed:
        """`record` is the first try's plan."""
        remote, trees = self.remote, self.remote.trees
        same_clone = (self._clone and self._clone.path) == (record.checkout and record.checkout.path)
        if remote.address != record.address or not same_clone:
            raise RollbackError(
                Code.WRONG_TARGET,
                f"The step was first tried on {record.address}, and now leads elsewhere.",
                "Undo the saga, and run it anew.",
            )
        push, last = None, None
        for attempt in range(PUSHES + 1):
            head = self._clone.head(record.checkout.branch) if self._clone and record.checkout else None
            tip = remote.tip(record.branch)
            if not record.files:
                self._require_free(record, head, tip, tip)
                return self._arrive(record, Landed(None, tip, record.branch))
            if found := landed_as(trees, record, tip):
                return self._found(record, found, head, tip)
            if push and push.is_last(attempt, moved=tip != last):
                break
            if push:
                say(f"Another push came first, so the commit is made again on {tip[:12]}")
            commit = self._commit(record, head, tip)
            self.pushed.append(commit)
            push, last = publish(remote, self._clone, record, commit), tip
            if push.fate is Fate.LANDED:
                return self._arrive(record, Landed(commit, tip, record.branch))
            if push.fate is not Fate.UNKNOWN:
                self.pushed.remove(commit)
                pause(attempt)
        assert push is not None
        raise remote.not_pushed(push, record.branch)

    def _through(self, path: str) -> str:
        """Where the commits of a working clone go."""
        if self._clone and self._clone.path != path:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "repo and checkout are two working clones.",
                "Give one of them, or the repository that both follow as repo.",
            )
        self._clone = clone = Clone(path, self.destination.timeout)
        own = clone.branch()
        if self._branch not in {None, own, clone.follows(own)}:
            raise RollbackError(
                Code.CONFLICT,
                f"The clone {path} is on {own}, and not on {self._branch}.",
                f"Check out {self._branch} there, or give the URL that it was cloned from as repo.",
            )
        upstream = clone.upstream(own)
        if upstream and upstream.branch != (self._branch or own):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"The clone {path} is on {own}, which follows {upstream.branch}.",
                f"Give branch={upstream.branch!r} if the commit is to land there.",
            )
        self._branch = ref_name("branch", upstream.branch if upstream else own)
        return upstream.address if upstream else path

    def _merged(self) -> str | None:
        if self.change.merge is None:
            return None
        if (found := self.remote.fetch(ref_name("merge", self.change.merge))) is None:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{self.remote.address} has no {self.change.merge} to merge.",
                "Push it there, and give its name there or its full id.",
            )
        return found

    def _files(self, tip: str, tree: str) -> tuple[File, ...]:
        trees = self.remote.trees
        old, new = trees.files(tip), trees.files(tree)
        return tuple(File.of(path, old.get(path), new.get(path)) for path in trees.differences(tip, tree))

    def _commit(self, record: Record, head: str | None, tip: str) -> str:
        remote, trees = self.remote, self.remote.trees
        if not trees.contains(tip, record.previous):
            raise RollbackError(
                Code.WRONG_TARGET,
                f"The history of {record.where} has been rewritten since the step began.",
                "Look at the branch, and run the saga anew.",
            )
        if theirs := trees.unlike(tip, record.before):
            raise RollbackError(
                Code.CONFLICT,
                f"Someone else has changed {listed(theirs)} on {record.where} since the step began.",
                "Look at their change, and run the saga anew.",
            )
        if record.merged and trees.missing([record.merged]):
            remote.seek([record.merged])
        planned = self.change.applied(trees, record.previous, record.merged)
        if self._files(record.previous, planned) != record.files:
            raise RollbackError(
                Code.WRONG_STATE,
                "The files to commit are not what they were when the step was first tried.",
                "Undo the saga, and run it anew.",
            )
        tree = planned if tip == record.previous else trees.overlay(tip, record.after)
        self._require_free(record, head, tip, tree)
        parents = [tip, record.merged] if record.merged and not trees.contains(tip, record.merged) else [tip]
        return trees.commit(tree, parents, record.message(self.change.message, LANDS), self.change.author)

    def _found(self, record: Record, commit: str, head: str | None, tip: str) -> Landed:
        trees = self.remote.trees
        if commit not in self.pushed:
            self.pushed.append(commit)
        if not reversal(self.remote, record, tip, commit).changes(trees, tip):
            raise RollbackError(
                Code.CONFLICT,
                f"An earlier try landed commit {commit[:12]} on {record.where}, and someone has reverted it.",
                "Find out why, and run the saga anew.",
            )
        if not (head and trees.contains(head, commit)):
            self._require_free(record, head, tip, commit)
        return self._arrive(record, Landed(commit, trees.parent(commit) or record.previous, record.branch))

    def _require_free(self, record: Record, head: str | None, tip: str, tree: str) -> None:
        if self._clone and record.checkout:
            self._clone.require_free(self.remote, record.checkout.branch, head, tip, tree)

    def _arrive(self, record: Record, landed: Landed) -> Landed:
        if self._clone and record.checkout:
            self._clone.bring(self.remote, record.checkout.branch, landed.commit or landed.previous)
            self._clone.require_clean(record.after)
        return landed
