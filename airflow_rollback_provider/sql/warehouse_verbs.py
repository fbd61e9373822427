"""What kind of statement each one of Snowflake and BigQuery is, told from its tokens alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.sql.functions import acts
from airflow_rollback_provider.sql.scripting import outline
from airflow_rollback_provider.sql.tokens import Source, Token, Tokens, at, is_label, keys, words
from airflow_rollback_provider.sql.warehouse_names import Name, name_at

DML = words("insert update delete merge truncate")
SHOWING = words("show describe desc list ls explain")
_DEFINING = words("create alter drop undrop grant revoke comment")
_CHANGING = DML | _DEFINING | words("call execute copy use with")
_BOUNDARY = re.compile(
    r"COMMIT(?: WORK| TRANSACTION)?|(?:BEGIN(?: WORK| TRANSACTION)?|START TRANSACTION)(?: NAME \w*)?"
)
_TEMPORARY = re.compile(
    r"CREATE (?:OR REPLACE )?(?:SECURE )?(?:LOCAL |GLOBAL )?(?:TEMP|TEMPORARY|VOLATILE) "
    r"(?:SECURE |RECURSIVE |AGGREGATE )*"
    r"(TABLE FUNCTION|TABLE|FUNCTION|PROCEDURE|VIEW|STAGE|FILE FORMAT) (?:IF NOT EXISTS )?"
)
_DROP = re.compile(r"DROP (TABLE|FUNCTION|PROCEDURE|VIEW|STAGE|FILE FORMAT) (?:IF EXISTS )?")


def is_boundary(tokens: Tokens) -> bool:
    """A plain BEGIN or COMMIT."""
    return len(tokens) < 6 and bool(_BOUNDARY.fullmatch(" ".join(keys(tokens))))


def nested(tokens: Tokens) -> Iterator[Tokens]:
    """These tokens, and those inside each of their brackets."""
    yield tokens
    for token in tokens:
        if token.inner:
            yield from nested(token.inner)


def simple_statements(source: Source, tokens: Tokens) -> list[Tokens]:
    """The statements that run when this one does: itself, or those of a block or of a chain made with ->>."""
    if _defines(tokens):
        return [tokens]
    found: list[Tokens] = []
    for stretch in outline(keys(tokens), source.dialect).simple:
        piece = tokens[stretch]
        cuts = [-1, *(index for index, token in enumerate(piece) if token.key == "->>"), len(piece)]
        found += [piece[start + 1 : end] for start, end in pairwise(cuts) if end > start + 1]
    return found


def running(source: Source, tokens: Tokens, depth: int = 0) -> Iterator[tuple[Source, Tokens]]:
    """The simple statements, with those in a literal EXECUTE IMMEDIATE and in Snowflake's `x := (DELETE ...)`."""
    for piece in simple_statements(source, tokens):
        is_literal = at(piece, 2).kind == "string" and at(piece, 3).key in ("USING", "INTO", "")
        if keys(piece[:2]) == ["EXECUTE", "IMMEDIATE"] and is_literal and at(piece, 3).kind != "string" and depth < 3:
            try:
                inner = Source(piece[2].value, source.dialect)
                statements = inner.statements()
            except RollbackError:
                statements = []
            for statement in statements:
                yield from running(inner, statement, depth + 1)
            if statements:
                continue
        yield source, piece
        for before, group in pairwise(piece) if source.dialect == "snowflake" else ():
            is_assigned = before.key in (":=", "DEFAULT", "ASYNC") and at(group.inner, 1).key != "("
            if is_assigned and at(group.inner, 0).key in _CHANGING:
                yield from running(source, group.inner, depth)


def is_block(source: Source, tokens: Tokens) -> bool:
    return [len(piece) for piece in simple_statements(source, tokens)] != [len(tokens)]


def after_with(tokens: Tokens) -> int:
    """The index of what follows a leading WITH clause."""
    if at(tokens, 0).key != "WITH":
        return 0
    for index in range(3, len(tokens)):
        if tokens[index].key == "(" and tokens[index - 1].key == "AS" and at(tokens, index + 1).key != ",":
            return index + 1
    return len(tokens)


def is_query(source: Source, tokens: Tokens) -> bool:
    first = at(tokens, after_with(tokens))
    if first.key == "(":
        starts = is_query(source, first.inner)
    else:
        starts = first.key in ("SELECT", "FROM" if source.dialect == "bigquery" else "VALUES")
    others = (i for i, token in enumerate(tokens) if token.key in ("INTO", "->>", ";") and not is_label(tokens, i))
    return starts and next(others, None) is None and keys(tokens[2:4]) != ["AS", "PROCEDURE"]


def acting_call(tokens: Tokens) -> Token | None:
    """The name of a function among these tokens that does more than read."""
    for level in nested(tokens):
        for index, token in enumerate(level):
            if token.is_name and at(level, index + 1).key == "(":
                inner = level[index + 1].inner
                is_spelt = token.key == "IDENTIFIER" and at(inner, 0).kind == "string"
                name = inner[0].value if is_spelt else token.spelling
                if acts(name.strip('" ').upper()):
                    return token
    return None


def only_reads(source: Source, tokens: Tokens) -> bool:
    """Whether it changes nothing that outlasts its session."""
    verb = tokens[0].key
    if is_block(source, tokens) or acting_call(tokens):
        return False
    is_setting = verb in ("USE", "SET", "UNSET", "DECLARE") or keys(tokens[:2]) == ["ALTER", "SESSION"]
    return is_setting or verb in SHOWING or verb == "ASSERT" or is_query(source, tokens)


def _defines(tokens: Tokens) -> bool:
    if tokens[0].key == "COMMENT":  # in a block it may be a variable
        return at(tokens, 1).key in ("ON", "IF")
    return tokens[0].key in _DEFINING and keys(tokens[:2]) != ["ALTER", "SESSION"]


class Temporaries:
    """The temporary objects that a script has made so far."""

    def __init__(self) -> None:
        self._made: set[tuple[str, tuple[str, ...]]] = set()

    def has(self, kind: str, name: Name) -> bool:
        return name.in_session or (kind, name.key) in self._made

    def of(self, source: Source, tokens: Tokens) -> tuple[str, Name | None] | None:
        """The kind and the name of the temporary object that a statement creates or drops, if it does."""
        head = " ".join(keys(tokens[:12])) + " "
        found = _TEMPORARY.match(head) or _DROP.match(head)
        if not found:
            return None
        kind, name = found[1], name_at(source, tokens, found[0].count(" "))
        return (kind, name) if tokens[0].key == "CREATE" or (name and self.has(kind, name)) else None

    def is_permanent_ddl(self, source: Source, tokens: Tokens) -> bool:
        """Takes note of the statement too."""
        if tokens[0].key == "USE" and at(tokens, 1).key != "WAREHOUSE":
            self._made = {made for made in self._made if len(made[1]) == 3}  # short names now mean other objects
        found = self.of(source, tokens)
        if found and found[1]:
            (self._made.add if tokens[0].key == "CREATE" else self._made.discard)((found[0], found[1].key))
        return not found and _defines(tokens)


def holds_ddl(sources: Iterable[Source], limit: int) -> bool:
    temporaries = Temporaries()
    pieces = [piece for source in sources for tokens in source.statements(limit) for piece in running(source, tokens)]
    return any(temporaries.is_permanent_ddl(*piece) for piece in pieces)
