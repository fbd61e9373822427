"""Capture triggers stay out of the way, fence late writers, and are not trusted once something has got past them."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from airflow_rollback_provider.core.changes import Limits, Slice
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.outside import Ending
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import ADD_ROW3, ROW1, ROW2, ROW3, S0, ZERO
from airflow_rollback_provider.testing.harness import STORE
from tests.engines.protected import as_tool, captured, sleeping
from tests.engines.test_postgres_privileges import DML, STORAGE, grant, guest, guest_login
from tests.support.waits import until

__all__ = ["grant", "guest", "guest_login"]

slow = pytest.mark.slow
PARTITIONED = """
    CREATE TABLE p (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (note text, id int PRIMARY KEY);
    INSERT INTO p VALUES (1, '100'), (2, '200'); INSERT INTO high VALUES ('1100', 11)
"""
ATTACH = "ALTER TABLE p ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"
ANY_TRIGGER = "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal"


def test_a_late_write_and_one_to_another_steps_table_fail(pg, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=5MB")
    pg.db.execute("CREATE TABLE other (id int)")
    with captured(pg, Slice("other")):
        pass
    with captured(pg) as step:
        late = psycopg.connect(pg.db.url, autocommit=True)
        assert late.execute("SHOW work_mem").fetchone() == ("5MB",)
        late.execute(ZERO)
        with pytest.raises(psycopg.Error, match="not among its writes"):
            late.execute("INSERT INTO other VALUES (1)")
    with late, pytest.raises(psycopg.Error, match="has ended"):
        late.execute(ADD_ROW3)
    assert os.environ["PGOPTIONS"] == "-c work_mem=5MB"
    step.rolls_back()


@pytest.mark.parametrize("fails", [False, True])
def test_closing_awaits_or_ends_a_tagged_query_and_no_other(pg, fails):
    step = captured(pg, reaches_out=True)
    step.tool(ADD_ROW3)
    elsewhere = f"{pg.db.url}{'&' if '?' in pg.db.url else '?'}application_name=elsewhere"
    with ThreadPoolExecutor(1) as pool, pg.db.connect() as other:
        other.execute("SET application_name = other")
        other.execute("BEGIN; UPDATE t SET note = 'theirs' WHERE id = 2")
        query = pool.submit(as_tool, elsewhere, f"{ZERO} FROM pg_sleep({30 if fails else 1}) WHERE id = 1")
        until(lambda: sleeping(pg.db) or query.done())
        step.turn.fail(Ending.ADRIFT) if fails else step.turn.finish()
        other.execute("COMMIT")
    assert bool(query.exception()) == fails
    assert (step.settle().state, pg.db.rows()) == (State.ROLLED_BACK, [ROW1, (*ROW2[:3], "theirs")])


def test_a_remote_tool_that_never_showed_the_tag_holds_the_saga(pg):
    step = captured(pg, reaches_out=True)
    step.turn.fail(Ending.ADRIFT)
    assert step.settle().state is State.HELD


def test_a_dropped_tag_makes_it_a_window(pg):
    with captured(pg) as step:
        pg.db.execute(ZERO)
    assert (step.plan.attribution, "had the tag" in step.plan.notes[0]) == ("window", True)
    assert (step.undo().state, pg.db.rows()) == (State.ROLLED_BACK, S0)


@pytest.mark.parametrize(
    ("bypass", "why"),
    [
        ("ALTER TABLE low DISABLE TRIGGER USER; DELETE FROM p; ALTER TABLE low ENABLE TRIGGER USER", "disabled"),
        (ATTACH, "new partition"),
        pytest.param("DROP TABLE low; CREATE TABLE low PARTITION OF p DEFAULT", "detached or dropped", marks=slow),
        pytest.param("ALTER TABLE p ALTER note TYPE text USING note || '!'", "rewritten", marks=slow),
        pytest.param("DROP TABLE p; CREATE TABLE p (id int PRIMARY KEY, note text)", "replaced", marks=slow),
    ],
)
def test_writes_that_got_past_the_triggers_make_it_a_window(pg, bypass, why):
    pg.db.execute(PARTITIONED)
    before = pg.db.rows("p")
    with captured(pg, Slice("p")) as step:
        step.tool("INSERT INTO p VALUES (3, 'c')", bypass)
    assert (step.plan.attribution, why in step.plan.objections[-1]) == ("window", True)
    assert step.undo().state.undone
    assert pg.db.rows("p") == before


@slow
def test_a_log_that_no_longer_reads_is_never_rolled_back(pg):
    pg.db.execute("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE k (m mood); INSERT INTO k VALUES ('ok')")
    with captured(pg, Slice("k")) as step:
        step.tool("DELETE FROM k", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'")
    assert step.undo().state is State.COMPENSATED
    assert pg.db.query(f"SELECT c0 FROM {STORE}.{step.plan.kept[0]}") == [("ok",)]


def test_partitions_old_and_new_are_captured_however_they_are_written(pg):
    pg.db.execute(PARTITIONED)
    with captured(pg, Slice("p"), Slice("high")):
        pass
    pg.db.execute(ATTACH)
    before = pg.db.rows("p")
    with captured(pg, Slice("p")) as step:
        step.tool(
            "UPDATE high SET note = '0'",
            "UPDATE p SET id = 12 WHERE id = 2",
            "TRUNCATE low",
            "CREATE TABLE rest PARTITION OF p DEFAULT",
            "INSERT INTO rest VALUES (30, 'new')",
        )
        pg.db.execute("INSERT INTO p VALUES (5, 'theirs')")
    assert (step.plan.attribution, step.settle().state) == ("exact", State.ROLLED_BACK)
    assert set(pg.db.rows("p")) == {*before, (5, "theirs")}


def test_a_tool_of_another_role_is_captured_and_learns_nothing(guest, grant, own_pg):
    grant("INSERT, DELETE ON t", f"USAGE ON SCHEMA {STORE}")
    own_pg.db.execute("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC")
    with captured(own_pg) as step:
        as_tool(guest.db.url, "DELETE FROM t", ADD_ROW3)
        ours = own_pg.db.store_tables() - {"target", "marker", "lease", "reservation"}
        assert len(ours) == 2
        for statement in [f"{verb} FROM {STORE}.{name}" for name in ours for verb in ("SELECT", "DELETE")]:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                as_tool(guest.db.url, statement)
    assert step.plan.attribution == "exact"
    step.rolls_back()


@slow
def test_a_role_that_does_not_own_the_table_is_told_what_it_needs(guest, grant, own_pg):
    grant(STORAGE, DML)
    with captured(own_pg):
        pass
    with pytest.raises(RollbackError, match="GRANT TRIGGER"):
        captured(guest)
    grant("TRIGGER ON t")
    with pytest.raises(RollbackError, match="owner") as refused:
        captured(guest)
    own_pg.db.execute(refused.value.fix.partition(": ")[2])
    with captured(guest) as step:
        step.tool(ZERO)
    assert (step.plan.attribution, step.plan.rows) == ("exact", 2)
    step.rolls_back()


def test_a_replica_session_is_captured(pg, postgres_server):
    with captured(pg) as step:
        admin = urlsplit(postgres_server.admin_url)._replace(path=urlsplit(pg.db.url).path).geturl()
        as_tool(admin, ADD_ROW3, "SET session_replication_role = replica", ZERO)
    assert step.plan.attribution == "exact"
    step.rolls_back()


@slow
def test_installing_gives_way_to_a_writer_and_happens_once(pg):
    with pg.db.connect() as writer:
        writer.execute(f"BEGIN; {ZERO}")
        with pytest.raises(RollbackError) as refused:
            captured(pg, limits=Limits(lock_timeout=0.1))
        assert (refused.value.code, pg.db.query(ANY_TRIGGER)) == (Code.LOCKED, [])
        writer.execute("ROLLBACK")
        with captured(pg):
            pass
        writer.execute(f"BEGIN; SET application_name = other; {ZERO}")
        with captured(pg, limits=Limits(lock_timeout=0.1)) as step:
            step.tool(ADD_ROW3)
        writer.execute("ROLLBACK")
    assert pg.db.rows() == [*S0, ROW3]
    step.rolls_back()


@slow
def test_migrations_are_undone_around_the_triggers(pg):
    made = pg.commit("CREATE TABLE k (id int PRIMARY KEY)")
    with captured(pg, Slice("k"), Slice("t")):
        pass
    pg.undo(made)
    for migration in ["ALTER TABLE t DROP note, ALTER amt TYPE bigint", "DROP TABLE t"]:
        pg.undo(pg.commit(migration))
        assert pg.db.rows() == S0
    with captured(pg) as step:
        step.tool(ZERO)
    step.rolls_back()


def test_the_documented_statement_removes_the_triggers(pg):
    with captured(pg):
        pass
    assert pg.db.query(ANY_TRIGGER)
    page = Path(__file__).parents[2] / "docs" / "windows.md"
    pg.db.execute(re.findall(r"```sql\n(.*?)```", page.read_text(), re.S)[-1])
    assert not pg.db.query(ANY_TRIGGER)
