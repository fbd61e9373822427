"""A trial whose judge is DuckDB's own export, which shares no code with the catalog reader under test."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.results import Result
from airflow_rollback_provider.testing.harness import STORE, Snapshot
from airflow_rollback_provider.testing.trial import Trial, code_of

# An export leaves out triggers and comments.
TRIGGERS = "SELECT sql FROM duckdb_triggers()"
COMMENTS = " UNION ALL ".join(
    f"SELECT '{catalog}', schema_name, {name}, comment FROM duckdb_{catalog}() "
    "WHERE database_name = current_database() AND comment IS NOT NULL"
    for catalog, name in {
        "tables": "table_name",
        "views": "view_name",
        "columns": "table_name || '.' || column_name",
        "indexes": "index_name",
        "sequences": "sequence_name",
        "types": "type_name",
    }.items()
)


class Export(NamedTuple):
    schema: list[str]
    comments: list[tuple]
    rows: Snapshot


class ExportTrial(Trial):
    def export(self) -> Export:
        with closing(self.db.connect()) as connection, tempfile.TemporaryDirectory() as folder:
            connection.execute(f"EXPORT DATABASE '{folder}'")
            statements = connection.extract_statements(Path(folder, "schema.sql").read_text("utf-8"))
            texts = [statement.query.strip("; \n") for statement in statements]
            texts += [text for (text,) in connection.execute(TRIGGERS).fetchall()]
            return Export(
                sorted(text for text in texts if f" {STORE}." not in text and text != f"CREATE SCHEMA {STORE}"),
                sorted(connection.execute(COMMENTS).fetchall()),
                self.db.snapshot(connection),
            )

    def attempt(self, sql: str, **options) -> Result:
        return self.run(Migration(sql, **options))

    def migrate(self, sql: str, **options) -> str:
        return self.commit(Migration(sql, **options))

    def cycle(self, sql: str, **options) -> None:
        """Apply, undo, and apply again."""
        before = self.export()
        saga_id = self.migrate(sql, **options)
        after = self.export()
        assert after != before, "The migration changed nothing."
        self.restore(saga_id, before)
        self.reapply(saga_id)
        self.assert_is(after)

    def assert_is(self, expected: Export) -> None:
        for was, now in zip(expected, self.export(), strict=True):
            assert now == was, f"\nexpected {was}\nfound    {now}"

    def restore(self, saga_id: str, expected: Export, on_conflict: str = "stop") -> Result:
        result = self.client.undo(saga_id, on_conflict)
        assert (result.state, result.error) == (State.ROLLED_BACK, None), f"{result.state}: {result.error}"
        self.assert_is(expected)
        return result

    def refused(self, code: Code, sql: str, **options) -> str:
        """A migration that must be refused with nothing changed. Returns the error's text."""
        before = self.export()
        result = self.attempt(sql, **options)
        assert (result.state, code_of(result)) == (State.REFUSED, code), f"{result.state}: {result.error}"
        self.assert_is(before)
        return str(result.error)

    def stopped(self, saga_id: str, *codes: Code, on_conflict: str = "stop") -> Result:
        """An undo that must change nothing."""
        before = self.export()
        result = self.client.undo(saga_id, on_conflict)
        assert result.state is State.COMMITTED and code_of(result) in codes, f"{result.state}: {result.error}"
        self.assert_is(before)
        return result

    def refused_or_restored(self, sql: str, **options) -> None:
        """Either is right. Committing a change that its undo cannot take back is not."""
        before = self.export()
        result = self.attempt(sql, **options)
        if result.state is State.REFUSED:
            assert code_of(result) == Code.NOT_UNDOABLE, result.error
            self.assert_is(before)
        else:
            self.restore(result.saga_id, before)
