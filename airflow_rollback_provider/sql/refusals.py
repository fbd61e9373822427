"""Statements that are neither queries nor DML: the few that are let through, and why the others are not."""

from __future__ import annotations

import re
from itertools import takewhile

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.slips import invisible_in
from airflow_rollback_provider.sql.tokens import Source, Tokens, at, keys, words

_BOUNDARY = re.compile(r"(?:BEGIN|COMMIT|END)(?: WORK| TRANSACTION)?(?: AND NO CHAIN| READ WRITE)?|START TRANSACTION")
_POSTGRES_SETTINGS = re.compile(
    r"""timezone|search_path|schema|datestyle|application_name|(?:maintenance_)?work_mem|hash_mem_multiplier|jit
    |(?:statement|lock|idle_in_transaction_session)_timeout|enable_\w+|\w+_cost|effective_cache_size|plan_cache_mode
    |(?:join|from)_collapse_limit|max_parallel_workers_per_gather|constraint_exclusion|client_min_messages|\w+(?:\.\w+)+
    """,
    re.VERBOSE,
)
_FIXES = {
    "rollback abort savepoint release begin start commit end": (
        "Remove it: the whole step runs in one transaction, which commits together with its undo."
    ),
    "create alter drop grant revoke comment reassign security import refresh": (
        "Run it with MigrationOperator, which undoes changes to the schema too. For interim rows, use a WITH clause."
    ),
    "vacuum analyze analyse reindex cluster checkpoint force export": "Run it in a task after the saga.",
    "attach detach use pragma install load set reset discard connect disconnect": (
        "Set it up on the connection, and give tables their full names."
    ),
    "explain prepare execute deallocate declare fetch move close call do": "Write the DML itself.",
    "show describe desc summarize listen unlisten notify lock": "Remove it, or run it in a task of its own.",
}


def is_boundary(tokens: Tokens) -> bool:
    """A plain BEGIN or COMMIT."""
    return len(tokens) < 6 and bool(_BOUNDARY.fullmatch(" ".join(keys(tokens))))


def is_setting(source: Source, tokens: Tokens) -> bool:
    postgres = source.dialect == "postgres"
    if tokens[0].key not in ("SET", "RESET"):
        return postgres and tokens[0].key == "LOCK"
    name = setting_name(source, tokens)
    return name == ("constraints" if postgres else "variable") or is_harmless(name, source.dialect)


def setting_name(source: Source, tokens: Tokens) -> str:
    """What a SET or RESET sets."""
    scoped = at(tokens, 1).key in ("LOCAL", "SESSION") and at(tokens, 2).key != "."
    rest = tokens[2 if scoped else 1 :]
    if keys(rest[:2]) == ["TIME", "ZONE"]:
        return "timezone"
    end = 1
    while at(rest, end).key == ".":
        end += 2
    return "".join(source.name(token) for token in rest[:end])


def is_harmless(setting: str, dialect: str) -> bool:
    name = setting.lower()
    return bool(_POSTGRES_SETTINGS.fullmatch(name)) if dialect == "postgres" else name == "timezone"


def refusal(source: Source, tokens: Tokens) -> RollbackError:
    first = tokens[0]
    verb = "BEGIN" if "TRANSACTION" in keys(tokens[1:2]) else first.key
    for verbs, fix in _FIXES.items():
        if verb in words(verbs):
            # Only bare words are quoted, and none after an = or a string: a value may be a secret.
            leading = takewhile(lambda token: token.kind == "word" and token.key != "TO", tokens[:4])
            return source.refuse(first, " ".join(token.text[:63] for token in leading), fix)
    if first.kind == "word" and (unseen := invisible_in(first.text)):
        return source.bad(first.start, f"this word holds {unseen}", "Type it again.")
    return source.bad(first.start, "no statement starts like this", "Start with INSERT, UPDATE, DELETE or MERGE.")
