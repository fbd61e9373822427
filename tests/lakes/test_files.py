"""Only the files that matter are read, and none that matters is missed."""

import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_rollback_provider.checks import Expectations, SqlCheck, VolumeCheck
from airflow_rollback_provider.core.changes import Backfill, Slice
from airflow_rollback_provider.core.outcomes import Reason
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.trial import reasons_of
from tests.lakes.kit import data_files, notes_of

FIRST = date(2026, 1, 1)
LAST = Slice("t", "day = '2026-01-06'")


def day(number, amount=1, ids=None):
    ids = ids or range(number * 10, number * 10 + 3)
    return pa.table({"id": ids, "day": [FIRST + timedelta(number)] * len(ids), "amt": [amount] * len(ids)})


@pytest.mark.parametrize("mode", ["replace", "merge", "append"])
@pytest.mark.parametrize("key", ["id", None])
def test_a_change_its_checks_and_its_undo_need_no_other_file(trial, lake, mode, key):
    lake.create("t", day(0).schema, "id" if mode == "merge" else key, "day" if key else None)
    lake.write(lake.open("t"), day(0))
    lake.write(lake.open("t"), day(1))
    others = {Path(file): Path(file).read_bytes() for file in data_files(lake)}
    lake.write(lake.open("t"), pa.concat_tables([day(4), day(5)]))
    before = lake.rows()
    for file in others:
        file.write_bytes(b"unreadable")

    checks = [
        Expectations([{"type": "expect_column_values_to_be_between", "kwargs": {"column": "amt", "min_value": 1}}]),
        SqlCheck("SELECT * FROM {slice} WHERE amt IS NULL"),
        *[VolumeCheck(by="day", lookback=1, tolerance=1)] * bool(key),
    ]
    source = day(5, 2, [57, 58] if mode == "append" else None)
    saga_id = trial.commit(Backfill(LAST, None, mode, source=source), checks=checks, on_check_failure="rollback")
    lake.write(lake.open("t"), day(6))
    assert "reverses" in notes_of(trial.undo(saga_id))
    for file, content in others.items():
        file.write_bytes(content)
    assert set(lake.rows()) == {*before, *(tuple(row.values()) for row in day(6).to_pylist())}


def test_a_key_that_another_day_also_has_is_not_trusted(trial, lake):
    lake.create("t", day(0).schema, "id", "day")
    lake.write(lake.open("t"), pa.concat_tables([day(0, 2, [1]), day(5, 1, [1])]))
    saga_id = trial.commit(Backfill(LAST, None, "replace", source=day(5, 2, [1])))
    lake.execute(f"DELETE FROM t WHERE {LAST.where}")
    result = trial.client.undo(saga_id)
    assert (result.state, lake.rows()) == (State.COMMITTED, [(1, FIRST, 2)])
    assert Reason.COUNT_MOVED in reasons_of(result)


CONDITIONS = [
    "n = 3",
    "3 < n AND n <= 5.5",
    "n BETWEEN '2' AND 4 OR n IS NULL",
    "NOT n IN (1, 2, 3)",
    "t.n IN (0, 7) OR text = 'b'",
    "text > 'a' || repeat('z', 80)",
    f"text = '{'z' * 80}9'",
    f"text >= '{'z' * 80}5'",
    "digits::INTEGER > 9",
    "digits = 10",
    "digits < '2'",
    "ts > TIMESTAMPTZ '2026-01-01 00:00:00.0005+00'",
    "ts::DATE = '2025-12-31'",
    "ts < DATE '2026-01-02' - INTERVAL 1 DAY",
    "real > 1e9",
    "n = (SELECT max(n) FROM t)",
    "EXISTS (SELECT 1 FROM t o WHERE o.n = t.n + 4 AND n = 7)",
    "n IN (SELECT a.n FROM t a LEFT JOIN t b ON b.n = a.n + 1 WHERE b.n IS NULL OR b.n = 2)",
]


def test_a_statement_finds_every_row_that_it_would_in_a_database(trial, lake):
    rng, midnight = random.Random(7), datetime(2026, 1, 1, tzinfo=UTC)
    for n in range(8):
        rows = {
            "n": [n, None],
            "text": [rng.choice(["a", "b", "z" * 80 + str(rng.choice([1, 9]))]) for _ in range(2)],
            "digits": [rng.choice(["1", "010", "9", "10"])] * 2,
            "ts": [midnight + timedelta(microseconds=rng.choice([-1, 0, 999]))] * 2,
            "real": [1.0, rng.choice([2.0, float("nan")])],
        }
        if not n:
            lake.create("t", pa.table(rows).schema)
        lake.write(lake.open("t"), pa.table(rows))
    found = {}
    with lake.connect() as whole:
        expected = {where: whole.execute(f"SELECT count(*) FROM t WHERE {where}").fetchone()[0] for where in CONDITIONS}
    for where in CONDITIONS:
        result = trial.run(f"DELETE FROM t WHERE {where}", dry_run=True)
        found[where] = result.error or result.steps[0].plan.rows
    assert found == expected
    assert all(expected.values())
