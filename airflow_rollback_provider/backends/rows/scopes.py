"""Works out which rows to watch: from declared slices, or from the statements."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.session import Beyond, Located, Scope, Session
from airflow_rollback_provider.backends.rows.spelling import STORE
from airflow_rollback_provider.core.changes import Parameters, Slice, column_names
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import match_name
from airflow_rollback_provider.core.tables import Table

MAX_COLUMNS = 750
MAX_HINTS = 200


def bound_condition(dialect: str, piece: Slice, fallback: Parameters) -> str | None:
    """A slice without parameters of its own shares the step's named ones."""
    if piece.where is None:
        return None
    shared = fallback if hasattr(fallback, "keys") else None
    return sql.check_condition(sql.bind(piece.where, piece.parameters or shared, dialect), dialect)


def outside_slice(table: Table, scope: Scope | None) -> RollbackError:
    if scope is None:
        return RollbackError(
            Code.OUTSIDE_SLICE,
            f"The change writes to {table.label}, which is in none of its declared slices. Nothing was changed.",
            f"If a statement, a cascade or a trigger is meant to, add Slice({table.label!r}) to writes.",
        )
    return RollbackError(
        Code.OUTSIDE_SLICE,
        f"The change writes rows of {table.label} outside its slice ({sql.mask(scope.where or '')}). "
        "Nothing was changed.",
        "Narrow the statement, or widen the slice so that it holds each row both before and after the write.",
    )


class Scopes:
    """The scopes of one change, by table. With declared slices they are a fence, and otherwise a hint."""

    def __init__(
        self, session: Session, slices: Sequence[Slice], statements: Sequence[sql.Statement], parameters: Parameters
    ) -> None:
        self._session = session
        self._fenced = bool(slices)
        self._by_label: dict[str, Scope] = {}
        for piece in slices:
            self._declare(piece, parameters)
        named: dict[str, list[tuple[Located, sql.Write, bool]]] = {}
        # After a SET, a name may mean another table. The engine's own count of writes finds that one.
        may_be_elsewhere = any(statement.kind == "setting" for statement in statements)
        places: dict[str, Located | None] = {}
        for statement in statements:
            for write in statement.writes:
                if write.table not in places:
                    missing = may_be_elsewhere and session.counts_writes and not session.find(write.table)
                    places[write.table] = None if missing else session.locate(write.table)
                place = places[write.table]
                if place and not (place.table.is_view and session.counts_writes):
                    named.setdefault(place.table.label, []).append((place, write, statement.kind == "truncate"))
        for writes in named.values():
            self._follow(writes)
        if named:
            for scope in self.all:
                scope.direct = scope.table.label in named
        for table in session.reached_from([scope.table for scope in self.all]):
            self._watch_whole(table)

    @property
    def all(self) -> list[Scope]:
        return list(self._by_label.values())

    def refresh(self) -> None:
        """Read the tables again, now that they are locked against schema changes."""
        for scope in self.all:
            scope.table = self._session.table(scope.table.sql)

    def widen(self, beyond: Beyond) -> None:
        for table in beyond.tables:
            if self._fenced and table.label not in self._by_label:
                raise outside_slice(table, None)
            self._watch_whole(table)
        for place in beyond.emptied:
            self._by_label[place.table.label].emptied += (place.relation,)

    def enforce(self, scope: Scope, outside: int, written: int) -> None:
        if scope.declared and outside:
            raise outside_slice(scope.table, scope)
        if self._fenced and not scope.declared and written:
            raise outside_slice(scope.table, None)

    def _declare(self, piece: Slice, parameters: Parameters) -> None:
        if not isinstance(piece, Slice):
            raise RollbackError(Code.BAD_ARGUMENT, f"{piece!r} is not a slice.", "Give writes=[Slice(table, where)].")
        place = self._session.locate(piece.table)
        table = vet(self._session, place.table)
        where = both(place.where, bound_condition(self._session.dialect, piece, parameters))
        self._session.query(f"SELECT 1 FROM {self._session.spell.scan(table, where)} x LIMIT 0")
        key = tuple(table.column(name).name for name in column_names(piece.key))
        volatile = tuple(table.column(name).name for name in column_names(piece.volatile))
        first = where
        if known := self._by_label.get(table.label):
            first, where = known.replaced, either([known.where, where])
            key, volatile = known.key or key, (*known.volatile, *volatile)
        if set(volatile) & set(key or table.key):
            raise RollbackError(
                Code.BAD_ARGUMENT, f"A key column of {table.label} is declared volatile.", "Give another key."
            )
        self._by_label[table.label] = Scope(table, where, key, volatile, declared=True, replaced=first)

    def _follow(self, writes: list[tuple[Located, sql.Write, bool]]) -> None:
        table = vet(self._session, writes[0][0].table)
        if self._fenced and table.label not in self._by_label:
            raise outside_slice(table, None)
        if not self._fenced:
            hints = [both(place.where, _hint(table, write)) for place, write, _ in writes if not write.adds_only]
            self._by_label[table.label] = Scope(table, either(hints) if 0 < len(hints) <= MAX_HINTS else None)
        scope = self._by_label[table.label]
        scope.adds_only = all(write.adds_only for _, write, _ in writes)
        scope.assigned = _assigned(table, [write for _, write, _ in writes])
        scope.emptied = tuple(dict.fromkeys(place.relation for place, _, empties in writes if empties))

    def _watch_whole(self, table: Table) -> None:
        scope = self._by_label.setdefault(table.label, Scope(vet(self._session, table), direct=False))
        scope.whole = True


def vet(session: Session, table: Table) -> Table:
    if table.is_view:
        raise RollbackError(Code.NO_TABLE, f"{table.label} is not a table.", "Name the table that holds the rows.")
    if table.schema == STORE:
        raise RollbackError(
            Code.NOT_UNDOABLE, f"{table.label} is part of the undo's own records.", "Use `prune` to drop those."
        )
    if not 0 < len(table.stored) <= MAX_COLUMNS:
        raise RollbackError(
            Code.PAST_LIMIT,
            f"{table.label} has {len(table.stored)} stored columns; rows of 1 to {MAX_COLUMNS} can be saved.",
            "Change this table outside a saga.",
        )
    session.require_watchable(table)
    return table


def _hint(table: Table, write: sql.Write) -> str | None:
    names = [column.name for column in table.columns]
    usable = [term.sql for term in write.conditions if all(match_name(name, names) for name in term.columns)]
    return joined(" AND ", usable) if usable else None


def _assigned(table: Table, writes: Sequence[sql.Write]) -> frozenset[str] | None:
    typed = [() if write.adds_only else write.assigns for write in writes]
    names = {name.lower() for each in typed for name in each or ()}
    found = frozenset(column.name for column in table.stored if column.name.lower() in names)
    return None if None in typed or names != {name.lower() for name in found} else found


def both(first: str | None, second: str | None) -> str | None:
    return joined(" AND ", [first, second]) if first and second else first or second


def either(conditions: list[str | None]) -> str | None:
    return None if None in conditions else joined(" OR ", [condition for condition in conditions if condition])


def joined(word: str, conditions: list[str]) -> str:
    distinct = list(dict.fromkeys(conditions))
    return distinct[0] if len(distinct) == 1 else word.join(f"({condition})" for condition in distinct)
