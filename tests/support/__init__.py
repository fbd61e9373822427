"""What the test suites share."""

from tests.support.missing import missing
from tests.support.postgres import PostgresServer, free_port

__all__ = ["PostgresServer", "free_port", "missing"]
