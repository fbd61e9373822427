"""Seeded sequences of random DDL, judged by a twin database. A failure prints the statements that replay it."""

from __future__ import annotations

import random
from contextlib import closing, suppress

import psycopg
import pytest

from tests.migrations.postgres.cases import BAG, CHILD, ENUM, SERIAL, VIEWS

SETUP = f"{CHILD}; {BAG}; {SERIAL}; {ENUM}; {VIEWS}"
TEMPLATES = (
    "CREATE TABLE {new} (id serial PRIMARY KEY, v text); INSERT INTO {new} (v) VALUES ('x')",
    "CREATE TABLE {new} AS SELECT * FROM {table}",
    "DROP TABLE {table} CASCADE",
    "TRUNCATE {table} CASCADE",
    "ALTER TABLE {table} RENAME TO {new}",
    "ALTER TABLE {table} ADD {new} {type}",
    "ALTER TABLE {table} ADD {new} numeric NOT NULL DEFAULT 1.50",
    "ALTER TABLE {table} ADD {new} text GENERATED ALWAYS AS ({column}::text) STORED",
    "ALTER TABLE {table} DROP {column} CASCADE",
    "ALTER TABLE {table} DROP {column}",
    "ALTER TABLE {table} RENAME {column} TO {new}",
    "ALTER TABLE {table} ALTER {column} TYPE {type} USING {column}::text::{type}",
    "ALTER TABLE {table} ALTER {column} TYPE int USING length({column}::text)",
    "ALTER TABLE {table} ALTER {column} SET NOT NULL",
    "ALTER TABLE {table} ALTER {column} DROP NOT NULL",
    "ALTER TABLE {table} ALTER {column} SET DEFAULT '7'",
    "ALTER TABLE {table} ALTER {column} DROP DEFAULT",
    "ALTER TABLE {table} ADD CONSTRAINT {new} UNIQUE ({column})",
    "ALTER TABLE {table} ADD CONSTRAINT {new} CHECK ({column}::text <> 'never')",
    "ALTER TABLE {table} ADD CONSTRAINT {new} FOREIGN KEY ({column}) REFERENCES {other}",
    "ALTER TABLE {table} DROP CONSTRAINT {constraint} CASCADE",
    "CREATE INDEX {new} ON {table} ({column})",
    "CREATE VIEW {new} AS SELECT {column} FROM {table}",
    "DROP VIEW {view} CASCADE",
    "ALTER TYPE mood RENAME VALUE 'sad' TO '{new}'",
    "DROP TYPE mood CASCADE",
    "COMMENT ON COLUMN {table}.{column} IS '{new}'",
    "GRANT SELECT ({column}) ON {table} TO PUBLIC",
    "UPDATE {table} SET {column} = DEFAULT",
    "DELETE FROM {table} WHERE {column}::text IN ('1', 'x', 'a')",
)
# Others write here throughout, so these statements leave its key and its own name alone.
SHARED = (
    "CREATE TABLE shared (id int PRIMARY KEY, a numeric, b text); INSERT INTO shared VALUES (1, 1.5, 'x'), (2, 2, '')"
)
SHARED_TEMPLATES = (
    "ALTER TABLE shared ADD {new} {type}",
    "ALTER TABLE shared DROP {column} CASCADE",
    "ALTER TABLE shared RENAME {column} TO {new}",
    "ALTER TABLE shared ALTER {column} TYPE int USING length({column}::text)",
    "UPDATE shared SET {column} = '7' WHERE id < 100",
)
TYPES = ("text", "bigint", "numeric(9, 1)", "varchar(1)", "mood")
NAMES = ("t", "bag", "v", "id", "amt", "note", "a", "b", "n1", "n2", "n3", "n4")
IN_PUBLIC = "FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname <> 'shared' AND relkind"


def random_statement(connection, rng):
    def pick(query):
        return rng.choice(sorted(name for (name,) in connection.execute(query)) or ["absent"])

    shared = rng.random() < 0.25
    table = "shared" if shared else pick(f"SELECT relname {IN_PUBLIC} = 'r'")
    columns = (
        f"SELECT attname FROM pg_attribute WHERE attrelid = to_regclass('{table}') AND attnum > 0 AND NOT attisdropped"
    )
    return rng.choice(SHARED_TEMPLATES if shared else TEMPLATES).format(
        table=table,
        other=pick(f"SELECT relname {IN_PUBLIC} = 'r'"),
        view=pick(f"SELECT relname {IN_PUBLIC} = 'v'"),
        column=pick(columns + (" AND attnum > 1" if shared else "")),
        constraint=pick(f"SELECT conname FROM pg_constraint WHERE conrelid = to_regclass('{table}')"),
        new=rng.choice(NAMES),
        type=rng.choice(TYPES),
    )


def random_migration(db, rng):
    """Run statements directly, and return those that Postgres took."""
    statements, wanted = [], rng.randint(1, 6)
    with closing(db.connect()) as connection:
        while len(statements) < wanted:
            sql = random_statement(connection, rng)
            with suppress(psycopg.DatabaseError):
                connection.execute(sql)
                statements.append(sql)
    return ";\n".join(statements)


def their_insert(number):
    return f"INSERT INTO shared VALUES ({100 + number})"


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] if n else []) for n in range(5)])
def test_random_migrations_apply_as_written_and_are_undone_around_their_rows(pg, seed):
    rng, setup, count = random.Random(seed), f"{SETUP}; {SHARED}", 3
    twin = pg.twin(setup, "; ".join(map(their_insert, range(count))))
    migrations = []
    for number in range(count):
        migrations.append(random_migration(pg.db, rng))
        pg.db.execute(their_insert(number))
    print(*migrations, sep=";\n-- then\n")
    migrated = pg.dump()
    pg.start_over(setup)

    saga_ids = []
    for number, sql in enumerate(migrations):
        saga_ids.append(pg.migrate(sql))
        pg.db.execute(their_insert(number))
    assert not migrated.differences(pg.dump())
    pg.assert_is(twin, *[pg.undo(saga_id) for saga_id in reversed(saga_ids)])
    for saga_id in saga_ids:
        if not pg.client.saga(saga_id).applied[0].plan.empty:
            pg.reapply(saga_id)
    assert not migrated.differences(pg.dump())
