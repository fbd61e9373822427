"""What the tables of cases share. Each case starts from `t(id, day, amt, note)` with two rows."""

from __future__ import annotations

import pytest

CHILD = """CREATE TABLE child (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE CASCADE, label text);
    INSERT INTO child VALUES (1, 1, 'x'), (2, 2, 'y'), (3, NULL, NULL)"""
BAG = "CREATE TABLE bag (a int, b text); INSERT INTO bag VALUES (1, 'x'), (1, 'x'), (1, 'y'), (2, NULL), (NULL, 'z')"
SERIAL = "CREATE TABLE s (id serial PRIMARY KEY, v text); INSERT INTO s (v) VALUES ('x'), ('y'), ('z')"
IDENTITY = """CREATE TABLE s (id int GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5) PRIMARY KEY, v text);
    INSERT INTO s (v) VALUES ('x'), ('y'), ('z')"""
GENERATED = "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (amt * 2) STORED"
RICH_NOTE = """ALTER TABLE t ALTER note TYPE varchar(9) COLLATE "C", ALTER note SET DEFAULT 'none',
        ALTER note SET NOT NULL, ADD CONSTRAINT short CHECK (length(note) < 5), ADD UNIQUE (day, note),
        ALTER note SET STATISTICS 50, ALTER note SET STORAGE MAIN;
    CREATE INDEX t_lower ON t (lower(note)) WHERE amt > 0; COMMENT ON COLUMN t.note IS 'it''s a note';
    GRANT SELECT (note) ON t TO PUBLIC"""
VIEWS = """CREATE VIEW v AS SELECT id, amt, note FROM t; CREATE VIEW w AS SELECT sum(amt) AS total FROM v;
    COMMENT ON VIEW v IS 'first'; COMMENT ON COLUMN w.total IS 'sum'; GRANT SELECT ON v TO PUBLIC"""
MATVIEW = "CREATE MATERIALIZED VIEW m AS SELECT id, amt FROM t; CREATE UNIQUE INDEX m_id ON m (id)"
FUNCTION = "CREATE FUNCTION f(n int DEFAULT 1) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n + 1'"
SHOUT = """CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN NEW.note := upper(NEW.note); RETURN NEW; END $$"""
TRIGGER = f"{SHOUT}; CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout()"
AUDIT = """CREATE TABLE audit (what text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO public.audit VALUES (TG_OP); RETURN NULL; END $$;
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION audit()"""
ENUM = """CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
    CREATE TABLE e (id int PRIMARY KEY, m mood NOT NULL DEFAULT 'ok', ms mood[]);
    INSERT INTO e VALUES (1, 'sad', '{sad,glad}'), (2, 'ok', NULL), (3, 'glad', '{}')"""
DOMAIN = """CREATE DOMAIN pos AS int DEFAULT 1 CONSTRAINT above CHECK (VALUE > 0);
    CREATE TABLE d (id int PRIMARY KEY, n pos); INSERT INTO d VALUES (1, 5), (2, 6)"""
COMPOSITE = """CREATE TYPE pair AS (a int, b text);
    CREATE TABLE c (id int PRIMARY KEY, p pair); INSERT INTO c VALUES (1, (1, 'x')), (2, NULL), (3, (NULL, NULL))"""
SCHEMA = """CREATE SCHEMA app; CREATE TABLE app.u (id serial PRIMARY KEY, t_id int REFERENCES t);
    INSERT INTO app.u (t_id) VALUES (1), (2); CREATE VIEW uses AS SELECT * FROM app.u"""
PARTITIONS = """CREATE TABLE p (id int, k int, v text, PRIMARY KEY (id, k)) PARTITION BY RANGE (k);
    CREATE INDEX p_v ON p (v); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20);
    INSERT INTO p VALUES (1, 1, 'x'), (2, 2, 'y'), (1, 11, 'z')"""
FAMILY = """CREATE TABLE kid (extra text) INHERITS (t);
    INSERT INTO kid VALUES (1, NULL, 7, 'k', 'x'), (9, NULL, 8, 'l', 'y')"""
POLICY = "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY small ON t USING (amt < 15) WITH CHECK (amt > 0)"


def table_of(column_type: str, *values: str) -> str:
    rows = ", ".join(f"({number}, {value})" for number, value in enumerate([*values, "NULL"]))
    return f"CREATE TABLE x (id int PRIMARY KEY, v {column_type}); INSERT INTO x VALUES {rows}"


def each(names: str, cases: dict, quick: set[str] = frozenset()):
    """Run a test on every case, and outside `make test` unless it is `quick`."""
    assert quick <= set(cases), quick - set(cases)
    parameters = [
        pytest.param(*(case if "," in names else [case]), id=name, marks=() if name in quick else pytest.mark.slow)
        for name, case in cases.items()
    ]
    return pytest.mark.parametrize(names, parameters)
