"""Has sqlglot parse a statement too. A table that only one of the two readers sees makes the statement unsure."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_rollback_provider.sql.functions import is_built_in
from airflow_rollback_provider.sql.quiet import quietly
from airflow_rollback_provider.sql.relations import Finder, Unsure
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.warehouse_names import Name
from airflow_rollback_provider.sql.warehouse_verbs import DML, is_query, nested

_MARK = "rollback_relation_"
_LONG = 20_000  # of an INSERT ... VALUES, which has nothing for sqlglot to find and would take it seconds
_BIGQUERY_FAMILIES = words("safe net hll_count kll_quantiles keys aead ml ai obj")
_BY_NAME = re.compile(r"THEN\s+(?:UPDATE|INSERT)\s+ALL\s+BY\s+NAME", re.IGNORECASE)  # which sqlglot does not know


def _parse(text: str, dialect: str) -> Any:
    import sqlglot

    try:
        with quietly():
            (tree,) = sqlglot.parse(text, read=dialect)
    except Exception:
        tree = None
    if tree is None or tree.find(sqlglot.exp.Command):
        raise Unsure("it uses syntax that cannot be read beforehand")
    return tree


def confirm(source: Source, tokens: Tokens, finder: Finder, target: Name | None) -> bool:
    """Raise Unsure unless sqlglot finds the same tables. True if it may call a function of the user's."""
    names = [*([target] if target else []), *(relation.name for relation in finder.relations)]
    is_plain = not any(token.key in ("SELECT", "FROM") for level in nested(tokens) for token in level)
    if tokens[0].key == "TRUNCATE" or (tokens[0].key == "INSERT" and is_plain and len(source.span(tokens)) > _LONG):
        return _calls_by_path(source, tokens, names)

    from sqlglot import exp

    pieces = [tokens] if tokens[0].key in DML else list(_queries(source, tokens))
    trees = [_parse(_marked(source, piece, names), source.dialect) for piece in pieces]
    tables = [table for tree in trees for table in tree.find_all(exp.Table)]
    # The pipe syntax is parsed into CTEs named __tmp1 and so on.
    seen = Counter(
        t.name.lower() for t in tables if isinstance(t.this, exp.Identifier | exp.Dot) and t.name[:5] != "__tmp"
    )
    marks = Counter(f"{_MARK}{number}" for number in range(len(names)))
    others = Counter(name.parts[-1].text.lower() for name in finder.others)
    if marks - seen or seen - marks - others or (target and _target(trees[0]) != f"{_MARK}0"):
        raise Unsure("the tables that it names cannot be told for certain")
    unknown = {call.name.upper() for tree in trees for call in tree.find_all(exp.Anonymous)}
    return (source.dialect == "snowflake" and not all(map(is_built_in, unknown))) or _calls_by_path(
        source, tokens, names
    )


def _target(tree: Any) -> str:
    from sqlglot import exp

    if not isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge):
        return ""
    written = tree.this or next(iter(tree.args.get("tables") or ()), None)
    table = written.this if isinstance(written, exp.Schema) else written
    return str(table.name) if isinstance(table, exp.Table) else ""


def _marked(source: Source, tokens: Tokens, names: Sequence[Name]) -> str:
    """The text with a plain word for each name, which leaves the two readers no spelling to differ over."""
    position, end, pieces = tokens[0].start, tokens[-1].end, []
    for number, name in sorted(enumerate(names), key=lambda pair: pair[1].start):
        if position <= name.start < end:
            pieces += [source.text[position : name.start], f" {_MARK}{number} "]
            position = name.end
    marked = "".join([*pieces, source.text[position:end]])
    return _BY_NAME.sub("THEN DELETE", marked) if tokens[0].key == "MERGE" else marked


def _queries(source: Source, tokens: Tokens) -> Iterator[Tokens]:
    """The outermost queries among these tokens."""
    tails = [
        tokens,
        *(tokens[i + 1 :] for i, token in enumerate(tokens) if token.key == "AS" and tokens[0].key == "CREATE"),
    ]
    if query := next((tail for tail in tails if is_query(source, tail)), None):
        yield query
        return
    if find(tokens, "SELECT") < len(tokens):
        raise Unsure("it uses syntax that cannot be read beforehand")
    for token in tokens:
        if token.inner:
            yield from _queries(source, token.inner)


def _calls_by_path(source: Source, tokens: Tokens, names: Sequence[Name]) -> bool:
    ends = {name.end for name in names}
    for level in nested(tokens):
        for index, token in enumerate(level):
            if token.is_name and at(level, index + 1).key == "(" and token.end not in ends:
                is_dotted = at(level, index - 1).key == "." or (token.kind == "quoted" and "." in token.text)
                is_family = source.dialect == "bigquery" and at(level, index - 2).key in _BIGQUERY_FAMILIES
                if is_dotted and not is_family and keys(level[index + 1].inner) != ["+"]:
                    return True
    return False
