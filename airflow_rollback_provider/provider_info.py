"""What Airflow reads about this provider."""

from __future__ import annotations

from typing import Any

_PACKAGE = "airflow_rollback_provider"
_OPERATORS = ("alembic_upgrade", "backfill", "dag_run", "dbt", "git", "migration", "resize", "sql_change", "vacuum")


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
    "policy_file": _option(
        "The policy: a TOML file that gives each domain its level, its approvers and their addresses. A relative\n"
        "path is from AIRFLOW_HOME. Without it, every domain is at L3.",
        "/opt/airflow/rollback-policy.toml",
    ),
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
    "notify_user_email": _option(
        "The address of whoever triggered a run: name=address for single users, and a pattern with {user} for the\n"
        "rest, separated by commas. name= tells nobody. By default, the address in notify_email that has {owner}.",
        "admin=data@example.com, airflow=, {user}@example.com",
    ),
    "remind_minutes": _option(
        "Minutes after which a sweep pages again about a saga that waits for a person, until an ack. 0: never.",
        default="240",
        kind="float",
    ),
    "expiry_warning_days": _option(
        "Days before an undo expires at which a sweep warns its owner. 0: never.", default="3", kind="float"
    ),
    "sweep_minutes": _option(
        "Minutes between runs of the sweeper DAG. 0: only when it is triggered.", default="5", kind="float"
    ),
    "dbt_manifests": _option(
        "dbt's manifest.json files, separated by commas, in which plans and escalations look for the models and\n"
        "exposures that are downstream. none: there is no dbt project.",
        "/opt/dbt/shop/target/manifest.json",
    ),
    "api_conn_id": _option(
        "A connection to Airflow's REST API, through which a worker learns which DAGs are scheduled on an asset.",
        "airflow_api",
    ),
    "asset_events": _option(
        "Whether an undo sends events to the assets of what it changed, so that their consumers run.",
        default="True",
        kind="boolean",
    ),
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
        "extra-links": [f"{_PACKAGE}.operators.links.SagaLink"],
        "cli": [f"{_PACKAGE}.cli.airflow_commands.get_commands"],
        "config": {"rollback": {"description": "Undoable backfills and data changes.", "options": OPTIONS}},
    }
