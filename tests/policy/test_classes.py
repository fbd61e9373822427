"""The consequence class of SQL."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.policy import class_of
from airflow_rollback_provider.sql.consequences import consequences_of

DELETES, ELEVATES = "severe (deletes)", "severe (elevated access)"


@pytest.mark.parametrize(
    ("dialect", "sql", "expected"),
    [
        ("postgres", "COMMENT ON TABLE t IS 'DROP TABLE t; GRANT ALL'", "enrichment"),
        ("postgres", "BEGIN; SET lock_timeout = 5; comment on column t.c is null; COMMIT", "enrichment"),
        ("snowflake", "ALTER TABLE t SET TAG cost = 'x'", "enrichment"),
        ("snowflake", "ALTER TABLE t ALTER COLUMN c COMMENT 'x'", "enrichment"),
        ("bigquery", "ALTER TABLE d.t SET OPTIONS (description = 'x', labels = [('a', 'b')])", "enrichment"),
        ("bigquery", "ALTER TABLE d.t SET OPTIONS (description = 'x', partition_expiration_days = 1)", "compensable"),
        ("postgres", "ALTER TABLE t ADD CONSTRAINT c CHECK (a IN (1, 2)), ALTER b SET NOT NULL", "assertion"),
        ("postgres", "CREATE UNIQUE INDEX i ON t (a)", "assertion"),
        ("postgres", "ALTER TABLE t DROP CONSTRAINT c, ADD CONSTRAINT c CHECK (a > 0)", "assertion"),
        ("postgres", "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES u ON DELETE CASCADE", "assertion"),
        ("postgres", "ALTER TABLE t ADD COLUMN c int, ALTER d DROP DEFAULT", "compensable"),
        ("postgres", "UPDATE t SET owner = 'GRANT ALL' -- DELETE FROM t", "compensable"),
        ("postgres", 'DELETE FROM raw.t WHERE d = 1; INSERT INTO "raw".T SELECT * FROM u', "compensable"),
        ("postgres", "WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO t SELECT * FROM gone", "compensable"),
        ("postgres", "DROP VIEW IF EXISTS v; CREATE MATERIALIZED VIEW v AS SELECT 1", "compensable"),
        ("postgres", "DROP INDEX s.i; CREATE INDEX i ON s.t (a)", "compensable"),
        ("postgres", "DROP TABLE s.t; ALTER TABLE s.new RENAME TO t", "compensable"),
        ("postgres", "ALTER TABLE t DROP COLUMN c; ALTER TABLE t RENAME COLUMN new TO c", "compensable"),
        (
            "postgres",
            "MERGE INTO t USING u ON a WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (1)",
            "compensable",
        ),
        ("postgres", "REVOKE ALL ON t FROM app", "compensable"),
        ("postgres", "delete from t where id = 1", DELETES),
        ("postgres", "INSERT INTO t VALUES (1); DELETE FROM t", DELETES),
        ("postgres", "DELETE FROM t; INSERT INTO archive.t SELECT 1", DELETES),
        ("postgres", "DELETE FROM raw.t; INSERT INTO t SELECT 1", DELETES),
        ("postgres", "WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO old SELECT * FROM gone", DELETES),
        ("postgres", "TRUNCATE a, b; COPY a FROM 'file'", DELETES),
        ("postgres", "MERGE INTO t USING u ON a WHEN MATCHED THEN DELETE", DELETES),
        ("postgres", "ALTER TABLE ONLY t ADD c int, DROP d", DELETES),
        ("postgres", "ALTER TABLE t DROP CONSTRAINT c", DELETES),
        ("postgres", "DROP TABLE t; CREATE INDEX t ON u (a)", DELETES),
        ("postgres", "DROP OWNED BY app", DELETES),
        ("postgres", "DO $$ BEGIN DELETE FROM t; END $$", DELETES),
        ("postgres", "DO $$ BEGIN IF true THEN ALTER TABLE t DROP COLUMN c; END IF; END $$", DELETES),
        ("duckdb", "DROP SCHEMA s CASCADE", DELETES),
        ("bigquery", "DELETE `p.d.t` WHERE true", DELETES),
        ("snowflake", "TRUNCATE TABLE IF EXISTS t", DELETES),
        ("postgres", "GRANT SELECT ON t TO app", ELEVATES),
        ("postgres", "ALTER TABLE t OWNER TO app", ELEVATES),
        ("postgres", "ALTER TABLE t DISABLE ROW LEVEL SECURITY", ELEVATES),
        ("postgres", "CREATE FUNCTION f() RETURNS int SECURITY DEFINER LANGUAGE sql AS 'SELECT 1'", ELEVATES),
        ("postgres", "DO $$ BEGIN GRANT ALL ON t TO app; END $$", ELEVATES),
        ("snowflake", "ALTER TABLE t MODIFY COLUMN c UNSET MASKING POLICY", ELEVATES),
        ("snowflake", "ALTER WAREHOUSE w SET WAREHOUSE_SIZE = XLARGE", "severe (spend)"),
    ],
)
def test_the_class_of(dialect, sql, expected):
    assert class_of(consequences_of(sql, None, dialect)) == expected
