"""What Airflow reads about this provider."""

from __future__ import annotations

from typing import Any

_PACKAGE = "airflow_rollback_provider"
_OPERATORS = ("alembic_upgrade", "backfill", "migration", "sql_change")


def _option(
    description: str, example: str | None = None, default: str = "", kind: str = "string", sensitive: bool = False
) -> dict[str, Any]:
    return {
        "description": description,
        "version_added": "0.1.0",
        "type": kind,
        "example": example,
        "default": default,
        "sensitive": sensitive,
    }


OPTIONS = {
    "ledger_url": _option(
        "The ledger: a SQLite file's absolute path, or a Postgres URL. Without it, the connection rollback_default;\n"
        "without that, rollback-ledger.db in AIRFLOW_HOME. Workers on several machines need Postgres.",
        "postgresql://rollback:password@db.example.com/rollback",
        sensitive=True,
    ),
    "ledger_key": _option("Makes the ledger's hash chain an HMAC. Every writer needs the same key.", sensitive=True),
    "retention_days": _option(
        "Days for which a saga can be undone, unless its group says otherwise.", default="30", kind="float"
    ),
    "lock_timeout": _option(
        "Seconds to wait for a lock, a slice or a DuckDB file, unless a step says otherwise.", "120", kind="float"
    ),
    "notify_email": _option(
        "Default route: addresses, separated by commas. {owner} stands for the saga's owner.", "{owner}@example.com"
    ),
    "notify_smtp_conn_id": _option("The SMTP connection for notify_email.", default="smtp_default"),
    "notify_slack_webhook_conn_id": _option("Default route: a Slack incoming webhook connection.", "slack_default"),
    "notify": _option("Default route: the import path of any notifier or callable.", "my_company.alerts.pager"),
}


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-rollback-provider",
        "name": "Rollback",
        "description": "Undoable backfills and data changes.",
        "operators": [
            {
                "integration-name": "Rollback",
                "python-modules": [f"{_PACKAGE}.operators.{name}" for name in _OPERATORS],
            }
        ],
        "notifications": [f"{_PACKAGE}.notifications.escalate.EscalateWithUndo"],
        "cli": [f"{_PACKAGE}.cli.airflow_commands.get_commands"],
        "config": {"rollback": {"description": "Undoable backfills and data changes.", "options": OPTIONS}},
    }
