from __future__ import annotations

import pytest

from airflow_rollback_provider.checks import VolumeCheck
from airflow_rollback_provider.core.errors import Code, RollbackError


def load(db, *counts):
    """One day for each count, from 29 January. The first two rows of each are in the region 'eu'."""
    db.execute('CREATE TABLE t (n int, "Day" date, ts timestamp, month int, dom int, region text)')
    for n, count in enumerate(counts):
        day = f"(DATE '2026-01-29' + {n})"
        db.execute(
            f"INSERT INTO t SELECT {n}, {day}, {day} + i * INTERVAL '1 minute', extract(month FROM {day}),"
            f" extract(day FROM {day}), CASE WHEN i <= 2 THEN 'eu' END FROM generate_series(1, {count}) AS g(i)"
        )


def judge(db, where, by="day", **arguments):
    [result] = db.judge(VolumeCheck(by, **arguments), where, "t")
    return result


@pytest.mark.parametrize("by", ["day", ["month", "dom"], "CAST(ts AS date)"], ids=str)
def test_the_median_of_the_latest_earlier_partitions_decides(db, by):
    load(db, 5, 5, 100, 300, 100, 62, 500)
    result = judge(db, "n = 5", by, lookback=3)
    assert result.blocks
    assert result.expected == "a row count within 20% of the median of up to 3 earlier partitions"
    assert result.observed == "62 rows, 38.0% below the median of 100 over 3 earlier partitions"
    assert judge(db, "n = 5", by, lookback=3, tolerance=0.38).passed
    assert judge(db, "n = 6", by, tolerance=1).blocks


def test_each_partition_of_the_slice_is_judged(db):
    load(db, 10, 10, 10, 5, 15, 10)
    result = judge(db, "n >= 2")
    assert result.blocks
    assert result.observed.startswith("partition 2 of 4: 5 rows, 50.0% below")
    assert "partition 3 of 4: 15 rows, 50.0% above" in result.observed
    assert "2026" not in repr(result)
    assert judge(db, "n IN (2, 5)").passed


def test_missing_rows_and_partitions_fail(db):
    load(db, 10, 10, 0, 10)
    assert (judge(db, "n = 2").blocks, judge(db, "n = 2").observed) == (True, "the slice has no rows")
    assert judge(db, "n >= 1", partitions=3).observed == "the slice has 2 partitions, not 3"
    db.execute("INSERT INTO t (n) VALUES (3)")
    assert (judge(db, "n = 3").blocks, judge(db, "n = 3").observed) == (True, "1 row with a null in day")


def test_no_history_is_never_a_silent_pass(db):
    load(db, 10, 10)
    assert judge(db, "n = 0").blocks
    assert judge(db, "n = 1", min_history=2).blocks
    first = judge(db, "n = 0", min_history=0)
    assert (first.passed, first.blocks) == (False, False)
    assert first.observed == "10 rows, and no earlier partition to compare with"


def test_part_of_a_partition_is_compared_with_the_same_part(db):
    load(db, 10, 10, 10)
    assert judge(db, "n = 2 AND region = 'eu'").blocks
    assert judge(db, "n = 2 AND region = 'eu'", history="region = :r", parameters={"r": "eu"}).passed


def test_a_missing_column_is_named(db):
    load(db, 1)
    with pytest.raises(RollbackError, match="no column"):
        judge(db, None, "dya")


@pytest.mark.parametrize(
    "arguments",
    [
        {"by": []},
        {"tolerance": 20},
        {"tolerance": float("nan")},
        {"lookback": 0},
        {"min_history": 8},
        {"partitions": 0},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(RollbackError) as caught:
        VolumeCheck(**{"by": "day", **arguments})
    assert caught.value.code == Code.BAD_ARGUMENT
