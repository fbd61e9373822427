from tests.airflow_front.conftest import airflow_database, dags, ledger_path, warehouse  # noqa: F401
from tests.cli.conftest import cli, db, either, pg  # noqa: F401
