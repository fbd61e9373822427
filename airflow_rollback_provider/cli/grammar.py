"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from airflow_rollback_provider import __version__
from airflow_rollback_provider.cli import flags, values
from airflow_rollback_provider.cli.parser import Answered, Parser
from airflow_rollback_provider.cli.selecting import add_selection
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.rulings import CONFLICT_MODES

DEFAULT_LIST = 50


class _Version(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        raise Answered(f"airflow-rollback {__version__}\n")


def parse(argv: Sequence[str], program: str) -> argparse.Namespace:
    parser = build(program)
    args, unknown = parser.parse_known_args(argv, argparse.Namespace(json=False, ledger=None))
    if unknown:
        # Only flags are named: a stray value may be a password.
        named = [word.partition("=")[0] for word in unknown if word.startswith("--")]
        raise RollbackError(
            Code.BAD_ARGUMENT,
            f"`{args.command}` has no flag {', '.join(named)}." if named else f"`{args.command}` got too many values.",
            f"Put quotes around a value that has spaces, and see `{program} {args.command} --help`.",
        )
    return args


def build(program: str) -> Parser:
    parser = Parser(prog=program, description="Run data changes that can be undone, undo them, and audit both.")
    flags.add_common(parser)
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary, add_flags in (
        ("run", "run SQL as a saga, with its undo saved", _run),
        ("rehearse", "try migrations and their undos, and keep nothing", _rehearse),
        ("lint", "find unsafe sagas in DAG files, with no database or connection", _lint),
        ("undo", "undo a saga or many, and keep other writers' data", _undo),
        ("reapply", "take back a saga's undo, as a new saga", _reapply),
        ("restore", "take a whole table back to before a saga, from the warehouse's history", _restore),
        ("keep", "accept a held or partly undone saga as it stands", _keep),
        ("ack", "stop the reminders about a held or partly undone saga", _ack),
        ("approve", "let a command's plan run", _approve),
        ("reject", "refuse a command's plan, or send it back", _reject),
        ("halt", "let no step start or commit; undos still run", _halt),
        ("unhalt", "lift a halt", _switch),
        ("reset", "reset a domain's circuit breaker", _reset),
        ("report", "show each domain's record, and whether it has earned the next level", _report),
        ("policy", "check and show the policy, or read an earlier one from the ledger", _policy),
        ("list", "list sagas, newest first", _list),
        ("show", "show what a saga did, and what can be done about it", _show),
        ("audit", "print the ledger's receipts", _audit),
        ("verify", "check the ledger's hash chain", _verify),
        ("prune", "drop saved rows that are past their retention", _prune),
        ("sweep", "settle abandoned sagas, retry and repeat escalations, warn of expiry, and prune", _sweep),
        ("doctor", "check the ledger, connections, privileges and routes", _doctor),
        ("mcp", "serve a coding agent over MCP, on standard input and output", _mcp),
        ("demo", "watch a backfill fail its check and be undone, in a throwaway Airflow", _demo),
    ):
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_flags(command)
        flags.add_common(command)
    return parser


def _rehearse(parser: Parser) -> None:
    flags.add_change(parser).add_argument("path", nargs="?", metavar="PATH", help="a file, or a folder of migrations")
    add = parser.add_argument
    add("--no-undo-files", action="store_true", help="ignore the undo files that are found, and derive every undo")
    add("--verbose", action="store_true", help="print the whole plan of each migration in a folder")


def _lint(parser: Parser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="DAGS_FOLDER", help="folders of DAGs, or DAG files")
    add("--format", choices=("text", "json", "github"), default="text", help="github: annotations for its Actions")
    add("--policy", metavar="FILE", help="default: [rollback] policy_file, or rollback-policy.toml in the folder")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--error",
        metavar="CODE",
        help="make its warnings errors, or with `all` every one's; may be repeated",
        **repeated,
    )
    add("--dialect", metavar="[CONN_ID=]NAME", help="the SQL of one connection, or of all; may be repeated", **repeated)
    add("--date", type=values.first_moment, help="the logical date for templates (default: 2024-03-01)")
    add("--verbose", action="store_true", help="list what is waived, and what only a real run can tell")


def _run(parser: Parser) -> None:
    flags.add_change(parser)
    add = parser.add_argument
    add("--table", metavar="T", help="refuse any write outside this table; for a migration, what --suite judges")
    add("--where", metavar="W", help="and outside these of its rows")
    add("--key", type=values.names, metavar="A,B", help="the columns that identify a row (default: the primary key)")
    flags.add_volatile(parser)
    add("--suite", action="append", default=[], metavar="S.json", help="a Great Expectations suite; may be repeated")
    add("--on-check-failure", choices=("escalate", "rollback"), help="hold the change (the default), or withdraw it")
    add("--owner", metavar="NAME", help="who answers for it (default: the OS user)")
    add("--domain", metavar="NAME", default="default", help="whose rules in the policy apply")
    add("--wait", action="store_true", help="if it needs approval, wait for the answer and then run it")
    add(
        "--param",
        type=values.assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="text for the placeholder :NAME in the SQL and in --where; may be repeated",
    )
    add("--max-rows", type=values.count, metavar="N", help="refuse a change of more rows than this")
    flags.add_max_bytes(parser)
    add("--sole-writer", action="store_true", help="nobody else writes these rows while a `window` change runs")
    add("--batch-by", metavar="COLUMN", help="commit the change one range of this column at a time")
    add("--batch-size", type=values.positive, metavar="N", help="rows in each range")
    add("--batch-pause", type=values.amount, metavar="SECONDS", help="the rest between ranges")
    add("--dry-run", action="store_true", help="run the change and its checks, and keep nothing")


def _undo(parser: Parser) -> None:
    flags.add_saga(parser, nargs="?")
    add_selection(parser)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="show what the undo would do")
    flags.add_sample(parser)
    add(
        "--on-conflict",
        choices=CONFLICT_MODES,
        default="stop",
        help="change nothing (the default), undo only the clean rows, or overwrite the other writer's data",
    )
    add("--cascade", action="store_true", help="first undo the later sagas that built on it")
    add("--yes", action="store_true", help="do not ask before overwrite, --cascade or a selection")
    flags.add_volatile(parser)
    add("--reason", metavar="TEXT", help="why, for the receipt")
    flags.add_lock_timeout(parser)


def _reapply(parser: Parser) -> None:
    flags.add_saga(parser)
    add = parser.add_argument
    add(
        "--on-conflict",
        choices=("stop", "overwrite"),
        default="stop",
        help="change nothing (the default), or overwrite",
    )
    add("--yes", action="store_true", help="do not ask before overwrite")
    flags.add_lock_timeout(parser)


def _restore(parser: Parser) -> None:
    flags.add_saga(parser)
    add = parser.add_argument
    add("--table", metavar="T", help="which table, if the saga wrote several")
    add("--dry-run", action="store_true", help="only count the later writes that it would lose")
    add("--yes", action="store_true", help="do not ask after that preview")
    flags.add_max_bytes(parser)
    flags.add_lock_timeout(parser)


def _keep(parser: Parser) -> None:
    flags.add_saga(parser, nargs="?")
    flags.add_decision(parser, needs_reason=True)


def _ack(parser: Parser) -> None:
    flags.add_saga_id(parser, nargs="?")
    flags.add_decision(parser, needs_reason=False)


def _approve(parser: Parser) -> None:
    flags.add_saga_id(parser)
    parser.add_argument("--comment", metavar="TEXT", help="for the receipt and the requester")


def _reject(parser: Parser) -> None:
    _approve(parser)
    parser.add_argument("--send-back", action="store_true", help="ask for it to be revised, as the comment says")


def _switch(parser: Parser) -> None:
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("--domain", metavar="D", help="only this domain (default: everything)")
    scope.add_argument("--saga", metavar="ID", help="only this saga, and those that it started")
    parser.add_argument("--reason", metavar="TEXT", help="why, for the receipt")


def _halt(parser: Parser) -> None:
    _switch(parser)
    flags.add_credentials(parser)


def _reset(parser: Parser) -> None:
    parser.add_argument("--domain", metavar="D", required=True, help="the domain that is held at L2")
    parser.add_argument("--reason", metavar="TEXT", required=True, help="why, for the receipt")


def _report(parser: Parser) -> None:
    parser.add_argument("--domain", metavar="D", help="only this domain")
    parser.add_argument("--days", type=values.amount, metavar="N", help="the sagas of the last N days (default: 30)")


def _policy(parser: Parser) -> None:
    parser.add_argument("hash", nargs="?", metavar="HASH", help="a receipt's policy_hash, or its first 6 characters")
    parser.add_argument("--history", action="store_true", help="list the policies that the ledger has kept")


def _list(parser: Parser) -> None:
    add_selection(parser)
    add = parser.add_argument
    add("--limit", type=values.positive, metavar="N", help=f"at most N (default: {DEFAULT_LIST}, or a whole selection)")


def _show(parser: Parser) -> None:
    flags.add_saga(parser)
    flags.add_sample(parser)
    parser.add_argument("--merged", action="store_true", help="print rows where other writers' edits are kept")
    parser.add_argument(
        "--sql", action="store_true", help="print only the undo, for psql, duckdb, snow sql -f or bq query"
    )
    flags.add_lock_timeout(parser)


def _audit(parser: Parser) -> None:
    flags.add_saga(parser, nargs="?")
    parser.add_argument("--limit", type=values.positive, metavar="N", help="only the last N")


def _verify(parser: Parser) -> None:
    add = parser.add_argument
    add("--head", metavar="SEQ:HASH|FILE", help="a head exported earlier, which the chain must still hold")
    add("--export-head", metavar="FILE", help="write the head to FILE if the chain is sound")
    add("--seal", action="store_true", help="vouch, with the ledger's key, for entries written before it had one")


def _prune(parser: Parser) -> None:
    parser.add_argument("--older-than", type=values.amount, metavar="DAYS", help="in place of each saga's retention")
    parser.add_argument("--dry-run", action="store_true", help="show what would be dropped")
    flags.add_credentials(parser)
    flags.add_lock_timeout(parser)


def _sweep(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would be done, and send nothing")
    flags.add_credentials(parser)
    flags.add_lock_timeout(parser)


def _doctor(parser: Parser) -> None:
    add = parser.add_argument
    add("--db", action="append", default=[], metavar="URL", help="a database to check (default: those in the ledger)")
    add("--conn-id", action="append", default=[], metavar="ID", help="an Airflow connection to check")
    add("--table", action="append", default=[], metavar="T", help="a table to check in each database")
    flags.add_lock_timeout(parser)


def _mcp(parser: Parser) -> None:
    add = parser.add_argument
    add("--db", action="append", default=[], metavar="URL", help="a database that it may change; may be repeated")
    add("--conn-id", action="append", default=[], metavar="ID", help="the same, as an Airflow connection")
    add("--actor", metavar="NAME", default="agent", help="the agent's name in the receipts (default: agent)")
    add("--owner", metavar="NAME", help="who answers for its changes (default: the OS user)")
    add("--domain", metavar="NAME", default="default", help="whose rules in the policy apply")
    flags.add_lock_timeout(parser)


def _demo(parser: Parser) -> None:
    add = parser.add_argument
    add("--keep", metavar="DIR", help="build the Airflow home in this new or empty folder, and leave it")
    add("--serve", action="store_true", help="leave the undo to you, in the inbox of an Airflow that runs until Ctrl-C")
    add("--port", type=values.positive, metavar="N", help="where --serve listens on 127.0.0.1 (default: a free port)")
