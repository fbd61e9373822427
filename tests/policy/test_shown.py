"""What a plan shows of a task that does its own work, and what it leaves out."""

from __future__ import annotations

import json

import pytest

from airflow_rollback_provider.testing import answering
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import ORIGINAL


def recorded(run) -> str:
    return json.dumps([event.arguments for saga in run.sagas for event in saga.events])


@pytest.mark.parametrize(
    "call", ["send(rows.output)", "send(rows=[rows.output])", "send.expand(rows=listed(rows.output))"]
)
def test_rows_that_a_step_is_handed_are_only_counted(warehouse, dags, mailbox, call):
    dag = dags.write(f"""
    with SagaTaskGroup("s", owner="dana") as saga:
        rows = stock("look", "SELECT * FROM landing.orders LIMIT 2")
        listed = saga.read_only(task(lambda rows: rows, task_id="listed"))
        send = saga.irreversible(task(lambda rows: None, task_id="send"), "it is sent")
        {call}
    """)
    with answering("approve") as plans:
        run = run_dag(dag)
    assert (run.saga.state, "items that it is handed" in plans[0].intents[0].text) == ("committed", True)
    assert "row-value" not in recorded(run) + "".join(mail.text for mail in mailbox.mails)


def test_credentials_in_a_command_and_its_environment_are_left_out(warehouse, dags):
    dag = dags.write("""
    from airflow.providers.standard.operators.bash import BashOperator
    command = "DB_PASS=hush1 true curl -u bob:hush2 -H 'Authorization: Bearer hush3' --password 'hush4 hush5' --to prod"
    with SagaTaskGroup("s", owner="dana") as saga:
        send = BashOperator(task_id="send", bash_command=command, env={"P": "hush6"}, append_env=True)
        saga.irreversible(send, "it is sent")
    """)
    with answering("approve") as plans:
        run = run_dag(dag)
    assert (run.saga.state, "--to prod" in plans[0].intents[0].text) == ("committed", True)
    assert "hush" not in recorded(run)


def test_an_argument_that_is_no_template_is_shown_and_binds_the_approval(office, dags):
    office.rule("L2")
    dag = dags.write("""
    from airflow.sdk import BaseOperator
    class Wipe(BaseOperator):
        def __init__(self, where, **more):
            super().__init__(**more)
            self.where = where
        def execute(self, context):
            write("UPDATE raw.orders SET amount = 0 WHERE " + self.where)
    with SagaTaskGroup("s", owner="dana") as saga:
        wipe = Wipe(where="id = 1", task_id="wipe")
        saga.protect(wipe, "warehouse", Slice("raw.orders"), sole_writer=True)
    saga.approve.post_execute = lambda *_: setattr(wipe, "where", "true")
    """)
    with answering("approve") as plans:
        run = run_dag(dag)
    assert "where: id = 1" in plans[0].intents[0].text
    assert (run.saga.stop.cause.code, office.warehouse.amounts()) == ("RB606", ORIGINAL)


def test_the_params_that_a_function_can_read_are_shown(office, dags):
    office.rule("L2")
    body = """
    with SagaTaskGroup("s", owner="dana") as saga:
        saga.step(undo=print, task_id="own")(lambda params: None)()
    """
    with answering("approve") as plans:
        run = run_dag(dags.write(body, "params={'n': 1}"), n=424242)
    assert (run.saga.state, "424242" in plans[0].intents[0].text) == ("committed", True)
