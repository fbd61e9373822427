"""Foreign keys, partitions, inheritance and identity columns on Postgres."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    ZERO,
)
from airflow_rollback_provider.testing.trial import BY_CALL, BY_HAND, code_of, reasons_of

TREE = """
    CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node {action});
    INSERT INTO node VALUES (3, NULL), (2, 3), (1, 2), (4, 4)
"""
CHAIN = """
    CREATE TABLE z (id int PRIMARY KEY, code int UNIQUE);
    CREATE TABLE m (id int PRIMARY KEY, z int DEFAULT 2 REFERENCES z {action});
    CREATE TABLE a (m int REFERENCES m ON DELETE CASCADE);
    INSERT INTO z VALUES (1, 1), (2, 2); INSERT INTO m VALUES (1, 1), (2, 2); INSERT INTO a VALUES (1), (1), (2)
"""
CYCLE = """
    CREATE TABLE a (id int PRIMARY KEY, b int NOT NULL);
    CREATE TABLE b (id int PRIMARY KEY, a int NOT NULL REFERENCES a {action});
    INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (1, 1);
    ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b {action}
"""
NEW_CYCLE = "WITH first AS (INSERT INTO a VALUES (2, 2)) INSERT INTO b VALUES (2, 2)"
RELATED = {
    "a tree deleted": (TREE, "", "DELETE FROM node"),
    "a tree deleted from its root": (TREE, "ON DELETE CASCADE", "DELETE FROM node WHERE id = 3"),
    "a tree grown and regrafted": (
        TREE,
        "ON DELETE RESTRICT",
        "INSERT INTO node VALUES (5, 3), (6, 5);UPDATE node SET parent = 6 WHERE id = 1; DELETE FROM node WHERE id = 2",
    ),
    "a tree's key changed": (TREE, "ON UPDATE CASCADE", "UPDATE node SET id = 9 WHERE id = 2"),
    "two levels of cascade": (CHAIN, "ON DELETE CASCADE", "DELETE FROM z WHERE id = 1"),
    "set default": (CHAIN, "ON DELETE SET DEFAULT", "DELETE FROM z WHERE id = 1"),
    "a key changed": (CHAIN, "ON UPDATE CASCADE ON DELETE CASCADE", "UPDATE z SET id = 9 WHERE id = 1"),
    "a referenced unique value changed": (CHAIN, "(code) ON UPDATE CASCADE", "UPDATE z SET code = 9 WHERE id = 1"),
    "children then parents": (CHAIN, "ON DELETE RESTRICT", "DELETE FROM m; DELETE FROM z"),
    "parents then children": (CHAIN, "", "INSERT INTO z VALUES (3); INSERT INTO m VALUES (3, 3); UPDATE m SET z = 3"),
    "truncate cascade": (CHAIN, "", "TRUNCATE z CASCADE"),
    "a cycle made": (CYCLE, "", NEW_CYCLE),
    "a deferred cycle made": (
        CYCLE,
        "DEFERRABLE INITIALLY DEFERRED",
        "INSERT INTO a VALUES (2, 2); INSERT INTO b VALUES (2, 2)",
    ),
    "a cycle deleted": (CYCLE, "ON DELETE CASCADE", "DELETE FROM a"),
}
PARTITIONS = """
    CREATE TABLE p (id int, part int, n int {key}) PARTITION BY LIST (part);
    CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 (n int, part int NOT NULL, id int NOT NULL) PARTITION BY HASH (id);
    CREATE TABLE p2a PARTITION OF p2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2);
    INSERT INTO p VALUES (1, 1, 0), (2, 1, 0), (1, 2, 0), (3, 2, 0)
"""
PARTITIONED = {
    "through the parent": "UPDATE p SET n = 1 WHERE id = 1; INSERT INTO p VALUES (7, 1, 0); DELETE FROM p WHERE id = 3",
    "a row moves": "UPDATE p SET part = 2 WHERE id = 2",
    "parent and partition both": "UPDATE p2a SET n = 1; UPDATE p SET n = n + 1 WHERE id = 1",
    "one partition truncated": "TRUNCATE p1",
    "all truncated": "TRUNCATE p",
}
KEY = ", PRIMARY KEY (id, part)"


@pytest.mark.parametrize(("setup", "action", "sql"), RELATED.values(), ids=list(RELATED))
def test_related_rows(pg, setup, action, sql):
    pg.db.execute(setup.format(action=action))
    pg.round_trip(sql)


def test_their_child_holds_every_ancestor_that_we_inserted(pg):
    pg.db.execute(TREE.format(action="ON DELETE CASCADE"))
    saga_id = pg.commit("INSERT INTO node VALUES (5, 3), (6, 5), (7, 5)")
    pg.db.execute("INSERT INTO node VALUES (8, 6)")
    result = pg.client.undo(saga_id, "skip")
    assert pg.db.query("SELECT * FROM node WHERE id > 4") == [(5, 3), (6, 5), (8, 6)]
    assert reasons_of(result) == {Reason.REFERENCED: 2}


def test_reverting_a_referenced_value_does_not_cascade_into_their_row(pg):
    pg.db.execute(CHAIN.format(action="(code) ON UPDATE CASCADE"))
    saga_id = pg.commit("UPDATE z SET code = 9 WHERE id = 1")
    pg.db.execute("INSERT INTO m VALUES (3, 9)")
    assert reasons_of(pg.blocked(saga_id, Code.CONFLICT)) == {Reason.REFERENCED: 1, Reason.PARENT_GONE: 1}


def test_a_deferred_violation_refuses_the_change(pg):
    pg.db.execute(CYCLE.format(action="DEFERRABLE INITIALLY DEFERRED"))
    pg.refuse(Code.STATEMENT_FAILED, "INSERT INTO a VALUES (2, 2)")


@pytest.mark.parametrize("key", [KEY, ""], ids=["keyed", "keyless"])
@pytest.mark.parametrize("sql", PARTITIONED.values(), ids=list(PARTITIONED))
def test_partitions(pg, sql, key):
    pg.db.execute(PARTITIONS.format(key=key))
    pg.round_trip(sql)


def test_a_fence_holds_across_partitions(pg):
    pg.db.execute(PARTITIONS.format(key=KEY))
    pg.refuse(Code.OUTSIDE_SLICE, "UPDATE p SET n = 1 WHERE id = 1", Slice("p", "part = 1"))
    pg.refuse(Code.OUTSIDE_SLICE, "UPDATE p SET n = 1 WHERE id = 1", Slice("p1"))
    pg.refuse(Code.OUTSIDE_SLICE, "TRUNCATE p2a", Slice("p", "part = 1"))
    pg.round_trip("UPDATE p1 SET n = 1", Slice("p", "part = 1"))


def test_rows_of_a_dropped_partition_are_not_half_restored(pg):
    pg.db.execute(PARTITIONS.format(key=KEY))
    saga_id = pg.commit("DELETE FROM p")
    pg.db.execute("DROP TABLE p1")
    result = pg.client.undo(saga_id)
    assert (result.state, pg.db.rows("p")) == (State.COMMITTED, [])
    assert code_of(result) in {Code.CONFLICT, Code.SCHEMA_DRIFT}


def test_inherited_rows_go_back_to_their_own_table(pg):
    pg.db.execute("CREATE TABLE heir (extra int) INHERITS (t); INSERT INTO heir VALUES (1, NULL, 10, 'h', 5)")
    before = pg.db.snapshot()
    result = pg.run("DELETE FROM t WHERE id = 1")
    if code_of(result) != Code.NOT_UNDOABLE:
        pg.undo(result.saga_id)
    assert pg.db.snapshot() == before


@pytest.mark.parametrize("kind", ["serial", "int GENERATED ALWAYS AS IDENTITY"])
def test_restart_identity_does_not_make_the_next_insert_collide(pg, kind):
    pg.db.execute(f"CREATE TABLE g (id {kind} PRIMARY KEY, n int); INSERT INTO g (n) VALUES (1), (2), (3)")
    sql = "TRUNCATE g RESTART IDENTITY; INSERT INTO g (n) VALUES (9)"
    for highest, way in enumerate([BY_CALL, BY_HAND], 4):
        before = pg.db.rows("g")
        saga_id = pg.begin(sql)
        assert pg.db.rows("g") == [(1, 9)]
        pg.end(saga_id, way)
        pg.db.execute("INSERT INTO g (n) VALUES (0)")
        assert pg.db.rows("g") == [*before, (highest, 0)]


def test_a_sequence_is_never_set_back(pg):
    pg.db.execute("CREATE TABLE g (id serial PRIMARY KEY, n int); INSERT INTO g (n) VALUES (1)")
    saga_id = pg.commit("TRUNCATE g RESTART IDENTITY")
    pg.db.execute("SELECT setval('g_id_seq', 50)")
    pg.undo(saga_id)
    pg.db.execute("INSERT INTO g (n) VALUES (2)")
    assert pg.db.rows("g") == [(1, 1), (51, 2)]


def test_an_identity_column_beside_the_key_gets_its_old_value_back(pg):
    pg.db.execute(
        "CREATE TABLE g (code text PRIMARY KEY, id int GENERATED ALWAYS AS IDENTITY, n int)",
        "INSERT INTO g (code, n) VALUES ('a', 1), ('b', 2)",
    )
    pg.round_trip("DELETE FROM g; INSERT INTO g (code, n) VALUES ('a', 5)")


@pytest.mark.parametrize(
    "setup",
    [
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY first ON t USING (id = 1)",
        "CREATE RULE keep AS ON INSERT TO t DO INSTEAD NOTHING",
    ],
    ids=["row security", "rule"],
)
def test_a_table_that_hides_or_redirects_writes_is_refused(pg, setup):
    pg.db.execute(setup)
    pg.refuse([Code.NOT_UNDOABLE, Code.NO_PRIVILEGE], "DELETE FROM t")


def test_row_security_that_does_not_apply_to_the_role_is_no_obstacle(pg):
    pg.db.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    pg.round_trip("DELETE FROM t")


def test_a_dropped_and_re_added_column_is_not_taken_for_ours(pg):
    saga_id = pg.commit(ZERO)
    pg.db.execute("ALTER TABLE t RENAME amt TO old_amt; ALTER TABLE t ADD amt int DEFAULT 0")
    pg.client.undo(saga_id)
    assert pg.db.query("SELECT amt FROM t") == [(0,), (0,)]
