"""The append-only hash chain of receipts, on SQLite or Postgres."""

from airflow_rollback_provider.ledger.ledger import Ledger
from airflow_rollback_provider.ledger.verification import Fault, Head, Verification

__all__ = ["Fault", "Head", "Ledger", "Verification"]
