"""Finds the tables that a write may change besides its own: by a cascade, by inheritance, or through a trigger."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from airflow_rollback_provider.backends.postgres.catalog import USERS_TRIGGER, members_of
from airflow_rollback_provider.backends.postgres.recorder import FIRST_USER_OID
from airflow_rollback_provider.backends.rows.spelling import STORE, commas
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.core.tables import Table

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.postgres.session import PostgresSession

_WORD = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_NAME = rf"({_WORD}(?:\s*\.\s*{_WORD})*)"
_WRITE = re.compile(rf"\b(?:insert\s+into|merge\s+into|delete\s+from|update)\b\s*(?:only\b\s*)?{_NAME}", re.I)
_CALL = re.compile(rf"{_NAME}\s*\(")
_NOT_CODE = re.compile(r"""("(?:[^"]|"")+")|--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'""", re.S)
_UNREADABLE = re.compile(r"\b(?:execute|truncate|dblink\w*)\b", re.I)
_HARMLESS = {"moddatetime", "insert_username", "autoinc", "triggered_change_notification"}
_FUNCTIONS = (
    "SELECT p.oid, proname::text, lanname::text, "
    "CASE WHEN prosrc = '' THEN pg_get_functiondef(p.oid) ELSE prosrc END "
    "FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang "
    f"WHERE p.oid >= {FIRST_USER_OID} AND prokind IN ('f', 'p')"
)
_REFERRING = (
    "SELECT coalesce(pg_partition_root(conrelid)::oid, conrelid), "
    "confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'), "
    "ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)) "
    "FROM pg_catalog.pg_constraint WHERE contype = 'f' AND confrelid IN ({})"
)


class Reach:
    """
    :ivar tables: the further tables, by identity.
    :ivar cascades: for those that only foreign keys reach, the referring columns.
    :ivar opaque: the triggers whose writes cannot be read off their code.
    """

    def __init__(self, session: PostgresSession, declared: Sequence[Table]) -> None:
        self._session = session
        self._queue = list(declared)
        self._declared = {table.identity for table in declared}
        self.tables: dict[int, Table] = {}
        self.cascades: dict[str, list[str]] = {}
        self.opaque: list[str] = []
        for table in self._queue:
            members = members_of(str(table.identity))
            for child, acts, columns in session.query(_REFERRING.format(members)):
                if acts:
                    self._add(child, columns)
            heirs = [] if table.partitioned else session.query(_heirs(table))
            for oid in [*(oid for (oid,) in heirs), *self._triggered(table, members)]:
                self._add(oid, None)

    def truncatable(self) -> list[int]:
        """All these tables, and those that TRUNCATE ... CASCADE would empty with them."""
        found = [table.identity or 0 for table in self._queue]
        for oid in found:
            children = {row[0] for row in self._session.query(_REFERRING.format(members_of(str(oid))))}
            found += children.difference(found)
        return found

    def _add(self, oid: int, columns: list[str] | None) -> None:
        table = self._session.catalog.by_oid(oid)
        if oid in self._declared:
            return
        if table.is_view:
            self.opaque.append(f"a write may be passed on to {table.label}, which is a view or a foreign table")
            return
        if oid not in self.tables:
            self.tables[oid], self.cascades[table.label] = table, []
            self._queue.append(table)
        if columns is None:
            self.cascades.pop(table.label, None)
        elif table.label in self.cascades:
            self.cascades[table.label] += columns

    def _triggered(self, table: Table, members: str) -> Iterator[int]:
        query = self._session.query
        fired = f"SELECT tgfoid FROM pg_catalog.pg_trigger WHERE {USERS_TRIGGER} AND tgrelid IN ({members})"
        functions = query(f"{_FUNCTIONS} AND p.oid IN ({fired} AND tgenabled <> 'D')")
        for _, name, language, source in functions:
            code = _NOT_CODE.sub(lambda found: found[1] or " ", source)
            if name not in _HARMLESS and (language not in {"sql", "plpgsql"} or _UNREADABLE.search(code)):
                self.opaque.append(
                    f"a trigger on {table.label} runs {name}, whose statements cannot be read beforehand"
                )
                continue
            for written in _WRITE.findall(code):
                yield from self._named(written)
            if called := [_parts(call)[-1] for call in _CALL.findall(code)]:
                names = commas(map(self._session.spell.literal, called))
                # A compiled function that a trigger merely calls is an operator's or a type's, far more often than not.
                more = query(f"{_FUNCTIONS} AND provolatile = 'v' AND lanname <> 'c' AND proname IN ({names})")
                functions += [function for function in more if function not in functions]

    def _named(self, name: str) -> list[int]:
        """A bare name is read by the tool's search path, so it may mean a table in any schema."""
        *schema, table = map(self._session.spell.literal, _parts(name))
        home = f"nspname = {schema[-1]}" if schema else f"nspname <> '{STORE}'"
        rows = self._session.query(
            "SELECT coalesce(pg_partition_root(c.oid)::oid, c.oid) FROM pg_catalog.pg_class c "
            f"JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relname = {table} AND {home} "
            f"AND relkind IN ('r', 'p', 'v', 'f') AND relpersistence <> 't' AND c.oid >= {FIRST_USER_OID}"
        )
        return [oid for (oid,) in rows]


def _heirs(table: Table) -> str:
    return f"SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = {table.identity}"


def _parts(name: str) -> list[str]:
    words = re.findall(_WORD, name)
    return [split_name(word)[0].text if word.startswith('"') else word.lower() for word in words]
