"""What a migration saves stays in the target, is checked before it is used, and goes when it is pruned."""

from __future__ import annotations

from urllib.parse import urlsplit

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.migrations import Migration
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.harness import STORE
from tests.migrations.postgres.cases import BAG, ENUM, each

MIGRATION = (
    "ALTER TABLE t DROP note, ALTER amt TYPE text, ADD a serial; CREATE TABLE n AS SELECT * FROM t; DROP TABLE bag"
)
STORED = f"""SELECT relname FROM pg_class WHERE relnamespace = '{STORE}'::regnamespace
    UNION ALL SELECT typname FROM pg_type WHERE typnamespace = '{STORE}'::regnamespace
    UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = '{STORE}'::regnamespace"""


def test_no_row_value_or_password_is_recorded_or_reported(pg, caplog, capfd):
    pg.db.execute(
        BAG, "UPDATE t SET note = 'hush-ours', amt = 73737373, id = id + 737373730; UPDATE bag SET b = 'hush'"
    )
    caplog.set_level("DEBUG", "airflow_rollback_provider")
    told = []
    pg.client = client = RollbackClient(pg.ledger, actor="dana", progress=told.append)
    failures = [
        pg.attempt("ALTER TABLE t ALTER note TYPE int USING note::int"),
        pg.attempt("CREATE UNIQUE INDEX ON t (note)"),
        pg.attempt("CREATE UNIQUE INDEX CONCURRENTLY i ON t (note)"),
        pg.attempt("ALTER TABLE t ADD CHECK (amt < 0)"),
        pg.attempt("ALTER TABLE t DROP amt", undo_sql="ALTER TABLE t ADD amt int; UPDATE t SET amt = note::int"),
    ]
    told += client.rehearse(pg.db.url, [("one", Migration(MIGRATION))])
    saga_id = pg.migrate(MIGRATION)
    pg.db.execute("INSERT INTO t (id, amt) VALUES (3, 'hush-theirs'); UPDATE n SET amt = 'hush-theirs'")
    failures += [client.undo(saga_id, dry_run=True), client.undo(saga_id)]
    told.append(client.undo(saga_id, "overwrite"))
    pg.db.execute("DELETE FROM t WHERE id = 3")
    told += [pg.undo(saga_id, "overwrite"), client.reapply(saga_id)]

    assert all(result.error for result in failures)
    text = repr([failures, told, list(pg.ledger.entries()), caplog.text, capfd.readouterr()])
    assert "DROP TABLE bag" in text
    for secret in ("hush", "73737373", urlsplit(pg.db.url).password):
        assert secret not in text


def test_prune_drops_everything_that_was_saved(pg):
    pg.db.execute(BAG, ENUM)
    pg.commit("DELETE FROM t WHERE id = 3")
    bare = pg.db.query(STORED)
    saga_id = pg.migrate(f"{MIGRATION}; ALTER TYPE mood ADD VALUE 'meh'; UPDATE e SET m = 'meh'")
    pg.db.execute("UPDATE t SET a = 7; DELETE FROM n WHERE id = 1; INSERT INTO n (id) VALUES (9)")
    pg.undo(saga_id, "overwrite")
    again = pg.reapply(saga_id)
    assert pg.db.query(STORED) != bare
    assert not pg.client.prune(older_than_days=0).failed
    assert pg.db.query(STORED) == bare
    pg.stopped(again, Code.PRUNED)


DAMAGE = {"dropped": "DROP TABLE {}", "emptied": "DELETE FROM {}"}


@each("damage", DAMAGE)
def test_damaged_saved_rows_never_pass_as_restored(pg, damage):
    result = pg.attempt("ALTER TABLE t DROP note")
    [table] = result.steps[0].plan.written
    pg.db.execute(damage.format(quote(STORE, table.saved)))
    pg.stopped(result.saga_id, Code.SAVED_ROWS_DAMAGED, on_conflict="overwrite")


@pytest.mark.slow
def test_a_migration_does_not_run_if_nothing_can_be_saved(own_pg):
    own_pg.commit("DELETE FROM t WHERE id = 3")
    own_pg.db.freeze_store()
    own_pg.refused(Code.NO_PRIVILEGE, "ALTER TABLE t DROP note")


@each(
    "sql",
    {
        "plainly": f"DROP SCHEMA {STORE} CASCADE",
        "in a block": "DO $$ BEGIN EXECUTE 'DROP TABLE _roll' || 'back.{}'; END $$",
    },
)
def test_a_migration_cannot_destroy_what_an_earlier_one_saved(pg, sql):
    before = pg.dump()
    result = pg.attempt("ALTER TABLE t DROP note")
    [table] = result.steps[0].plan.written
    assert pg.attempt(sql.format(quote(table.saved))).error
    pg.restore(result.saga_id, before)


@pytest.mark.slow
def test_the_undo_is_confirmed_by_reading_again(admin_pg):
    saga_id = admin_pg.migrate("ALTER TABLE t DROP note")
    admin_pg.db.execute(
        """CREATE FUNCTION meddle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'public.t'::regclass AND attname = 'note') THEN
                COMMENT ON COLUMN public.t.note IS 'not as it was';
            END IF;
        END $$;
        CREATE EVENT TRIGGER meddle ON ddl_command_end WHEN TAG IN ('ALTER TABLE') EXECUTE FUNCTION meddle()"""
    )
    admin_pg.stopped(saga_id, Code.UNCONFIRMED)
