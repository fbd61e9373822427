"""Reads the target of Snowflake and BigQuery DML, and which of its rows the statement could touch."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from airflow_rollback_provider.sql.conditions import (
    Condition,
    is_reserved,
    outside_case,
    references,
    split,
    terms,
    unwrap,
)
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.relations import Finder, Relation, Scope, Unsure, alias_at, compared
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.warehouse_names import Name, name_at
from airflow_rollback_provider.sql.warehouse_verbs import nested

Touches = tuple[tuple[Condition, ...], ...]
ANY_ROW: Touches = ((),)

_HEADS = {
    "snowflake": (
        *("INSERT INTO", "INSERT OVERWRITE INTO", "UPDATE", "DELETE FROM", "MERGE INTO", "COPY INTO"),
        *("TRUNCATE", "TRUNCATE TABLE", "TRUNCATE IF EXISTS", "TRUNCATE TABLE IF EXISTS"),
    ),
    "bigquery": (
        *("INSERT", "INSERT INTO", "UPDATE", "DELETE", "DELETE FROM", "MERGE", "MERGE INTO", "TRUNCATE TABLE"),
        *("LOAD DATA INTO", "LOAD DATA OVERWRITE", "LOAD DATA INTO TEMP TABLE", "LOAD DATA OVERWRITE TEMP TABLE"),
    ),
}
ALIASED = ("UPDATE", "DELETE", "MERGE")
_RESERVED_TOO = words(
    """contains current cube define enum exclude exists following grouping groups hash if ignore interval lookup merge
    new no nulls of over partition preceding proto range recursive respect rollup row rows sample set start struct treat
    unbounded unnest within current_datetime"""
)
_DEFAULTS = "it asks for defaults in a way that a copy of the table may not honour"


@dataclass
class Rows:
    touches: Touches = ()
    inserts: tuple[str, ...] | None = None
    matched_by: tuple[str, ...] = ()


def is_multi_insert(source: Source, tokens: Tokens) -> bool:
    head = [key for key in keys(tokens[:3]) if key != "OVERWRITE"]
    return source.dialect == "snowflake" and head[:2] in (["INSERT", "ALL"], ["INSERT", "FIRST"])


def targets(source: Source, tokens: Tokens) -> list[Name | None]:
    """None stands for a table whose name is known only when the statement runs."""
    if is_multi_insert(source, tokens):
        return [_target_at(source, tokens, i + 1) for i, token in enumerate(tokens) if token.key == "INTO"]
    cursor = Cursor(source, tokens)
    if not cursor.take_any(_HEADS[source.dialect]):
        word = {"DELETE": "FROM", "TRUNCATE": "TABLE"}.get(tokens[0].key, "INTO")
        raise source.bad(tokens[0].end, f"expected {word}")
    return [_target_at(source, tokens, cursor.index)]


def _target_at(source: Source, tokens: Tokens, index: int) -> Name | None:
    name = name_at(source, tokens, index)
    if not name and keys(tokens[index : index + 2]) not in (["IDENTIFIER", "("], ["TABLE", "("]):
        raise source.bad(at(tokens, index).start or tokens[-1].end, "expected a table name")
    return name


@dataclass
class Dml:
    """One statement with one target. Making it checks its outline, and `walk` finds what it reads."""

    source: Source
    tokens: Tokens
    name: Name
    variables: Collection[str] = ()
    target: Relation = field(init=False)
    rest: Tokens = field(init=False)

    def __post_init__(self) -> None:
        alias, index = (None, self.name.after)
        if self.verb in ALIASED:
            alias, index = alias_at(self.source, self.tokens, index)
        self.target, self.rest = Relation(self.name, alias), self.tokens[index:]
        self._others: set[str] = set()
        self._check()

    @property
    def verb(self) -> str:
        return self.tokens[0].key

    def _check(self) -> None:
        rest, first = self.rest, at(self.rest, 0).key
        wanted = ""
        if self.verb == "UPDATE" and (first != "SET" or "=" not in keys(rest[: find(rest, "WHERE")])):
            wanted = "SET column = value"
        elif self.verb == "DELETE" and rest and first not in ("USING", "WHERE"):
            wanted = "WHERE"
        elif self.verb == "MERGE" and (first != "USING" or not self._clauses() or find(rest, "ON") == len(rest)):
            wanted = "USING ... ON ... WHEN"
        elif self.verb == "INSERT" and (not rest or rest[-1].key == "VALUES"):
            wanted = "the rows to insert"
        elif self.verb == "TRUNCATE" and rest:
            wanted = "the end of the TRUNCATE statement"
        if wanted:
            raise self.source.bad(at(rest, 0).start or self.tokens[-1].end, f"expected {wanted}")

    def walk(self) -> Finder:
        finder = Finder(self.source)
        if self.verb not in ALIASED:
            finder.walk(self.rest, Scope())
            return finder
        finder.declare(finder.top, self.target.alias, self.target)
        has_using = at(self.rest, 0).key == "USING"
        finder.walk(self.rest[has_using:], finder.top, wants_item=has_using)
        self._others = finder.top.names - {self._own_name}
        return finder

    @property
    def _own_name(self) -> str:
        alias = self.target.alias
        return self.source.name(alias) if alias else compared(self.source, self.name.parts[-1])

    @property
    def _is_joined(self) -> bool:
        froms = (i for i, token in enumerate(self.rest) if token.key == "FROM")
        return at(self.rest, 0).key == "USING" or any(at(self.rest, i - 1).key != "DISTINCT" for i in froms)

    def rows(self) -> Rows:
        """Call it after `walk`."""
        rest = self.rest
        if any(one.key == "DEFAULT" and at(rest, i - 1).key == "=" for i, one in enumerate(rest)):
            raise Unsure(_DEFAULTS)
        if self.verb == "MERGE":
            return self._merge()
        if self.verb in ("INSERT", "COPY"):
            return Rows(ANY_ROW if self.tokens[1].key == "OVERWRITE" else (), self._inserted(rest))
        where = rest[find(rest, "WHERE") + 1 :]
        return Rows((self._conditions(where, self._is_joined),))

    def _inserted(self, tokens: Tokens) -> tuple[str, ...]:
        """From what follows the target of an INSERT, or the INSERT of a MERGE."""
        items = split(tokens[0].inner, ",") if at(tokens, 0).key == "(" and len(tokens) > 1 else []
        is_list = all(_is_dotted(item) and item[0].key not in ("SELECT", "WITH", "FROM") for item in items)
        columns = [self.source.column(item[-1]) for item in items] if is_list else []
        values = tokens[1 if columns else 0 :]
        defaulted = set()
        for row in values[1:] if at(values, 0).key == "VALUES" else ():
            if "DEFAULT" in keys(row.inner):
                defaulted |= {i for i, value in enumerate(split(row.inner, ",")) if keys(value) == ["DEFAULT"]}
        given = tuple(column for index, column in enumerate(columns) if index not in defaulted)
        if (defaulted and not given) or at(values, 0).key == "DEFAULT":
            raise Unsure(_DEFAULTS)
        return given

    def _clauses(self) -> list[Tokens]:
        rest = self.rest
        starts = outside_case(rest, "WHEN")
        return [rest[start:end] for start, end in zip(starts, [*starts[1:], len(rest)], strict=False)]

    def _merge(self) -> Rows:
        clauses = self._clauses()
        head = self.rest[: len(self.rest) - sum(map(len, clauses))]
        on = head[find(head, "ON") + 1 :]
        if not on or find(on, "ON", "JOIN") < len(on):
            raise Unsure("its source is a join outside brackets")
        never_matches = any(keys(term) == ["FALSE"] for term in terms(on))
        touches = [] if never_matches else [self._conditions(on, joined=True)]
        lists = []
        for clause in clauses:
            then = min(outside_case(clause, "THEN"), default=len(clause))
            action = at(clause, then + 1).key
            if "MATCHED" not in keys(clause[1:3]) or action not in ("INSERT", "UPDATE", "DELETE"):
                raise self.source.bad(clause[0].start, "expected WHEN [NOT] MATCHED THEN INSERT, UPDATE or DELETE")
            if keys(clause[3:5]) == ["BY", "SOURCE"]:
                touches.append(self._conditions(clause[6:then], joined=False))
            if action == "INSERT":
                lists.append(self._inserted(clause[then + 2 :]))
        return Rows(
            tuple(touches) if all(touches) else ANY_ROW, self._common(lists), tuple(dict.fromkeys(self._equated(on)))
        )

    def _common(self, lists: list[tuple[str, ...]]) -> tuple[str, ...] | None:
        if not any(lists):
            return () if lists else None
        fold = str.lower if self.source.dialect == "bigquery" else str
        first, *others = filter(None, lists)
        common = tuple(name for name in first if all(fold(name) in map(fold, other) for other in others))
        if not common:
            raise Unsure(_DEFAULTS)
        return common

    def _equated(self, on: Tokens) -> Iterator[str]:
        for term in terms(on):
            sides = [unwrap(side) for side in _sides(term)]
            for one, other in (sides, sides[::-1]) if len(sides) == 2 else ():
                names = [self.source.name(path[0]) for path in _paths(other) if not self._is_ours(path)]
                if not _is_dotted(one) or any(map(self._is_ours, _paths(other))):
                    continue
                if self._is_ours(one) and self._column_index(one) == len(one) - 1:
                    from_source = references(self.source, other) != [] and not set(names) <= set(self.variables)
                else:
                    is_bare = len(one) == 1 and self.source.name(one[0]) not in (*self.variables, *self._others)
                    from_source = is_bare and not is_reserved(one[0]) and not self._others.isdisjoint(names)
                if from_source:
                    yield self.source.column(one[-1])

    def _is_ours(self, path: Tokens) -> bool:
        return bool(self._column_index(path))

    def _column_index(self, path: Tokens) -> int:
        """Where the column is in a dotted name that starts with the target's. Else 0."""
        if len(path) < 3:
            return 0
        if self.source.dialect == "snowflake":
            is_ours = self.source.name(path[-3]) == self._own_name and (len(path) == 3 or not self.target.alias)
            return len(path) - 1 if is_ours else 0
        if self.source.name(path[0]) == self._own_name:
            return 2
        for index in range(2, len(path), 2) if not self.target.alias else ():
            name = name_at(self.source, path[: index - 1], 0)
            if name and self.name.key[-len(name.key) :] == name.key and self.source.name(path[0]) not in self._others:
                return index
        return 0

    def _conditions(self, where: Tokens, joined: bool) -> tuple[Condition, ...]:
        found = []
        for term in terms(where) if where else ():
            paths = references(self.source, term) or []
            places = [(path, self._column_index(path)) for path in paths]
            if places and all(self._is_column(path, index, joined) for path, index in places):
                sql = self.source.bare(term, [(path[0].start, path[index].start) for path, index in places])
                columns = frozenset(self.source.column(path[index]) for path, index in places)
                found.append(Condition(f"({sql})" if len(split(term, "OR")) > 1 else sql, columns))
        return tuple(found)

    def _is_column(self, path: Tokens, index: int, joined: bool) -> bool:
        """Whether a name is surely the target's column, or else no column of the target, when it stands bare."""
        name = self.source.name(path[index])
        if index and (is_reserved(path[index]) or path[index].key in _RESERVED_TOO):
            return False
        if self.source.dialect == "snowflake":
            return bool(index) or len(path) == 1
        if name in (self._own_name, compared(self.source, self.name.parts[-1])):
            return False  # the whole row
        if index:
            return True
        if name in self._others or (joined and len(path) > 1):
            return False
        return not (joined and name in self.variables and self._may_be_in_the_source(name))

    def _may_be_in_the_source(self, name: str) -> bool:
        """A column of the source hides a variable of its name."""
        labels = (
            one for level in nested(self.rest) for i, one in enumerate(level) if at(level, i - 1).key in ("AS", ".")
        )
        return any(token.is_name and self.source.name(token) == name for token in labels)


def _is_dotted(tokens: Tokens) -> bool:
    return len(tokens) % 2 == 1 and all(t.key == "." if i % 2 else t.is_name for i, t in enumerate(tokens))


def _paths(tokens: Tokens) -> Iterator[Tokens]:
    for level in nested(tokens):
        for index, token in enumerate(level):
            if token.is_name and at(level, index - 1).key not in (".", ":", "::"):
                end = index + 1
                while at(level, end).key == "." and at(level, end + 1).is_name:
                    end += 2
                if at(level, end).key != "(":
                    yield level[index:end]


def _sides(term: Tokens) -> list[Tokens]:
    """The two values that a term says are equal, if it is such a term."""
    if keys(term) == ["EQUAL_NULL", "("]:
        return split(term[1].inner, ",")
    if len(split(term, "OR")) > 1 or at(term, 0).key == "NOT":
        return []
    index = find(term, "IS")
    if keys(term[index : index + 4]) == ["IS", "NOT", "DISTINCT", "FROM"]:
        return [term[:index], term[index + 4 :]]
    signs = [i for i, token in enumerate(term) if token.key == "="]
    return [term[: signs[0]], term[signs[0] + 1 :]] if len(signs) == 1 else []
