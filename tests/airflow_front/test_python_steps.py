"""`@saga.step` and `saga.irreversible`, judged by the files that they write."""

from __future__ import annotations

from pathlib import Path

import pytest

from airflow_rollback_provider import RollbackClient, RollbackError
from airflow_rollback_provider.testing import answering
from tests.airflow_front.runs import run_dag
from tests.airflow_front.warehouse import BAD_DAY, ORIGINAL

FILES = """
    from pathlib import Path
    home = Path({home!r})

    def note(text):
        with (home / "log").open("a") as log:
            log.write(text + "\\n")

    def restore(old, name):
        note("undo " + name)
        (home / name).write_text(old)

    def read(name):
        return (home / name).read_text()

    def restored(captured, name):
        return read(name) == captured
"""


@pytest.fixture(autouse=True)
def approving():
    with answering("approve"):
        yield


@pytest.fixture
def home(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(f"old {name}")
    (tmp_path / "log").touch()
    return tmp_path


@pytest.fixture
def dag_of(dags, warehouse, home):
    return lambda body: dags.write(FILES.format(home=str(home)) + body)


def contents(home):
    return [(home / name).read_text() for name in "ab"]


def log(home):
    return (home / "log").read_text().splitlines()


def test_steps_are_undone_in_reverse_from_their_first_capture(dag_of, warehouse, home):
    run = run_dag(
        dag_of("""
    with SagaTaskGroup("s", owner="dana") as saga:
        @saga.step(undo=restore, capture=read, confirm=restored, retries=1, retry_delay=timedelta(0))
        def put(name, idempotency_key):
            note(idempotency_key)
            (home / name).write_text("new")
            assert name == "a"

        put("a") >> add("rows", 1) >> put("b")
""")
    )
    assert (run.state, run.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    first, second, retried, *undos = log(home)
    assert first != second == retried
    assert (undos, contents(home)) == (["undo b", "undo a"], ["old a", "old b"])


def test_a_later_undo_finds_the_function_and_says_that_it_has_changed(dag_of, home):
    dag = dag_of("""
    with SagaTaskGroup("s", owner="dana") as saga:
        @saga.step(undo=lambda result, ds: restore(f"{result} {ds}", result))
        def put(name):
            (home / name).write_text("new")
            return name

        @saga.step(undo=restore, capture=read, confirm=restored)
        def later(name):
            (home / name).write_text("new")

        put.expand(name=["a"]) >> later("b")
""")
    run, client, file = run_dag(dag), RollbackClient(), Path(dag.fileloc)
    source = file.read_text()

    file.unlink()
    result = client.undo(run.saga.id)
    assert (result.state, contents(home)) == ("committed", ["new", "new"])
    assert "cannot be loaded" in result.error.message

    file.write_text(source.replace('note("undo " + name)', "1 / 0"))
    assert client.undo(run.saga.id).state == "undo_incomplete"

    file.write_text(source.replace('"undo "', '"new undo "'))
    preview = client.undo(run.saga.id, dry_run=True)
    assert (preview.would_be, log(home)) == ("compensated", [])
    result = client.undo(run.saga.id)
    assert (result.state, contents(home)) == ("compensated", ["a 2024-03-02", "old b"])
    for report in (preview, result):
        assert [len(step.undo.notes) for step in report.steps] == [0, 1]
        assert "has changed" in report.steps[1].undo.notes[0]
    with pytest.raises(RollbackError, match="cannot be taken back"):
        client.reapply(run.saga.id)
    assert client.prune(older_than_days=0).pruned == [run.saga.id]


@pytest.mark.parametrize(("undo", "calls"), [("note('tried')", 1), ("(note('tried'), 1 / 0)", 2)])
def test_an_undo_that_fails_or_is_not_confirmed_goes_to_the_owner(dag_of, warehouse, home, undo, calls):
    run = run_dag(
        dag_of(f"""
    with SagaTaskGroup("s", owner="dana", undo_attempts=2) as saga:
        @saga.step(undo=lambda: {undo}, capture=read, confirm=restored)
        def put(name):
            (home / name).write_text("new")

        add("rows", 1) >> put("a") >> broken()
""")
    )
    assert (run.saga.state, log(home), warehouse.amounts()[1]) == ("undo_incomplete", ["tried"] * calls, 11)


def test_a_capture_that_cannot_be_recorded_stops_the_step(dag_of, home):
    run = run_dag(
        dag_of("""
    with SagaTaskGroup("s", owner="dana") as saga:
        saga.step(undo=print, capture=lambda: home, task_id="put")(lambda: note("ran"))()
""")
    )
    assert (run.saga.state, log(home)) == ("refused", [])
    assert "is not JSON" in run.saga.stop.cause.message


@pytest.mark.parametrize(("group", "own"), [("checks=[NO_NULLS]", ""), ("", "checks=[NO_NULLS]")])
def test_an_irreversible_task_waits_for_every_check_before_it(dag_of, home, group, own):
    dag = dag_of(f"""
    with SagaTaskGroup("s", owner="dana", {group}) as saga:
        reload({own}) >> saga.irreversible(task(note, trigger_rule="all_done")("sent"), "it sends mail")
""")
    assert (run_dag(dag, BAD_DAY).saga.state, log(home)) == ("held", [])


def test_an_irreversible_task_waits_for_an_inner_sagas_checks(dag_of, home):
    dag = dag_of("""
    with SagaTaskGroup("s", owner="dana") as saga:
        with SagaTaskGroup("inner", owner="dana", checks=[NO_NULLS]) as inner:
            reload()
        inner >> saga.irreversible(task(note)("sent"), "it sends mail") >> add("audit", 1)
""")
    assert (run_dag(dag, BAD_DAY).saga.state, log(home)) == ("held", [])


def test_after_an_irreversible_task_the_rest_is_undone_and_the_saga_is_compensated(dag_of, warehouse, home, mailbox):
    run = run_dag(
        dag_of("""
    with SagaTaskGroup("s", owner="dana") as saga:
        add("rows", 1) >> saga.irreversible(task(note)("sent"), "it sends mail") >> broken()
""")
    )
    assert (run.saga.state, log(home), warehouse.amounts()) == ("compensated", ["sent"], ORIGINAL)
    assert "it sends mail" in mailbox.mails[-1].text


@pytest.mark.parametrize(
    ("argument", "error"),
    [
        ("same", "AirflowTaskTimeout"),
        ("same", "subprocess.run('kill -9 $$', shell=True, check=True)"),
        ("same", "ti.task.on_kill() or ConnectionError"),
        ("{{ ti.try_number }}", "ConnectionError"),
    ],
)
def test_an_irreversible_task_in_doubt_runs_again_only_for_a_person(dag_of, warehouse, home, argument, error):
    run = run_dag(
        dag_of(f"""
    import subprocess
    from airflow.providers.common.compat.sdk import AirflowTaskTimeout
    with SagaTaskGroup("s", owner="dana") as saga:
        @task(retries=1, retry_delay=timedelta(0))
        def send(text, ti=None):
            note("sent")
            if ti.try_number == 1:
                raise {error}

        add("rows", 1) >> saga.irreversible(send({argument!r}), "it sends mail")
""")
    )
    assert (run.saga.state, run.tries("s.send"), log(home), warehouse.amounts()[1]) == ("held", 2, ["sent"], 11)
    run.clear("s.send")
    assert (run.state, log(home), warehouse.amounts()[1]) == ("success", ["sent", "sent"], 11)
