"""An ordinary role is enough, a role that could not undo is refused, and saved rows stay private."""

from __future__ import annotations

from urllib.parse import urlsplit

import psycopg
import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ADD_ROW3,
    ON_D1,
    S0,
    ZERO,
)
from airflow_rollback_provider.testing.harness import STORE
from airflow_rollback_provider.testing.trial import Trial, code_of
from tests.conformance.databases import harness_at


@pytest.fixture
def guest_login(postgres_server):
    with postgres_server.database() as database:
        yield urlsplit(database.url)


@pytest.fixture
def guest(guest_login, postgres_server, own_pg):
    """A trial as a role that owns nothing in the database. The role outlives the database, which holds its grants."""
    url = guest_login._replace(path=urlsplit(own_pg.db.url).path).geturl()
    return Trial(harness_at(postgres_server, url), own_pg.ledger)


@pytest.fixture
def grant(own_pg, guest_login):
    own_pg.db.execute(f"CREATE SCHEMA {STORE}")

    def give(*privileges):
        own_pg.db.execute(*(f"GRANT {privilege} TO {guest_login.username}" for privilege in privileges))

    return give


STORAGE = f"USAGE, CREATE ON SCHEMA {STORE}"
DML = "SELECT, INSERT, UPDATE, DELETE ON t"


def test_dml_and_a_schema_for_saved_rows_are_enough(guest, grant):
    grant(STORAGE, DML)
    guest.round_trip(f"{ZERO}; DELETE FROM t WHERE id = 1; {ADD_ROW3}")


def test_only_the_privileges_that_the_undo_needs_are_asked_for(guest, grant):
    grant(STORAGE, "SELECT, UPDATE ON t")
    guest.round_trip(ZERO)


@pytest.mark.parametrize(
    ("privileges", "sql"),
    [
        ("SELECT, INSERT, UPDATE ON t", ADD_ROW3),
        ("SELECT, UPDATE, DELETE ON t", "DELETE FROM t"),
        ("SELECT, TRUNCATE ON t", "TRUNCATE t"),
        ("SELECT, UPDATE ON t", "UPDATE t SET id = id + 10"),
        ("INSERT, UPDATE, DELETE ON t", ZERO),
        ("SELECT (id, amt), INSERT, DELETE ON t", "DELETE FROM t"),
        ("SELECT ON t", ZERO),
    ],
)
def test_a_role_that_could_not_undo_is_refused(guest, own_pg, grant, privileges, sql):
    grant(STORAGE, privileges)
    result = guest.run(sql)
    assert own_pg.db.rows() == S0
    assert (result.state, code_of(result)) == (State.REFUSED, Code.NO_PRIVILEGE), result.error


def test_a_cascade_into_a_table_that_the_role_cannot_restore_is_refused(guest, own_pg, grant):
    own_pg.db.execute("CREATE TABLE child (t int REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)")
    grant(STORAGE, DML, "SELECT ON child")
    guest.refuse(Code.NO_PRIVILEGE, "DELETE FROM t")


def test_a_child_that_the_role_cannot_see_survives_the_undo(guest, own_pg, grant):
    own_pg.db.execute("CREATE TABLE child (t int REFERENCES t ON DELETE CASCADE)")
    grant(STORAGE, DML)
    result = guest.run(ADD_ROW3)
    own_pg.db.execute("INSERT INTO child SELECT max(id) FROM t")
    children = own_pg.db.rows("child")
    assert result.state is State.REFUSED or guest.client.undo(result.saga_id).state is State.COMMITTED
    assert own_pg.db.rows("child") == children


def test_a_role_with_nowhere_to_save_rows_is_refused(guest, own_pg, guest_login):
    own_pg.db.execute(f"GRANT {DML} TO {guest_login.username}")
    assert STORE in guest.refuse(Code.NO_PRIVILEGE, ZERO)


def test_two_roles_share_one_schema_of_saved_rows(guest, own_pg, grant):
    grant(STORAGE, DML)
    own_pg.commit(ADD_ROW3)
    guest.round_trip(ZERO)


def test_a_privilege_lost_since_the_change_stops_the_undo(guest, own_pg, grant, guest_login):
    grant(STORAGE, DML)
    saga_id = guest.commit(f"{ZERO}; {ADD_ROW3}")
    own_pg.db.execute(f"REVOKE DELETE ON t FROM {guest_login.username}")
    guest.blocked(saga_id, Code.NO_PRIVILEGE)


def test_default_privileges_do_not_expose_saved_rows(guest, own_pg, grant, guest_login):
    grant(f"USAGE ON SCHEMA {STORE}")
    own_pg.db.execute(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC, {guest_login.username}")
    saga_id = own_pg.commit("UPDATE t SET note = 'hush'")
    own_pg.db.execute("UPDATE t SET amt = amt + 1")  # so that the undo saves rows of its own
    own_pg.undo(saga_id)
    holding = [name for name in own_pg.db.store_tables() if "hush" in repr(own_pg.db.rows(quote(STORE, name)))]
    assert len(holding) >= 2
    for name in holding:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            guest.db.rows(quote(STORE, name))


def test_a_server_that_counts_no_writes_does_not_open_the_fence(own_pg, postgres_admin_url):
    with psycopg.connect(postgres_admin_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET track_counts = off")
    result = own_pg.run(ZERO, Slice("t", ON_D1))
    assert (result.state, own_pg.db.rows()) == (State.REFUSED, S0)
