"""What is to be committed, and the tree that it makes of a branch's tip."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.effects.git.program import listed
from airflow_rollback_provider.effects.git.record import CANCELS, LANDS, MERGES, UNDOES
from airflow_rollback_provider.effects.git.trees import Entries, Merged, Trees

_PLAIN, _PROGRAM = "100644", "100755"
_DOT_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.I)
_AUTHOR = re.compile(r"\s*([^<>]*[^<>\s])\s*<([^<>\s]+)>\s*")
_OURS = re.compile(f"({LANDS}|{UNDOES}|{CANCELS}|{MERGES}): ")


def path_in_repository(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if isinstance(text, str) and "\\" not in text and not re.search(r"[\x00-\x1f\x7f]", text):
        # Some file systems ignore invisible characters.
        parts = ["".join(filter(str.isprintable, part)) for part in text.split("/")]
        if not any(part in {"", ".", ".."} or _DOT_GIT.fullmatch(part) for part in parts):
            return text
    raise RollbackError(
        Code.BAD_ARGUMENT,
        f"{path!r} is not a path that may be written in a repository.",
        "Give it from the repository's top, such as models/orders.sql, with no .. and no .git.",
    )


def author_of(text: object) -> tuple[str, str] | None:
    if text is None:
        return None
    if not (isinstance(text, str) and text.isprintable() and (found := _AUTHOR.fullmatch(text))):
        raise RollbackError(
            Code.BAD_ARGUMENT, f"The author {text!r} is not a name and an address.", "Write Dana <dana@example.com>."
        )
    return found[1], found[2]


@dataclass(frozen=True)
class Change:
    """Its parts apply in this order: `merge`, `patch`, `copies`, `files`.

    :param copies: by path in the repository, a file or a folder on this machine. The path "." is the top.
    """

    message: str
    files: Mapping[str, str | bytes | None] = field(default_factory=dict)
    copies: Mapping[str, Path] = field(default_factory=dict)
    patch: bytes | None = None
    merge: str | None = None
    author: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        if not self.message.strip() or "\0" in self.message or _OURS.search(self.message):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                "The commit message is empty, or has a NUL or one of this package's trailers in it.",
                "Write another.",
            )
        for path, content in self.files.items():
            if not isinstance(content, str | bytes | None):
                raise RollbackError(
                    Code.BAD_ARGUMENT,
                    f"The content of {path!r} is of the type {type(content).__name__}.",
                    "Give text or bytes, or None to delete the file.",
                )

    @property
    def digest(self) -> str:
        """Of what it reads from this machine's files."""
        copied = [(path, hashlib.sha256(read(file)).hexdigest()) for path, file in self._copied()]
        return hashlib.sha256(repr([copied, self.patch]).encode()).hexdigest()

    def applied(self, trees: Trees, tip: str, merged: str | None) -> str:
        """The tree that it makes of `tip`. `merged` is the commit that `merge` names."""
        tree = _merge(trees, tip, merged) if merged else tip
        if self.patch is not None:
            tree = _patch(trees, tree, self.patch)
        now, entries = trees.files(tree), dict[str, str | None]()
        for path, file in self._copied():
            mode = _PROGRAM if file.stat().st_mode & 0o100 else _PLAIN
            entries[path_in_repository(path)] = f"{mode} {trees.blob(read(file))}"
        for given, content in self.files.items():
            path = path_in_repository(given)
            mode = _PROGRAM if now.get(path, "").startswith(_PROGRAM) else _PLAIN
            data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
            entries[path] = None if data is None else f"{mode} {trees.blob(data)}"
        _require_files(now, entries)
        tree = trees.overlay(tree, entries) if entries else tree
        _require_unfiltered(trees, tree, [path for path, entry in entries.items() if entry and entry != now.get(path)])
        return tree

    def _copied(self) -> Iterator[tuple[str, Path]]:
        for path, source in self.copies.items():
            if not source.is_dir():
                yield (source.name if path == "." else path), _regular(source)
                continue
            inside = list(_walk(source))
            if not inside:
                raise RollbackError(Code.BAD_FILE, f"The folder {source} has no file.", "Correct copy_from.")
            prefix = "" if path == "." else f"{path.removesuffix('/')}/"
            yield from ((prefix + file.relative_to(source).as_posix(), file) for file in inside)


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise RollbackError(Code.BAD_FILE, f"{file} cannot be read: {error.strerror}.", "Correct the path.") from None


def _walk(folder: Path) -> Iterator[Path]:
    try:
        found = sorted(each for each in folder.iterdir() if each.name != ".git")
    except OSError as error:
        raise RollbackError(Code.BAD_FILE, f"{folder} cannot be read: {error.strerror}.", "Correct that.") from None
    for each in found:
        if each.is_symlink():
            raise RollbackError(
                Code.BAD_FILE, f"{each} is a link, which may lead out of its folder.", "Name its target in copy_from."
            )
        yield from _walk(each) if each.is_dir() else [_regular(each)]


def _regular(file: Path) -> Path:
    if not file.is_file():
        raise RollbackError(Code.BAD_FILE, f"{file} is not a file or a folder.", "Correct copy_from.")
    return file


def _merge(trees: Trees, tip: str, merged: str) -> str:
    """git takes what was merged and reverted as merged still. So our own undo of it is taken back first."""
    ours = tip
    if undo := _undo_of(trees, tip, merged):
        again = _clean(trees.replay(undo, trees.parent(undo) or undo, tip), merged)
        ours = trees.stand_in(again, tip)
    return _clean(trees.merge(ours, merged), merged)


def _undo_of(trees: Trees, tip: str, merged: str) -> str | None:
    """Our undo of an earlier merge of the same line of work, unless that has been landed again."""
    candidates = trees.git("rev-list", "--topo-order", "-F", f"--grep={MERGES}: ", tip, f"^{merged}", "--").text.split()
    line = set(trees.git("rev-list", "--first-parent", merged, "--").text.split()) if candidates else set()
    for commit in candidates:
        message = trees.message(commit)
        if line.intersection(re.findall(rf"^{MERGES}: (\w+)$", message, re.M)):
            return commit if f"\n{UNDOES}: " in message else None
    return None


def _clean(result: Merged, merged: str) -> str:
    if result.conflicts:
        raise RollbackError(
            Code.CONFLICT,
            f"Merging {merged[:12]} meets a conflict in {listed(result.conflicts)}.",
            "Merge the branch into it, resolve the conflict there, and run again.",
        )
    return result.tree


def _patch(trees: Trees, tree: str, patch: bytes) -> str:
    index, apply = trees.index(tree), ("apply", "--cached", "--whitespace=nowarn")
    reply = trees.git.attempt(*apply, feed=patch, **index)
    if not reply.ok and not trees.git.attempt(*apply, "--reverse", "--check", feed=patch, **index).ok:
        raise RollbackError(
            Code.BAD_FILE, f"The patch does not apply: {reply.said}", "Make it again, against the branch's tip."
        )
    made = trees.git("write-tree", feed=b"", **index).text
    for path in trees.differences(tree, made):
        path_in_repository(path)
    return made


def _require_files(now: Mapping[str, str], entries: Entries) -> None:
    folders = {path[: slash.start()] for path in now for slash in re.finditer("/", path)}
    for path, entry in entries.items():
        is_link = entry is not None and not now.get(path, _PLAIN).startswith((_PLAIN, _PROGRAM))
        if is_link or (entry is None and path in folders):
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{listed([path])} is {'a link or a submodule' if is_link else 'a folder'} in the repository.",
                "Name the files themselves.",
            )


def _require_unfiltered(trees: Trees, tree: str, paths: list[str]) -> None:
    """Bytes are committed as given. For these, that would skip encryption, or leave every clone modified."""
    if not paths or not any(name.endswith(".gitattributes") for name in trees.files(tree)):
        return
    asked, feed = ("filter", "working-tree-encoding", "text", "eol"), os.fsencode("\0".join([*paths, ""]))
    fields = trees.git("check-attr", "--cached", "-z", "--stdin", *asked, feed=feed, **trees.index(tree)).fields
    values = iter(fields[2::3])
    for path, filtered, encoding, text, eol in zip(paths, values, values, values, values, strict=True):
        if {filtered, encoding} - {"unspecified", "unset"}:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f".gitattributes gives {listed([path])} a filter, such as LFS, or an encoding. Neither is run here.",
                "Commit it on a branch with git itself, and land that with merge=.",
            )
        is_text = text == "set" or (text == "unspecified" and eol in {"lf", "crlf"})
        if is_text and b"\r\n" in trees.git("cat-file", "blob", trees.files(tree)[path].split()[1]).out:
            raise RollbackError(
                Code.BAD_ARGUMENT,
                f"{listed([path])} has CRLF line ends, and .gitattributes has it stored with LF.",
                "Give it with LF.",
            )
