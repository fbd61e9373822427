"""Whether a statement plainly writes outside a slice. What depends on the data is left to the fence of a real run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sqlglot import exp

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.lint.grammar import tree_of
from airflow_rollback_provider.lint.truth import Row, holds, telling_rows, value_of


def may_be_same(one: str, other: str) -> bool:
    """A name with no schema may be in any."""
    try:
        names = [[part.text.strip("`").lower() for part in reversed(split_name(name))] for name in (one, other)]
    except RollbackError:
        return True
    return all(a == b for a, b in zip(*names, strict=False))


def strays(statement: str, table: str, slices: Sequence[Slice], dialect: str) -> str | None:
    """How it leaves the slices of `table`, as a clause."""
    own = [each for each in slices if may_be_same(each.table, table)]
    if not own:
        return f"it writes {table}, which is in none of them"
    fence, tree = _fence(own, dialect), tree_of(statement, dialect)
    if fence is None or tree is None:
        return None
    if isinstance(tree, exp.TruncateTable):
        return f"it empties {table}"
    target = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    if not isinstance(target, exp.Table) or not may_be_same(exp.table_name(target, dialect="postgres"), table):
        return None
    if isinstance(tree, exp.Insert) and tree.expression:
        columns = [each.name.lower() for each in tree.this.expressions] if isinstance(tree.this, exp.Schema) else None
        if columns or tree.args.get("by_name") or tree.expression.is_star:
            return _new_rows(tree.expression, columns, fence)
    return _old_rows(tree, target, fence) if isinstance(tree, exp.Update | exp.Delete) else None


def loads_outside(select: str, into: Slice, dialect: str) -> str | None:
    """A backfill matches its query's columns by name."""
    fence, tree = _fence([into], dialect), tree_of(select, dialect)
    return None if fence is None or tree is None else _new_rows(tree, None, fence)


def _fence(slices: Sequence[Slice], dialect: str) -> Any:
    """`None` if any row may be inside it."""
    parts = [each.where and tree_of(each.where, dialect) for each in slices]
    if not all(isinstance(part, exp.Condition) for part in parts):
        return None
    fence = _unqualified(exp.or_(*parts), {split_name(each.table)[-1].text for each in slices})
    return None if holds(fence, {}) else fence


def _old_rows(tree: Any, target: Any, fence: Any) -> str | None:
    joins = any(tree.args.get(name) for name in ("from", "from_", "using", "joins")) or target.args.get("joins")
    where = tree.args.get("where")
    if where is None and not joins and not tree.args.get("limit"):
        return "it has no WHERE, and so takes every row"
    if where is not None and (
        how := _picks_outside(_unqualified(where.this, {target.alias_or_name}, only=joins), fence)
    ):
        return f"its WHERE {how}"
    sets = {
        each.this.name.lower(): value_of(each.expression, {}) for each in tree.expressions if isinstance(each, exp.EQ)
    }
    moved = holds(fence, {name: value for name, value in sets.items() if value is not None}) is False
    return "its SET moves rows out" if moved else None


def _new_rows(query: Any, columns: list[str] | None, fence: Any) -> str | None:
    query = query.unnest()
    if any(holds(fence, row) is False for row in _constant_rows(query, columns)):
        return "it adds a row that the condition does not take"
    source = query.args.get("from_") or query.args.get("from")
    if not isinstance(query, exp.Select) or not source or query.args.get("joins") or not query.args.get("where"):
        return None
    names = columns or [each.alias_or_name.lower() for each in query.expressions]
    copied = {name for name, each in zip(names, query.expressions, strict=False) if _is_column(each, name)}
    is_whole = not columns and any(each == exp.Star() for each in query.expressions)
    is_whole &= not any(name in names for name in _columns(fence))
    if not is_whole and not _columns(fence) <= copied:
        return None
    how = _picks_outside(_unqualified(query.args["where"].this, {source.this.alias_or_name}), fence)
    return f"its query {how}" if how else None


def _constant_rows(query: Any, columns: list[str] | None) -> Iterator[Row]:
    if isinstance(query, exp.Union):
        for part in (query.this, query.expression) if columns else (query.this,):
            yield from _constant_rows(part.unnest(), columns)
    elif isinstance(query, exp.Values | exp.Select):
        for row in query.expressions if isinstance(query, exp.Values) else [query]:
            if columns and any(each.is_star for each in row.expressions):
                continue
            names = columns or [each.alias.lower() for each in row.expressions]
            values = {name: value_of(each, {}) for name, each in zip(names, row.expressions, strict=False)}
            yield {name: value for name, value in values.items() if value is not None}


def _picks_outside(where: Any, fence: Any) -> str | None:
    verdicts = [(holds(where, row), holds(fence, row)) for row in telling_rows(fence, where)]
    inside = [is_inside for is_picked, is_inside in verdicts if is_picked is not False]
    if inside and all(each is False for each in inside):
        return "takes only rows that are outside"
    return "takes more rows than the condition does" if (True, False) in verdicts else None


def _unqualified(condition: Any, names: set[str], only: Any = False) -> Any:
    """With `only`, a column that names no table may be another table's."""
    condition = condition.copy()
    for column in condition.find_all(exp.Column):
        if column.table.lower() in {name.lower() for name in names}:
            column.set("table", None)
        elif only and not column.table:
            column.set("table", exp.to_identifier("other"))
    return condition


def _columns(condition: Any) -> set[str]:
    return {column.name.lower() for column in condition.find_all(exp.Column)}


def _is_column(node: Any, name: str) -> bool:
    return isinstance(node.unalias(), exp.Column) and node.unalias().name.lower() == name
