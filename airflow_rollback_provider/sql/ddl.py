"""Reads CREATE, ALTER, DROP, COMMENT, GRANT and REVOKE."""

from __future__ import annotations

from airflow_rollback_provider.core.migrations import Mode
from airflow_rollback_provider.sql.conditions import split
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.dml import note_calls, note_writes
from airflow_rollback_provider.sql.effects import Effect, never
from airflow_rollback_provider.sql.kinds import KINDS, ON_A_TABLE, RELATIONS, unmodelled
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, find, keys, words
from airflow_rollback_provider.sql.writes import WRITING, is_data_statement

DEFINING = words("create alter drop comment grant revoke")
_MODIFIERS = words("temp temporary global local unlogged unique recursive trusted persistent") | {"OR REPLACE"}
_IN_A_SCHEMA = [f"ALL {kind} IN SCHEMA" for kind in words("tables sequences functions procedures routines")]
_BEFORE_THE_NAME = {"USER MAPPING": "FOR", "TRANSFORM": "FOR", "OWNED": "BY", "SCHEMA": "AUTHORIZATION"}
_NAME_BYTES = 63


def read_ddl(source: Source, tokens: Tokens) -> Effect:
    verb, cursor = tokens[0].key, Cursor(source, tokens, 1)
    if verb in ("GRANT", "REVOKE"):
        return _privilege(verb, cursor)
    modifiers = list(iter(lambda: cursor.take_any(_MODIFIERS), ""))
    if verb == "COMMENT":
        cursor.take("ON")
    if keys(cursor.rest[:2]) in (["CONSTRAINT", "TRIGGER"], ["DEFAULT", "CONVERSION"]) and verb == "CREATE":
        cursor.index += 1
    kind = cursor.take_any(KINDS)
    if not kind:
        raise source.bad(cursor.peek().start or tokens[-1].end, f"expected a kind of object after {verb}")
    if kind == "SYSTEM" or (kind in ("DATABASE", "TABLESPACE") and verb in ("CREATE", "DROP")):
        raise never(source, tokens[0], f"{verb} {kind}", "Run it outside the saga: it cannot be in a transaction.")
    word = cursor.peek()
    concurrently = kind == "INDEX" and source.dialect == "postgres" and cursor.take("CONCURRENTLY")
    if kind == "MACRO":
        cursor.take("TABLE")
    cursor.take("IF EXISTS", "IF NOT EXISTS")
    cursor.take(_BEFORE_THE_NAME.get(kind, "ONLY"))
    unnamed = cursor.peek().key in ("ON", "ALL") or kind == "DEFAULT PRIVILEGES"
    name = f"{'COMMENT ON' if verb == 'COMMENT' else verb} {kind} {'' if unnamed else cursor.label()}"
    effect = Effect(name.strip(), lasts=KINDS[kind], concurrently=word if concurrently else None, defines=True)
    if effect.lasts or verb == "COMMENT":
        return effect
    if not cursor.rest:
        raise source.bad(tokens[-1].end, f"expected a name after {verb} {kind}")
    if verb == "CREATE":
        _create(effect, cursor, kind, replaces="OR REPLACE" in modifiers)
    elif verb == "DROP":
        _drop(effect, cursor, kind)
    elif not unnamed:
        _alter(effect, cursor, kind)
    return effect


def _privilege(verb: str, cursor: Cursor) -> Effect:
    if not cursor.seek("ON"):
        cursor.take("ADMIN OPTION FOR", "INHERIT OPTION FOR", "SET OPTION FOR")
        return Effect(f"{verb} ROLE {cursor.label()}".strip(), lasts=KINDS["ROLE"], defines=True)
    is_bare_table = cursor.peek(1).key in ("TO", "FROM", ",", ".")  # it may be called `language`
    kind = ("" if is_bare_table else cursor.take_any([*KINDS, *_IN_A_SCHEMA])) or "TABLE"
    return Effect(f"{verb} ON {kind} {cursor.label()}".strip(), lasts=KINDS.get(kind, ""), defines=True)


def _create(effect: Effect, cursor: Cursor, kind: str, replaces: bool) -> None:
    source = cursor.source
    postgres = source.dialect == "postgres"
    if kind in ON_A_TABLE:
        _create_on_table(effect, cursor, kind)
    elif kind in RELATIONS:
        name = cursor.relation()
        if replaces:
            effect.alters.append(name)
            effect.rewrite([] if kind == "VIEW" else [name], f"it replaces a {kind.lower()}")
        if cursor.take("PARTITION OF"):
            effect.alters.append(cursor.relation())
        elif cursor.take("( INHERITS"):
            effect.alters += Cursor(source, cursor.peek().inner or cursor.tokens[-1:]).relations()
        elif cursor.seek("AS") and is_data_statement(source, cursor.rest) and kind == "TABLE":
            note_writes(effect, source, cursor.rest)
        elif kind == "MATERIALIZED VIEW" or not postgres:
            note_calls(effect, source, cursor.rest)
    elif not postgres:
        if replaces and kind == "SCHEMA":
            effect.loses = "it replaces a schema"
        cursor.relation()
        note_calls(effect, source, cursor.rest)  # nothing shows what a later call of a macro does
    elif kind == "TYPE":
        cursor.relation()
        if not cursor.take("AS ENUM", "AS ("):
            effect.lasts = unmodelled("range and base types")


def _create_on_table(effect: Effect, cursor: Cursor, kind: str) -> None:
    source, name = cursor.source, cursor.peek()
    if not cursor.seek("TO" if kind == "RULE" else "ON"):
        raise source.bad(cursor.tokens[-1].end, f"expected the table of the {kind.lower()}")
    effect.alters.append(cursor.relation())
    if name.key == "ON":
        effect.name += f" ON {effect.alters[0]}"
    if effect.concurrently:
        if name.key == "ON" or not name.is_name or name.text[:2] in ("U&", "u&"):
            fix = "Give the index a plain name, so that a build that was cut short can be found."
            raise never(source, cursor.tokens[0], "An unnamed CREATE INDEX CONCURRENTLY", fix)
        effect.mode = Mode.BUILD_INDEX
        effect.index = source.name(name).encode()[:_NAME_BYTES].decode(errors="ignore")
    if kind == "TRIGGER" and source.dialect == "duckdb":
        body = cursor.rest[find(cursor.rest, "WITH", *WRITING) :]
        if not body:
            effect.lasts = "what the trigger writes cannot be told"
        else:
            effect.loses = "later statements may fire it"
            note_writes(effect, source, body)


def _drop(effect: Effect, cursor: Cursor, kind: str) -> None:
    if kind in RELATIONS:
        effect.alters += cursor.relations()
        effect.rewrite([] if kind == "VIEW" else effect.alters, f"it drops a {kind.lower()}")
    elif kind in ON_A_TABLE and cursor.seek("ON"):
        effect.alters.append(cursor.relation())
    if effect.concurrently:
        effect.mode = Mode.DROP_INDEX
    _note_cascade(effect, cursor.rest)


def _note_cascade(effect: Effect, tokens: Tokens) -> None:
    if at(tokens, len(tokens) - 1).key == "CASCADE":
        effect.loses = effect.loses or "CASCADE drops whatever depends on it"


def _alter(effect: Effect, cursor: Cursor, kind: str) -> None:
    if kind in ON_A_TABLE:
        if kind != "INDEX" and cursor.seek("ON"):
            effect.alters.append(cursor.relation())
    elif kind in RELATIONS:
        _alter_relation(effect, cursor, kind)
    elif kind == "EXTENSION":
        if cursor.peek(1).key in ("UPDATE", "ADD", "DROP"):
            effect.lasts = unmodelled("an extension's version or members")
    elif kind == "TYPE":
        cursor.relation()
        if cursor.take("ADD VALUE", "ADD VALUE IF NOT EXISTS"):
            if cursor.peek().kind != "string":
                raise cursor.source.bad(cursor.peek(-1).end, "expected the label, in quotes")
            effect.adds_label = cursor.peek().value
        elif cursor.take("SET ("):
            effect.lasts = unmodelled("range and base types")
        elif any(at(action, 0).key in ("DROP", "ALTER") for action in split(cursor.rest, ",")):
            effect.loses = "it drops or retypes an attribute"


def _alter_relation(effect: Effect, cursor: Cursor, kind: str) -> None:
    cursor.index -= cursor.peek(-1).key == "ONLY"  # the name may be in brackets after it
    source, name = cursor.source, cursor.relation()
    effect.alters.append(name)
    if not cursor.rest:
        raise source.bad(cursor.tokens[-1].end, "expected what to alter")
    if kind == "SEQUENCE" and "RESTART" in keys(cursor.rest):
        effect.rewrite([name], "it moves a sequence")
    for tokens in split(cursor.rest, ","):
        action = Cursor(source, tokens)
        if action.take("RENAME TO"):
            effect.renames = (name, action.relation())
        elif action.take("SET SCHEMA"):
            effect.renames = (name, name)
        elif action.take("ATTACH PARTITION", "DETACH PARTITION", "INHERIT", "NO INHERIT"):
            effect.alters.append(action.relation())
            if action.take("CONCURRENTLY"):
                raise never(source, cursor.tokens[0], "DETACH PARTITION CONCURRENTLY", "Leave out CONCURRENTLY.")
        elif action.take("DROP CONSTRAINT"):
            _note_cascade(effect, tokens)
        elif action.take("DROP"):
            effect.rewrite([name], "it drops a column")
        elif action.take("ALTER", "ALTER COLUMN") and action.peek().key != "CONSTRAINT":
            action.index += 1
            while action.take("."):
                action.index += 1
            if action.take("TYPE", "SET DATA TYPE", "SET TYPE", "SET EXPRESSION"):
                effect.rewrite([name], "it rewrites a column's values")
                note_calls(effect, source, action.rest)
        elif action.take("ADD") and action.seek("DEFAULT"):
            note_calls(effect, source, action.rest[: find(action.rest, "REFERENCES")])
