"""`mcp`: serves a coding agent on standard input and output."""

from __future__ import annotations

from contextlib import closing

from airflow_rollback_provider.cli import statuses
from airflow_rollback_provider.cli.call import Call, Reply
from airflow_rollback_provider.client import RollbackClient, os_user
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.extras import missing_extra


def execute(call: Call) -> Reply:
    args = call.args
    targets = [*(Target(url=url) for url in args.db), *(Target(conn_id=conn_id) for conn_id in args.conn_id)]
    if not targets or args.json:
        raise call.misuse(
            "It speaks MCP, so it takes no --json." if targets else "Name its databases, with --db or --conn-id."
        )
    try:
        from mcp.server import MCPServer  # noqa: F401
    except ImportError:
        raise missing_extra("The MCP SDK, 2.4 or later, is not installed.", "mcp") from None
    from airflow_rollback_provider.mcp.server import build
    from airflow_rollback_provider.mcp.tools import Tools

    client = RollbackClient(args.ledger, actor=args.actor, tool="mcp", lock_timeout=args.lock_timeout)
    client.is_agent = True
    with closing(client.ledger):
        client.ledger.probe()
        server = build(Tools(client, targets, args.owner or os_user(), args.domain))
        with call.out.outlet.lent():
            server.run("stdio")
    return Reply(statuses.OK)
