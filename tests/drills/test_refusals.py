"""What cannot be drilled is said, with the fix."""

import pytest

from airflow_rollback_provider import RollbackError

SAGA = 'with SagaTaskGroup("fix", owner="dana") as saga:\n    '
RAISE = SAGA + 'add("raise", 1)'
CASES = {
    "no saga": ('EmptyOperator(task_id="idle")', {}, "has no saga to drill"),
    "no import": ("import no_such_module", {}, "(?s)cannot be imported.*no_such_module"),
    "no stand-in": (
        SAGA + 'SqlChangeOperator(task_id="wipe", conn_id="lake", sql="DELETE FROM t")',
        {},
        r"fix.wipe uses the connection 'lake'.*drill.database\('lake', seed\)",
    ),
    "a connection that the file sets": (
        "import os\nos.environ['AIRFLOW_CONN_LAKE'] = 'duckdb://real.duckdb'\n"
        + SAGA
        + 'SqlChangeOperator(task_id="wipe", conn_id="lake", sql="DELETE FROM t")',
        {},
        "'lake', which has no stand-in",
    ),
    "no stand-in for a hook": (
        "from airflow.sdk import BaseHook\n"
        + SAGA
        + 'saga.step(undo=print, task_id="call")(lambda: BaseHook.get_hook("crm"))()',
        {},
        "fix.call uses the connection 'crm'",
    ),
    "another id": (RAISE, {"dag_id": "mned"}, "no DAG mned, only mend"),
    "two DAGs": (RAISE + '\nother = DAG("other")', {}, "several DAGs: mend, other"),
    "no such step": (RAISE, {"steps": "raise"}, "no such task or group.*fix.raise"),
    "all skipped": (RAISE, {"skip": "fix"}, "No step of mend is left"),
    "a repository of its own": (
        SAGA + 'GitChangeOperator(task_id="ship", repo="shop.git", files={"a": "b"}, message="Ship")',
        {},
        "fix.ship names its own repo",
    ),
    "another DAG": (SAGA + 'SagaDagRunOperator(task_id="go", trigger_dag_id="other")', {}, r"skip=\['fix.go'\]"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_dag_that_cannot_be_drilled(drill, shop, dag_file, case):
    body, arguments, said = CASES[case]

    with pytest.raises(RollbackError, match=said):
        drill(dag_file(body), **arguments)


@pytest.mark.slow
def test_a_param_that_does_not_fit_is_named(drill, shop, dag_file):
    path = dag_file(RAISE, "params={'below': __import__('airflow.sdk').sdk.Param(1, type='integer')}")

    with pytest.raises(RollbackError, match="below"):
        drill(path, params={"below": "many"})


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda drill: drill("mend"), "no DAG file or folder"),
        (lambda drill: drill(print), "what calling it returns"),
        (lambda drill: drill(__file__, logical_date="March"), "logical_date cannot be"),
        (lambda drill: drill(__file__, params={"a": object()}), "not a dict of JSON data"),
        (lambda drill: drill(__file__, run=[1]), "1 is not a name"),
        (lambda drill: drill.database("w", "absent.sql"), "Cannot read"),
        (lambda drill: drill.database("w", 5), "The seed of w"),
        (lambda drill: [drill.database("w"), drill.database("W")], "has a stand-in already"),
    ],
)
def test_a_bad_argument(drill, call, said):
    with pytest.raises(RollbackError, match=said):
        call(drill)
