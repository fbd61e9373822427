"""Fitting a user's query into a larger one."""

from __future__ import annotations

import re

from airflow_rollback_provider.checks.base import enclosed

_NOT_CODE = r"""
    (?<!\w)[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/
    | (?<![\w$])\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$
"""


def substitute(text: str, old: str, new: str) -> str:
    """Replace `old`, except in strings, quoted names and comments."""
    pattern = re.compile(f"{_NOT_CODE} | {re.escape(old)}", re.VERBOSE | re.DOTALL)
    return pattern.sub(lambda match: new if match[0] == old else match[0], text)


def as_subquery(text: str, dialect: str) -> str:
    """Refuses anything but one query that only reads."""
    from airflow_rollback_provider.sql import check_query

    return enclosed(check_query(text, dialect))
