"""Apply, undo and apply again: comments, owners, grants and row policies. `APP` stands for a second role."""

from __future__ import annotations

import psycopg
import pytest

from airflow_rollback_provider.core.saga import State
from tests.migrations.postgres.cases import ENUM, FUNCTION, POLICY, SCHEMA, SERIAL, VIEWS, each
from tests.migrations.postgres.dumps import dump, notes_of

OBJECTS = f"{SERIAL}; {VIEWS}; {ENUM}; {FUNCTION}; {SCHEMA}"
OWNED = ("TABLE s", "VIEW v", "TYPE mood", "FUNCTION f", "SCHEMA app")
COMMENTED = (*OWNED, "COLUMN t.amt", "INDEX t_pkey", "SEQUENCE s_id_seq", "CONSTRAINT t_pkey ON t")
GIVE_AWAY = "; ".join(f"ALTER {name} OWNER TO APP" for name in OWNED)
GRANTS = """GRANT SELECT, UPDATE (amt) ON t TO APP WITH GRANT OPTION; GRANT USAGE ON SEQUENCE s_id_seq TO APP;
    GRANT USAGE ON SCHEMA app TO APP; REVOKE ALL ON FUNCTION f FROM PUBLIC; REVOKE ALL ON TYPE mood FROM PUBLIC"""
DEFAULTS = "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO APP"


def comments(text):
    return "; ".join(f"COMMENT ON {name} IS {text}" for name in COMMENTED)


CASES = {
    "comment": (OBJECTS, comments("'new'")),
    "remove comments": (f"{OBJECTS}; " + comments(r"E'it''s 100% \\ ;\n--'"), comments("NULL")),
    "owners": (f"{OBJECTS}; {GRANTS}", GIVE_AWAY),
    "drop what another role owns": (f"{OBJECTS}; {GIVE_AWAY}", "; ".join(f"DROP {name} CASCADE" for name in OWNED)),
    "grant": (OBJECTS, GRANTS),
    "revoke": (f"{OBJECTS}; {GRANTS}", "REVOKE ALL ON ALL TABLES IN SCHEMA public FROM APP, PUBLIC"),
    "revoke the option": (f"{OBJECTS}; {GRANTS}", "REVOKE GRANT OPTION FOR SELECT ON t FROM APP"),
    "revoke from the owner": ("", "REVOKE TRUNCATE, DELETE ON t FROM CURRENT_USER"),
    "drop a table with grants": (f"{OBJECTS}; {GRANTS}", "DROP TABLE t CASCADE"),
    "drop a table older than the default privileges": (DEFAULTS, "DROP TABLE t"),
    "create a policy": ("", POLICY),
    "alter a policy": (POLICY, "ALTER POLICY small ON t TO APP USING (true); ALTER POLICY small ON t RENAME TO any_"),
    "drop a policy": (
        f"{POLICY}; CREATE POLICY r ON t AS RESTRICTIVE FOR DELETE TO APP USING (id IN (SELECT 1))",
        "DROP POLICY r ON t; ALTER TABLE t DISABLE ROW LEVEL SECURITY",
    ),
    "drop a column under a policy": (POLICY, "ALTER TABLE t DROP amt CASCADE"),
}


@each("setup, sql", CASES, {"drop a table with grants"})
def test_access(own_pg, app_role, setup, sql):
    own_pg.db.execute(setup.replace("APP", app_role))
    own_pg.cycle(sql.replace("APP", app_role))


FORCE = "ALTER TABLE t FORCE ROW LEVEL SECURITY"
HIDDEN = {
    "drop a column": (FORCE, "ALTER TABLE t DROP note"),
    "drop the table": (FORCE, "DROP TABLE t"),
    "write, then hide": ("", f"UPDATE t SET note = 'x'; {FORCE}"),
}


@each("setup, sql", HIDDEN)
def test_rows_that_a_policy_hides_from_us_are_not_lost(own_pg, postgres_server, postgres_admin_url, setup, sql):
    own_pg.db.execute(POLICY, setup)
    before = dump(postgres_server.bindir / "pg_dump", postgres_admin_url)
    result = own_pg.attempt(sql)
    if result.state is not State.REFUSED:
        own_pg.undo(result.saga_id)
    assert not before.faults(dump(postgres_server.bindir / "pg_dump", postgres_admin_url), notes_of(result))


@pytest.mark.slow
def test_their_row_that_a_policy_hides_from_us_is_not_dropped(own_pg, postgres_admin_url):
    hide = "ALTER TABLE n ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    assert own_pg.attempt(f"CREATE TABLE n (a int); {hide}").state is State.REFUSED
    result = own_pg.attempt("CREATE TABLE n (a int)")
    assert result.state is State.COMMITTED, result.error
    with psycopg.connect(postgres_admin_url, autocommit=True) as admin:
        admin.execute(f"{hide}; INSERT INTO n VALUES (1)")
        assert own_pg.client.undo(result.saga_id).state is State.COMMITTED
        assert admin.execute("SELECT * FROM n").fetchall() == [(1,)]
