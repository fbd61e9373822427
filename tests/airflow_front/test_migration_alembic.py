"""A real Alembic project in a saga."""

from __future__ import annotations

import io
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config

from airflow_rollback_provider import RollbackClient, RollbackError, alembic_upgrade
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import Warehouse

CREATE = """
people = op.create_table(
    "people",
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text),
    sa.Column("nick", sa.Text),
)
op.bulk_insert(people, [{"id": 1, "name": "Ada Byron", "nick": "100%"}, {"id": 2, "name": "Al K", "nick": "a\\\\b:c"}])
"""
SPLIT_IN_PYTHON = """
assert sa.inspect(op.get_bind()).get_pk_constraint("people")["constrained_columns"] == ["id"]
assert "first" not in {column["name"] for column in sa.inspect(op.get_bind()).get_columns("people")}
op.add_column("people", sa.Column("first", sa.Text))
with sa.orm.Session(op.get_bind()) as session:
    found = session.execute(sa.text("SELECT id, name FROM people"))
    rows = [{"id": id, "first": name.split()[0]} for id, name in found]
    session.execute(sa.text("UPDATE people SET first = :first WHERE id = :id"), rows)
    session.commit()
"""
SPLIT_IN_SQL = """
op.add_column("people", sa.Column("first", sa.Text))
op.execute("UPDATE people SET first = split_part(name, ' ', 1) WHERE name LIKE '% %'")
"""
DROP = 'op.drop_column("people", "nick")'
AT_FIRST = [(1, "Ada Byron", "100%"), (2, "Al K", "a\\b:c")]
AT_HEAD = [(1, "Ada Byron", "Ada"), (2, "Al K", "Al")]

on_postgres = pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)


@dataclass
class Project:
    folder: Path
    warehouse: Warehouse
    revisions: int = 0

    @property
    def ini(self) -> Path:
        return self.folder / "alembic.ini"

    def add(self, *bodies: str) -> None:
        for body in bodies:
            self.revisions += 1
            earlier = f"r{self.revisions - 1}" if self.revisions > 1 else None
            (self.folder / "scripts" / "versions" / f"r{self.revisions}.py").write_text(
                "import sqlalchemy as sa, sqlalchemy.orm\nfrom alembic import context, op\n"
                f"revision, down_revision = 'r{self.revisions}', {earlier!r}\n"
                f"def upgrade():\n{textwrap.indent(body.strip(), '    ')}\n"
            )

    def upgrade(self, revision: str = "head", *, offline: bool = False, **more):
        url = self.warehouse.url
        return RollbackClient().run(
            url, alembic_upgrade(self.ini, revision, offline_for=url if offline else None, **more)
        )

    def undo(self, saga_id: str) -> str:
        return RollbackClient().undo(saga_id, db=self.warehouse.url).state

    def state(self, versions: str = "alembic_version"):
        columns = "SELECT table_name, column_name, data_type FROM information_schema.columns"
        shape = self.warehouse.run(f"{columns} WHERE table_schema = current_schema() ORDER BY 1, ordinal_position")
        tables = [table for table in (versions, "people") if any(row[0] == table for row in shape)]
        return shape, *(self.warehouse.run(f"SELECT * FROM {table} ORDER BY 1") for table in tables)


def make_project(folder: Path, warehouse: Warehouse) -> Project:
    """Its own URL is a SQLite file, which would appear if it were opened."""
    folder.mkdir()
    project = Project(folder, warehouse)
    command.init(Config(project.ini, stdout=io.StringIO()), str(folder / "scripts"))
    project.ini.write_text(
        f"[alembic]\nscript_location = scripts\nprepend_sys_path = .\npath_separator = os\n"
        f"sqlalchemy.url = sqlite:///{folder}/never.db\n"
    )
    project.add(CREATE)
    return project


@pytest.fixture
def project(tmp_path, warehouse):
    return make_project(tmp_path / "project", warehouse)


@pytest.mark.parametrize(
    ("warehouse", "offline"), [("postgres", False), ("postgres", True), ("duckdb", True)], indirect=["warehouse"]
)
def test_an_upgrade_is_undone_with_its_data_and_its_version(project, offline):
    project.add(SPLIT_IN_SQL if offline else SPLIT_IN_PYTHON, DROP)
    empty = project.state()
    first = project.upgrade("r1", offline=offline)
    before = project.state()
    assert (first.error, before[1:]) == (None, ([("r1",)], AT_FIRST))

    second = project.upgrade(offline=offline)
    after = project.state()
    assert (second.error, after[1:]) == (None, ([("r3",)], AT_HEAD))
    again = project.upgrade(offline=offline)
    assert (again.state, project.state()) == ("committed", after)
    assert all(step.plan.empty for step in again.steps)

    assert (project.undo(first.saga_id), project.state()) == ("committed", after)
    assert (project.undo(second.saga_id), project.state()) == ("rolled_back", before)
    assert (project.undo(first.saga_id), project.state()) == ("rolled_back", empty)
    assert not (project.folder / "never.db").exists()


@on_postgres
def test_a_revision_that_fails_or_would_commit_changes_nothing(project):
    project.add(DROP)
    project.upgrade("r1")
    before = project.state()
    read = "op.get_bind().scalar(sa.text('SELECT min(name) FROM people'))"
    for body, code, words in [
        ("with op.get_context().autocommit_block():\n    pass", "RB104", "autocommit_block"),
        ("op.execute('SELECT 1; /* now */ commit')", "RB104", "runs COMMIT"),
        ("try:\n    op.execute('END')\nexcept Exception:\n    pass", "RB104", "runs END"),
        ("op.get_bind().rollback()", "RB104", "rolls its transaction back"),
        ("op.execute('CREATE ROLE app')", "RB104", "CREATE ROLE app"),
        ("op.execute(\"SELECT setval('ids', 1)\")", "RB104", "setval"),
        ("op.get_bind().commit()\nop.get_bind().connection.commit()\n1 / 0", "RB305", "ZeroDivisionError"),
        (f"int({read})", "RB305", "ValueError in r3.py, line 5"),
        (f"op.get_bind().execute(sa.text('SELECT CAST(:n AS integer)'), dict(n={read}))", "RB305", "r3.py, line 5"),
        ("import no_such_models", "RB105", "no_such_models"),
    ]:
        project.revisions = 2
        project.add(body)
        result = project.upgrade()
        assert (result.state, result.error.code, project.state()) == ("refused", code, before), result.error
        assert words in result.error.message
        assert "Ada" not in str(result.error)
    assert "r9" in project.upgrade("r9").error.message


@on_postgres
def test_the_version_table_of_env_py_and_the_imports_of_the_project_are_used(project):
    env, search_path = project.folder / "scripts" / "env.py", list(sys.path)
    stock = env.read_text()
    env.write_text(stock.replace("connection=connection,", "connection=connection, version_table='versions',"))
    (project.folder / "people_models.py").write_text("TABLE = 'people'")
    project.add("from people_models import TABLE\nop.drop_column(TABLE, context.get_x_argument(True)['column'])")
    assert project.upgrade(x={"column": "name"}).error is None
    assert project.state("versions")[1:] == ([("r2",)], [(1, "100%"), (2, "a\\b:c")])
    assert sys.path == search_path

    env.write_text(stock.replace("connection=connection,", "connection=connection, version_table=NAME,"))
    assert "version_table=" in project.upgrade().error.fix
    assert project.upgrade(version_table="versions").steps[0].plan.empty


@pytest.mark.parametrize("warehouse", ["postgres", "duckdb"], indirect=True)
def test_offline_sql_is_refused_once_the_version_has_moved(project, warehouse):
    project.add("op.execute(\"UPDATE people SET name = name || '!'\")")
    project.upgrade("r1", offline=True)
    stale = alembic_upgrade(project.ini, offline_for=warehouse.url)
    assert project.upgrade(offline=True).error is None
    assert RollbackClient().run(warehouse.url, stale).state == "refused"
    assert warehouse.run("SELECT min(name) FROM people") == [("Ada Byron!",)]


@pytest.mark.slow
@on_postgres
def test_an_upgrade_under_a_later_one_is_not_undone(project):
    project.add(
        "op.create_table('a', sa.Column('id', sa.Integer))", "op.create_table('b', sa.Column('id', sa.Integer))"
    )
    _, middle, _ = (project.upgrade(revision) for revision in ("r1", "r2", "r3"))
    after = project.state()
    assert (project.undo(middle.saga_id), project.state()) == ("committed", after)


@pytest.mark.parametrize(
    "body",
    [
        SPLIT_IN_PYTHON,
        "op.get_bind().execute(sa.text('UPDATE people SET name = :name'), {'name': 'x'})",
        "op.execute(sa.text('UPDATE people SET name = :name'))",
    ],
    ids=["reads", "binds", "unbound"],
)
def test_offline_refuses_what_it_would_write_wrongly(project, body):
    project.add(body)
    with pytest.raises(RollbackError, match=r"r2\.py.*op\.execute"):
        project.upgrade(offline=True)


def test_duckdb_cannot_run_online(project):
    before, result = project.state(), project.upgrade()
    assert (result.state, project.state()) == ("refused", before)
    assert "DuckDB" in result.error.message


@pytest.mark.slow
@pytest.mark.parametrize("warehouse", ["postgres", "duckdb"], indirect=True)
def test_the_operator_is_undone_when_a_later_step_fails(dags, warehouse):
    project = make_project(dags.folder / "project", warehouse)
    (dags.folder / ".airflowignore").write_text("project")
    project.add(SPLIT_IN_PYTHON if warehouse.is_postgres else SPLIT_IN_SQL, DROP)
    project.upgrade("r1", offline=True)
    before = project.state()
    run = run_dag(
        dags.write("""
            with SagaTaskGroup("s", owner="dana"):
                upgrade = AlembicUpgradeOperator(
                    task_id="upgrade", conn_id="warehouse", config="project/alembic.ini", revision="r{{ 1 + 2 }}",
                    checks=[Contract(["id", "name", "first"], table="people")],
                )
                upgrade >> add("broken", "'not a number'")
        """)
    )
    assert (run.tasks["s.upgrade"], run.tasks["s.undo_upgrade"]) == ("success", "success")
    assert (run.saga.state, project.state()) == ("rolled_back", before)


@pytest.mark.slow
@on_postgres
def test_offline_builds_an_index_concurrently_and_resumes_from_where_it_started(dags, warehouse):
    project = make_project(dags.folder / "project", warehouse)
    (dags.folder / ".airflowignore").write_text("project")
    index = "op.create_index('by_name', 'people', ['name'], postgresql_concurrently=True)"
    project.add(f"with op.get_context().autocommit_block():\n    {index}")
    empty = project.state()
    run = run_dag(
        dags.write("""
            with SagaTaskGroup("s", owner="dana"):
                AlembicUpgradeOperator(
                    task_id="upgrade", conn_id="warehouse", config="project/alembic.ini", offline=True,
                    checks=[SqlCheck("SELECT * FROM raw.orders WHERE id = 1")],
                )
        """)
    )
    assert run.saga.state == "held"
    warehouse.run("DELETE FROM raw.orders WHERE id = 1")
    run.clear("s.upgrade")
    assert (run.saga.state, project.state()[1:]) == ("committed", ([("r2",)], AT_FIRST))
    assert warehouse.run("SELECT indisvalid FROM pg_index WHERE indexrelid = 'by_name'::regclass") == [(True,)]
    assert (RollbackClient().undo(run.saga.id).state, project.state()) == ("rolled_back", empty)


@pytest.mark.slow
def test_a_dag_file_does_not_import_alembic():
    script = (
        "import sys; from airflow.sdk import DAG, BaseOperator; before = set(sys.modules);"
        "from airflow_rollback_provider import AlembicUpgradeOperator, alembic_upgrade; alembic_upgrade();"
        "assert 'alembic' not in set(sys.modules) - before"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
