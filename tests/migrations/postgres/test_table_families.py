"""Apply, undo and apply again: partitions and inheritance."""

from __future__ import annotations

from tests.migrations.postgres.cases import FAMILY, PARTITIONS, each

LOOSE = "CREATE TABLE p3 (v text, k int NOT NULL, id int NOT NULL); INSERT INTO p3 VALUES ('w', 25, 1)"
ATTACH = "ALTER TABLE p ATTACH PARTITION p3 FOR VALUES FROM (20) TO (30)"
KEYS = """ALTER TABLE p ADD FOREIGN KEY (id) REFERENCES t;
    CREATE TABLE r (id int, k int, FOREIGN KEY (id, k) REFERENCES p); INSERT INTO r VALUES (1, 1)"""
TRIGGER = """CREATE FUNCTION up() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.v := upper(NEW.v); RETURN NEW; END $$;
    CREATE TRIGGER up BEFORE INSERT ON p FOR EACH ROW EXECUTE FUNCTION up()"""
PARTITION_CASES = {
    "create and fill": ("", "CREATE TABLE p3 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1, 99, 'w'), (3, 3, 'w')"),
    "create two levels": (
        "",
        "CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (30) PARTITION BY HASH (id); "
        "CREATE TABLE p30 PARTITION OF p3 FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
    ),
    "attach": (LOOSE, ATTACH),
    "attach with its own indexes": (
        f"{LOOSE}; ALTER TABLE p3 ADD PRIMARY KEY (id, k); CREATE INDEX mine ON p3 (v)",
        ATTACH,
    ),
    "attach under keys and a trigger": (f"{LOOSE}; {KEYS}; {TRIGGER}", ATTACH),
    "detach": ("", "ALTER TABLE p DETACH PARTITION p2"),
    "detach under keys and a trigger": (f"{KEYS}; {TRIGGER}", "ALTER TABLE p DETACH PARTITION p2"),
    "other bounds": (
        "",
        "ALTER TABLE p DETACH PARTITION p2; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (50); "
        "INSERT INTO p VALUES (1, 40)",
    ),
    "drop one": (
        "ALTER INDEX p1_v_idx RENAME TO mine; ALTER TABLE p1 ADD CHECK (v <> ''), ALTER v SET DEFAULT 'd'",
        "DROP TABLE p1",
    ),
    "drop all": (f"{KEYS}; {TRIGGER}", "DROP TABLE p CASCADE"),
    "add a column": ("", "ALTER TABLE p ADD w int NOT NULL DEFAULT 1 CHECK (w > 0)"),
    "drop a column": (f"{LOOSE}; {ATTACH}", "ALTER TABLE p DROP v"),
    "retype a column": ("", "ALTER TABLE p ALTER v TYPE int USING length(v)"),
    "rename": ("", "ALTER TABLE p RENAME v TO w; ALTER TABLE p1 RENAME TO first; ALTER TABLE p RENAME TO q"),
    "add indexes, keys and a trigger": ("", f"CREATE INDEX ON p (id); {KEYS}; {TRIGGER}"),
    "drop indexes and keys": (
        KEYS,
        "DROP INDEX p_v; ALTER TABLE p DROP CONSTRAINT p_id_fkey, DROP CONSTRAINT p_pkey CASCADE",
    ),
    "index one partition at a time": (
        "CREATE INDEX i1 ON p1 (k)",
        "CREATE INDEX i ON ONLY p (k); CREATE INDEX CONCURRENTLY i2 ON p2 (k); ALTER INDEX i ATTACH PARTITION i1; "
        "ALTER INDEX i ATTACH PARTITION i2",
    ),
    "move rows": ("", "UPDATE p SET k = k + 10 WHERE id = 2; TRUNCATE p1; COMMENT ON TABLE p IS 'moved'"),
    "partition a plain table": (
        "",
        "ALTER TABLE t RENAME TO t0; CREATE TABLE t (LIKE t0 INCLUDING ALL) PARTITION BY RANGE (id); "
        "ALTER TABLE t ATTACH PARTITION t0 DEFAULT",
    ),
}

INHERITANCE = {
    "create": ("", FAMILY),
    "inherit": ("CREATE TABLE kid (LIKE t); INSERT INTO kid SELECT * FROM t", "ALTER TABLE kid INHERIT t"),
    "drop the child": (f"{FAMILY}; ALTER TABLE kid ALTER amt SET DEFAULT 3, ALTER note SET NOT NULL", "DROP TABLE kid"),
    "drop the parent": (FAMILY, "DROP TABLE t CASCADE"),
    "add a column and a check": (
        FAMILY,
        "ALTER TABLE t ADD a int DEFAULT 1, ADD CHECK (amt > 0), ADD CHECK (amt > 9) NO INHERIT",
    ),
    "add a column that the child has": (FAMILY, "ALTER TABLE t ADD extra text"),
    "drop a column": (FAMILY, "ALTER TABLE t DROP note"),
    "rename and retype": (FAMILY, "ALTER TABLE t RENAME amt TO n; ALTER TABLE t ALTER n TYPE bool USING n > 7"),
}


@each("setup, sql", PARTITION_CASES, {"drop all"})
def test_partitions(pg, setup, sql):
    pg.db.execute(PARTITIONS, setup)
    pg.cycle(sql)


@each("setup, sql", INHERITANCE, {"drop a column"})
def test_inheritance(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)
