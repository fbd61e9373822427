"""Tasks that were not written for a saga, as its steps."""

from __future__ import annotations

import pytest

from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.judging import LIVE, assert_rolled_back

DEFERRING = """
    with SagaTaskGroup("s", owner="dana") as saga:
        saga.protect(Deferring(task_id="tool"), conn_id=warehouse(), writes=[Slice("raw.orders")], sole_writer=True)
"""


def attributions(saga) -> dict[str, str]:
    return {step.name: step.plan.attribution for step in saga.applied}


@pytest.mark.parametrize(("engine", "placeholder"), [("postgres", "%(id)s"), ("duckdb", "$id")])
def test_a_stock_sql_operator_is_an_exact_step_and_keeps_its_xcom(scene, engine, placeholder):
    run = scene.start(f"""
        sql = lambda name, text, **more: SQLExecuteQueryOperator(task_id=name, conn_id=warehouse(), sql=text, **more)
        first_cell = lambda cursor: cursor.fetchone()[0]
        with SagaTaskGroup("s", owner="dana"):
            (
                sql("a", raise_amount("{placeholder}") + " RETURNING amount", parameters={{"id": 1}})
                >> sql("read", "SELECT amount FROM raw.orders WHERE id = 1", handler=first_cell)
                >> sql("analyze", "ANALYZE raw.orders", post_execute=fail)
            )
    """)
    assert_rolled_back(scene, run, undone=["s.a"])
    assert (attributions(scene.saga), run.xcom("s.read")) == ({"s.a": "exact"}, 11)
    assert "11" in str(run.xcom("s.a"))


def test_two_sagas_without_prefixes_keep_their_task_ids_and_end_apart(scene):
    run = scene.start("""
        with SagaTaskGroup("first", owner="dana", prefix_group_id=False) as first:
            SQLExecuteQueryOperator(task_id="a", conn_id=warehouse(), sql=raise_amount(1))
        with SagaTaskGroup("second", owner="dana", prefix_group_id=False) as second:
            SQLExecuteQueryOperator(task_id="b", conn_id=warehouse(), sql=raise_amount(2), post_execute=fail)
        first >> second
    """)
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["committed", "rolled_back"], ORIGINAL | {1: 11})
    assert (run.tasks["a"], run.tasks["b"]) == ("success", "failed")


def test_the_query_of_a_killed_stock_operator_is_cancelled(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            add("a", 1) >> SQLExecuteQueryOperator(task_id="b", conn_id=warehouse(), sql=raise_amount(2, "stall()"))
    """)
    scene.stalls()
    run.kill("s.b")
    assert_rolled_back(scene, run, undone=["s.a"])
    assert not scene.stalled()


def test_a_protected_task_is_held_for_its_owner_since_others_may_have_written(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            tool = task(lambda: write(raise_amount(1)), task_id="tool", post_execute=die_once)
            saga.protect(tool(), conn_id=warehouse(), writes=[Slice("raw.orders")])
    """)
    assert (run.ends(), scene.states, scene.amounts(), scene.told) == ("failed", ["held"], ORIGINAL | {1: 11}, [LIVE])
    assert attributions(scene.saga) == {"s.tool": "window"}
    scene.command("airflow-rollback", "undo", scene.saga.id)
    assert (scene.states, scene.amounts()) == (["rolled_back"], ORIGINAL)


def test_each_index_of_a_protected_mapped_task_is_undone(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            tool = task(lambda order: write(raise_amount(order)), task_id="tool").expand(order=[1, 2])
            writes = [Slice("raw.orders", "id = {{ ti.map_index + 1 }}")]
            saga.protect(tool, conn_id=warehouse(), writes=writes, sole_writer=True)
            tool >> add("last", 3, pre_execute=lambda _: (gate("last")(), fail()))
    """)
    scene.reaches("last")
    assert scene.amounts() == ORIGINAL | {1: 11, 2: 21}
    scene.open("last")
    assert_rolled_back(scene, run, undone={"s.tool[0]", "s.tool[1]"})


def test_a_protected_deferrable_task_is_one_step_across_its_wait(scene):
    run = scene.start(DEFERRING)
    run.defers("s.tool")
    assert scene.amounts() == ORIGINAL | {1: 11}
    scene.open("trigger")
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"], ORIGINAL | {1: 11, 2: 21})
    scene.command("airflow-rollback", "undo", scene.saga.id)
    assert scene.amounts() == ORIGINAL


def test_a_task_cut_off_while_deferred_is_held_since_its_job_may_go_on(scene):
    run = scene.start(DEFERRING)
    run.defers("s.tool")
    run.mark("failed")
    assert (run.ends(), scene.states, scene.amounts(), scene.told) == ("failed", ["held"], ORIGINAL | {1: 11}, [LIVE])
    assert "may still be writing" in scene.mails[0].text


@pytest.mark.parametrize("leaves_nulls", [False, True])
def test_a_protected_task_that_its_trigger_ends_is_still_checked_and_can_be_undone(scene, leaves_nulls):
    amount, literal = (None, "NULL") if leaves_nulls else (0, "0")
    run = scene.start(f"""
        class Ended(BaseOperator):
            def execute(self, context):
                write("UPDATE raw.orders SET amount = {literal} WHERE id = 1")
                self.defer(trigger=TimeDeltaTrigger(timedelta(0), end_from_trigger=True), method_name="never_called")

        with SagaTaskGroup("s", owner="dana") as saga:
            saga.protect(Ended(task_id="tool"), warehouse(), [Slice("raw.orders")], [NO_NULLS], sole_writer=True)
    """)
    assert (run.ends(), scene.states) == (("failed", ["held"]) if leaves_nulls else ("success", ["committed"]))
    assert (run.tasks["s.tool"], scene.amounts()) == ("success", ORIGINAL | {1: amount})
    scene.command("airflow-rollback", "undo", scene.saga.id)
    assert scene.amounts() == ORIGINAL


def test_the_retry_of_a_killed_protected_task_does_not_apply_it_twice(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana") as saga:
            tool = task(lambda: (write(raise_amount(1)), die_once()) and None, task_id="tool", **RETRY)
            saga.protect(tool(), conn_id=warehouse(), writes=[Slice("raw.orders")], sole_writer=True)
    """)
    assert (run.ends(), scene.states, scene.amounts()) == ("success", ["committed"], ORIGINAL | {1: 11})


def test_the_own_query_of_a_killed_protected_task_never_lands_after_the_undo(scene):
    run = scene.start("""
        def work():
            write(raise_amount(1))
            PostgresHook(warehouse()).run(raise_amount(2, "stall()"), autocommit=True)

        with SagaTaskGroup("s", owner="dana") as saga:
            saga.protect(task(work)(), conn_id=warehouse(), writes=[Slice("raw.orders")], sole_writer=True)
    """)
    scene.stalls()
    run.kill("s.work")
    assert_rolled_back(scene, run, undone=["s.work"])
    scene.let_go()
    assert scene.amounts() == ORIGINAL


def test_capture_triggers_tell_a_tools_writes_from_another_writers(scene):
    run = scene.start("""
        def work():
            write(raise_amount(1))
            gate("work")()
            fail()

        with SagaTaskGroup("s", owner="dana") as saga:
            saga.protect(task(work)(), conn_id=warehouse(), writes=[Slice("raw.orders")], triggers=True)
    """)
    scene.reaches("work")
    scene.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 2")
    scene.open("work")
    assert (run.ends(), scene.states, scene.amounts()) == ("failed", ["rolled_back"], ORIGINAL | {2: 99})
    assert attributions(scene.saga) == {"s.work": "exact"}
