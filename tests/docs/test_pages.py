import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import duckdb
import pytest

from airflow_rollback_provider.cli.grammar import parse
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.provider_info import OPTIONS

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


@pytest.mark.slow
def test_the_example_back_end_is_found_and_conforms(tmp_path):
    files = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", page("back-ends.md"), re.S | re.M))
    [(group, points)] = tomllib.loads(files.pop("pyproject.toml"))["project"]["entry-points"].items()
    files["frugal-1.dist-info/METADATA"] = "Name: frugal\nVersion: 1\n"
    files["frugal-1.dist-info/entry_points.txt"] = f"[{group}]\nfrugal = {points['frugal']}\n"
    (tmp_path / "frugal-1.dist-info").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    cases = "declared_capability or last_in_first_out or another_database"

    done = subprocess.run([sys.executable, "-m", "pytest", "-k", cases], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_every_command_that_is_shown_is_accepted():
    text = "".join(source.read_text() for source in PAGES).replace("\\\n", "")
    commands = re.findall(r"^[$ ]*airflow-rollback (\w.*)", text, re.M)
    in_the_runbook = re.findall(r"`(\w+ (?:ID|--)[^`>]*)", page("runbook.md"))

    assert commands and in_the_runbook
    for line in commands + in_the_runbook:
        parse(shlex.split(line, comments=True), "airflow-rollback")


def test_every_option_is_in_the_table_of_options():
    assert [name for name in OPTIONS if f"`{name}`" not in page("airflow.md").partition("## Configuration")[2]] == []


def test_the_readme_leads_to_every_page():
    assert [source.name for source in PAGES[1:] if f"(docs/{source.name})" not in PAGES[0].read_text()] == []


def test_every_error_code_and_conflict_reason_is_explained():
    assert re.findall(r"^\| `(RB\d+)`", page("errors.md"), re.M) == [code.value for code in Code]
    assert [reason for reason in Reason if f"`{reason}`" not in page("guarantees.md")] == []


@pytest.mark.parametrize("source", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(source):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", source.read_text()):
        target = source.parent / name if name else source
        headings = re.findall(r"^#+ (.*)", target.read_text(errors="replace"), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)]
