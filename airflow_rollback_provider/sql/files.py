"""Text files as people save them."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql.limits import MAX_FILE_BYTES
from airflow_rollback_provider.sql.masking import mask


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, without its byte order mark and with every line end as LF."""
    file, name = Path(path), mask(repr(os.fspath(path))[:300])
    try:
        size = file.stat().st_size
        if size <= MAX_FILE_BYTES:
            with file.open("rb") as stream:
                data = stream.read(MAX_FILE_BYTES + 1)  # a pipe has no size until it is read
            size = len(data)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "Not a path"
        raise RollbackError(
            Code.BAD_FILE, f"Cannot read {name}: {reason}.", "Give the path of a text file that this user can read."
        ) from None
    if size > MAX_FILE_BYTES:
        raise RollbackError(
            Code.PAST_LIMIT,
            f"{name} is larger than the limit of {MAX_FILE_BYTES:,} bytes.",
            "Split it, or load bulk rows from a data file.",
        )
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise RollbackError(
            Code.BAD_FILE, f"{name} is not {encoding.upper()} text at line {line}.", "Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise RollbackError(Code.BAD_FILE, f"{name} is not text: it holds a NUL byte.", "Save it as UTF-8.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    """By the byte order mark, or else by where the zero bytes of a first ASCII character fall."""
    if data.startswith(codecs.BOM_UTF32_LE) or data[1:4] == b"\0\0\0":
        return "utf-32-le"
    if data.startswith(b"\0\0"):
        return "utf-32-be"
    if data.startswith(codecs.BOM_UTF16_LE) or data[1:2] == b"\0":
        return "utf-16-le"
    if data.startswith((codecs.BOM_UTF16_BE, b"\0")):
        return "utf-16-be"
    return "utf-8"
