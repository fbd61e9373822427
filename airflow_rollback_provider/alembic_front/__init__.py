"""`alembic upgrade` as a migration. Alembic is imported only when one runs."""

from airflow_rollback_provider.alembic_front.upgrade import alembic_upgrade

__all__ = ["alembic_upgrade"]
