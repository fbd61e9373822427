"""A drill leaves alone the user's own Airflow, and the world outside the saga."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_rollback_provider.testing.drills.pictures import files_in
from tests.airflow_front.runs import ROOT
from tests.airflow_front.warehouse import stocked

PAGE = (ROOT / "docs" / "drills.md").read_text()


def run_pytest(folder, environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "PYTEST"))}
    command = [sys.executable, "-B", "-m", "pytest", "-q", f"--basetemp={folder.with_name('scratch')}"]
    return subprocess.run(command, cwd=folder, env=inherited | environment, capture_output=True, text=True, timeout=600)


def test_loading_the_plugin_imports_no_engine_and_changes_no_variable():
    script = """if True:
        import os, sys, pytest
        known, before = set(sys.modules), dict(os.environ)
        import airflow_rollback_provider.testing.plugin
        assert dict(os.environ) == before
        print(*sorted(set(sys.modules) - known))
    """

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    assert loaded == [f"airflow_rollback_provider{name}" for name in ("", ".testing", ".testing.plugin")]


@pytest.mark.slow
def test_the_manuals_example_fails_as_shown_and_touches_nothing_of_the_users_airflow(tmp_path):
    project, home = tmp_path / "project", tmp_path / "airflow"
    for name, text in re.findall(r"^```python\n# (\S+\.py)\n(.*?)^```", PAGE, re.S | re.M):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (home / "config").mkdir(parents=True)
    real = stocked(home / "real.duckdb")
    (home / "connections.json").write_text(json.dumps({"warehouse": json.loads(real.connection)}))
    (home / "policy.toml").write_text('[domains."*"]\nlevel = "L0"\nowner = "dana"\n')
    (home / "config" / "airflow_local_settings.py").write_text(
        f"import os\nassert os.environ['AIRFLOW_HOME'] == {str(home)!r}"
    )
    (home / "airflow.cfg").write_text(
        f"[rollback]\nledger_url = {home}/ledger.db\npolicy_file = policy.toml\n"
        "[secrets]\nbackend = airflow.secrets.local_filesystem.LocalFilesystemBackend\n"
        f"backend_kwargs = {json.dumps({'connections_file_path': str(home / 'connections.json')})}\n"
        f"[logging]\nbase_log_folder = {tmp_path}/logs\n"
    )
    environment = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONFIG": str(home / "airflow.cfg"),
        "AIRFLOW_CONN_WAREHOUSE": real.connection,
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/metadata.db",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    before = files_in(home)

    done = run_pytest(project, environment)

    shown = re.search(r"^```text\n(.*?)^Log:", PAGE, re.S | re.M)[1]
    assert [line for line in shown.splitlines() if line not in done.stdout] == [], done.stdout + done.stderr
    assert "1 failed" in done.stdout
    assert files_in(home) == before


@pytest.mark.slow
def test_nobody_is_told_and_nothing_outside_the_saga_runs_unless_asked(drill, shop, dag_file, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_CRM", "sqlite:///real.db")
    monkeypatch.setenv("TRACES", str(traces := tmp_path / "traces"))
    traces.mkdir()
    path = dag_file("""
        import os
        from pathlib import Path
        assert "AIRFLOW_CONN_CRM" not in os.environ
        def trace(name):
            return lambda *_: Path(os.environ["TRACES"], name).touch()
        def traced(name, **more):
            return task(trace(name), task_id=name, **more)()
        dag.on_failure_callback = [trace("DAG callback"), EscalateWithUndo(trace("DAG notifier"))]
        with SagaTaskGroup("fix", owner="dana", notify=trace("notifier")) as saga:
            step = add("raise", 1, on_failure_callback=trace("callback"), retries=5)
            saga.irreversible(traced("announce"), "it is read") >> step
        with SagaTaskGroup("later", owner="dana") as later:
            later.read_only(traced("inside", trigger_rule="all_done"))
        [traced("extract"), traced("asked")] >> saga >> traced("cleanup", trigger_rule="all_done") >> later
    """)

    (drilled,) = drill(path, run="asked")

    assert (drilled.changed, drilled.state) == (True, "rolled_back")
    assert [trace.name for trace in traces.iterdir()] == ["asked"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_irreversible_task_runs_when_it_is_asked_for(drill, shop, dag_file, tmp_path):
    path = dag_file(f"""
        with SagaTaskGroup("fix", owner="dana") as saga:
            announce = task(lambda: open({str(tmp_path / "said")!r}, "w").close(), task_id="announce")
            saga.irreversible(announce(), "it is read") >> add("raise", 1)
    """)

    (drilled,) = drill(path, run="fix.announce", steps="fix.raise")

    assert Path(tmp_path, "said").exists()
    assert drilled.state == "compensated"
    assert "it is read" in drilled.remains[0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_connection_that_a_task_leaves_open_does_not_spoil_the_next_run(drill, shop, dag_file):
    path = dag_file("""
        import builtins
        from airflow.sdk import BaseHook
        with SagaTaskGroup("fix", owner="dana") as saga:
            @task
            def leak():
                builtins.leaked = BaseHook.get_hook("warehouse").get_conn()
            saga.read_only(leak()) >> add("one", 1) >> add("two", 2)
    """)

    assert [each.changed for each in drill(path)] == [True, True]
