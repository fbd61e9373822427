"""Reads tables and their rules from Postgres' catalogs."""

from __future__ import annotations

import string
from collections.abc import Callable
from typing import Any

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.rules import ForeignKey, RowCheck, Rules, Trigger, Unique
from airflow_rollback_provider.backends.rows.spelling import STORE
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import quote, split_name
from airflow_rollback_provider.core.tables import Column, Table

FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)

_COLUMNS = """
WITH RECURSIVE typed AS (
    SELECT attnum, atttypid AS kind, atttypmod AS size FROM pg_catalog.pg_attribute
    WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_catalog.pg_type t ON t.oid = kind WHERE typtype = 'd')
SELECT attname::text, format_type(kind, size), t.typnamespace = 'pg_catalog'::regnamespace,
       format_type(atttypid, atttypmod), a.attnum, NOT attnotnull, pg_get_expr(adbin, adrelid),
       attgenerated <> '', attidentity = 'a'
FROM typed JOIN pg_catalog.pg_type t ON t.oid = kind AND typtype <> 'd'
JOIN pg_catalog.pg_attribute a ON attrelid = {oid} AND a.attnum = typed.attnum
LEFT JOIN pg_catalog.pg_attrdef ON adrelid = {oid} AND adnum = a.attnum
ORDER BY a.attnum"""

_UNIQUES = """
SELECT indisprimary, indimmediate, (indkey::int2[])[0:indnkeyatts - 1], pg_get_expr(indpred, indrelid),
       ARRAY(SELECT pg_get_indexdef(indexrelid, k, false) FROM generate_series(1, indnkeyatts) k ORDER BY k),
       ARRAY(SELECT refobjsubid FROM pg_catalog.pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid
             AND refclassid = 'pg_class'::regclass AND refobjid = indrelid AND refobjsubid > 0)
FROM pg_catalog.pg_index WHERE indrelid = {oid} AND indisunique AND indisvalid
ORDER BY indisprimary DESC, indnkeyatts, indexrelid"""

_FOREIGN_KEYS = """
SELECT DISTINCT child, parent, confdeltype <> 'a' OR confupdtype <> 'a',
       ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY k(n, i)
             JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = n ORDER BY i),
       ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY k(n, i)
             JOIN pg_catalog.pg_attribute ON attrelid = confrelid AND attnum = n ORDER BY i),
       (SELECT bool_and(has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
                        AND NOT row_security_active(c.oid)) FROM pg_catalog.pg_class c WHERE c.oid IN (child, parent))
FROM (SELECT *, coalesce(pg_partition_root(conrelid)::oid, conrelid) AS child,
             coalesce(pg_partition_root(confrelid)::oid, confrelid) AS parent
      FROM pg_catalog.pg_constraint WHERE contype = 'f' AND conparentid = 0) k
WHERE {oid} IN (child, parent)"""

USERS_TRIGGER = (
    "NOT tgisinternal AND tgfoid NOT IN (SELECT f.oid FROM pg_catalog.pg_proc f "
    f"WHERE f.pronamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = '{STORE}'))"
)
"""A condition on `pg_trigger` that leaves out those of constraints, and our capture triggers."""

# A trigger often leaves the work to a function that it calls, so those are read with it.
_TRIGGERS = f"""
SELECT DISTINCT p.prosrc || coalesce((SELECT string_agg(' ' || f.prosrc, '') FROM pg_catalog.pg_proc f
                                      WHERE f.oid > 16383 AND f.oid <> p.oid AND strpos(p.prosrc, f.proname) > 0), ''),
       tgargs
FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
WHERE {USERS_TRIGGER} AND tgenabled <> 'D' AND tgrelid IN ({{members}})"""


def members_of(relation: str) -> str:
    """A query for a relation and all its partitions."""
    return f"SELECT CAST({relation} AS oid) UNION SELECT relid FROM pg_partition_tree(CAST({relation} AS oid))"


class Catalog:
    """Remembers what it has read until `forget`."""

    def __init__(self, query: Callable[[str], list[tuple[Any, ...]]]) -> None:
        self._query = query
        self._tables: dict[int, Table] = {}
        self._uniques: dict[int, list[tuple[Any, ...]]] = {}
        self._rules: dict[int, Rules] = {}

    def forget(self) -> None:
        self._tables.clear()
        self._uniques.clear()
        self._rules.clear()

    def by_name(self, name: str) -> Table:
        """As SQL reads the name; failing that, with its capitals as they were typed."""
        parts = split_name(name)
        folded = quote(*(part.text if part.quoted else part.text.translate(FOLD) for part in parts))
        candidates = (folded, quote(*(part.text for part in parts)))
        lookups = ", ".join(f"to_regclass({sql.literal(text, 'postgres')})" for text in candidates)
        ((oid,),) = self._query(f"SELECT CAST(coalesce({lookups}) AS oid)")
        if oid is None:
            raise RollbackError(
                Code.NO_TABLE, f"There is no table {name}.", "Check the name, its schema and the database."
            )
        return self.by_oid(oid)

    def by_oid(self, oid: int) -> Table:
        if oid not in self._tables:
            self._tables[oid] = self._describe(oid)
        return self._tables[oid]

    def rules(self, table: Table) -> Rules:
        assert table.identity is not None
        if table.identity not in self._rules:
            self._rules[table.identity] = self._read_rules(table.identity)
        return self._rules[table.identity]

    def _describe(self, oid: int) -> Table:
        ((schema, name, kind, indexed),) = self._query(
            "SELECT nspname::text, relname::text, relkind::text, relhasindex OR relkind = 'p' "
            "FROM pg_catalog.pg_class c "
            f"JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = {oid}"
        )
        columns = {
            number: Column(title, base, base if built_in else "text", declared, number, *rest)
            for title, base, built_in, declared, number, *rest in self._query(_COLUMNS.format(oid=oid))
        }
        self._uniques[oid] = self._query(_UNIQUES.format(oid=oid)) if indexed else []
        keys = [
            tuple(columns[number].name for number in numbers)
            for _, _, numbers, where, _, _ in self._uniques[oid]
            if where is None
            and all(number in columns and not columns[number].nullable for number in numbers)
            and not any(columns[number].generated for number in numbers)
        ]
        return Table(
            schema,
            name,
            quote(schema, name),
            tuple(columns.values()),
            key=keys[0] if keys else (),
            identity=oid,
            is_view=kind not in {"r", "p"},
            partitioned=kind == "p",
        )

    def _read_rules(self, oid: int) -> Rules:
        names = {column.identity: column.name for column in self.by_oid(oid).columns}
        keys = [
            ForeignKey(self.by_oid(child), tuple(referring), self.by_oid(parent), tuple(referred), acts, readable)
            for child, parent, acts, referring, referred, readable in self._query(_FOREIGN_KEYS.format(oid=oid))
        ]
        uniques = [
            Unique(
                tuple(quote(names[number]) if number else term for number, term in zip(numbers, terms, strict=True)),
                tuple(names[number] for number in dict.fromkeys([*numbers, *used]) if number),
                where,
                checked_by_row=immediate,
            )
            for _, immediate, numbers, where, terms, used in self._uniques[oid]
        ]
        checks = [
            RowCheck(condition, tuple(names[number] for number in numbers))
            for condition, numbers in self._query(
                "SELECT pg_get_expr(conbin, conrelid), conkey FROM pg_catalog.pg_constraint "
                f"WHERE conrelid = {oid} AND contype = 'c'"
            )
            if numbers and all(number in names for number in numbers)
        ]
        triggers = [
            Trigger(source, tuple(bytes(arguments).decode(errors="replace").split("\0")[:-1]))
            for source, arguments in self._query(_TRIGGERS.format(members=members_of(str(oid))))
        ]
        fragile = self._query(
            f"SELECT 1 FROM pg_catalog.pg_constraint WHERE conrelid IN ({members_of(str(oid))}) "
            "AND (NOT convalidated OR contype = 'x')"
        )
        leading = self._query(
            f"SELECT indkey[0] FROM pg_catalog.pg_index WHERE indrelid = {oid} "
            f"UNION SELECT partattrs[0] FROM pg_catalog.pg_partitioned_table WHERE partrelid = {oid}"
        )
        return Rules(
            indexed=frozenset(names[number] for (number,) in leading if number in names),
            fragile=bool(fragile),
            outgoing=tuple(key for key in keys if key.child.identity == oid),
            incoming=tuple(key for key in keys if key.parent.identity == oid),
            uniques=tuple(uniques),
            checks=tuple(checks),
            triggers=tuple(triggers),
        )
