"""What cannot be undone is refused beforehand, unless a person accepts it, and never passes as undone."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration, Reversibility
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.trial import code_of
from tests.migrations.postgres.cases import COMPOSITE, FAMILY, FUNCTION, MATVIEW, PARTITIONS, each
from tests.migrations.postgres.migration_trial import schema_plan

COLLATION = 'CREATE COLLATION plain FROM "C"'
UNMODELLED = {
    "collation": COLLATION,
    "aggregate": "CREATE AGGREGATE total (int) (sfunc = int4pl, stype = int)",
    "operator": "CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq)",
    "cast": "CREATE CAST (t AS int) WITH INOUT",
    "text search": "CREATE TEXT SEARCH CONFIGURATION words (copy = simple)",
    "publication": "CREATE PUBLICATION everything FOR TABLE t",
    "default privileges": "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
    "foreign data": "CREATE FOREIGN DATA WRAPPER nowhere",
    "large object": "SELECT lo_from_bytea(0, 'x')",
}


def computed(sql):
    """A block whose text does not tell what it runs."""
    return f"DO $$ BEGIN EXECUTE convert_from('\\x{sql.encode().hex()}', 'UTF8'); END $$"


@each("sql", UNMODELLED, {"collation"})
def test_an_unmodelled_effect_is_refused_even_where_the_text_hides_it(admin_pg, sql):
    admin_pg.refused(Code.NOT_UNDOABLE, f"ALTER TABLE t DROP note; {sql}")
    admin_pg.refused(Code.NOT_UNDOABLE, f"ALTER TABLE t DROP note; {computed(sql)}")


SERVER_WIDE = {
    "role": "ALTER ROLE {name} CONNECTION LIMIT 9",
    "setting": "ALTER DATABASE {name} SET work_mem = '9MB'",
    "database grant": "REVOKE TEMP ON DATABASE {name} FROM PUBLIC",
    "database comment": "COMMENT ON DATABASE {name} IS 'new'",
}


@each("sql", SERVER_WIDE)
def test_a_change_to_the_server_is_refused(admin_pg, sql):
    [(name,)] = admin_pg.db.query("SELECT current_database()")
    state = f"""SELECT rolconnlimit, datacl::text, shobj_description(d.oid, 'pg_database'),
        (SELECT count(*) FROM pg_db_role_setting WHERE setdatabase = d.oid)
        FROM pg_database d JOIN pg_roles ON rolname = datname WHERE datname = '{name}'"""
    before = admin_pg.db.query(state)
    for text in (sql.format(name=name), computed(sql.format(name=name))):
        assert code_of(admin_pg.attempt(text)) == Code.NOT_UNDOABLE
        assert admin_pg.db.query(state) == before


RANGE = "CREATE TYPE span AS RANGE (subtype = float8); ALTER TABLE t ADD s span DEFAULT '[1,2)'"
BORDERLINE = {
    "a cascade to an operator": (
        f"{FUNCTION}; CREATE OPERATOR !! (rightarg = int, function = f)",
        "DROP FUNCTION f CASCADE",
    ),
    "a cascade to a collation": ('CREATE SCHEMA n; CREATE COLLATION n.c FROM "C"', "DROP SCHEMA n CASCADE"),
    "a published table dropped": ("CREATE PUBLICATION pub FOR TABLE t", "DROP TABLE t"),
    "a schema with default privileges dropped": (
        "CREATE SCHEMA n; ALTER DEFAULT PRIVILEGES IN SCHEMA n GRANT SELECT ON TABLES TO PUBLIC",
        "DROP SCHEMA n",
    ),
    "a rule made": ("", "CREATE RULE r AS ON DELETE TO t DO INSTEAD NOTHING"),
    "a table with a rule dropped": ("CREATE RULE r AS ON INSERT TO t DO INSTEAD NOTHING", "DROP TABLE t"),
    "a column with statistics dropped": ("CREATE STATISTICS st ON amt, note FROM t", "ALTER TABLE t DROP note"),
    "a typed table dropped": (
        f"{COMPOSITE}; CREATE TABLE typed OF pair; INSERT INTO typed VALUES (1, 'x')",
        "DROP TABLE typed",
    ),
    "an attribute dropped": (COMPOSITE, "ALTER TYPE pair DROP ATTRIBUTE b"),
    "a column dropped from a row type in use": ("CREATE TABLE h AS SELECT t AS old FROM t", "ALTER TABLE t DROP note"),
    "a label added to a partition key": (
        "CREATE TYPE k AS ENUM ('a'); CREATE TABLE l (k k) PARTITION BY LIST (k); "
        "CREATE TABLE la PARTITION OF l FOR VALUES IN ('a'); INSERT INTO l VALUES ('a')",
        "ALTER TYPE k ADD VALUE 'b'",
    ),
    "a label deleted from the catalog": (
        "CREATE TYPE k AS ENUM ('a', 'b')",
        "DELETE FROM pg_enum WHERE enumlabel = 'b'",
    ),
    "an extension moved": ("CREATE EXTENSION citext; CREATE SCHEMA n", "ALTER EXTENSION citext SET SCHEMA n"),
    "a range made": ("", RANGE),
    "a range dropped": (RANGE, "DROP TYPE span CASCADE"),
    "an extension updated": ("CREATE EXTENSION citext VERSION '1.4'", "ALTER EXTENSION citext UPDATE"),
    "an extension's member added": (f"CREATE EXTENSION citext; {FUNCTION}", "ALTER EXTENSION citext ADD FUNCTION f"),
    "an extension's function revoked": ("CREATE EXTENSION citext", "REVOKE ALL ON FUNCTION citext_hash FROM PUBLIC"),
    "a large object removed": ("SELECT lo_from_bytea(4242, 'x')", computed("SELECT lo_unlink(4242)")),
    "a partition detached concurrently": (PARTITIONS, "ALTER TABLE p DETACH PARTITION p2 CONCURRENTLY"),
    "a key's triggers turned off": ("ALTER TABLE t ADD up int REFERENCES t", "ALTER TABLE t DISABLE TRIGGER ALL"),
    "a child disinherited": (FAMILY, "ALTER TABLE kid NO INHERIT t"),
    "a column dropped from the parent only": (FAMILY, "ALTER TABLE ONLY t DROP note"),
    "a sequence set back unseen": (
        "CREATE SEQUENCE q; SELECT setval('q', 50)",
        f"CREATE INDEX ON t (amt); {computed('SELECT setval($x$q$x$, 1)')}",
    ),
}


@each("setup, sql", BORDERLINE)
def test_a_rare_effect_is_refused_or_else_undone_exactly(admin_pg, setup, sql):
    admin_pg.db.execute(setup)
    before = admin_pg.dump()
    result = admin_pg.attempt(sql)
    if result.state is State.COMMITTED:
        admin_pg.restore(result.saga_id, before)
    else:
        assert (result.state, code_of(result)) == (State.REFUSED, Code.NOT_UNDOABLE), result.error
        admin_pg.assert_is(before)


@each("sql", {"refreshed": "REFRESH MATERIALIZED VIEW m", "dropped": "DROP MATERIALIZED VIEW m"})
def test_the_lost_rows_of_a_stale_materialized_view_do_not_pass_as_restored(pg, sql):
    pg.db.execute(MATVIEW, "UPDATE t SET amt = 0")
    before = pg.dump()
    result = pg.attempt(sql)
    if result.state is State.COMMITTED:
        result = pg.client.undo(result.saga_id)
    if result.state is State.COMPENSATED:
        assert schema_plan(result).remains
    else:
        pg.assert_is(before)


def test_each_statement_is_classified(pg):
    sql = "CREATE INDEX ON t (amt);\nALTER TABLE t DROP note;\n\nCREATE ROLE never_made PASSWORD 'hush'"
    [rehearsal] = pg.client.rehearse(pg.db.url, [("one", Migration(sql))])
    assert [(said.line, said.reversibility, bool(said.reason)) for said in rehearsal.statements] == [
        (1, Reversibility.REVERSIBLE, False),
        (2, Reversibility.COMPENSABLE, True),
        (4, Reversibility.IRREVERSIBLE, True),
    ]
    assert rehearsal.error.code == Code.NOT_UNDOABLE
    assert "hush" not in repr(rehearsal)


def test_nothing_runs_before_a_refusal(pg):
    pg.db.execute("CREATE SEQUENCE q")
    text = pg.refused(Code.NOT_UNDOABLE, f"SELECT nextval('q'); CREATE INDEX CONCURRENTLY i ON t (amt); {COLLATION}")
    assert "CREATE COLLATION plain" in text and "accept" in text
    assert pg.db.query("SELECT is_called FROM q") == [(False,)]


def test_a_concurrent_build_needs_a_name_to_be_found_by(pg):
    assert "name" in pg.refused(Code.NOT_UNDOABLE, "CREATE INDEX CONCURRENTLY ON t (amt)")


def test_an_accepted_statement_stays_and_the_rest_is_undone(pg):
    twin = pg.twin("", COLLATION)
    sql = f"ALTER TABLE t DROP note; {COLLATION}; CREATE INDEX ON t (amt)"
    result = pg.client.undo(pg.migrate(sql, accept=["CREATE COLLATION plain"], accepted_by="lee"))
    assert result.state is State.COMPENSATED, result.error
    [remains] = [text for step in result.steps for text in step.plan.schema.remains]
    assert "plain" in remains and "lee" in remains
    pg.assert_is(twin)


@pytest.mark.slow
def test_accepting_one_statement_accepts_no_other(pg):
    sql = f"{COLLATION}; {UNMODELLED['aggregate']}"
    assert "total" in pg.refused(Code.NOT_UNDOABLE, sql, accept=["CREATE COLLATION plain"], accepted_by="lee")


def test_accepting_needs_a_person():
    with pytest.raises(RollbackError, match=Code.BAD_ARGUMENT):
        Migration(COLLATION, accept=["CREATE COLLATION plain"])
