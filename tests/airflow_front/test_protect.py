"""`saga.protect` around tasks that write on connections of their own."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import RollbackClient
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL, both_engines

DEFERRING = """
    from airflow.providers.standard.triggers.temporal import DateTimeTrigger
    from airflow.sdk import BaseOperator
    import pendulum

    class Remote(BaseOperator):
        def execute(self, context):
            write("UPDATE raw.orders SET amount = 0 WHERE id = 1")
            self.defer(trigger=DateTimeTrigger(pendulum.now("UTC")), method_name="complete")

        def complete(self, context, event=None):
            write("DELETE FROM raw.orders WHERE id = 2")
"""


@both_engines
def test_mapped_deferrable_and_hooked_tasks_are_undone(dags, warehouse):
    run = run_dag(
        dags.write(f"""{DEFERRING}
    with SagaTaskGroup("s", owner="dana") as saga:
        @task(
            pre_execute=lambda context: write("INSERT INTO raw.orders VALUES (20, NULL, 'pre', 0)"),
            post_execute=lambda context, result: write(f"INSERT INTO raw.orders VALUES ({{result}}, NULL, 'post', 0)"),
        )
        def hooked():
            return 21

        @task
        def zero(order):
            write(f"UPDATE raw.orders SET amount = 0 WHERE id = {{order}}")

        own = dict(conn_id="warehouse", sole_writer=True)
        row = Slice("raw.orders", "id = {{{{ task.op_kwargs.order }}}}")
        mapped = saga.protect(zero.expand(order=[3, 4]), writes=row, **own)
        whole = saga.protect([hooked(), Remote(task_id="remote")], writes=Slice("raw.orders"), **own)
        mapped >> whole >> broken()
""")
    )
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    rows = {step.name: step.plan.rows for step in run.saga.applied}
    assert rows == {"s.zero[0]": 1, "s.zero[1]": 1, "s.hooked": 2, "s.remote": 2}
    assert run.xcom("s.hooked") == 21


@pytest.mark.parametrize("after", ["", ">> saga.read_only(task(lambda: 1 / 0, task_id='t')())"])
def test_a_task_that_ends_without_coming_back_is_still_checked(dags, warehouse, after):
    run = run_dag(
        dags.write(f"""
            from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
            with SagaTaskGroup("s", owner="dana", on_check_failure="rollback") as saga:
                @task
                def remote(**context):
                    write("UPDATE raw.orders SET amount = NULL")
                    TriggerDagRunOperator(task_id="next", trigger_dag_id=dag.dag_id).execute(context)

                saga.protect(remote(), "warehouse", Slice("raw.orders"), [NO_NULLS], sole_writer=True) {after}
        """)
    )
    assert (run.state, run.tasks["s.remote"], run.saga.state) == ("failed", "success", "rolled_back")
    assert (run.saga.stop.cause.code, warehouse.amounts()) == ("RB306", ORIGINAL)


def test_a_retry_starts_from_the_rows_as_they_were(dags, warehouse):
    run = run_dag(
        dags.write("""
            with SagaTaskGroup("s", owner="dana") as saga:
                @task(retries=1, retry_delay=timedelta(0))
                def bump(ti=None):
                    write("UPDATE raw.orders SET amount = amount + 1 WHERE id = 1")
                    assert ti.try_number > 1

                saga.protect(bump, "warehouse", Slice("raw.orders"), sole_writer=True)() >> add("b", 2)
        """)
    )
    assert (run.state, run.tries("s.bump"), warehouse.amounts()) == ("success", 2, ORIGINAL | {1: 11, 2: 21})


def test_a_held_window_resumes_without_running_again_and_a_person_can_undo_it(dags, warehouse, mailbox):
    run = run_dag(
        dags.write("""
            with SagaTaskGroup("s", owner="dana") as saga:
                @task
                def bump():
                    write("UPDATE raw.orders SET amount = amount + 1 WHERE id = 1")
                    return "bumped"

                saga.protect(bump(), "warehouse", Slice("raw.orders")) >> broken()
        """)
    )
    assert (run.state, run.saga.state, warehouse.amounts()[1]) == ("failed", "held", 11)
    assert "sole_writer" in mailbox.mails[0].text

    warehouse.run("CREATE TABLE raw.missing (n int)")
    run.clear("s.bump")
    assert (run.state, run.xcom("s.bump"), warehouse.amounts()[1]) == ("success", "bumped", 11)
    assert (RollbackClient().undo(run.saga.id).state, warehouse.amounts()) == ("rolled_back", ORIGINAL)


def test_a_program_that_outlives_its_timeout_is_killed_before_the_undo(dags, warehouse, tmp_path):
    import psutil

    run = run_dag(
        dags.write(f"""
            import subprocess, time
            with SagaTaskGroup("s", owner="dana") as saga:
                @task(execution_timeout=timedelta(seconds=5))
                def slow():
                    open({str(tmp_path / "pid")!r}, "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
                    write("DELETE FROM raw.orders")
                    time.sleep(600)

                saga.protect(slow(), "warehouse", Slice("raw.orders"), sole_writer=True)
        """)
    )
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_on_a_resume_a_branch_keeps_its_choice_and_a_finished_task_its_arguments(dags, warehouse, tmp_path):
    order = tmp_path / "order"
    order.write_text("1")
    run = run_dag(
        dags.write(f"""
            with SagaTaskGroup("s", owner="dana") as saga:
                @task
                def bump(order):
                    write(f"UPDATE raw.orders SET amount = amount + 1 WHERE id = {{order}}")
                    return {{"api_token": "hush"}}

                which = saga.read_only(task(lambda: open({str(order)!r}).read(), task_id="which")())
                pick = task.branch(lambda: "s.broken", task_id="pick")()
                saga.protect([bump(which) >> pick, saga.children["s.bump"]], "warehouse", Slice("raw.orders"))
                pick >> [broken(), add("other", 3)]
        """)
    )
    assert run.saga.state == "held"
    assert "hush" not in repr(run.saga.events)
    warehouse.run("CREATE TABLE raw.missing (n int)")
    order.write_text("2")
    run.clear("s.which")
    assert (run.state, run.tasks["s.bump"], run.saga.state) == ("failed", "failed", "held")
    order.write_text("1")
    run.clear("s.which")
    assert (run.state, run.tasks["s.other"], warehouse.amounts()) == ("success", "skipped", ORIGINAL | {1: 11})
