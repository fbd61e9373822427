import subprocess
import sys

import pytest

from tests.benchmarks.__main__ import NAMES
from tests.benchmarks.page import PAGE, ROOT


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_runs_and_has_its_place_in_the_docs(name):
    command = [sys.executable, "-m", "tests.benchmarks", "--quick", name]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    titles = [line[3:] for line in done.stdout.splitlines() if line.startswith("## ")]
    assert titles and all(f"<!-- figures: {title} -->" in PAGE.read_text() for title in titles)
