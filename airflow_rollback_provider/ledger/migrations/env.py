"""What Alembic runs to migrate a ledger."""

from alembic import context

from airflow_rollback_provider.ledger.schema import VERSION

# Alembic loads this file under a name of its own. Tools that import every module must not start a migration.
if not __name__.startswith("airflow_rollback_provider."):
    context.configure(connection=context.config.attributes["connection"], version_table=VERSION.name)
    context.run_migrations()
