"""Alembic migrations. A revision's id is the number of the format that it leads to."""

from __future__ import annotations

import threading
from pathlib import Path

from sqlalchemy import Connection

# Alembic keeps the running migration in module globals.
_ALEMBIC = threading.Lock()


def upgrade(connection: Connection) -> None:
    """Migrate inside the caller's transaction, which holds the chain's write lock."""
    with _ALEMBIC:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        command.upgrade(config, "head")
