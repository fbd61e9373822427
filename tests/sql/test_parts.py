import pytest

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Migration, Mode
from airflow_rollback_provider.sql import split_migration


def split(sql, **options):
    return split_migration(Migration(sql, accepted_by="dana", **options), "postgres")


def shape(parts):
    return [(part.mode.value, [statement.said.number for statement in part.statements]) for part in parts]


def error_of(sql, **options):
    with pytest.raises(RollbackError) as caught:
        split(sql, **options)
    return caught.value


def test_other_modes_stand_alone_and_settings_are_repeated():
    parts = split(
        """SET lock_timeout = 5; SELECT set_config('search_path', 's', false); SET CONSTRAINTS k DEFERRED;
        CREATE INDEX CONCURRENTLY i ON t (a); VACUUM; VACUUM; DROP TABLE u""",
        rehearse_rows=7,
    )
    assert shape(parts) == [
        ("transaction", [1, 2, 3]),
        ("build_index", [1, 2, 4]),
        ("maintenance", [1, 2, 5]),
        ("maintenance", [1, 2, 6]),
        ("transaction", [1, 2, 7]),
    ]
    assert {part.rehearse_rows for part in parts} == {7}


@pytest.mark.parametrize(
    ("use", "groups"),
    [
        ("INSERT INTO t VALUES ('b'), ('c')", [[1, 2], [3]]),
        ("SELECT '{a,c}'::e[]", [[1, 2], [3]]),
        ("DO $$ BEGIN INSERT INTO t VALUES ('b'); END $$", [[1], [2, 3]]),
        ("SELECT 'a'::e AS b, 'abc'", [[1, 2, 3]]),
    ],
)
def test_a_new_label_is_committed_before_its_use(postgres, use, groups):
    postgres.run("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (v e)")
    parts = split(f"ALTER TYPE e ADD VALUE 'b'; ALTER TYPE e ADD VALUE 'c' AFTER 'b'; {use}")
    for part in parts:
        with postgres.connection.transaction():
            for statement in part.statements:
                postgres.run(statement.text)
    assert shape(parts) == [("transaction", group) for group in groups]


def test_a_refusal_names_every_statement_and_how_to_accept_them():
    sql = "CREATE ROLE app PASSWORD 'hunter2';\nDROP TABLE t;\nNOTIFY c"
    error = error_of(sql)
    assert error.code is Code.NOT_UNDOABLE
    assert "CREATE ROLE app at line 1 (roles" in error.message
    assert "NOTIFY c at line 3" in error.message
    assert "accept=['CREATE ROLE app', 'NOTIFY c']" in error.fix
    assert "--accept 'CREATE ROLE app' --accept 'NOTIFY c'" in error.fix
    assert "hunter2" not in str(error)
    assert "accept=['1', 'NOTIFY c']" in error_of(sql, accept=["1"]).fix


def test_accepted_statements_stand_alone():
    parts = split("CREATE ROLE app; DROP TABLE t; DROP TABLE u", accept=[" create  role APP", 3])
    assert shape(parts) == [("accepted", [1]), ("transaction", [2]), ("accepted", [3])]
    assert [part.accepted_by for part in parts] == ["dana", None, "dana"]
    assert parts[2].statements[0].said.reversibility == "irreversible"
    assert shape(split("NOTIFY c", accept="NOTIFY c")) == [("accepted", [1])]


def test_an_accept_that_cannot_apply():
    error = error_of("CREATE ROLE app", accept=["CREATE ROLE ap"])
    assert (error.code, "'CREATE ROLE app'" in error.fix) == (Code.BAD_ARGUMENT, True)
    assert error_of("VACUUM", accept=["VACUUM"]).code is Code.BAD_ARGUMENT


def test_the_given_undo_goes_to_the_last_part():
    parts = split("VACUUM; UPDATE t SET a = %s", parameters=[1], undo_sql="VACUUM; DROP INDEX CONCURRENTLY i")
    assert [[statement.in_transaction for statement in part.given] for part in parts] == [[], ["DROP INDEX i"]]
    assert split("SELECT :a", parameters={"a": 1}, undo_sql="SELECT -:a")[0].given[0].text == "SELECT -1"
    assert error_of("SELECT 1", undo_sql="DROP ROLE app").code is Code.NOT_UNDOABLE
    assert "undo SQL" in error_of("SELECT 1", undo_sql="DROP TABEL t").message


def test_an_empty_migration_and_a_program():
    assert shape(split("-- nothing")) == [("transaction", [])]
    (part,) = split("alembic upgrade it's", program=print)
    (statement,) = part.statements
    assert (part.mode, part.program, statement.text) == (Mode.TRANSACTION, print, "")
    assert (statement.said.name, statement.said.reversibility) == ("alembic upgrade it's", "compensable")
