"""Reads the statements of a migration that are neither DDL nor DML: settings, upkeep and the like."""

from __future__ import annotations

from airflow_rollback_provider.core.migrations import Mode
from airflow_rollback_provider.sql.cursor import Cursor
from airflow_rollback_provider.sql.dml import note_calls
from airflow_rollback_provider.sql.effects import Effect, never
from airflow_rollback_provider.sql.kinds import KINDS, unmodelled
from airflow_rollback_provider.sql.refusals import is_setting, refusal, setting_name
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, keys, words
from airflow_rollback_provider.sql.writes import nested_writes

_DUMP_SETTINGS = words(
    """check_function_bodies xmloption default_tablespace default_table_access_method row_security transaction_timeout
    escape_string_warning"""
)
# With another value, the server would not cut the text where it is cut here.
_DUMP_VALUES = {
    "client_encoding": words("utf8 utf-8 unicode"),
    "standard_conforming_strings": words("on true"),
    "default_with_oids": words("off false"),
}
_EXTENSIONS = "extensions are kept outside the database"
_LASTING = {
    "NOTIFY": "a notification cannot be taken back",
    "REASSIGN OWNED BY": KINDS["OWNED"],
    "SECURITY LABEL": unmodelled("security labels"),
    "IMPORT FOREIGN SCHEMA": KINDS["SERVER"],
    "IMPORT DATABASE": "it runs statements that cannot be read beforehand",
    "EXPORT DATABASE": "it writes outside the database",
    "INSTALL": _EXTENSIONS,
    "FORCE INSTALL": _EXTENSIONS,
    "LOAD": "a library cannot be unloaded",
}
_READING = words("show describe desc summarize")
_UPKEEP = words("vacuum checkpoint analyze analyse reindex cluster lock") | {"FORCE CHECKPOINT"}
_OPTIONS = words("( full freeze verbose analyze analyse table index only")


def read_command(source: Source, tokens: Tokens) -> Effect:
    cursor = Cursor(source, tokens)
    if verb := cursor.take("SET", "RESET"):
        return _setting(verb, source, tokens)
    if verb := cursor.take_any(_LASTING):
        label = "" if verb == "SECURITY LABEL" else cursor.label()
        return Effect(f"{verb.removesuffix(' BY')} {label}".strip(), lasts=_LASTING[verb])
    if verb := cursor.take_any(_UPKEEP):
        return _upkeep(verb, cursor)
    if cursor.take("CALL"):
        effect = Effect(f"CALL {cursor.label()}".strip(), loses="a procedure can change anything")
    elif verb := cursor.take_any(_READING):
        effect = Effect(verb)
    elif cursor.take("PREPARE TRANSACTION"):
        raise never(source, tokens[0], "PREPARE TRANSACTION", "Remove it: a migration commits together with its undo.")
    else:
        raise refusal(source, tokens)
    return _with_nested(effect, source, tokens)


def _with_nested(effect: Effect, source: Source, tokens: Tokens) -> Effect:
    writes = nested_writes(source, note_calls(effect, source, tokens))
    effect.rewrite([write.table for write in writes], "it changes rows")
    return effect


def _setting(verb: str, source: Source, tokens: Tokens) -> Effect:
    name = setting_name(source, tokens).lower()
    last = tokens[-1]
    value = (last.value if last.kind == "string" else last.text).upper()
    if not name.replace(".", "_").replace("$", "_").isidentifier():
        raise source.bad(tokens[0].end, "expected the name of a setting")
    is_dumped = name.upper() in _DUMP_SETTINGS or value in _DUMP_VALUES.get(name, ())
    if is_setting(source, tokens) or (is_dumped and source.dialect == "postgres"):
        label = f"CONSTRAINTS {Cursor(source, tokens, 2).label()}" if name == "constraints" else name
        return _with_nested(Effect(f"{verb} {label}"), source, tokens)
    if name in ("role", "authorization", "session_authorization"):
        fix = "Connect as that role, or give the new objects away with ALTER ... OWNER TO."
    elif name in ("transaction", "characteristics"):
        fix = "Remove it: a migration runs in a transaction of its own, which commits together with its undo."
    else:
        fix = "Remove it, or set it on the connection."
    raise never(source, tokens[0], f"{verb} {name[:63].upper()}", fix)


def _upkeep(verb: str, cursor: Cursor) -> Effect:
    tokens = cursor.tokens
    if verb == "REINDEX" and "CONCURRENTLY" in keys([*tokens, *at(tokens, 1).inner]):
        raise never(cursor.source, tokens[0], "REINDEX CONCURRENTLY", "Leave out CONCURRENTLY, or run it afterwards.")
    while cursor.take_any(_OPTIONS):
        pass
    many = verb == "REINDEX" and cursor.take("SCHEMA", "DATABASE", "SYSTEM")
    outside = verb in ("VACUUM", "CHECKPOINT", "FORCE CHECKPOINT") or many or (verb == "CLUSTER" and not cursor.rest)
    return Effect(f"{verb} {cursor.label()}".strip(), mode=Mode.MAINTENANCE if outside else Mode.TRANSACTION)
