"""A database as `pg_dump` sees it, in a form that can be compared. It shares no code with the back end."""

from __future__ import annotations

import difflib
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from airflow_rollback_provider.service.results import Result

_HEADER = re.compile(r"^--\n-- (?:Data for )?Name: (.*)\n--\n", re.MULTILINE)
_NOISE = re.compile(r"^(\\(un)?restrict .*|--|-- PostgreSQL database dump complete|SET default_table\w+ = (''|heap);)$")
_NAME = re.compile(r'(?:"(?:[^"]|"")*")|[^\s",()]+')
_COPY = re.compile(r'COPY ((?:"(?:[^"]|"")*"|[^\s"])+) (.*) FROM stdin;')
_USERS = "nspname !~ '^(pg_|information_schema$|_rollback$)'"
_RELATIONS = f"pg_class c JOIN pg_namespace n ON n.oid = relnamespace AND {_USERS}"
_ORDER = f"""
    SELECT nspname, relname, array_agg(attname::text ORDER BY attnum)
    FROM {_RELATIONS} JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relkind IN ('r', 'p', 'c') GROUP BY 1, 2
"""
_INVALID = f"SELECT c.oid::regclass::text FROM {_RELATIONS} JOIN pg_index ON indexrelid = c.oid WHERE NOT indisvalid"
_FILLED_VIEWS = f"SELECT c.oid::regclass::text FROM {_RELATIONS} WHERE relkind = 'm' AND relispopulated"
_GENERATED = f"""
    SELECT c.oid::regclass::text, quote_ident(attname) FROM {_RELATIONS} JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind = 'r' AND attgenerated <> '' AND NOT attisdropped
"""
_SEQUENCES = f"SELECT c.oid::regclass::text, seqincrement FROM {_RELATIONS} JOIN pg_sequence ON seqrelid = c.oid"


@dataclass
class Dump:
    """Two are equal when their objects and rows are. Column order and sequence positions are judged apart.

    :param sequences: the next value of each, negated where it counts down.
    """

    objects: dict[str, list[str]] = field(default_factory=dict)
    rows: dict[str, list[str]] = field(default_factory=dict)
    order: dict[tuple[str, str], list[str]] = field(default_factory=dict, compare=False)
    sequences: dict[str, int] = field(default_factory=dict, compare=False)

    def lines(self) -> list[str]:
        parts = sorted([*self.objects.items(), *self.rows.items()])
        return [f"{name}: {line}" for name, lines in parts for line in lines]

    def differences(self, now: Dump) -> list[str]:
        diff = difflib.unified_diff(self.lines(), now.lines(), n=0, lineterm="")
        return [line for line in list(diff)[2:] if not line.startswith("@@")]

    def reordered(self, now: Dump) -> list[str]:
        """The tables that have the same columns in another order."""
        pairs = ((name, columns, now.order.get((schema, name), [])) for (schema, name), columns in self.order.items())
        return [name for name, old, new in pairs if old != new and sorted(old) == sorted(new)]

    def faults(self, now: Dump, notes: Iterable[str] = ()) -> list[str]:
        """Every way in which `now` is not this state restored. A column may move only where a note says so."""
        announced = [note for note in notes if re.search(r"\b(last|position|order)\b", note)]
        moved = [name for name in self.reordered(now) if not any(_names(note, name) for note in announced)]
        rewound = [name for name, value in self.sequences.items() if now.sequences.get(name, value) < value]
        return [
            *self.differences(now),
            *(f"the columns of {name} moved unannounced" for name in moved),
            *(f"the sequence {name} went back" for name in rewound),
        ]


def notes_of(result: Result) -> list[str]:
    return [note for step in result.steps if step.plan and step.plan.schema for note in step.plan.schema.notes]


def dump(pg_dump: Path, url: str) -> Dump:
    done = subprocess.run(
        [pg_dump, "--exclude-schema=_rollback", "--encoding=UTF8", "--lock-wait-timeout=30s", url],
        capture_output=True,
        env={**os.environ, "PGTZ": "UTC"},
    )
    if done.returncode:
        raise RuntimeError(f"pg_dump failed: {done.stderr.decode()}")
    found = Dump()
    _, *parts = _HEADER.split(done.stdout.decode())
    for header, body in zip(parts[::2], parts[1::2], strict=True):
        kind = header.rpartition("; Type: ")[2].partition(";")[0]
        if kind == "TABLE DATA":
            name, rows = _copied(body)
            found.rows[name] = rows
        elif kind != "SEQUENCE SET":
            found.objects.setdefault(header, []).extend(_definition(kind, body))
    with psycopg.connect(url, autocommit=True, options="-c search_path= -c timezone=UTC") as connection:
        _add_what_is_not_dumped(connection, found)
    return found


def _names(note: str, table: str) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", note) for name in (table, table.replace('"', '""')))


def _definition(kind: str, body: str) -> list[str]:
    lines = [line for line in body.split("\n") if line and not _NOISE.match(line)]
    if kind in {"TABLE", "ACL", "DEFAULT ACL"} or (kind == "TYPE" and lines[0].endswith(" AS (")):
        return sorted(line.removesuffix(",") for line in lines)
    return lines


def _copied(body: str) -> tuple[str, list[str]]:
    head, *lines = body.lstrip("\n").split("\n")
    name, columns = _COPY.fullmatch(head).groups()
    cells = (
        zip(_NAME.findall(columns), line.split("\t"), strict=bool(columns)) for line in lines[: lines.index("\\.")]
    )
    return name, sorted(repr(sorted(row)) for row in cells)


def _add_what_is_not_dumped(connection: psycopg.Connection, found: Dump) -> None:
    def query(sql: str) -> list[tuple]:
        return connection.execute(sql).fetchall()

    found.order = {(schema, name): columns for schema, name, columns in query(_ORDER)}
    found.objects["invalid indexes"] = sorted(name for (name,) in query(_INVALID))
    for (name,) in query(_FILLED_VIEWS):
        found.rows[name] = sorted(row for (row,) in query(f"SELECT ROW(r.*)::text FROM {name} r"))
    for name, column in query(_GENERATED):
        found.rows[f"{name}.{column}"] = sorted(map(repr, query(f"SELECT {column}::text FROM ONLY {name}")))
    for name, step in query(_SEQUENCES):
        [(value, called)] = query(f"SELECT last_value, is_called FROM {name}")
        found.sequences[name] = (value + step * called) * (1 if step > 0 else -1)
