"""Branches, mapping and nesting inside a saga, and edges across its border."""

from __future__ import annotations

import pytest

from tests.airflow_front.warehouse import ORIGINAL
from tests.scheduler.judging import assert_rolled_back

SHAPES = {
    "parallel branches in a plain group": (
        """
        with TaskGroup("g") as shape:
            add("a", 1), add("b", 2)
        """,
        {"s.g.a", "s.g.b"},
    ),
    "a branch": (
        """
        shape = [add("a", 1), add("b", 2), add("passed_over", 3)]
        task.branch(lambda: ["s.a", "s.b"], task_id="choose")() >> shape
        """,
        {"s.a", "s.b"},
    ),
    "a mapped step": (
        """
        shape = SQLExecuteQueryOperator.partial(task_id="a", conn_id=warehouse()).expand(
            sql=saga.read_only(task(lambda: [raise_amount(1), raise_amount(2)], task_id="list")())
        )
        """,
        {"s.a[0]", "s.a[1]"},
    ),
    "a mapped group": (
        """
        @task_group
        def g(sql):
            SqlChangeOperator(task_id="a", conn_id=warehouse(), sql=sql)

        shape = g.expand(sql=[raise_amount(1), raise_amount(2)])
        """,
        {"s.g.a[0]", "s.g.a[1]"},
    ),
    "an inner saga": (
        """
        with SagaTaskGroup("inner", owner="dana") as shape:
            add("a", 1) >> add("b", 2)
        """,
        {"s.inner.a", "s.inner.b"},
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_undone_as_a_whole_and_commits_as_a_whole(scene, shape):
    body, steps = SHAPES[shape]
    run = scene.start(f"""
    with SagaTaskGroup("s", owner="dana") as saga:{body}
        shape >> add("last", 4, pre_execute=fail, trigger_rule="none_failed")
    saga >> publish()
    """)
    assert_rolled_back(scene, run, undone=steps)
    scene.mend()
    run.clear("s.begin")
    assert (run.ends(), run.tasks["publish"], scene.states) == ("success", "success", ["rolled_back", "committed"])
    assert scene.amounts() == ORIGINAL | {1: 11, 2: 21, 4: 41}


def test_edges_drawn_to_a_step_cannot_bypass_begin_or_commit(scene):
    run = scene.start("""
        with SagaTaskGroup("s", owner="dana"):
            a = SQLExecuteQueryOperator(task_id="a", conn_id=warehouse(), sql=raise_amount(1))
            a >> add("b", 2, pre_execute=fail)
        task(gate("before"), task_id="before")() >> a >> publish()
    """)
    scene.reaches("before")
    assert (run.tasks["s.begin"], scene.sagas) == (None, [])
    scene.open("before")
    assert_rolled_back(scene, run, undone=["s.a"])
    assert (run.tasks["s.a"], run.tasks["publish"]) == ("success", "upstream_failed")


@pytest.mark.parametrize("choice", ["s.a", "elsewhere"])
def test_a_branch_outside_may_choose_a_step_inside_or_skip_the_saga(scene, choice):
    run = scene.start(f"""
        with SagaTaskGroup("s", owner="dana") as saga:
            a = add("a", 1)
        task.branch(lambda: "{choice}", task_id="choose")() >> [a, EmptyOperator(task_id="elsewhere")]
        saga >> publish()
    """)
    chosen = (["committed"], ORIGINAL | {1: 11}, "success") if choice == "s.a" else ([], ORIGINAL, "skipped")
    assert (run.ends(), scene.states, scene.amounts(), run.tasks["publish"]) == ("success", *chosen)
    assert not scene.mails
