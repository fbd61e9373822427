"""A repository as it is reached from a private, temporary one: fetch, and push without force."""

from __future__ import annotations

import os
import random
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.git.access import Credentials
from airflow_rollback_provider.effects.git.program import Git, Reply
from airflow_rollback_provider.effects.git.trees import Trees

PUSHES = 6
"""How often a push is made anew on a tip that others keep moving."""

# What the worker's configuration may not decide for a merge, a patch or a push.
_SETTINGS = (
    ("core.hooksPath", os.devnull),
    ("core.attributesFile", os.devnull),
    ("core.ignoreCase", "false"),
    ("core.fsmonitor", "false"),
    ("merge.default", "text"),
    ("merge.renames", "true"),
    ("merge.renormalize", "false"),
    ("merge.directoryRenames", "false"),
    ("apply.ignoreWhitespace", "no"),
    ("i18n.commitEncoding", "UTF-8"),
    ("i18n.logOutputEncoding", "UTF-8"),
    ("user.useConfigOnly", "true"),
    ("push.recurseSubmodules", "no"),
    ("fetch.recurseSubmodules", "no"),
)
_DENIED = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission (to \S+ )?denied|returned error: 40[13]"
    r"|Host key verification failed|access denied",
    re.I,
)
_ABSENT = re.compile(r"does not appear to be a git repository|repository( '.*')? not found|dubious ownership", re.I)
_CUT_OFF = re.compile(r"hung up|unexpected disconnect|RPC failed")
_BUSY = re.compile(r"fetch first|non-fast-forward|cannot lock ref|failed to lock|incorrect old value")
_BAD_NAME = re.compile(r"^[-+/.]|[\s~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|^(@|HEAD)$")
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Fate(Enum):
    LANDED = "landed"
    OVERTAKEN = "another push came first"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Push(NamedTuple):
    fate: Fate
    said: str = ""

    def is_last(self, attempt: int, *, moved: bool) -> bool:
        """Of one that has not landed. Another is made only if it lost a race, or the branch has `moved` since."""
        return attempt == PUSHES or not (moved or self.fate is Fate.OVERTAKEN)


def pause(attempt: int) -> None:
    """So that two that race do not do so in step."""
    time.sleep(random.uniform(0, 0.1 * (2**attempt - 1)))


def ref_name(role: str, name: object) -> str:
    if not (isinstance(name, str) and name and name.isprintable()) or _BAD_NAME.search(name):
        raise RollbackError(
            Code.BAD_ARGUMENT, f"The {role} {name!r} is not a name that git allows.", "Give one such as main."
        )
    return name


class Remote:
    """Its private repository is removed by `close`, or when nothing refers to it any more."""

    def __init__(
        self, address: str, credentials: Credentials, timeout: float, settings: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.address = address
        self.credentials = credentials
        folder = tempfile.mkdtemp(prefix="rollback-git-")
        self.close = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.git = Git(folder, timeout, [*settings, *_SETTINGS], {"GIT_DIR": folder, "GIT_ATTR_NOSYSTEM": "1"})
        self.trees = Trees(self.git)
        self._default: str | None = None
        self._opened = False

    def default_branch(self) -> str:
        self._open()
        if self._default is None:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{self.address} is empty, or has no default branch.",
                "Give branch=, and see that it has a commit.",
            )
        return self._default

    def tip(self, branch: str) -> str:
        """Fetched anew."""
        if (found := self.fetch(f"refs/heads/{branch}")) is None:
            raise RollbackError(
                Code.WRONG_TARGET,
                f"{self.address} has no branch {branch}.",
                "Create the branch, or restore it if it was deleted.",
            )
        return found

    def fetch(self, name: str) -> str | None:
        """The commit that a branch, a tag or a full id names there."""
        self._open()
        # The plus lets our private copy follow a branch that someone has rewritten.
        reply = self._fetch([f"+{name}:refs/fetched"])
        if reply.ok:
            return self.git("rev-parse", "--verify", "refs/fetched^{commit}").text
        if "couldn't find remote ref" in reply.said or (_ID.fullmatch(name) and "not our ref" in reply.said):
            return None
        raise self._failure(reply)

    def seek(self, ids: Sequence[str]) -> None:
        """A server may still have objects that no branch leads to."""
        if ids:
            self._fetch(ids)

    def push(self, commit: str, branch: str) -> Push:
        refspec = f"{commit}:refs/heads/{branch}"
        reply = self._talk("push", "--porcelain", "--no-follow-tags", "--", self.address, refspec)
        if reply.ok:
            return Push(Fate.LANDED)
        verdict = re.search(r"^!\t.*\t(\[(remote )?rejected\].*)", reply.text, re.M)
        if verdict is None:
            never_sent = _DENIED.search(reply.said) and not _CUT_OFF.search(reply.said)
            return Push(Fate.REFUSED if never_sent else Fate.UNKNOWN, reply.said)
        said = f"{self.git.clean(verdict[1])} {reply.said}"
        return Push(Fate.OVERTAKEN if _BUSY.search(said) else Fate.REFUSED, said)

    def not_pushed(self, push: Push, branch: str) -> RollbackError:
        where = f"{branch} of {self.address}"
        if push.fate is Fate.REFUSED:
            return RollbackError(
                Code.NO_PRIVILEGE,
                f"The push to {where} was rejected: {push.said}",
                "If the branch is protected, let this identity push to it. A push is never forced.",
            )
        if push.fate is Fate.UNKNOWN:
            message = f"The push to {where} broke off, and its commit is not there yet: {push.said}"
            return RollbackError(Code.OUTCOME_UNKNOWN, message, "Try again, or undo: either looks for the commit.")
        return RollbackError(Code.LOCKED, f"{where} was busy at each of {PUSHES} pushes: {push.said}", "Try again.")

    def _open(self) -> None:
        if self._opened:
            return
        self.git.require_recent()
        reply = self._talk("ls-remote", "--symref", "--", self.address, "HEAD", "refs/heads/*")
        if not reply.ok:
            raise self._failure(reply)
        if default := re.search(r"^ref: refs/heads/(.+)\tHEAD$", reply.text, re.M):
            self._default = default[1]
        hashes = "sha256" if re.search(r"^[0-9a-f]{64}\t", reply.text, re.M) else "sha1"
        self.git("init", "-q", "--bare", "--template=", f"--object-format={hashes}")
        self._opened = True

    def _fetch(self, names: Sequence[str]) -> Reply:
        feed = os.fsencode("".join(f"{name}\n" for name in names))
        return self._talk("fetch", "-q", "--no-tags", "--update-shallow", "--stdin", "--", self.address, feed=feed)

    def _talk(self, *arguments: str, feed: bytes = b"") -> Reply:
        with self.credentials.lend(self.git, self.address) as git:
            return git.attempt(*arguments, feed=feed)

    def _failure(self, reply: Reply) -> RollbackError:
        message = f"{self.address} could not be read: {reply.said}"
        if _DENIED.search(reply.said):
            fix = "Check the connection's token or key, or the git set-up of this machine, and its known hosts."
            return RollbackError(Code.NO_PRIVILEGE, message, fix)
        if _ABSENT.search(reply.said):
            return RollbackError(Code.NO_CONNECTION, message, "Check that it is there, and that this user may read it.")
        return RollbackError(Code.UNREACHABLE, message, "Check the URL and the network, and try again.")
