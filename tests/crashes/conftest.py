from __future__ import annotations

from collections import Counter
from contextlib import ExitStack, closing

import pytest

from tests.crashes.forks import Forks
from tests.crashes.matrix import Matrix
from tests.crashes.server import memory_folder, own_server
from tests.crashes.worlds import World


@pytest.fixture(scope="session")
def forks():
    with memory_folder() as folder, closing(Forks(folder)) as forks:
        yield forks


@pytest.fixture(scope="session")
def server():
    with own_server() as server:
        yield server


@pytest.fixture
def matrix(request, forks):
    """Builds the matrix of a story. Its counts go into the test's properties."""
    counts = Counter()
    with ExitStack() as stack:

        def build(story, engine, ledger="sqlite", **options):
            server = request.getfixturevalue("server") if "postgres" in (engine, ledger) else None
            world = World(stack.enter_context(memory_folder()), engine, ledger, server)
            return Matrix(stack.enter_context(closing(world)), forks, story, counts, **options)

        yield build
    request.node.user_properties.append(("crashes", dict(counts)))


def pytest_terminal_summary(terminalreporter):
    reports = [report for reports in terminalreporter.stats.values() for report in reports]
    ended = [report for report in reports if getattr(report, "when", None) == "teardown"]
    counts = [Counter(value) for report in ended for name, value in report.user_properties if name == "crashes"]
    if total := sum(counts, Counter()):
        terminalreporter.write_line("Crash matrix: " + ", ".join(f"{name} {n:,}" for name, n in sorted(total.items())))
