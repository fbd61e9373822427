import pytest

from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.sql.batching import names_read, read_batched


@pytest.mark.parametrize(
    ("statement", "left"),
    [
        ("UPDATE t SET n = 1 WHERE id = 1 OR id = 3 -- the end", [1, 0, 0]),
        ('UPDATE t "A b" SET n = (SELECT 1 WHERE "A b".id > 0) RETURNING n', [1, 1, 0]),
        ("UPDATE T SET n = CASE WHEN n IS DISTINCT FROM 5 THEN 1 END FROM (SELECT 3 AS id) s", [1, 1, 0]),
        ("WITH s(id) AS (SELECT 1 WHERE TRUE) DELETE FROM t AS x USING s WHERE x.id > s.id", [0, 0]),
    ],
)
def test_a_confined_statement_writes_only_its_range(engine, statement, left):
    engine.run("CREATE TEMP TABLE t AS SELECT id, 0 AS n FROM (VALUES (1), (2), (3)) v(id)")
    edit = read_batched(statement, engine.dialect)
    engine.run(edit.within(f"{edit.qualifier}id <= 2"))
    assert [n for (n,) in engine.run("SELECT n FROM t ORDER BY id")] == left


@pytest.mark.parametrize(
    ("statement", "reads"),
    [
        ("UPDATE t SET t = t.t + 1 WHERE t > 0", False),
        ("UPDATE t SET t = 1 FROM a JOIN b ON TRUE, t o", True),
        ("DELETE FROM t WHERE EXISTS (FROM 't')", True),
        ("DELETE FROM t WHERE EXISTS (FROM query_table('t'))", True),
        ("WITH s AS (TABLE t) DELETE FROM t USING s", True),
    ],
)
def test_a_table_is_told_from_a_column_of_its_name(statement, reads):
    assert ("t" in names_read(read_batched(statement, "duckdb"), ["t"])) == reads


@pytest.mark.parametrize(
    "statement",
    [
        "WITH gone AS (DELETE FROM a RETURNING *) INSERT INTO t SELECT * FROM gone",
        "INSERT OR REPLACE INTO t SELECT 1",
        "INSERT INTO t BY NAME SELECT 1 AS id",
        "INSERT INTO t DEFAULT VALUES",
        "INSERT INTO t SELECT 1 RETURNING id",
        "MERGE INTO t USING s ON TRUE WHEN MATCHED THEN DELETE",
    ],
)
def test_what_cannot_be_cut_into_ranges_is_refused(statement):
    with pytest.raises(RollbackError, match="cannot run in batches"):
        read_batched(statement, "duckdb")
