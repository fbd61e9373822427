"""What the data was at one moment, and how two such moments differ.

The engine reduces rows to digests with plain SQL, which shares nothing with the code that undoes them. No row's
value is read, so none can reach a test's report.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Table:
    """`columns` has each one's definition. Each of `rows` has the digests of its cells, in the order of `columns`."""

    columns: dict[str, str]
    rows: Sequence[tuple[str | None, ...]]

    def bag(self, columns: Sequence[str]) -> Counter[tuple[str | None, ...]]:
        places = [list(self.columns).index(column) for column in columns]
        return Counter(tuple(row[place] for place in places) for row in self.rows)


@dataclass
class Picture:
    """Both are keyed by a name for people. `others` are views, indexes, constraints, files and watched values."""

    tables: dict[str, Table] = field(default_factory=dict)
    others: dict[str, object] = field(default_factory=dict)


def files_in(path: Path) -> dict[str, object]:
    """A file, or all that is under a folder."""
    found: dict[str, object] = {}
    for each in [path, *sorted(path.rglob("*"))] if path.is_dir() else [path]:
        if each.is_symlink():
            found[f"link {each}"] = each.readlink()
        if each.is_dir():
            found[f"folder {each}"] = None
        elif each.is_file():
            with each.open("rb") as stream:
                found[f"file {each}"] = hashlib.file_digest(stream, "sha256").hexdigest()
    return found


def differences(before: Picture, after: Picture) -> list[str]:
    """The order of rows and of columns does not count."""
    found = [*_presence(before.tables, after.tables)]
    for name in sorted(before.tables.keys() & after.tables.keys()):
        found += [f"{name}: {text}" for text in _table(before.tables[name], after.tables[name])]
    found += _presence(before.others, after.others)
    both = sorted(before.others.keys() & after.others.keys())
    return found + [f"{name} has changed" for name in both if before.others[name] != after.others[name]]


def _presence(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    yield from (f"{name} is missing" for name in sorted(before.keys() - after.keys()))
    yield from (f"{name} is left behind" for name in sorted(after.keys() - before.keys()))


def _table(before: Table, after: Table) -> Iterator[str]:
    yield from (f"column {text}" for text in _presence(before.columns, after.columns))
    shared = [column for column in before.columns if column in after.columns]
    for column in shared:
        if before.columns[column] != after.columns[column]:
            yield f"column {column} was {before.columns[column]}, and is {after.columns[column]}"
    old, new = before.bag(shared), after.bag(shared)
    missing, extra = (old - new).total(), (new - old).total()
    if missing and missing == extra:
        columns = [column for column in shared if before.bag([column]) != after.bag([column])]
        yield f"{_rows(missing, 'differs', 'differ')}{' in ' * bool(columns)}{', '.join(columns)}"
    elif missing or extra:
        counts = [(missing, "missing"), (extra, "left behind")]
        yield " and ".join(f"{_rows(count, 'is', 'are')} {word}" for count, word in counts if count)


def _rows(count: int, singular: str, plural: str) -> str:
    return f"1 row {singular}" if count == 1 else f"{count:,} rows {plural}"
