import random
from contextlib import suppress

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Mode
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.sql import is_migration, parse_script, read_migration


def one(sql, dialect="postgres"):
    (statement,) = read_migration(sql, None, dialect)
    return statement


def error_of(sql, dialect="postgres"):
    with pytest.raises(RollbackError) as caught:
        read_migration(sql, None, dialect)
    return caught.value


REVERSIBLE = [
    ("CREATE UNLOGGED TABLE IF NOT EXISTS s.t (a int REFERENCES u)", "CREATE TABLE s.t", ""),
    ("CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)", "CREATE TABLE p1", "p"),
    ("CREATE TABLE c () INHERITS (a, s.b)", "CREATE TABLE c", "a s.b"),
    ("CREATE TEMP TABLE x ON COMMIT DROP AS SELECT 1", "CREATE TABLE x", ""),
    ("SELECT a INTO TEMP TABLE x FROM t", "SELECT INTO x", ""),
    ('ALTER TABLE IF EXISTS ONLY "A.b" ADD c int, ALTER type DROP DEFAULT', 'ALTER TABLE "A.b"', '"A.b"'),
    ("ALTER TABLE t DROP CONSTRAINT k, ALTER COLUMN a DROP NOT NULL", "ALTER TABLE t", "t"),
    ("ALTER TABLE t RENAME type TO kind", "ALTER TABLE t", "t"),
    ("ALTER TABLE p ATTACH PARTITION p1 DEFAULT", "ALTER TABLE p", "p p1"),
    ("ALTER SEQUENCE s OWNED BY t.a", "ALTER SEQUENCE s", "s"),
    ("CREATE UNIQUE INDEX ON ONLY t (a)", "CREATE INDEX ON t", "t"),
    ("CREATE CONSTRAINT TRIGGER g AFTER UPDATE OF a ON t FOR EACH ROW EXECUTE FUNCTION f()", "CREATE TRIGGER g", "t"),
    ("CREATE RULE r AS ON INSERT TO t DO (DELETE FROM u; NOTIFY c)", "CREATE RULE r", "t"),
    ("DROP POLICY IF EXISTS p ON t", "DROP POLICY p", "t"),
    ("DROP VIEW v, w", "DROP VIEW v", "v w"),
    ("CREATE OR REPLACE FUNCTION f() RETURNS void AS $$ DROP TABLE t; $$ LANGUAGE sql", "CREATE FUNCTION f", ""),
    ("CREATE TYPE e AS ENUM ('a')", "CREATE TYPE e", ""),
    ("CREATE TYPE c AS (a int)", "CREATE TYPE c", ""),
    ("ALTER EXTENSION citext SET SCHEMA s", "ALTER EXTENSION citext", ""),
    ("COMMENT ON COLUMN s.t.a IS 'see _rollback.x'", "COMMENT ON COLUMN s.t.a", ""),
    ("GRANT SELECT (a) ON language TO app", "GRANT ON TABLE language", ""),
    ("REVOKE ALL ON ALL TABLES IN SCHEMA s FROM app", "REVOKE ON ALL TABLES IN SCHEMA s", ""),
    ("SET client_encoding = 'UTF8'", "SET client_encoding", ""),
    ("SET default_tablespace = ''", "SET default_tablespace", ""),
    ("SELECT pg_catalog.set_config('search_path', '', false)", "SET search_path", ""),
    ("LOCK TABLE t IN SHARE MODE", "LOCK t", ""),
    ("REINDEX TABLE t", "REINDEX t", ""),
]
COMPENSABLE = [
    ("ALTER TABLE t DROP a", "t"),
    ("ALTER TABLE ONLY (t) ADD b int, DROP COLUMN IF EXISTS a", "t"),
    ("ALTER TABLE t ALTER type TYPE int USING 1", "t"),
    ("ALTER TABLE t ALTER COLUMN a SET DATA TYPE int", "t"),
    ("ALTER TABLE t ALTER a SET EXPRESSION AS (1)", "t"),
    ("ALTER TABLE t DROP CONSTRAINT k CASCADE", ""),
    ("ALTER TYPE c DROP ATTRIBUTE a", ""),
    ("ALTER SEQUENCE s RESTART WITH 5", "s"),
    ('DROP TABLE IF EXISTS a, s."B"', 'a s."B"'),
    ("DROP SCHEMA s CASCADE", ""),
    ("TRUNCATE a, b", "a b"),
    ("REFRESH MATERIALIZED VIEW CONCURRENTLY m", "m"),
    ("CREATE TABLE x AS WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d WITH DATA", "t"),
    ("WITH d AS (DELETE FROM t RETURNING *) INSERT INTO u SELECT * FROM d", "t u"),
    ("CALL p(1)", ""),
    ("DO $$ it's not ( SQL $$", ""),
    ("DO LANGUAGE plpgsql 'BEGIN UPDATE t SET a = ''x'' RETURNING a INTO v; END'", "t"),
    ("DO $$ BEGIN IF x THEN ALTER TABLE t DROP a; ELSE EXECUTE format('TRUNCATE u'); END IF; END $$", "t u"),
]
IRREVERSIBLE = [
    ("CREATE ROLE app PASSWORD 'hunter2'", "CREATE ROLE app"),
    ("CREATE USER MAPPING FOR app SERVER s OPTIONS (password 'hunter2')", "CREATE USER MAPPING app"),
    ("GRANT admin TO app", "GRANT ROLE admin"),
    ("GRANT CONNECT ON DATABASE d TO app", "GRANT ON DATABASE d"),
    ("COMMENT ON ROLE app IS 'hunter2'", "COMMENT ON ROLE app"),
    ("ALTER DATABASE d SET a.b = 'hunter2'", "ALTER DATABASE d"),
    ("ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT SELECT ON TABLES TO app", "ALTER DEFAULT PRIVILEGES"),
    ("CREATE EVENT TRIGGER e ON sql_drop EXECUTE FUNCTION f()", "CREATE EVENT TRIGGER e"),
    ("DROP FOREIGN TABLE f CASCADE", "DROP FOREIGN TABLE f"),
    ("CREATE OPERATOR === (FUNCTION = f)", "CREATE OPERATOR"),
    ("CREATE TYPE r AS RANGE (subtype = int)", "CREATE TYPE r"),
    ("CREATE TYPE shell", "CREATE TYPE shell"),
    ("ALTER EXTENSION citext UPDATE", "ALTER EXTENSION citext"),
    ("DROP OWNED BY app", "DROP OWNED app"),
    ("REASSIGN OWNED BY a TO b", "REASSIGN OWNED a"),
    ("SECURITY LABEL ON TABLE t IS 'hunter2'", "SECURITY LABEL"),
    ("COPY (SELECT 1 FROM t) TO 'hunter2'", "COPY"),
    ("COPY t FROM PROGRAM 'hunter2'", "COPY t"),
    ("NOTIFY c, 'hunter2'", "NOTIFY c"),
    ("SELECT pg_notify('c', 'hunter2')", "SELECT pg_notify"),
    ("SELECT setval(name, 1) FROM t", "SELECT setval"),
    ("SELECT setval('a' || b, 1) FROM t", "SELECT setval"),
    ("CREATE TABLE x AS SELECT lo_unlink(1)", "CREATE TABLE x"),
    ("DO $$ BEGIN PERFORM dblink_exec('hunter2'); END $$", "DO"),
]


@pytest.mark.parametrize(("sql", "name", "alters"), REVERSIBLE)
def test_reversible(sql, name, alters):
    statement = one(sql)
    assert (statement.said.name, statement.said.reversibility) == (name, "reversible")
    assert (statement.alters, statement.rewrites) == (tuple(alters.split()), ())
    assert (statement.text, statement.in_transaction, statement.mode) == (sql, sql, Mode.TRANSACTION)


@pytest.mark.parametrize(("sql", "rewrites"), COMPENSABLE)
def test_compensable(sql, rewrites):
    statement = one(sql)
    assert (statement.said.reversibility, statement.rewrites) == ("compensable", tuple(rewrites.split()))
    assert "saved first" in statement.said.reason


@pytest.mark.parametrize(("sql", "name"), IRREVERSIBLE)
def test_irreversible(sql, name):
    statement = one(sql)
    assert (statement.said.name, statement.said.reversibility) == (name, "irreversible")
    assert statement.said.reason
    assert "hunter2" not in repr(statement)


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE PERSISTENT SECRET s (TYPE s3, SECRET 'x')",
        "EXPORT DATABASE 'd'",
        "IMPORT DATABASE 'd'",
        "INSTALL httpfs",
        "UPDATE EXTENSIONS",
        "COPY FROM DATABASE a TO b",
        "CALL dbgen(sf = 1)",
        "CREATE MACRO m(q) AS TABLE FROM query(q)",
    ],
)
def test_irreversible_on_duckdb(sql):
    assert one(sql, "duckdb").said.reversibility == "irreversible"


@pytest.mark.parametrize(
    "sql",
    [
        "ROLLBACK",
        "SAVEPOINT a",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
        "SET TRANSACTION READ ONLY",
        "PREPARE TRANSACTION 'a'",
        "SET LOCAL ROLE app",
        "RESET ROLE",
        "SET SESSION AUTHORIZATION app",
        "SET session_replication_role = replica",
        "SET standard_conforming_strings = off",
        "SET client_encoding = 'LATIN1'",
        "CREATE DATABASE d",
        "DROP TABLESPACE s",
        "ALTER SYSTEM SET jit = off",
        "\\echo it's",
        "COPY t (a) FROM stdin;\nit's\n\\.",
        "REINDEX INDEX CONCURRENTLY i",
        "REINDEX (CONCURRENTLY) TABLE t",
        "ALTER TABLE p DETACH PARTITION c CONCURRENTLY",
        "CREATE INDEX CONCURRENTLY ON t (a)",
        'SELECT (SELECT 1 FROM "_rollback".x)',
        "DROP SCHEMA IF EXISTS a, _ROLLBACK CASCADE",
        "CREATE EXTENSION citext WITH SCHEMA _rollback",
        "SET search_path = '_rollback'",
        "DO $$ BEGIN EXECUTE 'DROP TABLE _rollback.x'; END $$",
        "duckdb: ATTACH 'other.db'",
        "duckdb: USE other",
        "duckdb: PRAGMA threads = 1",
        "duckdb: EXPLAIN ANALYZE DELETE FROM t",
        "duckdb: PREPARE p AS DELETE FROM t",
    ],
)
def test_what_can_never_run(sql):
    error = error_of("SELECT 1;\n" + sql.removeprefix("duckdb: "), "duckdb" if "duckdb" in sql else "postgres")
    assert (error.code, "line 2" in error.message) == (Code.NOT_UNDOABLE, True)


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABEL t ()",
        "DROP TABLE",
        "ALTER TABLE t",
        "ALTER TYPE e ADD VALUE a",
        "ALTER TABLE t ADD a int DEFAULT {{ x }}",
        "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1;",
    ],
)
def test_bad_sql(sql):
    assert error_of(sql).code is Code.BAD_SQL


def test_numbers_lines_and_parameters():
    statements = read_migration(["BEGIN;\n-- a\nDROP VIEW v;\nCOMMIT", "UPDATE t SET a = %(a)s"], {"a": 7}, "postgres")
    assert [(s.said.number, s.said.line, s.text) for s in statements] == [
        (1, 3, "DROP VIEW v"),
        (2, 1, "UPDATE t SET a = 7"),
    ]
    assert read_migration("-- nothing\n/* ; */", None, "duckdb") == ()


def test_bodies_are_cut_where_postgres_cuts_them(postgres):
    statements = read_migration(
        """CREATE TABLE t (a int); CREATE TABLE u (a int);
        CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql
        BEGIN ATOMIC INSERT INTO t VALUES (1); SELECT CASE WHEN true THEN 5 END; /* ; */ END;
        CREATE PROCEDURE p() BEGIN ATOMIC END;
        CREATE RULE r AS ON INSERT TO t DO ALSO (INSERT INTO u VALUES (1); INSERT INTO u VALUES (2));
        SELECT f(); END""",
        None,
        "postgres",
    )
    assert [postgres.run(statement.text) for statement in statements] == [[], [], [], [], [], [(5,)]]
    assert postgres.one("SELECT count(*) FROM u") == 2


@pytest.mark.parametrize("name", ["My_Index", '"My ""Index"""', "É" + "é" * 40])
def test_a_concurrent_index_has_the_name_that_postgres_stores(postgres, name):
    statement = one(f"CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS {name} ON t (a)")
    postgres.run(f"BEGIN; CREATE TABLE t (a int); {statement.in_transaction}; COMMIT")
    assert statement.index == postgres.one("SELECT indexname FROM pg_indexes WHERE tablename = 't'")
    assert (statement.mode, statement.alters) == (Mode.BUILD_INDEX, ("t",))


def test_other_modes():
    dropped = one("DROP INDEX CONCURRENTLY IF EXISTS i")
    assert (dropped.mode, dropped.in_transaction) == (Mode.DROP_INDEX, "DROP INDEX IF EXISTS i")
    for statement in [one("VACUUM (FULL) t"), one("REINDEX SCHEMA s"), one("FORCE CHECKPOINT", "duckdb")]:
        assert (statement.mode, statement.in_transaction) == (Mode.MAINTENANCE, "")
    assert one("ALTER TYPE e ADD VALUE IF NOT EXISTS E'it\\'s' AFTER 'a'").adds_label == "it's"


@pytest.mark.parametrize("argument", ["'s'", "'s'::regclass", "pg_catalog.pg_get_serial_sequence('t', 'id')"])
def test_setval_of_a_named_sequence(argument):
    call = f"pg_catalog.setval({argument}, (SELECT max(id) FROM t))"
    for statement in [one(f"SELECT {call}"), one(f"DO $$ BEGIN PERFORM {call}; END $$")]:
        assert (statement.said.reversibility, statement.sequences) == ("compensable", (argument,))


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE OR REPLACE TABLE t AS FROM u",
        "INSERT OR REPLACE INTO t VALUES (1, 9)",
        "ALTER TABLE t ALTER b SET DATA TYPE int USING 9",
        "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE",
        "ALTER TABLE t RENAME TO x; ALTER TABLE x RENAME TO y; DELETE FROM y; ALTER TABLE y RENAME TO t",
        "CREATE TRIGGER g AFTER INSERT ON u FOR EACH STATEMENT DELETE FROM t; INSERT INTO u VALUES (3, 3)",
    ],
)
def test_duckdb_rewrites_name_the_table_that_changed(duck, sql):
    duck.run("CREATE TABLE t (a int PRIMARY KEY, b int); INSERT INTO t VALUES (1, 1); CREATE TABLE u AS SELECT 2, 2")
    statements = read_migration(sql, None, "duckdb")
    for statement in statements:
        duck.run(statement.text)
    assert duck.run("FROM t") != [(1, 1)]
    assert "t" in {name for statement in statements for name in statement.rewrites}


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("UPDATE t SET a = 1; ALTER TABLE t DROP a", True),
        ("CREATE ROLE app", True),
        ("VACUUM", True),
        ("SELECT setval('s', 1)", True),
        ("DO $$ BEGIN IF x THEN CREATE TABLE t (); END IF; END $$", True),
        ("DO $$ BEGIN EXECUTE format('DROP TABLE %I', x); END $$", True),
        ("DO $$ BEGIN comment := 'DROP TABLE t'; DELETE FROM t; END $$", False),
        ("SET lock_timeout = 1; TRUNCATE t; CALL p()", False),
        ("DELETE FROM t; ROLLBACK", False),
        ("DROP TABLE t; SELECT 'open", False),
        ("DROP TABLE t; UPDAET t", False),
        ("", False),
    ],
)
def test_is_migration(sql, expected):
    assert is_migration(sql, None, "postgres") is expected


def test_a_script_with_ddl_is_sent_to_the_migration_operator():
    with pytest.raises(RollbackError, match="MigrationOperator"):
        parse_script("DROP TABLE t", "postgres")


@pytest.mark.parametrize("dialect", ["postgres", "duckdb"])
def test_damaged_statements_give_coded_errors_or_readable_names(dialect):
    rng = random.Random(1)
    samples = [case[0].split() for case in REVERSIBLE + COMPENSABLE + IRREVERSIBLE]
    names = []
    for _ in range(3000):
        words, other = rng.choice(samples), rng.choice(samples)
        sql = " ".join(words[: rng.randint(1, len(words))] + other[rng.randint(0, len(other)) :])
        with suppress(RollbackError):
            names += [name for s in read_migration(sql, None, dialect) for name in s.alters + s.rewrites]
    assert len(names) > 300
    assert all(split_name(name) for name in names)
