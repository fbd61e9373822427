"""A backfill from local files, saved as people save them."""

from datetime import date

import duckdb
import pytest

from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.testing.conformance.base import S0

CLEAN = 'id,day,amt,note\n3,2024-01-03,30,"x, ""é""\n\ny"\n4,2024-01-03,,""\n'
LOADED = [(3, date(2024, 1, 3), 30, 'x, "é"\n\ny'), (4, date(2024, 1, 3), None, "")]


def load(*paths):
    return Backfill(Slice("t", "id > 2"), None, "append", source=[str(path) for path in paths])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("note\n", "note\r\n")
        .replace('"\n4', '"\r\n4')
        .replace('""\n', '""\r\n')
        .replace("\r\n\ny", "\n\ny")
        .encode(),
        (CLEAN + "\n\n").encode(),
        'NOTE;Id;day;amt\n"x, ""é""\n\ny";3;2024-01-03;30\n"";4;2024-01-03;'.encode(),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "blank lines", "semicolons and other order"],
)
def test_a_csv_file_is_loaded_and_undone(trial, tmp_path, content):
    (tmp_path / "rows [1].csv").write_bytes(content)
    saga_id = trial.commit(load(tmp_path / "rows [1].csv"))
    assert trial.db.rows() == [*S0, *LOADED]
    trial.undo(saga_id)
    assert trial.db.rows() == S0


def test_a_glob_loads_each_file_once(trial, tmp_path):
    (tmp_path / "a.csv").write_text("id,amt\n3,30\n")
    (tmp_path / "b.csv").write_text("amt,id\n40,4\n")
    trial.commit(load(tmp_path / "*.csv", tmp_path / "a.csv"))
    assert trial.db.query("SELECT id, amt FROM t WHERE id > 2") == [(3, 30), (4, 40)]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, Code.EMPTY_SOURCE),
        ("id,amt\n", Code.EMPTY_SOURCE),
        ("3,hush\n4,x\n", Code.NO_COLUMN),
        ("id,amt\n3,hush\n", Code.STATEMENT_FAILED),
        ("id,amt\n3,1,hush\n", Code.STATEMENT_FAILED),
        ("id,id\n3,3\n", Code.BAD_FILE),
    ],
)
def test_a_bad_file_changes_nothing_and_is_not_quoted(trial, tmp_path, content, code):
    if content:
        (tmp_path / "a.csv").write_text(content)
    assert "hush" not in trial.refuse(code, load(tmp_path / "a.csv"))


def test_duckdb_reads_parquet(duck, tmp_path):
    duckdb.connect().sql("SELECT 3 AS id, 30 AS amt").write_parquet(str(tmp_path / "a.parquet"))
    duck.round_trip(load(tmp_path / "a.parquet"))
