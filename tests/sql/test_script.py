import random
import time
from contextlib import suppress

import duckdb
import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.sql import (
    bind,
    check_condition,
    check_query,
    disjoint,
    is_lasting,
    mask,
    parse_script,
    trigger_writes,
)


def error_of(function, sql, dialect="postgres"):
    with pytest.raises(RollbackError) as caught:
        function(sql, dialect)
    return caught.value


def test_a_script_keeps_its_text_and_loses_its_transaction():
    script = """\ufeffBEGIN; START TRANSACTION;; SET LOCAL work_mem = '1GB'; SET app.who TO dana; SET TIME ZONE 'UTC';
        SET CONSTRAINTS ALL DEFERRED; LOCK t; delete  from t -- why;\r\n where a=1; COMMIT WORK;
        DO $$ BEGIN DELETE FROM t; END $$; CALL p(); SELECT f(); END"""
    statements = parse_script(script, "postgres")
    assert [s.kind for s in statements] == ["setting"] * 5 + ["write", "opaque", "opaque", "read"]
    assert statements[5].text == "delete  from t -- why;\r\n where a=1"
    duck = parse_script("SET TimeZone = 'UTC'; SET VARIABLE d = (SELECT max(d) FROM t)", "duckdb")
    assert [s.kind for s in duck] == ["setting"] * 2


REFUSED = """ROLLBACK|ABORT|SAVEPOINT a|RELEASE a|PREPARE TRANSACTION 'a'|COMMIT AND CHAIN|COMMIT PREPARED 'a'
|BEGIN ISOLATION LEVEL SERIALIZABLE|SET TRANSACTION READ ONLY|SET ROLE a|SET SESSION AUTHORIZATION a|RESET ALL
|SET LOCAL "session_replication_role" = replica|SET standard_conforming_strings = off|SET track_counts = off
|CREATE TEMP TABLE a (b int)|DROP TABLE a|ALTER TABLE a RENAME b TO c|SELECT 1 INTO a|(SELECT 1 INTO a)|GRANT a TO b
|WITH x AS (SELECT 1) SELECT * INTO a FROM x|COMMENT ON TABLE a IS 'b'|VACUUM|COPY a TO 'f'|COPY (SELECT 1) TO 'f'
|WITH x AS (COPY a TO 'f') SELECT 1|COPY a FROM PROGRAM 'ls'|COPY a (b) FROM STDIN|COPY FROM DATABASE a TO b
|ATTACH 'f'|USE a|PRAGMA a|EXPLAIN ANALYZE DELETE FROM a|PREPARE p AS DELETE FROM a|EXECUTE p|\\copy a from f
|SELECT 1 \\gexec|REFRESH MATERIALIZED VIEW a|SELECT setval('s', 1)"""


@pytest.mark.parametrize(
    ("dialect", "own"),
    [
        ("postgres", "SELECT pg_catalog.set_config('role', 'a', true)"),
        ("duckdb", "CALL p()|SET search_path = a|SET schema = 'a'|SET threads = 1|SET GLOBAL TimeZone = 'UTC'"),
    ],
)
def test_refused(dialect, own):
    for sql in f"{REFUSED}|{own}".split("|"):
        error = error_of(parse_script, f"DELETE FROM t;\n{sql}", dialect)
        assert (error.code, "line 2" in error.message) == (Code.NOT_UNDOABLE, True), sql


def test_a_refusal_names_the_statement_and_no_secret():
    message = error_of(parse_script, "ALTER ROLE dana PASSWORD 'hunter2'").message
    assert message == "ALTER ROLE dana PASSWORD at line 1, column 1 cannot be undone."


@pytest.mark.parametrize(
    ("sql", "column"),
    [
        ("", 1),
        ("; -- nothing", 1),
        ("BEGIN; COMMIT", 1),
        ("UPDAET t SET a = 1", 1),
        ("DELETE t", 8),
        ("DELETE FROM t WHER a = 1", 20),
        ("DELETE FROM t WHERE", 15),
        ("DELETE FROM t WHERE a = AND b", 23),
        ("DELETE FROM t WHERE a = 'x", 25),
        ("DELETE FROM t WHERE (a; SELECT 1)", 21),
        ("DELETE FROM t WHERE a = {{ ds }}", 25),
        ("DELETE FROM t WHERE a) ", 22),
        ("DELETE FROM t /* /* */", 15),
        ("DELETE FROM t\0", 14),
        ("UPDATE t SET WHERE a = 1", 13),
        ("UPDATE SET a = 1", 14),
        ("UPDATE t SET a = 1 DELETE FROM u", 20),
        ("INSERT INTO t VALUES (1) INSERT INTO u VALUES (1)", 26),
        ("INSERT INTO t VALUES", 21),
        ("WITH x AS (SELECT 1)", 11),
        ("WITH x AS (SELECT 1) DROP TABLE t", 22),
        ("SELECT $a$", 8),
    ],
)
def test_bad_sql_is_located(sql, column):
    error = error_of(parse_script, sql)
    assert (error.code, f"line 1, column {column}:" in error.message) == (Code.BAD_SQL, True), error.message


@pytest.mark.parametrize(
    "sql",
    ["SELECT " + "1" * 1_000_000, "SELECT " + "(" * 400_000, "SELECT 1;" * 100_000],
    ids=["size", "depth", "count"],
)
def test_limits_are_refused_quickly(sql):
    started = time.process_time()
    assert error_of(parse_script, sql).code is Code.PAST_LIMIT
    assert time.process_time() - started < 0.5


def test_long_and_deep_sql_within_the_limits():
    terms = [f"a <> {n}" for n in range(5000)]
    deep = "(b = 1 OR c = 1 AND " * 100 + "a = 1" + ")" * 100
    for where, count in [(" AND ".join(terms), 5000), (" OR ".join(terms), 1), (deep, 1)]:
        assert len(parse_script(f"DELETE FROM t WHERE {where}", "duckdb")[0].writes[0].conditions) == count
        assert is_lasting(where, "duckdb")
    assert parse_script("SELECT (" * 100 + "SELECT 1" + ")" * 100, "duckdb")[0].kind == "read"
    assert parse_script("INSERT INTO t VALUES " + "(1, 'a'), " * 20_000 + "(1, 'a')", "duckdb")[0].writes[0].adds_only


def test_check_query(engine):
    query = check_query("/* a */ WITH x AS (SELECT ';' AS a) -- b\n SELECT * FROM x -- c\n ; -- d", engine.dialect)
    assert engine.run(f"SELECT * FROM ({query}) q") == [(";",)]
    for sql in ["", "SELECT 1; SELECT 2", "SELECT 1) q, (SELECT 2", "DROP TABLE t", "a = 1"]:
        assert error_of(check_query, sql, engine.dialect).code is Code.BAD_SQL
    for sql in ["DELETE FROM t RETURNING *", "WITH x AS (DELETE FROM t) SELECT 1", "SELECT 1 INTO t"]:
        assert error_of(check_query, sql, engine.dialect).code is Code.NOT_UNDOABLE


def test_check_condition(engine):
    for text in [
        "WHERE a/* x */=1 -- y\n AND '--' <> ')' -- z\n;",
        "a IS NOT DISTINCT FROM (SELECT 1)",
        "a NOT BETWEEN 2 AND 3 AND CASE a WHEN 1 THEN true END",
        "now() AT TIME ZONE 'UTC' > '2020-01-01'::timestamp without time zone - INTERVAL '1' DAY AND a = 1",
    ]:
        condition = check_condition(text, engine.dialect)
        assert engine.run(f"SELECT a FROM (VALUES (1), (2)) t (a) WHERE ({condition})") == [(1,)]


@pytest.mark.parametrize(
    "text",
    [
        *[
            " ",
            "-- a",
            "WHERE",
            "a = 1) OR (true",
            "a = 1; DELETE FROM t",
            "a = 1, b = 2",
            "SELECT true",
            "a =",
            "AND a",
        ],
        *["a = 1 UNION SELECT 1", "a = 1 ORDER BY a", "a = 1 LIMIT 1", "this means nothing", "a = 1 /*"],
        "a IN (WITH x AS (DELETE FROM t RETURNING a) SELECT a FROM x)",
        "E'a' /**/\n '\\' || ' = b) OR (true --'",
    ],
)
def test_not_a_condition(text):
    assert error_of(check_condition, text).code is (Code.NOT_UNDOABLE if "RETURNING" in text else Code.BAD_SQL)


def test_an_unknown_dialect():
    assert error_of(parse_script, "SELECT 1", "oracle").code is Code.BAD_ARGUMENT


def test_statements_end_where_duckdb_ends_them():
    pieces = ["'", "'", "E'", "\\", '"', "`", "$$", "$a$", "--", "/*", "*/", "\n", "\r", " ", "a", "||", "; SELECT "]
    rng, compared = random.Random(1), 0
    with duckdb.connect() as connection:
        for _ in range(20_000):
            sql = "SELECT " + "".join(rng.choices(pieces, k=rng.randint(2, 9))) + " ; SELECT 1"
            with suppress(RollbackError, duckdb.ParserException):
                assert len(parse_script(sql, "duckdb")) == len(connection.extract_statements(sql)), sql
                compared += 1
    assert compared > 500


def test_any_text_gets_an_answer_or_a_coded_error():
    listed = """INSERT INTO|UPDATE|DELETE FROM|MERGE INTO|TRUNCATE|COPY|WITH|SET|SELECT|WHERE|AS|ONLY|OR|AND|BETWEEN|IN
        |IS|NOT|CASE|END|FROM|USING|CYCLE|FOR EACH ROW|t|t|t|.|,|=|::|1|'a'|""|()|(a)|(SELECT 1)|[]|;|%s|:a|$1|CAST
        |set_config|query|INTERVAL|U&"a"|DELETE FROM t WHERE|WITH x AS"""
    pieces = listed.split("|")
    rng, accepted = random.Random(2), 0
    for _ in range(4000):
        sql, dialect = " ".join(rng.choices(pieces, k=rng.randint(1, 6))), rng.choice(["postgres", "duckdb"])
        for function in (parse_script, check_query, check_condition, trigger_writes, lambda s, d: bind(s, [1], d)):
            with suppress(RollbackError):
                accepted += bool(function(sql, dialect))
        assert not disjoint(sql, "true", dialect)
        assert is_lasting(sql, dialect) in (True, False)
        assert mask(sql) == sql
    assert accepted > 100
