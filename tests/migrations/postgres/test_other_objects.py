"""Apply, undo and apply again: views, routines, sequences, types, schemas and extensions."""

from __future__ import annotations

from tests.migrations.postgres.cases import (
    COMPOSITE,
    DOMAIN,
    ENUM,
    FUNCTION,
    MATVIEW,
    SCHEMA,
    SERIAL,
    SHOUT,
    TRIGGER,
    VIEWS,
    each,
)

VIEW_CASES = {
    "create": ("", VIEWS),
    "drop cascade": (VIEWS, "DROP VIEW v CASCADE"),
    "replace": (VIEWS, "CREATE OR REPLACE VIEW v AS SELECT id, amt + 1 AS amt, note FROM t WHERE id > 1"),
    "replace with more columns": (VIEWS, "CREATE OR REPLACE VIEW v AS SELECT id, amt, note, day FROM t"),
    "point at a new table": (
        VIEWS,
        "CREATE TABLE n AS SELECT * FROM t; CREATE OR REPLACE VIEW v AS SELECT id, amt, note FROM n; DROP TABLE t",
    ),
    "rename": (VIEWS, "ALTER VIEW v RENAME amt TO amount; ALTER VIEW v RENAME TO u"),
    "options": (
        VIEWS,
        "ALTER VIEW v SET (security_barrier, check_option = local); ALTER VIEW v ALTER amt SET DEFAULT 5",
    ),
    "drop with a trigger and a default": (
        f"{VIEWS}; {SHOUT}; CREATE TRIGGER i INSTEAD OF INSERT ON v FOR EACH ROW EXECUTE FUNCTION shout(); "
        "ALTER VIEW v ALTER amt SET DEFAULT 5",
        "DROP VIEW w, v",
    ),
    "a view in place of a table": ("", "ALTER TABLE t RENAME TO u; CREATE VIEW t AS SELECT * FROM u"),
    "drop the key that it groups by": (
        "CREATE VIEW g AS SELECT id, note FROM t GROUP BY id",
        "ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE",
    ),
    "create materialized": ("", MATVIEW),
    "drop materialized": (MATVIEW, "DROP MATERIALIZED VIEW m"),
    "drop unfilled": ("CREATE MATERIALIZED VIEW m AS SELECT * FROM t WITH NO DATA", "DROP MATERIALIZED VIEW m"),
    "rename materialized": (f"{MATVIEW}; UPDATE t SET amt = 0", "ALTER MATERIALIZED VIEW m RENAME TO n"),
    "drop the table under materialized": (
        f"{MATVIEW}; CREATE MATERIALIZED VIEW a AS SELECT sum(amt) FROM m",
        "DROP TABLE t CASCADE",
    ),
}

PROCEDURE = "CREATE PROCEDURE wipe(n int) LANGUAGE sql AS 'DELETE FROM public.t WHERE id = n'"
ROUTINES = {
    "create": ("", f"{FUNCTION}; {PROCEDURE}"),
    "replace": (
        FUNCTION,
        "CREATE OR REPLACE FUNCTION f(n int DEFAULT 2) RETURNS int LANGUAGE plpgsql AS $x$ BEGIN RETURN n % 2; END $x$",
    ),
    "gain a default": (
        "CREATE FUNCTION f(n int) RETURNS int RETURN n; CREATE VIEW v AS SELECT f(1)",
        "CREATE OR REPLACE FUNCTION f(n int = 1) RETURNS int RETURN n",
    ),
    "another result": (FUNCTION, "DROP FUNCTION f; CREATE FUNCTION f(n int) RETURNS text RETURN 'x'"),
    "overload and rename": (
        FUNCTION,
        "CREATE FUNCTION f(s text) RETURNS text RETURN s; ALTER FUNCTION f(int) RENAME TO g",
    ),
    "alter": (FUNCTION, "ALTER FUNCTION f STRICT SECURITY DEFINER COST 5 SET search_path = ''"),
    "drop": (
        f"{FUNCTION}; {PROCEDURE}; COMMENT ON FUNCTION f IS 'why'; REVOKE ALL ON FUNCTION f FROM PUBLIC",
        "DROP FUNCTION f; DROP PROCEDURE wipe",
    ),
    "drop cascade": (
        f"{FUNCTION}; CREATE INDEX ON t (f(amt)); CREATE VIEW v AS SELECT f(); "
        "ALTER TABLE t ALTER amt SET DEFAULT f(), ADD CHECK (f(amt) > 0), ADD g int GENERATED ALWAYS AS (f(id)) STORED",
        "DROP FUNCTION f CASCADE",
    ),
    "drop the table in an atomic body": (
        "CREATE FUNCTION n() RETURNS bigint BEGIN ATOMIC SELECT count(*) FROM t; END",
        "DROP TABLE t CASCADE",
    ),
    "drop the table that it returns": (
        "CREATE FUNCTION n() RETURNS SETOF t LANGUAGE sql AS 'SELECT * FROM t'",
        "DROP TABLE t CASCADE",
    ),
    "create and call": ("", f"{PROCEDURE}; CALL wipe(1)"),
    "create a trigger and fire it": ("", f"{TRIGGER}; UPDATE t SET amt = 0"),
    "drop a trigger and write": (TRIGGER, "DROP TRIGGER shout ON t; UPDATE t SET note = 'quiet'"),
    "drop a trigger's function": (
        f"{TRIGGER}; ALTER TABLE t DISABLE TRIGGER shout; COMMENT ON TRIGGER shout ON t IS 'why'",
        "DROP FUNCTION shout CASCADE",
    ),
    "alter a trigger": (TRIGGER, "ALTER TABLE t ENABLE ALWAYS TRIGGER shout; ALTER TRIGGER shout ON t RENAME TO yell"),
    "replace a trigger": (
        TRIGGER,
        "CREATE OR REPLACE TRIGGER shout BEFORE UPDATE OF amt ON t FOR EACH ROW WHEN (NEW.amt > 1) EXECUTE FUNCTION "
        "shout('x')",
    ),
    "write with a trigger off": (
        TRIGGER,
        "ALTER TABLE t DISABLE TRIGGER shout; UPDATE t SET note = 'quiet'; ALTER TABLE t ENABLE TRIGGER shout",
    ),
    "drop a constraint trigger": (
        f"{SHOUT}; CREATE CONSTRAINT TRIGGER c AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION "
        "shout()",
        "DROP TRIGGER c ON t",
    ),
}

SEQUENCE = "CREATE SEQUENCE q AS smallint START 5 INCREMENT 3 MAXVALUE 900 CYCLE; SELECT nextval('q'), nextval('q')"
SEQUENCES = {
    "create and use": (
        "",
        f"{SEQUENCE}; ALTER SEQUENCE q OWNED BY t.amt; ALTER TABLE t ALTER amt SET DEFAULT nextval('q')",
    ),
    "drop": (SEQUENCE, "DROP SEQUENCE q"),
    "drop a falling one": ("CREATE SEQUENCE q INCREMENT -1; SELECT nextval('q'), nextval('q')", "DROP SEQUENCE q"),
    "drop cascade": (SERIAL, "DROP SEQUENCE s_id_seq CASCADE"),
    "alter": (
        SEQUENCE,
        "ALTER SEQUENCE q AS bigint INCREMENT 7 NO MAXVALUE NO CYCLE CACHE 4; ALTER SEQUENCE q RENAME TO r",
    ),
    "restart": (SERIAL, "ALTER SEQUENCE s_id_seq RESTART OWNED BY NONE"),
    "set back": (SERIAL, "DELETE FROM s; SELECT setval('s_id_seq', 1); COMMENT ON TABLE s IS 'empty'"),
    "hand to a new table": (
        SERIAL,
        "CREATE TABLE n (id int DEFAULT nextval('s_id_seq')); ALTER SEQUENCE s_id_seq OWNED BY n.id; DROP TABLE s",
    ),
}

TYPES = {
    "create an enum": ("", ENUM),
    "add a label": (
        f"{ENUM}; CREATE VIEW v AS SELECT * FROM e WHERE m > 'sad'; CREATE INDEX ON e (m) WHERE m <> 'ok'",
        "ALTER TYPE mood ADD VALUE 'meh' BEFORE 'ok'",
    ),
    "add a label and use it": (
        ENUM,
        "ALTER TYPE mood ADD VALUE 'meh'; UPDATE e SET m = 'meh' WHERE id = 1; ALTER TABLE e ALTER m SET DEFAULT 'meh'",
    ),
    "add a label under a function and a domain": (
        f"{ENUM}; CREATE FUNCTION f(m mood) RETURNS mood RETURN m; CREATE DOMAIN good AS mood CHECK (VALUE > 'sad'); "
        "ALTER TABLE t ADD g good DEFAULT 'ok'",
        "ALTER TYPE mood ADD VALUE 'it''s'",
    ),
    "rename a label": (ENUM, "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE mood RENAME TO feeling"),
    "swap labels": (
        ENUM,
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'z'; ALTER TYPE mood RENAME VALUE 'ok' TO 'sad'; "
        "ALTER TYPE mood RENAME VALUE 'z' TO 'ok'",
    ),
    "remove a label by a swap": (
        ENUM,
        "UPDATE e SET m = 'ok', ms = NULL WHERE m = 'sad'; ALTER TYPE mood RENAME TO old; "
        "CREATE TYPE mood AS ENUM ('ok', 'glad'); "
        "ALTER TABLE e ALTER m DROP DEFAULT, ALTER m TYPE mood USING m::text::mood, ALTER m SET DEFAULT 'ok', "
        "ALTER ms TYPE mood[] USING ms::text[]::mood[]; DROP TYPE old",
    ),
    "text to a new enum": ("", "CREATE TYPE ab AS ENUM ('a', 'b'); ALTER TABLE t ALTER note TYPE ab USING note::ab"),
    "drop an enum cascade": (ENUM, "DROP TYPE mood CASCADE"),
    "drop a table, then its enum": (ENUM, "DROP TABLE e; DROP TYPE mood"),
    "create a domain": ("", f"{DOMAIN}; ALTER TABLE t ALTER amt TYPE pos"),
    "alter a domain": (
        DOMAIN,
        "ALTER DOMAIN pos SET NOT NULL; ALTER DOMAIN pos SET DEFAULT 2; "
        "ALTER DOMAIN pos ADD CHECK (VALUE < 6) NOT VALID; ALTER DOMAIN pos RENAME CONSTRAINT above TO up; "
        "ALTER DOMAIN pos RENAME TO plus",
    ),
    "loosen a domain and write": (DOMAIN, "ALTER DOMAIN pos DROP CONSTRAINT above; UPDATE d SET n = -1"),
    "drop a domain cascade": (f"{DOMAIN}; ALTER DOMAIN pos SET NOT NULL", "DROP DOMAIN pos CASCADE"),
    "create a composite": ("", COMPOSITE),
    "add and rename attributes": (
        COMPOSITE,
        "ALTER TYPE pair ADD ATTRIBUTE z date; ALTER TYPE pair RENAME ATTRIBUTE a TO n",
    ),
    "drop a composite cascade": (COMPOSITE, "DROP TYPE pair CASCADE"),
}

CITEXT = "CREATE EXTENSION citext; ALTER TABLE t ALTER note TYPE citext"
SCHEMAS = {
    "create": ("", SCHEMA),
    "rename": (SCHEMA, "ALTER SCHEMA app RENAME TO other"),
    "rename and make anew": (SCHEMA, "ALTER SCHEMA app RENAME TO other; CREATE SCHEMA app CREATE TABLE u (id int)"),
    "drop cascade": (
        f"{SCHEMA}; COMMENT ON SCHEMA app IS 'why'; GRANT USAGE ON SCHEMA app TO PUBLIC",
        "DROP SCHEMA app CASCADE",
    ),
    "move into a new one": (
        f"{SERIAL}; {ENUM}; {FUNCTION}; {VIEWS}",
        "CREATE SCHEMA n; ALTER TABLE s SET SCHEMA n; ALTER TYPE mood SET SCHEMA n; ALTER FUNCTION f SET SCHEMA n; "
        "ALTER VIEW v SET SCHEMA n",
    ),
    "move out and drop": (SCHEMA, "ALTER TABLE app.u SET SCHEMA public; DROP SCHEMA app"),
    "under another search path": (
        f"{SCHEMA}; CREATE TABLE app.t AS SELECT * FROM t",
        "SET search_path = app; ALTER TABLE t DROP note",
    ),
    "create an extension": (
        "",
        f"{CITEXT}; CREATE EXTENSION pg_trgm; CREATE INDEX ON t USING gin ((amt::text) gin_trgm_ops)",
    ),
    "drop an extension cascade": (CITEXT, "DROP EXTENSION citext CASCADE"),
}


@each("setup, sql", VIEW_CASES, {"replace with more columns"})
def test_views(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", ROUTINES, {"drop cascade"})
def test_functions_and_triggers(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", SEQUENCES, {"drop cascade"})
def test_sequences(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", TYPES, {"add a label and use it"})
def test_types(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)


@each("setup, sql", SCHEMAS, {"drop cascade"})
def test_schemas_and_extensions(pg, setup, sql):
    pg.db.execute(setup)
    pg.cycle(sql)
