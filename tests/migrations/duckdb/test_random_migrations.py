"""Random histories of migrations are undone, last first, through every state that they passed."""

from __future__ import annotations

import random
from contextlib import closing

import duckdb
import pytest

from tests.migrations.duckdb.cases import BAG

STATEMENTS = (
    "ALTER TABLE {table} ADD {new} INTEGER DEFAULT 4",
    "ALTER TABLE {table} DROP {column}",
    "ALTER TABLE {table} RENAME {column} TO {new}",
    "ALTER TABLE {table} ALTER {column} TYPE VARCHAR",
    "ALTER TABLE {table} ALTER {column} TYPE BIGINT USING length({column}::VARCHAR)",
    "ALTER TABLE {table} ALTER {column} SET NOT NULL",
    "ALTER TABLE {table} ALTER {column} SET DEFAULT NULL",
    "ALTER TABLE {table} RENAME TO {new}",
    "CREATE TABLE {new} AS FROM {table}",
    "CREATE OR REPLACE TABLE {table} AS SELECT DISTINCT * FROM {table}",
    "CREATE INDEX {new} ON {table} ({column})",
    "COMMENT ON COLUMN {table}.{column} IS '{new}'",
    "DROP TABLE {table}",
    "UPDATE {table} SET {column} = NULL",
    "DELETE FROM {table} WHERE {column} = (SELECT min({column}) FROM {table})",
)


def script(db, rng: random.Random, length: int) -> str:
    """Statements that DuckDB takes in one transaction, found by trying them and rolling back."""
    kept: list[str] = []
    with closing(db.connect()) as connection:
        for _ in range(20 * length):
            connection.execute("; ".join(["BEGIN", *kept]))
            columns = connection.execute(
                "SELECT table_name, column_name FROM duckdb_columns() "
                "WHERE schema_name = 'main' AND NOT internal ORDER BY ALL"
            ).fetchall()
            table, column = rng.choice(columns)
            statement = rng.choice(STATEMENTS).format(table=table, column=column, new=f"n{rng.randrange(10**6)}")
            try:
                if len({name for name, _ in columns}) > 1 or not statement.startswith("DROP"):
                    connection.execute(statement)
                    kept.append(statement)
            except duckdb.Error:
                continue
            finally:
                connection.execute("ROLLBACK")
            if len(kept) == length:
                break
    return ";\n".join(kept)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
def test_a_random_history_is_undone_exactly(duck, seed):
    rng = random.Random(seed)
    duck.db.execute(BAG)
    history = []
    for _ in range(2):
        before, sql = duck.export(), script(duck.db, rng, 4)
        print(sql, end="\n\n")
        history.append((duck.migrate(sql, rehearse_rows=rng.choice([0, 100])), before))
    assert duck.export() != history[0][1]
    for saga_id, before in reversed(history):
        duck.restore(saga_id, before)
