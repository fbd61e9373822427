import os
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.plans import Reason

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.S | re.M)


def orders(folder):
    with duckdb.connect(folder / "shop.duckdb") as connection:
        return connection.sql("SELECT id, amount, note FROM orders ORDER BY id").fetchall()


def test_the_tutorial_ends_with_the_table_that_it_shows(tmp_path):
    script = re.sub(r"  # exits (\d)", r" && exit 9 || test $? -eq \1", "".join(blocks("tutorial.md", "bash")))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True)

    assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()
    shown = re.findall(r"^\| (\d) \| (\d+) \| (\w+) \|", page("tutorial.md"), re.M)
    assert orders(tmp_path) == [(int(key), int(amount), note) for key, amount, note in shown]


def test_the_python_example_is_held_and_then_undone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with duckdb.connect("shop.duckdb") as connection:
        connection.sql("CREATE TABLE orders AS SELECT 1 id, DATE '2024-03-01' AS day, 10 amount, 'a' note")

    exec(blocks("python.md", "python")[0], {})

    assert capsys.readouterr().out == "rolled_back\n"
    assert orders(tmp_path) == [(1, 10, "a")]


def test_every_error_code_and_conflict_reason_is_explained():
    assert re.findall(r"^\| `(RB\d+)`", page("errors.md"), re.M) == [code.value for code in Code]
    assert [reason for reason in Reason if f"`{reason}`" not in page("guarantees.md")] == []


@pytest.mark.parametrize("source", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(source):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / name if name else source
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)]
