"""The kinds of object that SQL can name, and why some have no undo."""

from __future__ import annotations


def _kinds(text: str) -> list[str]:
    return [kind.strip().upper() for kind in text.split(",")]


def unmodelled(what: str) -> str:
    return f"the undo does not cover {what}"


RELATIONS = _kinds("table, view, materialized view, sequence")
ON_A_TABLE = _kinds("index, trigger, policy, rule")
_UNDONE = _kinds("column, constraint, function, procedure, routine, macro, statistics, type, domain, schema, extension")
_LASTING = {
    "role, user, group": "roles belong to the whole server",
    "database, tablespace, parameter, system": "it changes the database or the server itself",
    "default privileges": unmodelled("default privileges"),
    "publication, subscription": "replication acts on other servers",
    "server, foreign server, foreign table, foreign data wrapper, user mapping": unmodelled("foreign data"),
    "event trigger": unmodelled("event triggers"),
    "cast": unmodelled("casts"),
    "operator, operator class, operator family": unmodelled("operators"),
    "aggregate": unmodelled("aggregates"),
    "collation": unmodelled("collations"),
    "conversion": unmodelled("conversions"),
    "text search configuration, text search dictionary, text search parser, text search template": unmodelled(
        "text search objects"
    ),
    "language, procedural language, transform": unmodelled("languages"),
    "access method": unmodelled("access methods"),
    "large object": unmodelled("large objects"),
    "owned": "it reaches every object and privilege of a role",
    "secret": "secrets are kept outside the database",
}

KINDS = dict.fromkeys([*RELATIONS, *ON_A_TABLE, *_UNDONE], "") | {
    kind: reason for kinds, reason in _LASTING.items() for kind in _kinds(kinds)
}
"""Why a change to each kind has no undo; empty where it has one."""
