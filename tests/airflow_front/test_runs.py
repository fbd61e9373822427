"""How runs end: failures, branches, mapped steps, files and templates."""

from __future__ import annotations

import pytest

from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import DAY, ORIGINAL, RELOADED


def test_a_failed_step_undoes_those_before_it_and_is_not_retried(dags, warehouse, mailbox, capfd):
    run = run_dag(
        dags.write(
            """
            with SagaTaskGroup("s", owner="dana") as saga:
                broken = SqlChangeOperator(task_id="broken", conn_id="warehouse", sql="DELETE FROM raw.missing")
                add("a", 1, outlets=[Asset("never")]) >> add("b", 1, 100) >> broken >> add("c", 2)
            saga >> [EmptyOperator(task_id="down"), EmptyOperator(task_id="tidy", trigger_rule="all_done")]
            """,
            "default_args={'retries': 3, 'retry_delay': 0}",
        )
    )
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    assert {name: state for name, state in run.tasks.items() if state != "success"} == {
        **dict.fromkeys(["s.broken", "s.settle"], "failed"),
        **dict.fromkeys(["s.c", "s.commit", "down"], "upstream_failed"),
        **dict.fromkeys(["s.undo_broken", "s.undo_c"], "skipped"),
    }
    assert (run.tries("s.broken"), run.tries("s.settle"), run.asset_events()) == (1, 1, [])
    assert "service/steps.py" not in "".join(capfd.readouterr())
    [mail] = mailbox.mails
    assert "s.broken: failed, and changed nothing: [RB205]" in mail.text
    assert "undo of s.a: ran (rows: 0 removed, 1 reverted, 0 restored); confirmed" in mail.text


def test_a_branch_commits_and_fires_only_its_own_outlets(dags, warehouse):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana") as saga:
            choose = task.branch(lambda: "s.left", task_id="choose")()
            choose >> [add("left", 1, outlets=[Asset("left")]), add("right", 2, outlets=[Asset("right")])]
        saga >> [EmptyOperator(task_id=rule, trigger_rule=rule) for rule in ("all_success", "none_skipped")]
    """)
    run = run_dag(dag)
    assert (run.state, warehouse.amounts()) == ("success", ORIGINAL | {1: 11})
    assert (run.tasks["s.right"], run.tasks["all_success"], run.tasks["none_skipped"]) == ("skipped", *["success"] * 2)
    assert run.asset_events() == [("left", "s.commit")]


@pytest.mark.parametrize(
    ("options", "state", "amounts"),
    [("", "held", ORIGINAL | {1: 11}), ("on_check_failure='rollback'", "rolled_back", ORIGINAL)],
)
def test_a_stock_check_operator_that_fails_is_a_failed_check(dags, warehouse, options, state, amounts):
    dag = dags.write(f"""
        from airflow.providers.common.sql.operators.sql import SQLCheckOperator
        with SagaTaskGroup("s", owner="dana", {options}):
            add("a", 1) >> SQLCheckOperator(task_id="look", conn_id="warehouse", sql="SELECT 1 = 2")
    """)
    run = run_dag(dag)
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", state, amounts)
    assert str(run.saga.stop.cause).startswith("[RB306] The check s.look failed.")


def test_each_index_of_a_mapped_step_is_a_step(dags, warehouse):
    dag = dags.write(
        """
        with SagaTaskGroup("s", owner="dana") as saga:
            @task
            def orders():
                return [{"id": 1, "status": "{{ not a template"}, {"id": 2, "status": "b"}]

            @task
            def judge(params):
                assert params["passes"]

            sql = "UPDATE raw.orders SET status = :status, amount = {{ 2 + 3 }} WHERE id = :id"
            step = SqlChangeOperator.partial(task_id="each", conn_id="warehouse", sql=sql)
            step.expand(parameters=saga.read_only(orders())) >> saga.read_only(judge())
    """,
        "params={'passes': True}",
    )
    before = warehouse.dump()
    failed = run_dag(dag, None, passes=False)
    assert (failed.saga.state, warehouse.dump(), failed.tasks["s.undo_each"]) == ("rolled_back", before, "success")
    assert sorted(step.name for step in failed.saga.applied) == ["s.each[0]", "s.each[1]"]

    assert run_dag(dag, None, passes=True).state == "success"
    assert warehouse.run("SELECT status FROM raw.orders WHERE amount = 5 ORDER BY id") == [
        ("{{ not a template",),
        ("b",),
    ]


def test_an_automatic_undo_stops_at_another_writers_edit(dags, warehouse, mailbox):
    dag = dags.write(f"""
        with SagaTaskGroup("s", owner="dana") as saga:
            @task
            def intrude():
                import duckdb
                with duckdb.connect({warehouse.place!r}) as connection:
                    connection.execute("UPDATE raw.orders SET amount = 999 WHERE id = 2")
                raise RuntimeError("failed")

            add("a", 1) >> add("b", 2) >> saga.read_only(intrude())
    """)
    run = run_dag(dag)
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "undo_incomplete", ORIGINAL | {1: 11, 2: 999})
    assert (run.tasks["s.undo_b"], run.tasks["s.undo_a"]) == ("failed", "skipped")
    [mail] = mailbox.mails
    assert mail.text.startswith("BAD DATA IS LIVE.")
    assert "undo of s.b: failed, and changed nothing: 1 in conflict in raw.orders" in mail.text
    assert "undo of s.a: skipped" in mail.text


def test_files_slices_checks_and_all_three_modes_are_rendered(dags, warehouse):
    (dags.folder / "bump.sql").write_bytes(
        "-- café\r\nUPDATE raw.orders\r\nSET amount = {{ params.id }} WHERE id = {{ params.id }};\r\n".encode("utf-16")
    )
    (dags.folder / f"{DAY}.csv").write_text("id,order_date,status,amount\n2,2024-03-01,paid,22\n")
    (dags.folder / "wrong.sql").write_bytes("SELECT * FROM {slice} WHERE id <> {{ params.id }}".encode("utf-8-sig"))
    dag = dags.write(
        """
        with SagaTaskGroup("s", owner="dana"):
            fence = Slice("{{ params.table }}", "id = {{ params.id }}")
            check = SqlCheck("wrong.sql")
            SqlChangeOperator(task_id="a", conn_id="warehouse", sql="bump.sql", writes=fence, checks=check)
            reload(task_id="file", where="id = 2", select=None, source=dag.folder + "/{{ ds }}.csv")
            landed = "SELECT * FROM landing.orders WHERE id = "
            reload(task_id="append", mode="append", where="id = ?", select=landed + "?", parameters=[6])
            reload(task_id="merge", mode="merge", select=landed + ":id", parameters={"id": 4})
    """,
        "params={'table': 'raw.orders', 'id': 3}",
    )
    assert (run_dag(dag).state, warehouse.amounts()) == ("success", RELOADED | {2: 22, 3: 3})
    assert dag.get_task("s.a").checks.sql == "wrong.sql"
    assert dag.get_task("s.a").writes.where == "id = {{ params.id }}"


def test_bad_input_is_refused_with_a_code_and_the_owner_is_told(dags, warehouse, mailbox):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana"):
            reload()
            reload(task_id="no_file", where=None, select="absent.sql")
            reload(task_id="no_connection", where=None, select="SELECT 1", conn_id="absent")
    """)
    run = run_dag(dag, None)
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "refused", ORIGINAL)
    errors = {name: step.error for name, step in run.saga.steps.items()}
    assert {name: error.code for name, error in errors.items()} == {
        "s.reload": "RB101",
        "s.no_file": "RB105",
        "s.no_connection": "RB201",
    }
    assert errors["s.reload"].message.startswith("This run has no logical date")
    [mail] = mailbox.mails
    assert mail.text.startswith("No bad data is live. The change was refused")


def test_a_broken_suite_on_the_group_stops_it_before_any_step(dags, warehouse, mailbox):
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana", checks=[Expectations("absent.json")]):
            add("a", 1)
    """)
    run = run_dag(dag)
    assert (run.state, run.saga.state, run.tasks["s.a"]) == ("failed", "refused", "upstream_failed")
    assert warehouse.amounts() == ORIGINAL
    [mail] = mailbox.mails
    assert "absent.json" in mail.text


@pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
def test_a_busy_table_leaves_the_step_its_retries(dags, warehouse):
    dag = dags.write(f"""
        import psycopg
        held = []

        def lock_once(context):
            if context["ti"].try_number == 1:
                held.append(psycopg.connect({warehouse.place!r}))
                held[0].execute("LOCK TABLE raw.orders")

        with SagaTaskGroup("s", owner="dana"):
            free = lambda context: held[0].close()
            add("a", 1, lock_timeout=0.2, retries=1, retry_delay=0, pre_execute=lock_once, on_retry_callback=free)
    """)
    run = run_dag(dag)
    assert (run.state, run.tries("s.a"), warehouse.amounts()) == ("success", 2, ORIGINAL | {1: 11})


def test_a_short_circuit_that_skips_commit_undoes_the_saga(dags, warehouse, monkeypatch, tmp_path):
    monkeypatch.delenv("AIRFLOW__ROLLBACK__LEDGER_URL")
    monkeypatch.setattr("airflow_rollback_provider.client.airflow_home", lambda: tmp_path)
    dag = dags.write("""
        with SagaTaskGroup("s", owner="dana") as saga:
            add("a", 1) >> task.short_circuit(lambda: False, task_id="gate")() >> add("b", 2)
        task.branch(lambda: "s.begin", task_id="choose")() >> [saga, EmptyOperator(task_id="other")]
        saga >> EmptyOperator(task_id="down", trigger_rule="none_failed")
    """)
    run = run_dag(dag)
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    assert (run.tasks["s.undo_a"], run.tasks["down"], run.tasks["other"]) == ("success", "skipped", "skipped")
    assert (tmp_path / "rollback-ledger.db").exists()
