"""Points a statement at other tables by splicing its own text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import NamePart, quote, split_name
from airflow_rollback_provider.sql.relations import Finder, Relation, Scope, Unsure
from airflow_rollback_provider.sql.second_opinion import confirm
from airflow_rollback_provider.sql.staged_dml import ALIASED, Dml, is_multi_insert, targets
from airflow_rollback_provider.sql.tokens import Source, Splice, Tokens, at, find, keys
from airflow_rollback_provider.sql.warehouse_names import Name, name_at
from airflow_rollback_provider.sql.warehouse_verbs import DML, SHOWING, after_with, is_block


@dataclass
class Reading:
    """Where one statement names its tables."""

    dml: Dml | None
    relations: list[Relation]
    qualifiers: list[tuple[int, int, Relation]]
    calls_functions: bool = False


def read(source: Source, tokens: Tokens, variables: frozenset[str] = frozenset()) -> Reading:
    """Raises Unsure."""
    verb = tokens[0].key
    _check_plain(source, tokens)
    if verb in SHOWING or verb in ("USE", "ALTER", "DROP"):
        return Reading(None, [], [])
    dml = None
    if verb in DML or verb == "COPY":
        (name,) = targets(source, tokens)
        if not name:
            raise Unsure("the name of the table that it writes is known only when it runs")
        dml = Dml(source, tokens, name, variables)
        finder = dml.walk() if verb != "COPY" else _walk_copy(dml)
    else:
        finder = Finder(source)
        finder.walk(tokens, Scope())
    written = [dml.name] if dml else []
    qualifiers = list(finder.long_qualifiers(tokens, *written))
    calls = verb != "COPY" and confirm(source, tokens, finder, dml.name if dml else None)
    return Reading(dml, finder.relations, qualifiers, calls)


def _check_plain(source: Source, tokens: Tokens) -> None:
    verb = tokens[0].key
    if "->>" in keys(tokens):
        raise Unsure("it is a chain of statements")
    if is_block(source, tokens):
        raise Unsure("it is a scripting block")
    if verb == "CALL" or (verb == "WITH" and keys(tokens[2:4]) == ["AS", "PROCEDURE"]):
        raise Unsure("it calls a procedure")
    if verb == "EXECUTE":
        raise Unsure("it runs SQL that is put together when it runs")
    if verb == "LOAD":
        raise Unsure("it loads files with LOAD DATA")
    if verb in ("RAISE", "RETURN"):
        raise Unsure("it ends the script")
    if is_multi_insert(source, tokens):
        raise Unsure("it inserts into several tables at once")
    if verb == "WITH" and at(tokens, after_with(tokens)).key in DML:
        raise Unsure("its WITH clause comes before the write")
    if verb == "CREATE" and find(tokens, "CLONE", "COPY", start=4) < find(tokens, "AS", "GRANTS", "TAGS") - 1:
        raise Unsure("it clones a table")


def _walk_copy(dml: Dml) -> Finder:
    start = find(dml.rest, "FROM") + 1
    origin = at(dml.rest, start)
    places = [origin, *origin.inner]
    if start > len(dml.rest) or any(
        "%" in one.text.partition("/")[0] for one in places if one.text.lstrip("'")[:1] == "@"
    ):
        raise Unsure("it loads from a table's own stage, which no other table can load from")
    finder = Finder(dml.source)
    finder.walk(origin.inner, Scope())
    if finder.relations:
        raise Unsure("it copies from something other than files")
    return finder


def redirect(text: str, dialect: str, target: str | None, reads: Mapping[str, str]) -> str:
    """One statement, with `target` as the table that it writes and the mapped SQL for each of these names."""
    source = Source(text, dialect)
    if target is None and not reads:
        return text
    mapped = {_key(name, dialect): sql for name, sql in reads.items()}
    try:
        tokens = _only(source)
        before = read(source, tokens)
        if target is not None and not before.dml:
            raise Unsure("it writes no table")
        moved = [one for one in before.relations if one.name.key in mapped and not one.in_the_past]
        edits = [_replace(source, one, mapped[one.name.key], aliased=True) for one in moved]
        keys_moved = {one.name.key for one in moved}
        if before.dml and target is not None:
            edits.append(_retarget(before.dml, target))
            keys_moved.add(before.dml.name.key)
        edits += [(a, b, _alias(source, one.name)) for a, b, one in before.qualifiers if one.name.key in keys_moved]
        if not edits:
            return source.span(tokens)
        if any(later[0] < earlier[1] for earlier, later in pairwise(sorted(edits))):
            raise Unsure("the tables that it names cannot be told for certain")
        result = source.spliced(tokens, edits)
        expected = [one.name for one in before.relations if one not in moved]
        expected += [name for one in moved for name in _names_in(mapped[one.name.key], dialect)]
        _verify(Source(result, dialect), before, target, expected)
    except Unsure as why:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"The statement cannot be run on a copy of its rows: {why}.",
            "Write it as plain INSERT, UPDATE, DELETE, MERGE or SELECT, and give each table an alias.",
        ) from None
    return result


def _only(source: Source) -> Tokens:
    statements = source.statements()
    if len(statements) != 1:
        raise Unsure("it is not exactly one statement")
    return statements[0]


def _key(name: str, dialect: str) -> tuple[str, ...]:
    return tuple(part.text if part.quoted or dialect == "bigquery" else part.text.upper() for part in split_name(name))


def _alias(source: Source, name: Name) -> str:
    part: NamePart = name.parts[-1]
    if source.dialect == "bigquery":
        return "`" + part.text.replace("\\", "\\\\").replace("`", "\\`") + "`"
    return quote(name.key[-1])


def _replace(source: Source, relation: Relation, sql: str, aliased: bool) -> Splice:
    name = relation.name
    alias = f" AS {_alias(source, name)}" if aliased and not relation.alias else ""
    left = "" if source.text[name.start - 1] in " \n\t(" else " "
    right = "" if source.text[name.end : name.end + 1] in " \n\t),;" else " "
    return name.start, name.end, f"{left}{sql}{alias}{right}"


def _retarget(dml: Dml, target: str) -> Splice:
    if dml.verb == "TRUNCATE":
        return dml.tokens[0].start, dml.tokens[-1].end, f"DELETE FROM {target} WHERE TRUE"
    return _replace(dml.source, dml.target, target, aliased=dml.verb in ALIASED)


def _names_in(sql: str, dialect: str) -> list[Name]:
    source = Source(sql, dialect)
    finder = Finder(source)
    finder.walk(_only(source), Scope(), wants_item=True)
    return [relation.name for relation in finder.relations]


def _verify(source: Source, before: Reading, target: str | None, expected: list[Name]) -> None:
    """Read the result afresh. A CTE or an alias of the user's could have captured one of the new names."""
    after = read(source, _only(source))
    wanted = before.dml.name if before.dml else None
    if target is not None:
        given = Source(target, source.dialect)
        tokens = _only(given)
        wanted = name_at(given, tokens, 0)
        if not wanted or wanted.after != len(tokens):
            raise Unsure("its new target is not the name of a table")
    written = after.dml.name if after.dml else None
    same_target = (written and (written.key, written.in_session)) == (wanted and (wanted.key, wanted.in_session))
    if not same_target or sorted(one.name.key for one in after.relations) != sorted(name.key for name in expected):
        raise Unsure("one of its own names hides the copy")
