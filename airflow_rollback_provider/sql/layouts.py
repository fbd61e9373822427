"""Finds the migrations of a file or a folder, in the order in which their own tool would run them."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.files import read_text
from airflow_rollback_provider.sql.masking import mask

_FLYWAY = re.compile(r"([VU])([0-9]+(?:[._][0-9]+)*)(?:__.*)?\.sql", re.I)
_REPEATABLE = re.compile(r"R__.*\.sql", re.I)
_CALLBACK = re.compile(
    r"(?:before|after)(?:Each)?(?:Migrate|Undo|Clean|Info|Validate|Baseline|Repair|Repeatables|Versioned|Connect)"
    r"\w*\.sql",
    re.I,
)
_DIRECTIONS = ("up", "down")
_UP_DOWN = re.compile(r"(?:(.*)[./])?(up|down)\.sql", re.I)
_NUMBER = re.compile(r"[0-9]+(?:[._-][0-9]++(?![a-z]))*", re.I)
_MOMENT = re.compile(r"[1-9][0-9]{7}|[12][0-9]{3}(?:[._-][0-9]{2}){2}")
_IN_SEQUENCE = re.compile(r"[0-9]|V[0-9][0-9._]*__|R__|.*\.up\.", re.I)
_NOT_A_STEP = re.compile(r".*(?:\.down\.[^.]*|_test\.go|\.(?:md|txt|conf|bak|orig|swp|pyc)|~)", re.I)
_SECTION = re.compile(r"^[ \t]*--[ \t]*(?:migrate:|\+goose[ \t]+)(up|down)\b.*$", re.I | re.M)


@dataclass(frozen=True)
class MigrationFile:
    name: str
    sql: str = field(repr=False)
    undo_sql: str | None = field(default=None, repr=False)


class _Entry(NamedTuple):
    """`pair` is what an undo file shares with its migration."""

    name: str
    layout: str
    pair: str
    version: tuple[int, ...]
    undoes: bool = False
    last: bool = False


def read_migrations(path: str | os.PathLike[str]) -> list[MigrationFile]:
    """One file, with the undo file beside it if it has one, or all the migrations of a folder."""
    root = Path(path)
    if not _is_folder(root):
        return [_read_one(root)]
    entries = [_entry(name) for name in _files(root) if name.lower().endswith(".sql") and not _CALLBACK.fullmatch(name)]
    if not entries:
        raise _bad(root, "holds no .sql file", "Give a migration file, or the folder that holds them.")
    layouts = {entry.layout: entry.name for entry in reversed(entries)}
    if len(layouts) > 1:
        found = " and ".join(f"{name} is {layout}" for layout, name in sorted(layouts.items()))
        raise _bad(root, f"mixes layouts: {found}", "Name them all in one way, or move the others out.")
    forward = _distinct(root, [entry for entry in entries if not entry.undoes])
    foreign = [_entry(name.rpartition(".")[0] + ".sql") for name in left_out(root) if not _CALLBACK.fullmatch(name)]
    undos = _pair(root, [*forward, *foreign], [entry for entry in entries if entry.undoes])
    if orphans := [entry.name for entry in entries if entry.undoes and entry.name not in undos.values()]:
        raise _bad(root, f"has no migration for {orphans[0]} to undo", "Add it, or remove that file.")
    forward.sort(key=lambda entry: (entry.last, not entry.version, entry.version, _natural(entry.name)))
    return [_read(root, entry.name, undos.get(entry.pair)) for entry in forward]


def left_out(path: str | os.PathLike[str]) -> list[str]:
    """The files of a folder that its own tool would run, and that `read_migrations` does not give."""
    names = _files(Path(path)) if _is_folder(Path(path)) else []
    return [name for name in names if _CALLBACK.fullmatch(name) or _is_foreign_step(name)]


def _is_foreign_step(name: str) -> bool:
    if "/" in name:
        return name.lower().partition("/")[2].startswith("up.") and not name.lower().endswith(".sql")
    return not name.lower().endswith(".sql") and bool(_IN_SEQUENCE.match(name)) and not _NOT_A_STEP.fullmatch(name)


def _pair(root: Path, forward: list[_Entry], undos: list[_Entry]) -> dict[str, str]:
    """The undo file of each migration: the one of the same name, or else of a version that is its alone."""
    named = {entry.pair for entry in forward}
    paired: dict[str, str] = {}
    for undo in undos:
        alike = [undo] if undo.pair in named else [e for e in forward if undo.version and e.version == undo.version]
        if len(alike) == 1 and (other := paired.setdefault(alike[0].pair, undo.name)) != undo.name:
            raise _bad(root, f"has two undos of one version: {other} and {undo.name}", "Remove one of them.")
    return paired


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:  # reading it as a file will give the reason
        return False


def _files(root: Path) -> list[str]:
    """The folder's own files, and the up and down files one level below."""
    names = []
    try:
        for child in root.iterdir():
            if child.name.startswith("."):
                continue
            if _is_folder(child):
                names += [f"{child.name}/{file.name}" for file in child.iterdir() if file.stem.lower() in _DIRECTIONS]
            else:
                names.append(child.name)
    except OSError as error:
        raise _bad(root, f"cannot be listed: {error.strerror}", "Give a folder that this user can read.") from None
    return sorted(names, key=_natural)


def _entry(name: str) -> _Entry:
    if found := _UP_DOWN.fullmatch(name):
        stem = (found[1] or "").lower()
        return _Entry(name, "up/down", stem, _version(stem), undoes=found[2].lower() == "down")
    if found := _FLYWAY.fullmatch(name):
        version = _version(found[2])
        while len(version) > 1 and not version[-1]:  # to Flyway, 1.0 is 1
            version = version[:-1]
        return _Entry(name, "Flyway", str(version), version, undoes=found[1] in "uU")
    if _REPEATABLE.fullmatch(name):
        return _Entry(name, "Flyway", name.lower(), (), last=True)
    return _Entry(name, "plain", name.lower(), _version(name))


def _version(name: str) -> tuple[int, ...]:
    found = _NUMBER.match(name)
    return tuple(map(int, re.findall("[0-9]+", found[0]))) if found else ()


def _natural(name: str) -> list[tuple[int, str]]:
    return [(int(digits or -1), text) for digits, text in re.findall("([0-9]*)([^0-9]*)", name.lower())]


def _distinct(root: Path, entries: list[_Entry]) -> list[_Entry]:
    """Two may share a date or a timestamp, which is no place in a sequence. Their names then order them."""
    seen: dict[object, _Entry] = {}
    for entry in entries:
        key = entry.version if entry.version and not _MOMENT.match(entry.name) else entry.pair
        if (other := seen.setdefault(key, entry)) is not entry:
            raise _bad(root, f"has one version twice: {other.name} and {entry.name}", "Renumber one of them.")
    return entries


def _read_one(file: Path) -> MigrationFile:
    alone, entry = _read(file.parent, file.name, None), _entry(file.name)
    if entry.undoes or entry.layout == "plain":
        return alone
    beside = [_entry(name) for name in _files(file.parent) if "/" not in name]
    alike = [other for other in beside if (other.layout, other.version) == (entry.layout, entry.version)]
    undos = _pair(file.parent, [e for e in alike if not e.undoes], [e for e in alike if e.undoes])
    return _read(file.parent, file.name, undos[entry.pair]) if entry.pair in undos else alone


def _read(root: Path, name: str, undo_name: str | None) -> MigrationFile:
    sql = read_text(root / name)
    undo_sql = read_text(root / undo_name) if undo_name else None
    marks = list(_SECTION.finditer(sql))
    if not marks:
        return MigrationFile(name, sql, undo_sql)
    directions = [mark[1].lower() for mark in marks] + ["down"] * bool(undo_name)
    if directions.count("up") != 1 or directions.count("down") > 1:
        raise _bad(root / name, "needs one up section and at most one undo", "Correct its up and down comments.")
    sections = {}
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(sql)], strict=True):
        # Blank lines stand in for the rest of the file, so that errors give the file's own line numbers.
        head = sql[: mark.start()]
        sections[mark[1].lower()] = (head if mark is marks[0] else "\n" * head.count("\n")) + sql[mark.start() : end]
    return MigrationFile(name, sections["up"], sections.get("down", undo_sql))


def _bad(path: Path, what: str, fix: str) -> RollbackError:
    return RollbackError(Code.BAD_FILE, f"{mask(repr(os.fspath(path))[:300])} {what}.", fix)
