"""A working clone, which may be a person's. It is only ever fast-forwarded."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.git.access import address_of
from airflow_rollback_provider.effects.git.program import Git, listed
from airflow_rollback_provider.effects.git.record import Record
from airflow_rollback_provider.effects.git.remote import Fate, Push, Remote

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_SIGN_IN = re.compile(r"(credential|http|url|user|gpg)\..*|core\.(sshcommand|askpass)|commit\.gpgsign")


class Upstream(NamedTuple):
    remote: str
    address: str
    branch: str


def is_clone(path: str) -> bool:
    return os.path.exists(Path(path, ".git"))  # noqa: PTH110 (Path.exists raises for a folder that may not be read)


class Clone:
    def __init__(self, path: str, timeout: float) -> None:
        if not is_clone(path):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"{path} is not the top of a working clone.", "Give the folder that has .git in it."
            )
        self.path = path
        self.git = Git(path, timeout, variables={"GIT_CEILING_DIRECTORIES": str(Path(path).parent)})
        entries = self.git("config", "--local", "--includes", "--list", "-z").fields
        self._config = [(key, value if given else "true") for key, given, value in (e.partition("\n") for e in entries)]

    @property
    def sign_in(self) -> list[tuple[str, str]]:
        """Its own settings for credentials and identity."""
        return [(key, value) for key, value in self._config if _SIGN_IN.fullmatch(key)]

    def branch(self) -> str:
        name = self._on()
        if name is None:
            raise self._refusal("is on no branch", "Check out the branch there.")
        return name

    def upstream(self, branch: str) -> Upstream | None:
        config = dict(self._config)
        remote, ref = config.get(f"branch.{branch}.remote", "."), config.get(f"branch.{branch}.merge", "")
        if remote == "." or not ref.startswith("refs/heads/"):
            return None
        url = config.get(f"remote.{remote}.pushurl") or config.get(f"remote.{remote}.url") or remote
        return Upstream(remote, address_of(url, self.path), ref.removeprefix("refs/heads/"))

    def follows(self, branch: str) -> str:
        return dict(self._config).get(f"branch.{branch}.merge", branch).removeprefix("refs/heads/")

    def head(self, branch: str) -> str | None:
        return self.git.attempt("rev-parse", "-q", "--verify", f"refs/heads/{branch}").text or None

    def uncommitted(self, *, untracked: bool) -> set[str]:
        mode = "all" if untracked else "no"
        lines = self.git("status", "--porcelain", "-z", "--no-renames", f"--untracked-files={mode}").fields
        return {line[3:] for line in lines}

    def require_clean(self, paths: Iterable[str] | None = None) -> None:
        """In `paths`, or in every tracked file."""
        found = self.uncommitted(untracked=paths is not None)
        if found := found if paths is None else found.intersection(paths):
            raise self._refusal(f"has uncommitted changes in {listed(found)}", "Commit and push them, or stash them.")

    def require_free(self, remote: Remote, branch: str, head: str | None, tip: str, tree: str) -> None:
        """Raise unless it could be fast-forwarded from `head` to `tree`, on top of `tip`, with nothing lost."""
        self._require_on(branch)
        folder = self.git("rev-parse", "--absolute-git-dir").text
        if any(Path(folder, name).exists() for name in _UNFINISHED):
            raise self._refusal("is in the middle of a merge, a rebase or the like", "Finish or abort that.")
        if head is None or not remote.trees.contains(tip, head):
            raise self._refusal(
                f"has commits that {remote.address} has not, or is of another repository",
                "Push them or move them to another branch. If the history there was rewritten, reset the clone to it.",
            )
        known, changed = remote.trees.files(head), remote.trees.differences(head, tree)
        self.require_clean(changed)
        if taken := [path for path in changed if path not in known and self._is_taken(path, known.keys())]:
            raise self._refusal(f"has files that git does not track in the place of {listed(taken)}", "Move them away.")

    def advance(self, remote: Remote, branch: str, commit: str) -> str | None:
        """Fast-forward it. Returns what git said, if it would not."""
        self._require_on(branch)
        remote.git("update-ref", "refs/heads/offered", commit)
        fetch = ("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--")
        self.git(*fetch, remote.git.folder, "refs/heads/offered")
        merge = ("merge", "-q", "--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash", commit)
        reply = self.git.attempt(*merge)
        if not (self._on() == branch and self.git.attempt("merge-base", "--is-ancestor", commit, "HEAD").ok):
            return reply.said
        with suppress(RollbackError):
            upstream = self.upstream(branch)
            if upstream and upstream.address == remote.address:
                tracking = self.git("rev-parse", "--symbolic-full-name", "@{upstream}").text
                self.git(*fetch, remote.git.folder, f"refs/heads/offered:{tracking}")
        return None

    def bring(self, remote: Remote, branch: str, commit: str) -> None:
        if said := self.advance(remote, branch, commit):
            raise RollbackError(
                Code.LOCKED if ".lock" in said else Code.UNCONFIRMED,
                f"Commit {commit[:12]} is in {remote.address}, but the clone {self.path} could not be brought to it: "
                f"{said}",
                "Clear the way in the clone, and try again.",
            )

    def _on(self) -> str | None:
        return self.git.attempt("symbolic-ref", "-q", "HEAD").text.removeprefix("refs/heads/") or None

    def _require_on(self, branch: str) -> None:
        if (now := self._on()) != branch:
            raise self._refusal(f"is on {now or 'no branch'}, and not on {branch}", f"Check out {branch} there.")

    def _is_taken(self, path: str, tracked: Iterable[str]) -> bool:
        """By an ignored file too, which git would overwrite."""
        for part in reversed((PurePosixPath(path), *PurePosixPath(path).parents[:-1])):
            place = Path(self.path, part)
            if place.is_symlink() or not place.is_dir():
                return os.path.lexists(place) and str(part) not in tracked
        inside = (each for each in Path(self.path, path).rglob("*") if each.is_symlink() or not each.is_dir())
        return any(str(each.relative_to(self.path)) not in tracked for each in inside)

    def _refusal(self, what: str, fix: str) -> RollbackError:
        return RollbackError(Code.CONFLICT, f"The clone {self.path} {what}.", fix)


def publish(remote: Remote, clone: Clone | None, record: Record, commit: str) -> Push:
    if clone is None or not record.in_clone:
        return remote.push(commit, record.branch)
    if said := clone.advance(remote, record.branch, commit):
        return Push(Fate.OVERTAKEN, said)
    return Push(Fate.LANDED)
