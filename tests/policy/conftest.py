from __future__ import annotations

from pathlib import Path

import pytest

from tests.airflow_front.conftest import airflow_database, dags, ledger_path, mailbox, warehouse  # noqa: F401
from tests.operations.conftest import cli, pager, world  # noqa: F401
from tests.policy.office import Office


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.policy)


@pytest.fixture
def office(world, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Office:  # noqa: F811
    """With a policy that puts every domain at L3."""
    made = Office(tmp_path / "policy.toml", world.warehouse)
    made.rule("L3")
    monkeypatch.setenv("AIRFLOW__ROLLBACK__POLICY_FILE", str(made.path))
    return made
