import json
import shutil
import zipfile
from pathlib import Path

import pytest

from airflow_rollback_provider.cli import main
from airflow_rollback_provider.lint import Rule
from tests.lint.cases import BAD, GROUP, NEAR, POLICY, dag

ROOT = Path(__file__).parents[2]
pytest_plugins = ["pytester"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Has no Airflow: its home does not exist, and its database does not answer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "postgresql://127.0.0.1:1/airflow")
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", "no.such.Backend")
    (tmp_path / "dags").mkdir()

    def write(**sources):
        for name, text in sources.items():
            (tmp_path / "dags" / f"{name}.py").write_text(text.replace("NAME'", f"{name}'", 1))

    return write


@pytest.fixture
def lint(capsys):
    def call(*words):
        status = main(["lint", *words])
        return status, "".join(capsys.readouterr())

    return call


def found(out):
    return [(each["code"], each["severity"]) for each in json.loads(out)["findings"]]


def test_the_examples_are_clean(repository, lint):
    status, out = lint(str(ROOT / "example_dags"), "--json", "--error", "all")

    report = json.loads(out)
    assert (status, report["findings"], report["waived"]) == (0, [], [])
    assert {"reload_orders", "close_day", "remediate_orders", "rollback_sweeper"} <= set(report["dags"])


def test_absent_configuration_and_a_write_outside_only_warn(repository, lint):
    sales = dag(GROUP.format("owner='kim', domain='sales'", ""))
    repository(one=sales, two=sales, plain=BAD["outside_update"], slow=BAD["timeout"].replace("dana", "kim"))
    shutil.copy(ROOT / "example_dags" / "rollback_dags.py", "dags")
    Path("dags/.airflowignore").write_text("old.py\n")
    repository(old=BAD["import_syntax"])

    status, out = lint("dags", "--format", "json")

    assert (status, sorted(found(out))) == (0, [("RL103", "warning"), ("RL105", "warning"), ("RL204", "warning")])
    assert not Path("home").exists()


@pytest.mark.slow
def test_a_team_can_make_a_warning_an_error_and_see_it_on_the_pull_request(repository, lint):
    repository(
        **{"a,b": BAD["outside_update"].replace("NAME", "plain"), "odd": dag("raise ValueError('5%\\n::error::x')")}
    )

    status, out = lint("dags", "--format", "github", "--error", "rl204")

    first, second, summary = out.splitlines()
    assert (status, summary) == (1, "1 DAG: 2 errors, 0 warnings.")
    assert first.startswith("::error file=dags/a%2Cb.py,line=17,title=RL204 write-outside-saga::a writes outside")
    assert "ValueError: 5%25 ::error::x%0AFix: " in second


@pytest.mark.slow
def test_a_broken_policy_a_dialect_and_a_file_saved_on_windows(repository, lint):
    repository(snow=NEAR["sql_bigquery"], slow=BAD["timeout"])
    Path("dags/waived.py").write_bytes(("\ufeff" + NEAR["waiver_above"]).replace("\n", "\r\n").encode())
    Path("policy.toml").write_text(POLICY + "oops\n")

    status, out = lint(
        *map(str, Path("dags").iterdir()), "--policy", "policy.toml", "--dialect", "db=postgres", "--verbose"
    )

    assert status == 1
    for start in ("policy.toml:10: error RL106", "dags/snow.py:19: error RL301", "dags/slow.py:16: warning RL405"):
        assert f"\n{start} " in f"\n{out}"
    assert "dags/waived.py:19: waived RL202 a scratch table" in out


@pytest.mark.slow
def test_a_subfolder_has_the_modules_and_the_policy_of_its_dags_folder(repository, lint):
    Path("dags/rollback-policy.toml").write_text(POLICY)
    Path("dags/factory.py").write_text(
        BAD["check_none"].replace("with DAG('NAME',", "def make(name):\n  with DAG(name,")
    )
    Path("dags/team").mkdir()
    Path("dags/team/made.py").write_text("# airflow dags\nfrom factory import make\nmake('one')\nmake('two')\n")
    with zipfile.ZipFile("dags/team/packed.zip", "w") as archive:
        archive.writestr("packed.py", NEAR["waiver_above"])

    status, out = lint("dags/team", "--format", "github")

    assert (status, out.count("file=dags/factory.py,line=19,title=RL202")) == (1, 2)
    assert all(part in out for part in ("(DAG one)", "(DAG two)", "1 waived", "dags/rollback-policy.toml"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["nowhere"], "no folder or file 'nowhere'"),
        (["dags", "--error", "RL9"], "no rule 'RL9'"),
        (["dags", "--dialect", "mysql"], "dialect cannot be 'mysql'"),
        (["dags", "--policy", "gone.toml"], "no policy file"),
        pytest.param(["dags"], "There is no DAG in", marks=pytest.mark.slow),
    ],
)
def test_bad_usage_never_passes_for_a_clean_folder(repository, lint, words, cause):
    status, out = lint(*words)

    assert (status, cause in out) == (2, True)


@pytest.mark.parametrize(("ending", "how"), [("kill -9 $$", "signal 9"), ("printf '{\"fi' >> $5; exit 1", "status 1")])
def test_a_process_that_dies_between_two_files_gives_no_report(repository, lint, monkeypatch, ending, how):
    python, answer = Path("python").absolute(), {"file": "dags/first.py", "done": True, "dag_ids": ["first"]}
    python.write_text(f"#!/bin/sh\necho '{json.dumps(answer)}' >> $5\n{ending}\n")
    python.chmod(0o700)
    monkeypatch.setattr("sys.executable", str(python))

    status, out = lint("dags")

    assert status == 1
    assert how in out and "after dags/first.py" in out


@pytest.mark.slow
def test_three_lines_give_a_test_for_each_dag(repository, pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repository(sound=NEAR["sql_postgres"], unchecked=BAD["check_none"], broken=BAD["import_syntax"])
    (tmp_path / "tests" / "dags").mkdir(parents=True)
    three_lines = (ROOT / "docs" / "lint.md").read_text().split("```python\n")[2].partition("```")[0]
    (tmp_path / "tests" / "dags" / "test_dags.py").write_text(three_lines)

    result = pytester.runpytest_subprocess(tmp_path / "tests", "-rA", "-p", "no:cacheprovider")

    assert len(three_lines.splitlines()) == 3
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines_random(
        ["PASSED *test_dags?sound?", "*unchecked.py:18: error RL202 *", "*LintWarning: RL105*"]
    )


def test_every_rule_is_explained():
    rows = [line.split("`")[1] for line in (ROOT / "docs" / "lint.md").read_text().splitlines() if line[:5] == "| `RL"]

    assert rows == list(Rule)
