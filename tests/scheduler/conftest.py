"""Runs the selected tests of this folder side by side, in threads, on one cluster.

A test mostly waits for the scheduler. It takes `scene` and its own parameters, and no other fixture. The parameter
`engine` chooses the scene's warehouse, which is Postgres otherwise.
"""

from __future__ import annotations

import inspect
import os
import signal
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.scheduler.cluster import Cluster, running_cluster
from tests.scheduler.scene import Scene
from tests.scheduler.waiting import interrupted
from tests.support import PostgresServer, missing
from tests.support.programs import NotInstalledError
from tests.support.redis import running_redis

pytest.register_assert_rewrite("tests.scheduler.judging")

HERE = Path(__file__).parent
AT_ONCE = 10


class Stage:
    def __init__(self, cluster: Cluster, postgres: PostgresServer, pool: ThreadPoolExecutor) -> None:
        self.cluster, self.postgres, self.pool = cluster, postgres, pool
        self.outcomes: dict[pytest.Function, Future[None]] = {}

    def begin(self, item: pytest.Function) -> Future[None]:
        if item not in self.outcomes:
            self.outcomes[item] = self.pool.submit(self._play, item, f"scene{len(self.outcomes):02}")
        return self.outcomes[item]

    def _play(self, item: pytest.Function, name: str) -> None:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        with ExitStack() as stack:
            scene = Scene(name, self.cluster, self.postgres, stack, given.get("engine", "postgres"))
            try:
                item.function(
                    scene, **{key: given[key] for key in list(inspect.signature(item.function).parameters)[1:]}
                )
                scene.check_the_end()
            except Exception as error:
                error.add_note(scene.report())
                raise


def needs_celery(item: pytest.Item) -> bool:
    return item.path.name == "test_celery.py"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.parent == HERE:
            item.add_marker(pytest.mark.scheduler)


@pytest.fixture(scope="session")
def stage(request, tmp_path_factory, postgres_server) -> Iterator[Stage]:
    items = [item for item in request.session.items if item.path.parent == HERE]
    home = tmp_path_factory.mktemp("cluster") / "home"
    home.mkdir()
    with ExitStack() as stack:
        # The services have sessions of their own, so `timeout` would leave them running.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        try:
            broker = stack.enter_context(running_redis(home)) if any(map(needs_celery, items)) else None
        except NotInstalledError as error:
            missing(f"No Redis ({error}). Install redis-server, or leave its tests out with -k 'not celery'.")
        cluster = stack.enter_context(running_cluster(home, postgres_server, broker))
        stage = Stage(cluster, postgres_server, ThreadPoolExecutor(AT_ONCE))
        stack.callback(stage.pool.shutdown, cancel_futures=True)
        stack.callback(interrupted.set)
        if "PYTEST_XDIST_WORKER" not in os.environ:  # which cannot know what it will be given
            for item in items:
                stage.begin(item)
        yield stage


@pytest.fixture
def scene(request, stage) -> Future[None]:
    """To pytest, the outcome of the test. The test itself was given a `Scene`."""
    return stage.begin(request.node)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool:
    pyfuncitem.funcargs["scene"].result()
    return True
