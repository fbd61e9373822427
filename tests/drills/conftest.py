from __future__ import annotations

import pytest

from tests.airflow_front.runs import dag_source
from tests.airflow_front.warehouse import SHOP


@pytest.fixture
def shop(drill, request):
    """The connection `warehouse`: DuckDB, unless the test asks for "postgres"."""
    on_postgres = getattr(request, "param", "duckdb") == "postgres"
    server = request.getfixturevalue("postgres_server").admin_url if on_postgres else None
    return drill.database("warehouse", SHOP, postgres=server)


@pytest.fixture
def dag_file(tmp_path):
    """Writes the DAG `mend` with this body."""

    def write(body, dag_args=""):
        path = tmp_path / "Dana's dags" / "mend.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(dag_source("mend", body, dag_args))
        return path

    return write
