"""Local files as the source of a backfill."""

from __future__ import annotations

import codecs
import csv
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError

MAX_HEADER = 1 << 20


@dataclass(frozen=True)
class CsvLayout:
    encoding: str
    delimiter: str
    names: list[str]


def find_files(patterns: str | Sequence[str]) -> list[Path]:
    """Every pattern must match, and a file that two of them match is loaded once."""
    found: dict[Path, None] = {}
    for pattern in [patterns] if isinstance(patterns, str) else map(str, patterns):
        names = [pattern] if Path(pattern).is_file() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        paths = [path.resolve() for path in map(Path, names) if path.is_file()]
        if not paths:
            raise RollbackError(
                Code.EMPTY_SOURCE,
                f"No local file matches {pattern.partition('?')[0] if '://' in pattern else pattern!r}.",
                "Give paths or globs that the worker can read.",
            )
        found |= dict.fromkeys(paths)
    if not found:
        raise RollbackError(Code.EMPTY_SOURCE, "The backfill names no file.", "Give source= a path or a glob.")
    return list(found)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def csv_layout(path: Path) -> CsvLayout:
    try:
        with path.open("rb") as raw:
            wide = raw.read(2) in {codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE}
        encoding = "utf-16" if wide else "utf-8-sig"
        with path.open(encoding=encoding, newline="") as text:
            header = text.readline(MAX_HEADER)
        delimiter = max(",;\t|", key=header.count)
        names = [name.strip() for name in next(csv.reader([header], delimiter=delimiter), [])]
    except (OSError, UnicodeError, csv.Error) as error:
        raise unreadable(path, error) from None
    if not names or not all(names) or "\0" in header or len({name.lower() for name in names}) < len(names):
        raise RollbackError(
            Code.BAD_FILE, f"The first line of {path} does not name each column once.", "Give it such a header."
        )
    return CsvLayout(encoding, delimiter, names)


def common_layouts(paths: Sequence[Path]) -> list[CsvLayout]:
    """A column that only some files have would be loaded as NULL from the others, so all must agree."""
    layouts = [csv_layout(path) for path in paths]
    for path, layout in zip(paths, layouts, strict=True):
        if sorted(map(str.lower, layout.names)) != sorted(map(str.lower, layouts[0].names)):
            raise RollbackError(
                Code.BAD_FILE, f"{path} has other columns than {paths[0]}.", "Load them in separate steps."
            )
    return layouts


def csv_records(path: Path, layout: CsvLayout) -> Iterator[str]:
    """The file's lines without the blank ones, which in a file of several columns are no rows."""
    quoted = False
    try:
        with path.open(encoding=layout.encoding, newline="") as text:
            for line in text:
                ends_quoted = quoted ^ (line.count('"') % 2 == 1)
                if quoted or line.strip() or len(layout.names) == 1:
                    yield line if ends_quoted else line.rstrip("\r\n") + "\n"
                quoted = ends_quoted
    except (OSError, UnicodeError) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> RollbackError:
    why = error.strerror if isinstance(error, OSError) else "it is not CSV in UTF-8 or UTF-16"
    return RollbackError(Code.BAD_FILE, f"{path} cannot be read: {why}.", "Give a readable CSV file with a header.")
