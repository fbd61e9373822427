"""The tools, as the official SDK serves them on standard input and output."""

import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from airflow_rollback_provider import __version__
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import RollbackError, unexpected
from airflow_rollback_provider.mcp.tools import Tools
from airflow_rollback_provider.sql.masking import mask

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0

Database = Annotated[str | None, Field(description="One of the server's databases. Not needed if it has only one.")]
Sql = Annotated[str, Field(description="DML, DDL or both. Several statements commit together.")]
UndoSql = Annotated[str | None, Field(description="A migration's own undo. By default it is derived.")]
Parameters = Annotated[dict[str, Any] | None, Field(description="Values for :name placeholders.")]
Table = Annotated[str | None, Field(description="DML that writes outside this table is refused.")]
Where = Annotated[str | None, Field(description="And outside these of its rows.")]
Checks = Annotated[list[str] | None, Field(description="Queries that must return no rows after the change.")]
Expectations = Annotated[list[dict[str, Any]] | None, Field(description="Great Expectations, as {type, kwargs}.")]
MaxRows = Annotated[int | None, Field(ge=0, description="A change of more rows is refused.")]
Limit = Annotated[int, Field(ge=1)]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_WRITES = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False)


def build(tools: Tools) -> MCPServer:
    """It serves until the client closes standard input. A change that is running is then finished."""
    turn = threading.Lock()
    names = ", ".join(each.name for each in tools.databases)
    server = MCPServer(
        "airflow-rollback",
        version=__version__,
        log_level=None,
        lifespan=lambda _: _watching(tools, turn),
        instructions=f"Changes databases so that each change can be undone: {names}. Call plan_change first. A policy "
        "may make a change wait for a person. Only a person approves, overwrites another writer or lifts a halt.",
    )

    def answer(work: Callable[..., dict[str, Any]], *given: Any, **named: Any) -> dict[str, Any]:
        try:
            with turn:
                return dict(dump(work(*given, **named)))
        except RollbackError as error:
            problem = error.problem
        except Exception as error:
            problem = unexpected(error, "list_sagas shows where each saga stands.")
        raise ToolError(mask(str(problem)))

    @server.tool(annotations=_READS)
    def plan_change(
        sql: Sql,
        database: Database = None,
        parameters: Parameters = None,
        table: Table = None,
        where: Where = None,
        checks: Checks = None,
        expectations: Expectations = None,
        max_rows: MaxRows = None,
        undo_sql: UndoSql = None,
    ) -> dict[str, Any]:
        """Rehearse SQL and keep nothing. Gives its row counts, checks, undo, blast radius, and how it would end."""
        fence = {"table": table, "where": where, "max_rows": max_rows, "checks": checks, "expectations": expectations}
        return answer(tools.plan_change, database, sql=sql, parameters=parameters, undo_sql=undo_sql, **fence)

    @server.tool(annotations=_WRITES)
    def apply_change(
        sql: Sql,
        database: Database = None,
        parameters: Parameters = None,
        table: Table = None,
        where: Where = None,
        checks: Checks = None,
        expectations: Expectations = None,
        max_rows: MaxRows = None,
        undo_sql: UndoSql = None,
        on_check_failure: Literal["rollback", "escalate"] = "rollback",
    ) -> dict[str, Any]:
        """Run SQL with its undo saved. Read `state`: committed, awaiting_approval, refused, rolled_back or held."""
        fence = {"table": table, "where": where, "max_rows": max_rows, "checks": checks, "expectations": expectations}
        change = {"sql": sql, "parameters": parameters, "undo_sql": undo_sql, **fence}
        return answer(tools.apply_change, database, on_check_failure, **change)

    @server.tool(annotations=_READS)
    def generate_migration(sql: Sql, database: Database = None, undo_sql: UndoSql = None) -> dict[str, Any]:
        """Give forward DDL, and get it back with its derived undo, proven on the database. Nothing is kept.

        If `undo_needs_saved_rows`, the statements alone would not bring the data back: use apply_change.
        """
        return answer(tools.generate_migration, database, sql, undo_sql)

    @server.tool(annotations=_WRITES)
    def rollback_change(
        saga_id: str, on_conflict: Literal["stop", "skip"] = "stop", dry_run: bool = False, reason: str = ""
    ) -> dict[str, Any]:
        """Undo a change, keeping other writers' data. At a conflict it stops, or with `skip` undoes the other rows."""
        return answer(tools.rollback_change, saga_id, on_conflict, dry_run, reason)

    @server.tool(annotations=_READS)
    def blast_radius_analysis(
        tables: list[str] | None = None, saga_id: str | None = None, database: Database = None
    ) -> dict[str, Any]:
        """The views, dbt models, assets, DAGs and later sagas that rest on some tables, or on what a saga wrote."""
        return answer(tools.blast_radius_analysis, database, saga_id, tables or ())

    @server.tool(annotations=_READS)
    def list_sagas(state: str | None = None, limit: Limit = 20) -> dict[str, Any]:
        """Changes on this server's databases, newest first. `state` is one such as awaiting_approval, or `open`."""
        return answer(tools.list_sagas, state, limit)

    @server.tool(annotations=_READS)
    def get_audit_trail(saga_id: str, limit: Limit = 100) -> dict[str, Any]:
        """One change in full: its steps, checks and approvals, its last receipts, and whether their hashes hold."""
        return answer(tools.get_audit_trail, saga_id, limit)

    return server


@asynccontextmanager
async def _watching(tools: Tools, turn: threading.Lock) -> AsyncIterator[None]:
    """Only while the SDK keeps stray output off the wire."""
    closed = threading.Event()

    def watch() -> None:
        said = ""
        while not closed.is_set():
            try:
                with turn:
                    tools.run_approved()
                said = ""
            except Exception as error:
                problem = error.problem if isinstance(error, RollbackError) else unexpected(error, "It tries again.")
                if said != (said := mask(str(problem))):
                    log.warning("An approved change could not be run. %s", said)
            closed.wait(POLL_SECONDS)

    watcher = threading.Thread(target=watch, name="approvals")
    watcher.start()
    try:
        yield
    finally:
        closed.set()
        watcher.join()
