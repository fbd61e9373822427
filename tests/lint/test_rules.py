"""All the cases are linted in one run, as one folder."""

import pytest

from airflow_rollback_provider.lint import Rule, lint
from tests.lint.cases import BAD, CONNECTIONS, FILES, NEAR, POLICY, marks

SOURCES = {f"{kind}_{name}": text for kind, cases in (("bad", BAD), ("near", NEAR)) for name, text in cases.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dags")
    for name, text in {
        **FILES,
        **{f"{name}.py": text.replace("NAME'", f"{name}'", 1) for name, text in SOURCES.items()},
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "policy.toml").write_text(POLICY)
    return folder


@pytest.fixture(scope="module")
def report(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(folder / "no_home"))
        patch.setenv("AIRFLOW__ROLLBACK__POLICY_FILE", str(folder / "policy.toml"))
        for conn_id, uri in CONNECTIONS.items():
            patch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", uri)
        return lint(folder)


def test_each_case_has_the_findings_that_it_marks_and_no_other(folder, report):
    wrong = {}
    for name, text in {**FILES, **{f"{name}.py": text for name, text in SOURCES.items()}}.items():
        found = [each for each in report.findings if each.file == str(folder / name)]
        if {(each.line, each.code, each.severity) for each in found} != marks(text):
            wrong[name] = f"{name}: expected {sorted(marks(text))}, found\n" + "\n".join(map(str, found))
    assert not wrong, "\n\n".join(wrong.values())

    assert all(each.fix and each.message for each in report.findings)
    assert {f"near_{name}" for name in NEAR} <= set(report.dag_ids)
    assert {each.code for each in report.findings} == set(Rule) - {Rule.BAD_POLICY}
    assert {each.waiver for each in report.waived} == {"a scratch table", "it holds one day", "it only logs"}
    assert {each.dag_id for each in report.unchecked} >= {"near_sql_from_a_result", "near_sql_with_a_variable"}
    assert not (folder / "no_home").exists()
    assert not list(folder.rglob("__pycache__"))
