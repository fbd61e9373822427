"""The table of entries."""

import sqlalchemy as sa
from alembic import op

from airflow_rollback_provider.ledger.schema import IS_BEGINNING, IS_TELLING, IS_UNUSUAL, day_sql, field_sql

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "rollback_ledger",
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("time", sa.Text, nullable=False),
        # Byte order, so that the ids with one prefix form a range.
        sa.Column("saga_id", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("resource", sa.Text, nullable=False),
        sa.Column("arguments", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("approver", sa.Text),
        sa.Column("policy_hash", sa.Text),
        sa.Column("key_id", sa.Text),
        sa.Column("previous_hash", sa.Text, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
    )
    resource = sa.text("substr(resource, 1, 255)")
    op.create_index("rollback_ledger_by_saga", "rollback_ledger", ["saga_id", "seq"])
    op.create_index("rollback_ledger_by_action", "rollback_ledger", ["action", "seq"])
    op.create_index("rollback_ledger_by_resource", "rollback_ledger", [resource, "seq"])
    op.create_index("rollback_ledger_by_resource_action", "rollback_ledger", [resource, "action", "seq"])
    op.create_index("rollback_ledger_by_action_saga", "rollback_ledger", ["action", "saga_id"])
    op.execute(
        "CREATE INDEX rollback_ledger_by_ending ON rollback_ledger (action, outcome, saga_id) "
        "WHERE action = 'saga.settled'"
    )
    op.execute(
        f"CREATE INDEX rollback_ledger_telling ON rollback_ledger (saga_id, seq, action, outcome) WHERE {IS_TELLING}"
    )
    op.execute(f"CREATE INDEX rollback_ledger_unusual ON rollback_ledger (saga_id) WHERE {IS_UNUSUAL}")
    dialect = op.get_bind().dialect.name
    fields = {name: field_sql(name, dialect) for name in ("run_id", "dag_id", "name", "owner", "domain")}
    for name, value in (fields | {"day": day_sql(dialect)}).items():
        op.execute(
            f"CREATE INDEX rollback_ledger_by_{name} ON rollback_ledger (action, {value}, seq) WHERE {IS_BEGINNING}"
        )
