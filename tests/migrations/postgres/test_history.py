"""The script that tries a project's whole history, and the judge that it shares with these tests."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.service.results import Result
from tests.migrations import history
from tests.migrations.postgres.cases import MATVIEW, SERIAL, each

FILES = {
    "1_start.up.sql": "CREATE TABLE a (id serial PRIMARY KEY, x text NOT NULL, y int); "
    "CREATE TABLE b (id int REFERENCES a)",
    "1_start.down.sql": "DROP TABLE b, a",
    "2_drop.up.sql": "ALTER TABLE a DROP x",
    "3_needs_no_rows.up.sql": "ALTER TABLE a ADD z int NOT NULL",
    "4_unmodelled.up.sql": 'CREATE COLLATION plain FROM "C"',
    "5_broken.up.sql": "ALTER TABLE absent ADD a int",
    "10_uses_it.up.sql": "ALTER TABLE b ADD c text COLLATE plain",
}


@pytest.fixture
def tried(postgres_server, postgres_url, tmp_path, capsys):
    def run(files):
        for name, sql in files.items():
            (tmp_path / name).write_text(sql)
        status = history.main(
            [str(tmp_path), "--db", postgres_url, "--pg-dump", str(postgres_server.bindir / "pg_dump")]
        )
        return status, [line.strip() for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.mark.slow
def test_each_migration_is_counted(tried):
    status, lines = tried(FILES)
    assert status == 0
    assert set(lines) >= {
        "6 migrations",
        "4 undone exactly",
        "1 apart from an announced column position",
        "2 ran over rows, in a table that they name",
        "1 refused beforehand",
        "1 failed by itself",
        "0 WRONGLY reported as restored",
    }


@pytest.mark.slow
def test_an_undo_that_lies_is_caught(tried, monkeypatch):
    monkeypatch.setattr(RollbackClient, "undo", lambda _, saga_id: Result(saga_id, State.ROLLED_BACK))
    monkeypatch.setattr(RollbackClient, "reapply", lambda _, saga_id: Result(saga_id, State.COMMITTED))
    status, lines = tried({"1.sql": "CREATE TABLE a (id int)"})
    assert status == 1
    assert "1 WRONGLY reported as restored" in lines


SLIPS = {
    "a value": "UPDATE t SET note = 'A' WHERE id = 1",
    "a type": "ALTER TABLE t ALTER note TYPE text",
    "a grant": "GRANT SELECT (id) ON t TO PUBLIC",
    "a position": "ALTER TABLE t RENAME day TO z; ALTER TABLE t ADD day date; UPDATE t SET day = z; "
    "ALTER TABLE t DROP z",
    "a sequence": "SELECT setval('s_id_seq', 3, false)",
    "a materialized view's rows": "REFRESH MATERIALIZED VIEW m",
}


@each("slip", SLIPS, {"a position"})
def test_the_judge_sees_a_slip(pg, slip):
    pg.db.execute(SERIAL, MATVIEW, "UPDATE t SET amt = 0")
    before = pg.dump()
    assert not before.faults(pg.dump())
    pg.db.execute(slip)
    assert before.faults(pg.dump(), ["s.v comes back last."])
