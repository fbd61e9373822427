"""Each statement runs on the real engine, which judges what was said about it."""

from collections import Counter

import duckdb
import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import split_name
from airflow_rollback_provider.sql import Write, parse_script, trigger_writes

TABLES = {"t": "t", "u": "u", "Odd.Na me": '"Odd.Na me"', "query": "s.query"}

BOTH = r"""
INSERT INTO t VALUES (7, 7, 'a;b'), (8, 8, 'it''s')
insert into t (id, a) select id + 10, a from u order by 1
INSERT INTO t (SELECT id + 10, a, b FROM u)
INSERT INTO t DEFAULT VALUES
INSERT INTO t AS x VALUES (1, 5, 'z'), (9, 9, 'z') ON CONFLICT (id) DO UPDATE SET a = excluded.a WHERE x.a > 0
INSERT INTO t VALUES (1, 5, 'z'), (9, 9, 'z') ON CONFLICT DO NOTHING RETURNING *
INSERT INTO s.query (id, a) VALUES (7, 7)
INSERT INTO t WITH x AS (SELECT 7 AS n) SELECT n, n, 'x' FROM x
INSERT INTO t VALUES (7, 7, E'\'; DELETE FROM u; --')
INSERT INTO t VALUES (7, 7, $x$ $$; DELETE FROM u; $x$)
INSERT INTO t VALUES (7, 7, 'ends in \')
INSERT /* a /* nested; */ DELETE FROM u; */ INTO t VALUES (7, 7, NULL)
UPDATE t SET a = 0 WHERE a BETWEEN 1 AND 2 AND b <> 'q'
UPDATE t SET a = 0 WHERE a = 1 AND b = 'x' OR id = 3
UPDATE t SET (a, b) = (0, 'n') WHERE (t.id = 1 AND (t.a = 1 OR t.b IS NULL)) RETURNING id
UPDATE t AS x SET a = u.a + 1 FROM u WHERE x.id = u.id AND x.a < 3 AND u.b = 'x'
UPDATE t SET a = (SELECT max(a) + 1 FROM u WHERE u.id > 1) WHERE CASE WHEN a = 1 AND id = 1 THEN true ELSE id = 3 END
UPDATE t SET b = CASE WHEN a IS DISTINCT FROM 1 THEN 'p' END WHERE b IS NOT DISTINCT FROM 'y'
UPDATE "Odd.Na me" SET a = DEFAULT WHERE "Odd.Na me"."id" = 1
UPDATE s . query SET a = 0 WHERE s.query.id = 1
DELETE FROM t
DELETE FROM T WHERE ID IN (SELECT id FROM u WHERE a = 1) AND a::double precision > -1.5e0
DELETE FROM t x USING u WHERE x.id = u.id AND NOT x.a = 2 AND lower(x.b) LIKE 'x%' ESCAPE '!'
DELETE FROM t WHERE extract(year FROM DATE '2024-01-01' + a) = 2024 AND CAST(a AS numeric(9, 2)) = 1
DELETE FROM t WHERE TIMESTAMP '2024-01-01' + a * INTERVAL '1' DAY < current_date AND (a, b) IN ((1, 'x'))
MERGE INTO t USING u ON t.id = u.id WHEN MATCHED AND u.a = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET a = 0
MERGE INTO t x USING (SELECT 9 AS id) v ON x.id = v.id WHEN NOT MATCHED THEN INSERT (id) VALUES (v.id)
WITH v AS (SELECT 1 AS id) MERGE INTO t USING v ON t.id = v.id WHEN MATCHED THEN UPDATE SET b = 'm'
WITH gone AS (DELETE FROM u WHERE id = 1 RETURNING *) INSERT INTO t SELECT id + 10, a, b FROM gone
WITH x AS MATERIALIZED (UPDATE t SET a = 0 RETURNING id), y AS (DELETE FROM u RETURNING id) SELECT * FROM x, y
(WITH x AS (DELETE FROM t RETURNING *) SELECT * FROM x)
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2) DELETE FROM t USING n WHERE id = n.i
WITH update AS (SELECT 1 AS delete), query (i) AS (SELECT 1) DELETE FROM t WHERE id IN (SELECT delete FROM update)
TRUNCATE TABLE t
SELECT 'DELETE FROM t' AS into, count(*) FILTER (WHERE a > 1) AS update FROM t
VALUES (1)
TABLE t
"""
OWN = {
    "postgres": r"""
INSERT INTO t (id, a) OVERRIDING SYSTEM VALUE VALUES (7, 7)
INSERT INTO t VALUES (1, 5, U&'d\0061t') ON CONFLICT ON CONSTRAINT t_id_key DO UPDATE SET (a, b) = ROW(5, 'k')
INSERT INTO t SELECT id + 10, a, b FROM u ORDER BY a USING >, id USING < FOR UPDATE SKIP LOCKED
UPDATE ONLY t SET (a, b) = (SELECT 0, 'n') WHERE id OPERATOR(pg_catalog.=) 1
UPDATE t * x SET a = 0 WHERE x.a = ANY (ARRAY[1, 2]) AND x.b ~* 'X' AND x.a BETWEEN SYMMETRIC 2 AND 0
UPDATE ONLY (t) SET a = 0 WHERE to_jsonb(b) ?| ARRAY['x'] AND b NOT SIMILAR TO 'q%' AND b COLLATE "C" > 'a'
DELETE FROM ONLY public.t WHERE id IN (SELECT id FROM t LIMIT 1 FOR NO KEY UPDATE)
MERGE INTO ONLY t USING u ON t.id = u.id + 1 WHEN MATCHED THEN DO NOTHING WHEN NOT MATCHED THEN INSERT DEFAULT VALUES
WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i FROM n) CYCLE i SET c USING p, d AS (DELETE FROM u) DELETE FROM t
TRUNCATE ONLY t, u * RESTART IDENTITY CASCADE
SELECT set_config('app.user', 'dana', true)
""",
    "duckdb": """
INSERT OR REPLACE INTO t VALUES (1, 5, 'z')
INSERT OR IGNORE INTO t VALUES (1, 5, 'z'), (9, 9, 'z')
INSERT INTO t BY NAME FROM u SELECT id + 10 AS id, {'k': [1, 2,]}.k[1] AS a
INSERT INTO memory.main.t BY POSITION FROM (VALUES (7, 7, 'x'))
INSERT INTO t (b, a) UNPIVOT (SELECT 1 AS p, 2 AS q) ON p, q INTO NAME n VALUE v
INSERT INTO 't' VALUES (7, 7, 'x')
DELETE FROM `Odd.Na me` WHERE `id` = 1
DELETE\u00a0FROM\u200bt\u3000WHERE a = 1
WITH x AS (SELECT 1 AS `'`), y AS (DELETE FROM u) SELECT 1 AS `'`
WITH x AS (TRUNCATE t) SELECT 1
WITH x AS (SELECT 1 AS i), DELETE FROM t WHERE id IN (FROM x)
WITH RECURSIVE x (i) USING KEY (i) AS (SELECT 1) UPDATE t SET a = 0
UPDATE t SET a = 0 WHERE list_filter([a], lambda x: x = 1) = [1] AND b.upper() = 'X' AND t.id == 1
MERGE INTO t USING (FROM u WHERE id = 1) v USING (id) WHEN NOT MATCHED BY SOURCE THEN DELETE RETURNING merge_action
MERGE INTO t USING (SELECT 9 AS id) v USING (id) WHEN MATCHED THEN ERROR WHEN NOT MATCHED THEN INSERT BY NAME
FROM query_table('t')
PIVOT t ON b IN ('x') USING sum(a)
""",
}


def create_tables(engine):
    engine.run("CREATE SCHEMA s")
    for table in TABLES.values():
        engine.run(f"CREATE TABLE {table} (id int UNIQUE, a int, b text)")
        engine.run(f"INSERT INTO {table} VALUES (1, 1, 'x'), (2, 2, 'y'), (3, 3, NULL)")


def contents(engine):
    return {name: Counter(engine.run(f"SELECT * FROM {table}")) for name, table in TABLES.items()}


def test_the_engine_changes_what_was_reported(engine):
    create_tables(engine)
    before = contents(engine)
    for sql in filter(None, (BOTH + OWN[engine.dialect]).split("\n")):
        (statement,) = parse_script(f"-- first;\n{sql} -- last\n;", engine.dialect)
        assert statement.text == sql
        engine.run("BEGIN")
        engine.run(statement.text)
        after = contents(engine)
        engine.run("ROLLBACK")
        parts = {split_name(write.table)[-1]: write for write in statement.writes}
        writes = {part.text if part.quoted else part.text.lower(): write for part, write in parts.items()}
        assert set(writes) == {name for name in TABLES if before[name] != after[name]}, sql
        assert (statement.kind == "read") == (not writes), sql
        for name, write in writes.items():
            gone = before[name] - after[name]
            assert write.adds_only == (not gone), sql
            for condition in write.conditions:
                assert set(gone) <= set(engine.run(f"SELECT * FROM {write.table} WHERE {condition.sql}")), sql
                assert {column.lower() for column in condition.columns} <= {"id", "a", "b"}, sql


@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        ("postgres", "WITH (FORMAT csv, HEADER on, FORCE_NULL (a), NULL '') WHERE a > 1"),
        ("postgres", "DELIMITER AS ',' CSV HEADER"),
        ("duckdb", "(FORMAT csv, HEADER, types {'a': 'int'})"),
    ],
)
def test_copy_from_a_file_only_adds(dialect, options):
    (statement,) = parse_script(f"COPY s.t (id, a) FROM 'rows.csv' {options}", dialect)
    assert (statement.kind, statement.writes) == ("write", (Write("s.t", True),))


def test_truncate():
    (statement,) = parse_script('TRUNCATE a, s."B" CASCADE', "postgres")
    assert statement.kind == "truncate"
    assert statement.writes == (Write("a", False, (), True), Write('s."B"', False, (), True))
    assert parse_script("TRUNCATE a", "duckdb")[0].kind == "write"


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("x.Day='2024-01-01'::date AND u.k = x.k", {"Day='2024-01-01'::date": {"day"}}),
        ('x."A b" /* c */ > date AND (year = 1)', {'"A b"   > date': {"A b", "date"}, "year = 1": {"year"}}),
        ("a = 1 OR b = 2 AND c = 3", {"(a = 1 OR b = 2 AND c = 3)": {"a", "b", "c"}}),
        ("a > random() AND f(b) AND c IN (SELECT 1) AND EXISTS (TABLE u) AND x.user = 'a' AND 1 = 1", {}),
        ("s.lower(a) = 'a' AND t.a = 1", {}),
        ("CURRENT OF c", {}),
    ],
)
def test_conditions(where, expected):
    (write,) = parse_script(f"DELETE FROM t x USING u, t WHERE {where} RETURNING 1", "postgres")[0].writes
    assert {condition.sql: condition.columns for condition in write.conditions} == expected


HIDDEN = "WITH d AS (DELETE FROM t RETURNING *) FROM d"
SERIALIZED = f"FROM json_execute_serialized_sql(json_serialize_sql('{HIDDEN}'))"


@pytest.mark.parametrize("sql", [SERIALIZED, f"FROM main.`query`($${SERIALIZED}$$)"])
def test_duckdb_functions_that_write_are_refused(duck, sql):
    create_tables(duck)
    duck.run(sql)
    assert duck.one("SELECT count(*) FROM t") == 0
    with pytest.raises(RollbackError) as caught:
        parse_script(sql, "duckdb")
    assert caught.value.code is Code.NOT_UNDOABLE


@pytest.mark.parametrize("sql", [f"CREATE VIEW v AS {HIDDEN}", f"CREATE MACRO m() AS TABLE {HIDDEN}; FROM m()"])
def test_duckdb_views_and_macros_cannot_hold_dml(duck, sql):
    create_tables(duck)
    with pytest.raises(duckdb.BinderException):
        duck.run(sql)


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ("AFTER INSERT ON t REFERENCING NEW TABLE AS n FOR EACH STATEMENT INSERT INTO u FROM n", Write("u", True)),
        ("AFTER INSERT ON t FOR EACH ROW INSERT INTO u (a) VALUES (new.a)", Write("u", True)),
        ('AFTER UPDATE OF a ON t UPDATE "Odd.Na me" SET a = 1 WHERE a = 2', Write('"Odd.Na me"', False)),
        ("BEFORE DELETE ON t WITH x AS (SELECT 1) DELETE FROM u", Write("u", False)),
        ("AFTER INSERT ON t MERGE INTO u USING t ON u.a = t.a WHEN MATCHED THEN DELETE", Write("u", False)),
    ],
)
def test_trigger_writes(duck, trigger, expected):
    create_tables(duck)
    duck.run(f"CREATE TRIGGER g {trigger}")
    assert trigger_writes(duck.one("SELECT sql FROM duckdb_triggers()"), "duckdb") == (expected,)


@pytest.mark.parametrize("sql", ["", "'", "CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"])
def test_a_trigger_that_is_not_understood(sql):
    with pytest.raises(RollbackError) as caught:
        trigger_writes(sql, "duckdb")
    assert caught.value.code is Code.NOT_UNDOABLE
