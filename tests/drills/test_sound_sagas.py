"""Sagas whose undo is right pass, and each step is seen to have done something first."""

import subprocess

import pytest

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.hooks.dag_files import dag_bag
from airflow_rollback_provider.testing import DrillWarning
from tests.airflow_front.runs import EXAMPLES
from tests.airflow_front.warehouse import DAY, ORIGINAL

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive


def endings(drilled):
    return [(each.step, each.changed, each.state) for each in drilled]


@pytest.mark.parametrize("shop", [pytest.param("duckdb", marks=exhaustive), "postgres"], indirect=True)
def test_a_dag_object_is_run_once_for_each_step(drill, shop):
    dag = dag_bag(EXAMPLES / "add_channel.py").dags["add_channel"]

    drilled = drill(dag, logical_date=DAY)

    assert endings(drilled) == [("repair.widen", True, "rolled_back"), ("repair.reload", True, "rolled_back")]
    applied = [[step.name for step in next(RollbackClient(each.ledger).sagas()).applied] for each in drilled]
    assert applied == [["repair.widen"], ["repair.widen", "repair.reload"]]
    assert dict(shop.run("SELECT id, amount FROM raw.orders")) == ORIGINAL


@pytest.mark.parametrize("shop", ["duckdb", pytest.param("postgres", marks=exhaustive)], indirect=True)
def test_stock_python_and_protected_steps_pass_and_the_irreversible_one_is_left_out(drill, shop):
    drilled = drill(EXAMPLES / "close_day.py", logical_date=DAY, params={"folder": drill.folder})

    steps = ["close.drop_pending", "close.mark_closed", "close.recount"]
    assert endings(drilled) == [(step, True, "rolled_back") for step in steps]


@exhaustive
@pytest.mark.parametrize("name", ["reload_orders", "checked_backfill", "cancel_orders", "refund_orders"])
def test_an_example_passes(drill, shop, name):
    drilled = drill(EXAMPLES / f"{name}.py", logical_date=DAY)

    assert {(each.changed, each.state) for each in drilled} == {(True, "rolled_back")}


def test_a_held_saga_is_approved_and_then_undone_as_its_owner_would(drill, shop, dag_file):
    path = dag_file("""
        with SagaTaskGroup("fix", owner="dana", level="L2", on_failure="escalate"):
            add("raise", 1)
    """)

    (drilled,) = drill(path)

    assert (drilled.held, drilled.changed, drilled.state) == (True, True, "rolled_back")
    assert next(RollbackClient(drilled.ledger).sagas()).grants


@exhaustive
def test_mapped_parallel_and_window_steps_pass(drill, shop, dag_file):
    path = dag_file(
        """
        with SagaTaskGroup("fix", owner="dana") as saga:
            sqls = [f"UPDATE raw.orders SET amount = 0 WHERE id = {order}" for order in (1, 2)]
            SqlChangeOperator.partial(task_id="each", conn_id="warehouse").expand(sql=sqls)
            @task
            def wipe():
                write("DELETE FROM raw.daily_totals")
            saga.protect(wipe(), conn_id="warehouse", writes=[Slice("raw.daily_totals")])
        """,
        "default_args={'retries': 3}",
    )

    drilled = drill(path, timeout=100)

    assert sorted(endings(drilled)) == [("fix.each", True, "rolled_back"), ("fix.wipe", True, "rolled_back")]
    assert [each.held for each in drilled] == [True, True]


@exhaustive
def test_a_later_saga_is_judged_from_what_the_tasks_before_it_left(drill, shop, dag_file):
    path = dag_file("""
        @task
        def stage():
            write("CREATE TABLE landing.notes AS SELECT 'late' AS note")
        with SagaTaskGroup("first", owner="dana") as first:
            MigrationOperator(task_id="widen", conn_id="warehouse", sql="ALTER TABLE raw.orders ADD note text")
        with SagaTaskGroup("second", owner="dana") as second:
            stock("fill", "UPDATE raw.orders SET note = (SELECT note FROM landing.notes)") >> add("raise", 1)
        stage() >> first >> second
    """)

    drilled = drill(path, run="stage")

    assert endings(drilled) == [(step, True, "rolled_back") for step in ("first.widen", "second.fill", "second.raise")]


@exhaustive
def test_every_playbook_of_a_remediation_gets_its_turn(drill, shop):
    shop.seed(
        "CREATE TABLE landing.backup AS FROM landing.orders; CREATE VIEW landing.feed AS FROM landing.orders",
        "UPDATE raw.orders SET amount = NULL WHERE id = 4",
    )

    drilled = drill(EXAMPLES / "remediate_orders.py", logical_date=DAY)

    assert [(each.changed, each.state) for each in drilled] == [(True, "rolled_back")] * 3


@exhaustive
def test_a_step_that_changes_nothing_is_reported(drill, shop, dag_file):
    path = dag_file("""
        with SagaTaskGroup("fix", owner="dana"):
            stock("look", "SELECT 1") >> add("raise", 1) >> add("miss", 99)
    """)

    with pytest.warns(DrillWarning) as caught:
        drilled = drill(path)

    assert [each.changed for each in drilled] == [False, True, False]
    said = [str(each.message).partition(" changed")[0] for each in caught if each.category is DrillWarning]
    assert said == ["In mend, fix.look", "In mend, fix.miss"]


@exhaustive
def test_a_dag_is_found_by_id_with_the_modules_of_its_folder_and_its_variables(drill, shop, dag_file):
    path = dag_file("""
        from airflow.sdk import Variable
        from shop_rules import ORDER
        with SagaTaskGroup("fix", owner="dana"):
            add("raise", ORDER, Variable.get("amount"))
    """)
    folder = path.parent
    (folder / "team").mkdir()
    path.rename(folder / "team" / path.name)
    (folder / "shop_rules.py").write_text("ORDER = 1")
    (folder / "broken.py").write_text("import airflow.no_such_dag")
    drill.variable("amount", 5)

    assert endings(drill(folder, dag_id="mend")) == [("fix.raise", True, "rolled_back")]


@exhaustive
@pytest.mark.dbt
def test_git_and_dbt_steps_pass_with_another_dags_run_left_out(drill, shop, dag_file, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Dana", "-c", "user.email=dana@example.com"]
        return subprocess.run(["git", *identity, *arguments], cwd=repo, capture_output=True, check=True).stdout

    (repo := tmp_path / "shop").joinpath("models").mkdir(parents=True)
    (repo / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    (repo / "models" / "paid.sql").write_text("{{ config(materialized='table') }} SELECT id FROM raw.orders")
    git("init", "-b", "main")
    git("add", ".")
    git("commit", "-m", "Begin")
    git("clone", "--bare", ".", remote := tmp_path / "shop.git")
    drill.watch(lambda: git("--git-dir", remote, "ls-tree", "-r", "main"))
    path = dag_file(f"""
        with SagaTaskGroup("fix", owner="dana"):
            ship = GitChangeOperator(task_id="ship", repo={str(remote)!r}, files={{"a": "b"}}, message="Ship")
            build = DbtBuildOperator(task_id="build", conn_id="warehouse", project_dir={str(repo)!r}, schema="raw")
            ship >> SagaDagRunOperator(task_id="go", trigger_dag_id="other") >> build
    """)

    drilled = drill(path, run="fix.ship", skip="fix.go")

    assert endings(drilled) == [("fix.ship", True, "rolled_back"), ("fix.build", True, "rolled_back")]
