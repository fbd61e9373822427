"""Apply, undo and apply again: tables, columns, constraints and indexes."""

from __future__ import annotations

from tests.migrations.postgres.cases import (
    AUDIT,
    BAG,
    CHILD,
    GENERATED,
    IDENTITY,
    RICH_NOTE,
    SERIAL,
    TRIGGER,
    VIEWS,
    each,
    table_of,
)

TABLES = {
    "create": ("", "CREATE TABLE n (id bigserial PRIMARY KEY, t_id int NOT NULL REFERENCES t, v text UNIQUE)"),
    "create as": ("", "CREATE TABLE n AS SELECT * FROM t; SELECT id INTO o FROM t"),
    "create like": (RICH_NOTE, "CREATE UNLOGGED TABLE n (LIKE t INCLUDING ALL); INSERT INTO n SELECT * FROM t"),
    "create with no column": ("", "CREATE TABLE n ()"),
    "drop": (f"{RICH_NOTE}; {GENERATED}", "DROP TABLE t"),
    "drop keyless": (BAG, "DROP TABLE bag"),
    "drop serial": (SERIAL, "DROP TABLE s"),
    "drop identity": (IDENTITY, "DROP TABLE IF EXISTS s, absent"),
    "drop with triggers": (f"{TRIGGER}; {AUDIT}", "DROP TABLE t"),
    "drop cascade": (f"{CHILD}; {VIEWS}", "DROP TABLE t CASCADE"),
    "drop a cycle of keys": (
        f"{CHILD}; ALTER TABLE t ADD best int REFERENCES child; UPDATE t SET best = id",
        "DROP TABLE t, child",
    ),
    "rename": (f"{CHILD}; {VIEWS}", "ALTER TABLE t RENAME TO u"),
    "swap names": (BAG, "ALTER TABLE t RENAME TO z; ALTER TABLE bag RENAME TO t; ALTER TABLE z RENAME TO bag"),
    "rebuild and swap": (
        "",
        "CREATE TABLE n (LIKE t INCLUDING ALL); INSERT INTO n SELECT * FROM t WHERE id = 1; DROP TABLE t; "
        "ALTER TABLE n RENAME TO t; ALTER INDEX n_pkey RENAME TO t_pkey",
    ),
    "made anew just as it was": (
        "",
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, day date, amt int, note varchar)",
    ),
    "rename, then drop": ("", "ALTER TABLE t RENAME TO u; ALTER TABLE u DROP note; DROP TABLE u"),
    "truncate cascade": (CHILD, "TRUNCATE t CASCADE; CREATE INDEX ON t (amt)"),
    "truncate and restart": (
        SERIAL,
        "TRUNCATE s RESTART IDENTITY; ALTER TABLE s ADD w int; INSERT INTO s (v) VALUES ('new')",
    ),
    "storage": (
        "ALTER TABLE t SET (autovacuum_enabled = off)",
        "ALTER TABLE t SET UNLOGGED, SET (fillfactor = 70, toast.autovacuum_enabled = off), RESET (autovacuum_enabled)",
    ),
    "replica identity and cluster": ("", "ALTER TABLE t REPLICA IDENTITY FULL, CLUSTER ON t_pkey"),
    "odd names": (
        'CREATE TABLE "a ""b"".%s;" ("select" int PRIMARY KEY, "é %(x)s" text, "$$" text); '
        """INSERT INTO "a ""b"".%s;" VALUES (1, 'x', 'y')""",
        'ALTER TABLE "a ""b"".%s;" DROP "$$"; ALTER TABLE "a ""b"".%s;" RENAME "é %(x)s" TO "it\'s"; '
        'ALTER TABLE "a ""b"".%s;" RENAME TO "Order"',
    ),
    "longest names": (
        f"ALTER TABLE t RENAME note TO {'n' * 63}; ALTER TABLE t RENAME TO {'t' * 63}",
        f"ALTER TABLE {'t' * 63} DROP {'n' * 63}, ADD {'n' * 62}x serial",
    ),
}

COLUMNS = {
    "add": ("", "ALTER TABLE t ADD a int, ADD b text NOT NULL DEFAULT 'x' CHECK (b <> '')"),
    "add with a volatile default": ("", "ALTER TABLE t ADD u uuid UNIQUE DEFAULT gen_random_uuid()"),
    "add a serial key": (BAG, "ALTER TABLE bag ADD id serial PRIMARY KEY"),
    "add identity": ("", "ALTER TABLE t ADD n int GENERATED ALWAYS AS IDENTITY"),
    "add generated": ("", GENERATED),
    "drop from the middle": ("", "ALTER TABLE t DROP day"),
    "drop the key": (CHILD, "ALTER TABLE t DROP id CASCADE"),
    "drop half the key": ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, day)", "ALTER TABLE t DROP day"),
    "drop keyless": (BAG, "ALTER TABLE bag DROP b"),
    "drop every column": (BAG, "ALTER TABLE bag DROP a, DROP b"),
    "drop serial": (SERIAL, "ALTER TABLE s DROP id"),
    "drop identity": (IDENTITY, "ALTER TABLE s DROP id"),
    "drop generated": (GENERATED, "ALTER TABLE t DROP twice"),
    "drop the source of a generated": (GENERATED, "ALTER TABLE t DROP amt CASCADE"),
    "drop under views": (VIEWS, "ALTER TABLE t DROP amt CASCADE"),
    "drop under triggers": (f"{TRIGGER}; {AUDIT}", "ALTER TABLE t DROP amt"),
    "drop one with a default and nulls": (
        "ALTER TABLE t ADD a int DEFAULT 7; UPDATE t SET a = NULL WHERE id = 1",
        "ALTER TABLE t DROP a",
    ),
    "drop a large value": (
        table_of("text", "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 9000) n)"),
        "ALTER TABLE x DROP v",
    ),
    "drop json": (table_of("json", """'{"b": 1,  "a": 2, "a": 3}'""", "'null'"), "ALTER TABLE x DROP v"),
    "drop and add under the same name": ("", "ALTER TABLE t DROP note; ALTER TABLE t ADD note varchar"),
    "rename": (f"{RICH_NOTE}; {VIEWS}", "ALTER TABLE t RENAME note TO memo"),
    "swap names": ("", "ALTER TABLE t RENAME id TO z; ALTER TABLE t RENAME amt TO id; ALTER TABLE t RENAME z TO amt"),
    "replace": (
        "",
        "ALTER TABLE t ADD cents bigint; UPDATE t SET cents = amt * 100; ALTER TABLE t DROP amt; "
        "ALTER TABLE t RENAME cents TO amt",
    ),
    "defaults": (
        "ALTER TABLE t ALTER amt SET DEFAULT 1, ALTER note SET DEFAULT '50%'",
        "ALTER TABLE t ALTER amt SET DEFAULT 2, ALTER note DROP DEFAULT, ALTER day SET DEFAULT now()",
    ),
    "set not null": (BAG, "UPDATE bag SET b = '' WHERE b IS NULL; ALTER TABLE bag ALTER b SET NOT NULL"),
    "drop not null": (RICH_NOTE, "ALTER TABLE t ALTER note DROP NOT NULL; UPDATE t SET note = NULL"),
    "become identity": ("", "ALTER TABLE t ALTER id ADD GENERATED BY DEFAULT AS IDENTITY (START 3)"),
    "alter identity": (IDENTITY, "ALTER TABLE s ALTER id SET GENERATED BY DEFAULT SET INCREMENT 2 RESTART 500"),
    "cease to be identity": (IDENTITY, "ALTER TABLE s ALTER id DROP IDENTITY"),
    "serial to identity": (
        SERIAL,
        "ALTER TABLE s ALTER id DROP DEFAULT; DROP SEQUENCE s_id_seq; "
        "ALTER TABLE s ALTER id ADD GENERATED ALWAYS AS IDENTITY (START 4)",
    ),
    "cease to be generated": (GENERATED, "ALTER TABLE t ALTER twice DROP EXPRESSION; UPDATE t SET twice = 0"),
    "settings": (
        "",
        "ALTER TABLE t ALTER note SET STATISTICS 5, ALTER note SET STORAGE EXTERNAL, "
        "ALTER note SET COMPRESSION pglz, ALTER amt SET (n_distinct = 4)",
    ),
}

RETYPES = {
    "wider": ("", "ALTER TABLE t ALTER amt TYPE bigint"),
    "numeric to integer": (table_of("numeric", "1.50", "2.4999", "3.000"), "ALTER TABLE x ALTER v TYPE int"),
    "less scale": (table_of("numeric(8, 3)", "1.555", "2"), "ALTER TABLE x ALTER v TYPE numeric(8, 1)"),
    "shorter text": (
        table_of("text", "'abcdef'", "'ab  '", "''"),
        "ALTER TABLE x ALTER v TYPE varchar(2) USING left(v, 2)",
    ),
    "text to integer": (table_of("text", "'007'", "' 8'"), "ALTER TABLE x ALTER v TYPE int USING v::int"),
    "double to real": (table_of("float8", "0.1234567890123", "'-0'", "'NaN'"), "ALTER TABLE x ALTER v TYPE real"),
    "timestamp to date": (
        table_of("timestamptz", "'2020-01-01 23:59:59.999999+05'", "'infinity'"),
        "ALTER TABLE x ALTER v TYPE date",
    ),
    "into a time zone": (
        table_of("timestamp", "'2021-03-14 02:30'"),
        "ALTER TABLE x ALTER v TYPE timestamptz USING v AT TIME ZONE 'America/New_York'",
    ),
    "json to jsonb": (table_of("json", """'{"b": 1,  "a": 2, "a": 3}'"""), "ALTER TABLE x ALTER v TYPE jsonb"),
    "with no cast back": (
        "ALTER TABLE t ALTER amt SET DEFAULT 1",
        "ALTER TABLE t ALTER amt DROP DEFAULT, ALTER amt TYPE uuid USING md5(amt::text)::uuid",
    ),
    "to an array": ("", "ALTER TABLE t ALTER amt TYPE int[] USING ARRAY[amt, id]"),
    "to nulls": ("", "ALTER TABLE t ALTER note TYPE int USING NULL"),
    "same type, other values": ("", "ALTER TABLE t ALTER amt TYPE int USING amt / 7"),
    "there and back": (
        table_of("numeric", "1.5"),
        "ALTER TABLE x ALTER v TYPE int; ALTER TABLE x ALTER v TYPE numeric",
    ),
    "collation": (RICH_NOTE, 'ALTER TABLE t ALTER note TYPE text COLLATE "POSIX"'),
    "a referenced key": (CHILD, "ALTER TABLE t ALTER id TYPE bigint; ALTER TABLE child ALTER t_id TYPE bigint"),
    "keys that trade places": ("", "ALTER TABLE t ALTER id TYPE bigint USING 3 - id"),
    "a serial key": (SERIAL, "ALTER TABLE s ALTER id TYPE bigint; ALTER SEQUENCE s_id_seq AS bigint"),
    "an identity key": (IDENTITY, "ALTER TABLE s ALTER id TYPE bigint"),
    "keyless": (BAG, "ALTER TABLE bag ALTER b TYPE bool USING b > 'a'"),
    "under views made again": (
        VIEWS,
        f"DROP VIEW v CASCADE; ALTER TABLE t ALTER amt TYPE numeric USING amt / 3.0; {VIEWS}",
    ),
}

CONSTRAINTS = {
    "add": ("", "ALTER TABLE t ADD CHECK (amt > 0), ADD UNIQUE (note) INCLUDE (amt), ADD EXCLUDE (day WITH =)"),
    "drop": (
        f"{RICH_NOTE}; COMMENT ON CONSTRAINT short ON t IS 'why'",
        "ALTER TABLE t DROP CONSTRAINT short, DROP CONSTRAINT t_day_note_key",
    ),
    "drop, then break": (RICH_NOTE, "ALTER TABLE t DROP CONSTRAINT short; UPDATE t SET note = 'too long'"),
    "mend, then add": ("", "UPDATE t SET amt = amt + 100; ALTER TABLE t ADD CHECK (amt > 100)"),
    "rename": (
        RICH_NOTE,
        "ALTER TABLE t RENAME CONSTRAINT short TO brief; ALTER TABLE t RENAME CONSTRAINT t_pkey TO pk",
    ),
    "another key": (CHILD, "ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE, ADD PRIMARY KEY (day, note)"),
    "remove twins, then add a key": (
        BAG,
        "DELETE FROM bag WHERE a IS NULL OR ctid NOT IN (SELECT min(ctid) FROM bag GROUP BY a); "
        "ALTER TABLE bag ADD PRIMARY KEY (a)",
    ),
    "key from an index": ("CREATE UNIQUE INDEX i ON t (note)", "ALTER TABLE t ADD CONSTRAINT u UNIQUE USING INDEX i"),
    "add not valid": (BAG, "ALTER TABLE bag ADD CHECK (a > 1) NOT VALID, ADD FOREIGN KEY (a) REFERENCES t NOT VALID"),
    "validate": ("ALTER TABLE t ADD CONSTRAINT c CHECK (amt > 0) NOT VALID", "ALTER TABLE t VALIDATE CONSTRAINT c"),
    "mend, then validate": (
        "ALTER TABLE t ADD CONSTRAINT c CHECK (amt > 15) NOT VALID",
        "UPDATE t SET amt = 16 WHERE id = 1; ALTER TABLE t VALIDATE CONSTRAINT c",
    ),
    "drop a table that breaks its check": ("ALTER TABLE t ADD CHECK (amt > 15) NOT VALID", "DROP TABLE t"),
    "drop a column of rows that break a check": (
        "ALTER TABLE t ADD CHECK (amt > 15) NOT VALID",
        "ALTER TABLE t DROP note",
    ),
    "make deferrable": (CHILD, "ALTER TABLE child ALTER CONSTRAINT child_t_id_fkey DEFERRABLE INITIALLY DEFERRED"),
    "under a deferred key": (
        f"{CHILD}; ALTER TABLE child ALTER CONSTRAINT child_t_id_fkey DEFERRABLE INITIALLY DEFERRED",
        "ALTER TABLE child DROP label; INSERT INTO child VALUES (4, 3); INSERT INTO t (id) VALUES (3)",
    ),
    "another action": (
        CHILD,
        "ALTER TABLE child DROP CONSTRAINT child_t_id_fkey, "
        "ADD FOREIGN KEY (t_id) REFERENCES t MATCH FULL ON DELETE SET NULL; DELETE FROM t WHERE id = 1",
    ),
    "drop a deferrable unique": (
        "ALTER TABLE t ADD CONSTRAINT u UNIQUE NULLS NOT DISTINCT (amt) DEFERRABLE",
        "ALTER TABLE t DROP CONSTRAINT u",
    ),
}

INDEX = (
    "CREATE UNIQUE INDEX i ON t (lower(note) text_pattern_ops DESC) INCLUDE (day) WITH (fillfactor = 50) WHERE amt > 0"
)
INDEXES = {
    "create": ("", f"{INDEX}; CREATE INDEX ON t USING hash (amt)"),
    "drop": (f"{INDEX}; COMMENT ON INDEX i IS 'why'; ALTER INDEX i ALTER 1 SET STATISTICS 9", "DROP INDEX i"),
    "drop the replica identity": (
        "CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i, CLUSTER ON i",
        "DROP INDEX i",
    ),
    "drop one that a key uses": (
        "CREATE UNIQUE INDEX i ON t (amt); CREATE TABLE r (a int REFERENCES t (amt)); INSERT INTO r VALUES (10)",
        "DROP INDEX i CASCADE",
    ),
    "alter": (INDEX, "ALTER INDEX i SET (fillfactor = 90); ALTER INDEX i RENAME TO j"),
    "redefine": (INDEX, "DROP INDEX i; CREATE INDEX i ON t (day)"),
    "create concurrently": ("", "CREATE UNIQUE INDEX CONCURRENTLY i ON t (amt)"),
    "drop concurrently": (INDEX, "DROP INDEX CONCURRENTLY i"),
    "replace concurrently": (
        INDEX,
        'CREATE INDEX CONCURRENTLY "New i" ON t (day); DROP INDEX CONCURRENTLY i; ALTER INDEX "New i" RENAME TO i',
    ),
    "concurrently between others": (
        "",
        "ALTER TABLE t ADD a serial; CREATE UNIQUE INDEX CONCURRENTLY i ON t (a); "
        "ALTER TABLE t ADD UNIQUE USING INDEX i, DROP note",
    ),
    "with maintenance": ("", "CREATE INDEX i ON t (amt); REINDEX TABLE t; ANALYZE t; VACUUM t"),
}


@each("setup, sql", TABLES, {"rebuild and swap", "odd names"})
def test_tables(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", COLUMNS, {"drop from the middle", "drop keyless"})
def test_columns(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", RETYPES, {"numeric to integer"})
def test_retypes(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", CONSTRAINTS, {"another key"})
def test_constraints(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", INDEXES, {"replace concurrently"})
def test_indexes(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)
