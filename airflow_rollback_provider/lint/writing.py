"""Whether a task that no back end runs writes anything. Its SQL may be any engine's, so only its verbs are read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.lint.dialects import GUESSES
from airflow_rollback_provider.lint.samples import MARK
from airflow_rollback_provider.lint.works import Work
from airflow_rollback_provider.operators.membership import is_a
from airflow_rollback_provider.operators.rendering import as_tuple
from airflow_rollback_provider.sql.tokens import Source, Tokens, keys, words
from airflow_rollback_provider.sql.warehouse_verbs import after_with, nested, simple_statements

_LOADERS = {
    "BigQueryToBigQueryOperator",
    "CopyFromExternalStageToSnowflakeOperator",
    "GCSToBigQueryOperator",
    "GenericTransfer",
    "SQLInsertRowsOperator",
}
_DML = words("insert update delete merge")
_WRITING = _DML | words("truncate replace upsert create alter drop undrop refresh grant revoke call exec execute do")
_BEFORE_A_NAME = words("into from table view if not exists or replace local global temp temporary")
_JINJA = re.compile(r"\{\{.*?\}\}|(\{%.*?%\}|\{#.*?#\})", re.S)


def writes_anything(work: Work, dialect: str | None) -> bool:
    job = work.values.get("configuration", {})
    if job.get("dryRun"):
        return False
    if {"load", "copy"} & job.keys() or "destinationTable" in job.get("query", ()) or is_a(work.task, _LOADERS):
        return True
    texts = [text.sql for text in work.sql("sql")] or _without_templates(work)
    for guess in [dialect] if dialect else GUESSES:
        with suppress(RollbackError):
            sources = [Source(text, guess) for text in texts]
            if _writes(
                one for each in sources for block in each.statements() for one in simple_statements(each, block)
            ):
                return True
    return False


def _without_templates(work: Work) -> list[str]:
    """SQL that could not be rendered still has its verbs."""
    written = (each for each in as_tuple(work.given.get("sql")) if isinstance(each, str))
    return [_JINJA.sub(lambda tag: " " if tag[1] else MARK, each) for each in written]


def _writes(statements: Iterable[Tokens]) -> bool:
    temporary: set[str] = set()
    for tokens in statements:
        own = keys(tokens[after_with(tokens) :]) or [""]
        inner = [level for level in nested(tokens) if level is not tokens and len(level) > 2]
        if any(level[0].key in _DML and level[1].key != "(" for level in inner):
            return True
        name = next((index for index, key in enumerate(own) if index and key not in _BEFORE_A_NAME), len(own))
        target = "" if "." in own[name + 1 : name + 2] else "".join(own[name : name + 1])
        if own[0] == "CREATE" and {"TEMP", "TEMPORARY"} & set(own[:name]):
            temporary.add(target)
        elif _is_a_write(own) and not (target and target in temporary):
            return True
    return False


def _is_a_write(own: list[str]) -> bool:
    if own[0] == "COPY":
        return "TO" not in own and own[1:3] != ["INTO", "@"]
    is_filling = (own[0] == "SELECT" and "INTO" in own) or own[:2] == ["LOAD", "DATA"]
    return is_filling or (own[0] in _WRITING and own[:2] != ["ALTER", "SESSION"])
