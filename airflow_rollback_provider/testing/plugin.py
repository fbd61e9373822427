"""The pytest plugin. Every pytest run loads it, so it imports nothing more until a fixture is used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from airflow_rollback_provider.testing.drills.drill import Drill
    from airflow_rollback_provider.testing.drills.home import Home


@pytest.fixture(scope="session")
def _drill_home(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Home]:
    from airflow_rollback_provider.testing.drills.home import Home

    with closing(Home(tmp_path_factory.mktemp("drill-airflow"))) as home:
        yield home


@pytest.fixture
def drill(_drill_home: Home, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Drill]:
    """`drill(dag)` fails a saga after each of its steps, and asserts that every table is back as it was.

    It runs in a throwaway Airflow, whose only connections are those given to `drill.database(conn_id, seed)`.
    """
    from airflow_rollback_provider.testing.drills.drill import Drill

    with closing(Drill(_drill_home, tmp_path_factory.mktemp("drill"))) as made:
        yield made
