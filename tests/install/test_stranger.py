"""The provider with no extras: from a wheel beside the oldest dependencies, and from a git URL beside the newest."""

from __future__ import annotations

import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.cli.driver import DOUBLE, DOUBLED, ORDERS, ORIGINAL, Database, Ran, spawn
from tests.install.environments import PINS, Environment, repository, wheel
from tests.support.missing import missing
from tests.support.programs import NotInstalledError, python_of

pytestmark = pytest.mark.install

PACKAGE = "airflow_rollback_provider"


@dataclass(frozen=True)
class Stranger:
    environment: Environment
    home: Path
    source: Path

    def __call__(self, program: str, *arguments: str, **variables: str) -> Ran:
        env = self.environment.variables | {"HOME": str(self.home), "AIRFLOW_HOME": str(self.home / "airflow")}
        return spawn(str(self.environment.bin / program), *arguments, cwd=self.home, env=env | variables)

    def python(self, code: str) -> str:
        """The last line that it prints."""
        ran = self("python", "-c", code)
        assert ran.status == 0, ran.err
        return ran.out.splitlines()[-1]

    def follow(self, ran: Ran) -> None:
        """Run the install command that was printed."""
        command = re.search(r'Run: pip install((?: "[^"]+")+)', ran.json["error"]["fix"])
        assert command, ran
        self.environment.install(*shlex.split(command[1]))


@pytest.fixture(
    scope="module", params=[pytest.param(way, marks=pytest.mark.xdist_group(way)) for way in ("wheel", "git")]
)
def stranger(request, tmp_path_factory) -> Stranger:
    folder = tmp_path_factory.mktemp(request.param)
    source = repository(folder / "source")
    if request.param == "wheel":
        try:
            python = python_of("3.13")
        except NotInstalledError as error:
            missing(f"No Python 3.13 ({error}).")
        environment = Environment.create(folder / "environment", python, PINS["oldest"])
        environment.install(str(wheel(source, folder / "dist")))
    else:
        environment = Environment.create(folder / "environment", Path(sys.executable), PINS["newest"])
        environment.install(f"git+{source.as_uri()}")
    return Stranger(environment, tmp_path_factory.mktemp("home"), source)


def files_in(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_every_file_of_the_package_is_installed_and_nothing_beside_it(stranger):
    installed = Path(stranger.python(f"import {PACKAGE}; print({PACKAGE}.__file__)")).parent
    assert installed.is_relative_to(stranger.environment.folder)
    assert files_in(installed) == files_in(stranger.source / PACKAGE)
    assert {"ui/templates/saga.html", "ledger/migrations/versions/format_1.py"} <= set(map(str, files_in(installed)))
    [record] = installed.parent.glob(f"{PACKAGE}-*.dist-info/RECORD")
    tops = {line.partition("/")[0] for line in record.read_text().splitlines()}
    assert tops == {PACKAGE, record.parent.name, ".."}


def test_every_public_name_imports(stranger):
    code = f"from {PACKAGE} import *; import {PACKAGE}.testing, {PACKAGE}.dags; print(SagaTaskGroup.__name__)"
    assert stranger.python(code) == "SagaTaskGroup"


def test_airflow_finds_the_provider_its_settings_and_its_plugin(stranger):
    code = """
from airflow.configuration import conf
from airflow.providers_manager import ProvidersManager
from airflow.plugins_manager import get_plugin_info
ProvidersManager().initialize_providers_configuration()
[plugin] = (each for each in get_plugin_info() if each["name"] == "rollback")
print(
    "airflow-rollback-provider" in ProvidersManager().providers,
    conf.get("rollback", "retention_days"),
    ("rollback", "ledger_key") in conf.sensitive_config_values,
    [app["url_prefix"] for app in plugin["fastapi_apps"]],
)"""
    assert stranger.python(code) == "True 30 True ['/rollback']"


def test_the_inbox_builds_and_its_templates_compile(stranger):
    code = f"""
from {PACKAGE}.ui import app, rendering
app.build()
environment = rendering._environment()
print([environment.get_template(name).name for name in environment.list_templates()])"""
    templates = sorted(path.name for path in (stranger.source / PACKAGE / "ui/templates").iterdir())
    assert stranger.python(code) == str(templates)


def test_a_change_to_duckdb_is_undone_through_a_new_ledger(stranger):
    db = Database(f"duckdb:///{stranger.home / 'shop.duckdb'}")
    db.sql(ORDERS)
    ran = stranger("airflow-rollback", "run", "--db", db.url, "--sql", DOUBLE, "--json")
    assert (ran.status, db.orders()) == (0, DOUBLED), ran
    assert (stranger("airflow-rollback", "undo", ran.json["saga_id"]).status, db.orders()) == (0, ORIGINAL)
    assert stranger("airflow-rollback", "verify").status == 0


def test_a_check_reads_a_time_with_a_zone(stranger):
    db = Database(f"duckdb:///{stranger.home / 'times.duckdb'}")
    db.sql("CREATE TABLE visits (id INTEGER PRIMARY KEY, seen TIMESTAMPTZ)")
    kwargs = {"column": "seen", "min_value": "2024-01-01T00:00:00+00:00"}
    (stranger.home / "suite.json").write_text(json.dumps({"type": "expect_column_max_to_be_between", "kwargs": kwargs}))
    sql = "INSERT INTO visits VALUES (1, '2024-03-01 10:00+00')"
    ran = stranger("airflow-rollback", "run", "--db", db.url, "--sql", sql, "--suite", "suite.json", "--json")
    assert (ran.status, [check["passed"] for check in ran.json["checks"]]) == (0, [True]), ran


RUN = ("run", "--sql", DOUBLE)


@pytest.mark.parametrize(
    ("arguments", "extra", "package"),
    [
        ((*RUN, "--db", "postgresql://dana@127.0.0.1/shop"), "postgres", "psycopg[binary]"),
        ((*RUN, "--db", "snowflake://dana@account/SHOP"), "snowflake", "apache-airflow-providers-snowflake"),
        ((*RUN, "--db", "bigquery://project"), "google", "apache-airflow-providers-google"),
        ((*RUN, "--db", "delta:///lake"), "delta", "deltalake"),
        ((*RUN, "--db", "iceberg://catalog"), "iceberg", "pyiceberg"),
        ((*RUN, "--conn-id", "postgres"), "postgres", "apache-airflow-providers-postgres"),
        ((*RUN, "--conn-id", "databricks"), "databricks", "apache-airflow-providers-databricks"),
        (("list", "--ledger", "postgresql://dana@127.0.0.1/ledger"), "postgres", "psycopg[binary]"),
        (("mcp", "--db", "duckdb:///shop.duckdb"), "mcp", "mcp"),
    ],
    ids=["postgres", "snowflake", "bigquery", "delta", "iceberg", "connection", "databricks", "ledger", "mcp"],
)
def test_what_is_missing_prints_its_install_command(stranger, arguments, extra, package):
    connections = {
        f"AIRFLOW_CONN_{kind.upper()}": json.dumps({"conn_type": kind, "host": "127.0.0.1"})
        for kind in ("postgres", "databricks")
    }
    ran = stranger("airflow-rollback", *arguments, **connections)
    said = " ".join(ran.err.split())
    assert (ran.status, ran.code) == (2, "RB108"), ran
    assert f'"{package}' in said and f'pip install ".[{extra}]"' in said


def test_the_demo_runs_once_the_command_that_it_prints_is_followed(stranger):
    refused = stranger("airflow-rollback", "demo", "--json")
    assert (refused.status, refused.code) == (2, "RB108")
    stranger.follow(refused)
    before = files_in(stranger.home)
    ran = stranger("airflow-rollback", "demo", "--json", AIRFLOW__ROLLBACK__LEDGER_URL=str(stranger.home / "own.db"))
    assert (ran.status, ran.json["state"], ran.json["flights"]) == (0, "rolled_back", 336_776), ran
    assert list(ran.json["rows"].values()) == [578, 932, 577, 930, 933, 580]
    assert files_in(stranger.home) == before
