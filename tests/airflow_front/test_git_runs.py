"""`GitChangeOperator` in DAG runs, judged by the repositories."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import pytest

from airflow_rollback_provider import GitChangeOperator, RollbackClient, RollbackError
from tests.airflow_front.runs import EXAMPLES, run_dag
from tests.airflow_front.warehouse import DAY
from tests.cli.driver import Cli
from tests.support.repositories import LINES, ORDERS, edited, origin_in

MODEL = "{# why #}select * from {{ ref('raw') }}\r\n"


@pytest.fixture
def repositories(tmp_path, monkeypatch):
    """No private repository is left behind."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield origin_in(tmp_path, monkeypatch)
    assert not list(scratch.glob("rollback-*"))


def test_a_failure_reverts_the_commits_around_another_persons(dags, repositories, mailbox):
    origin, other = repositories
    worker = origin.clone("worker")
    dag = dags.write(f"""
    from pathlib import Path
    from tests.support.repositories import Repository
    with SagaTaskGroup("s", owner="dana") as saga:
        deploy = GitChangeOperator(
            task_id="deploy", repo={str(worker.path)!r}, render_files=False, message="Deploy {{{{ ds }}}}",
            files={{"models/new.sql": {MODEL!r}, {ORDERS!r}: {edited(l3="ours")!r}}},
        )

        @task
        def build():
            assert Path({str(worker.path)!r}, "models/new.sql").read_bytes() == {MODEL.encode()!r}
            Repository(Path({str(other.path)!r})).publish({{{ORDERS!r}: {edited(l3="ours", l15="theirs")!r}}})

        clash = GitChangeOperator(
            task_id="clash", repo={str(origin.path)!r}, files={{"a": "x"}},
            pre_execute=lambda context: Repository(Path({str(other.path)!r})).publish({{"a": "x"}}),
        )
        deploy >> saga.read_only(build()) >> clash
""")
    run = run_dag(dag)
    assert (run.state, run.saga.state, run.tasks["s.undo_deploy"]) == ("failed", "rolled_back", "success")
    assert origin.subjects == ["Start", f"Deploy {DAY}", "Theirs", "Theirs", f'Revert "Deploy {DAY}"']
    assert (origin.read("a"), (worker.path / ORDERS).read_text()) == ("x", edited(l15="theirs"))
    assert not (worker.path / "models/new.sql").exists()
    assert f"the commit of models/new.sql, {ORDERS} to main of {origin.path} (undone)" in mailbox.mails[0].text


def test_templates_a_retry_and_the_undo_dag_with_no_dag_file(dags, repositories, ledger_path, monkeypatch, capsys):
    from airflow_rollback_provider.hooks.dag_files import dag_bag

    origin, _ = repositories
    previous, start = origin.tip, origin.tree
    monkeypatch.setenv("AIRFLOW_CONN_PIPELINE", f'{{"conn_type": "git", "host": "{origin.path}"}}')
    (dags.folder / "release").mkdir()
    (dags.folder / "release" / "copied.sql").write_bytes(MODEL.encode())
    dag = dags.write(
        f"""
    from airflow.sdk import literal

    def fail_once(context, result):
        assert context["ti"].try_number > 1

    with SagaTaskGroup("s", owner="dana"):
        GitChangeOperator(
            task_id="deploy", conn_id="pipeline", copy_from="release", author="Dana <dana@example.com>",
            files={{"{{{{ ds }}}}.txt": "{{{{ 1 + 1 }}}}\\r\\n", "kept.sql": literal({MODEL!r}), "n": "1\\r2\\n"}},
            post_execute=fail_once, retries=1, retry_delay=timedelta(0),
        )
""",
        "render_template_as_native_obj=True",
    )
    run = run_dag(dag)
    assert (run.state, run.tries("s.deploy"), len(origin.subjects)) == ("success", 2, 2)
    xcom = {"commit": origin.tip, "previous": previous, "branch": "main"}
    assert run.xcom("s.deploy") == run.saga.steps["s.deploy"].closing.result == xcom
    assert list(map(origin.read, [f"{DAY}.txt", "kept.sql", "copied.sql", "n"])) == ["2\r\n", MODEL, MODEL, "1\r2\n"]

    Path(dag.fileloc).unlink()
    cli = Cli(str(ledger_path), capsys)
    assert f"to main of {origin.path}" in " ".join(cli("show", run.saga.id).out.split())
    undo = dag_bag(shutil.copy(EXAMPLES / "rollback_dags.py", dags.folder)).dags["rollback_undo"]
    assert run_dag(undo, None, saga_id=run.saga.id).state == "success"
    assert (run.saga.state, origin.tree, origin.read(ORDERS)) == ("rolled_back", start, LINES)


@pytest.mark.exhaustive
def test_mapped_steps_paths_and_bytes(dags, repositories):
    origin, _ = repositories
    start = origin.tree
    (dags.folder / "fix.patch").write_text("--- a/models/old.sql\n+++ /dev/null\n@@ -1 +0,0 @@\n-select 0\n")
    dag = dags.write(f"""
    from pathlib import Path
    with SagaTaskGroup("s", owner="dana"):
        repo = Path({str(origin.path)!r})
        first = GitChangeOperator(task_id="first", repo=repo, patch="fix.patch", files={{"seed": bytes(range(256))}})
        first >> GitChangeOperator.partial(task_id="each", repo=str(repo)).expand(
            files=[{{"a": "{{{{ ds }}}}\\n"}}, {{"b": "2\\n"}}]
        )
""")
    run = run_dag(dag)
    assert (run.state, origin.read("a"), origin.read("b")) == ("success", f"{DAY}\n", "2\n")
    assert (origin.raw("show", "main:seed"), "models/old.sql" in origin.names()) == (bytes(range(256)), False)
    assert (RollbackClient().undo(run.saga.id).state, origin.tree) == ("rolled_back", start)


@pytest.mark.exhaustive
def test_dbts_jinja_is_not_taken_for_airflows(dags, repositories, mailbox):
    origin, _ = repositories
    dag = dags.write(f"""
    with SagaTaskGroup("s", owner="dana"):
        GitChangeOperator(task_id="deploy", repo={str(origin.path)!r}, files={{"a.sql": {MODEL!r}}})
""")
    assert (run_dag(dag).state, origin.subjects) == ("failed", ["Start"])
    assert "render_files=False" in mailbox.mails[0].text


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"repo": "https://me:hunter2@example.com/x", "files": {}}, "password or a token"),
        ({"files": {}}, "names no repository"),
        ({"repo": "/x"}, "nothing to commit"),
    ],
)
def test_mistakes_are_refused_when_the_dag_is_parsed(given, text):
    with pytest.raises(RollbackError, match=text):
        GitChangeOperator(task_id="deploy", **given)
