"""The flags that several commands take."""

from __future__ import annotations

import argparse
from typing import Any

from airflow_rollback_provider.cli import values
from airflow_rollback_provider.cli.parser import Parser
from airflow_rollback_provider.cli.selecting import add_selection
from airflow_rollback_provider.core.migrations import REHEARSE_ROWS

DEFAULT_SAMPLE = 5


def add_common(parser: Parser) -> None:
    """With no defaults, so that a command does not reset what was given before its name."""
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
    parser.add_argument(
        "--ledger",
        metavar="URL",
        default=argparse.SUPPRESS,
        help="a SQLite file, sqlite:///path or postgresql://... (default: Airflow's [rollback] ledger_url)",
    )


def add_saga_id(parser: Parser, **options: Any) -> None:
    parser.add_argument("saga_id", metavar="SAGA_ID", help="its id, or the first 6 or more characters", **options)


def add_saga(parser: Parser, **options: Any) -> None:
    add_saga_id(parser, **options)
    add_credentials(parser)


def add_credentials(parser: Parser) -> None:
    parser.add_argument("--db", metavar="URL", help="the target, with the password that the ledger does not keep")
    parser.add_argument("--moved", action="store_true", help="a restored or upgraded copy has replaced the target")


def add_sample(parser: Parser) -> None:
    parser.add_argument(
        "--sample",
        nargs="?",
        type=values.positive,
        const=DEFAULT_SAMPLE,
        metavar="N",
        help=f"print N changed rows of each table ({DEFAULT_SAMPLE} by default), read from the target",
    )


def add_lock_timeout(parser: Parser) -> None:
    parser.add_argument(
        "--lock-timeout", type=values.amount, metavar="SECONDS", help="the longest wait for a lock or a DuckDB file"
    )


def add_max_bytes(parser: Parser) -> None:
    parser.add_argument("--max-bytes", type=values.positive, metavar="N", help="the most that BigQuery may bill a job")


def add_volatile(parser: Parser) -> None:
    parser.add_argument(
        "--volatile",
        type=values.names,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns that triggers rewrite, which an undo does not compare",
    )


def add_change(parser: Parser) -> argparse._MutuallyExclusiveGroup:
    """Returns the ways to give the SQL."""
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--db", metavar="URL", help="duckdb:///path, postgresql://..., delta:///path, or the URL of another engine"
    )
    target.add_argument("--conn-id", metavar="ID", help="an Airflow connection")
    change = parser.add_mutually_exclusive_group(required=True)
    change.add_argument("--sql", metavar="TEXT", help="one or more statements")
    change.add_argument("--file", metavar="F", help="a file of statements")
    add = parser.add_argument
    add("--undo-file", metavar="F", help="a migration's own undo, which must restore the schema and the rows")
    add(
        "--accept",
        action="append",
        default=[],
        metavar="NAME",
        help="let this irreversible statement run, by the name in its refusal; may be repeated",
    )
    add(
        "--rehearse-rows",
        type=values.count,
        metavar="N",
        help=f"past N rows, prove a migration's undo for the schema only (default: {REHEARSE_ROWS:,})",
    )
    add_lock_timeout(parser)
    add("--statement-timeout", type=values.amount, metavar="SECONDS", help="the longest that a statement may run")
    return change


def add_decision(parser: Parser, *, needs_reason: bool) -> None:
    add_selection(parser)
    parser.add_argument("--reason", metavar="TEXT", required=needs_reason, help="why, for the receipt")
    parser.add_argument("--dry-run", action="store_true", help="show what would be done")
    parser.add_argument("--yes", action="store_true", help="do not ask before acting on a selection")
