from __future__ import annotations

import pytest

from airflow_rollback_provider.checks import Contract
from airflow_rollback_provider.core.errors import Code, RollbackError


def faults(db, columns, table="orders", **arguments):
    results = db.judge(Contract(columns, **arguments), table=table)
    return [result.name.removeprefix("Contract: ") for result in results if result.blocks]


def test_the_forms_and_aliases_that_match(db):
    for columns in (
        {"id": "bigint not null", "status": "text"},
        {"ID": "INT8  NOT  NULL", "qty": "int4 null", "amt": "decimal(10,2)", "paid": "numeric", "day": None},
        {"id": "not null"},
        {"id": {"type": "bigint", "nullable": False}, "qty": {"nullable": True}},
        ["id", {"name": "qty", "type": "int"}],
    ):
        assert faults(db, columns) == []


def test_each_mismatch_is_named(db):
    columns = {"id": "bigint null", "day": "timestamp", "amt": "numeric(10,3)", "qty": "int not null", "gone": "int"}
    results = db.judge(Contract({**columns, "status": "text"}))
    assert [(result.name, result.blocks) for result in results] == [(f"Contract: {name}", True) for name in columns]
    assert (results[3].expected, results[3].observed.lower()) == ("int not null", "integer null")


def test_text_and_varchar_are_one_type_only_on_duckdb(db):
    assert faults(db, {"status": "varchar"}) == ([] if db.dialect == "duckdb" else ["status"])


def test_arrays_user_types_and_odd_names(db):
    db.execute("CREATE TYPE mood AS ENUM ('up', 'down')")
    db.execute('CREATE TABLE "Ödd" ("Größe" int[], m mood, ts timestamptz, v varchar(5))')
    right = {"Größe": "integer[]", "m": "mood", "ts": "timestamp with time zone", "v": "varchar(5)"}
    assert faults(db, right, '"Ödd"', allow_extra=False) == []
    assert faults(db, {"Größe": "integer", "m": "text", "ts": "timestamp"}, '"Ödd"') == ["Größe", "m", "ts"]


def test_extra_columns_can_be_forbidden(db):
    [result] = db.judge(Contract(["id", "day", "amt", "paid", "qty"], allow_extra=False))
    assert (result.blocks, result.observed) == (True, "also status, email")


def test_a_view_is_judged_by_its_rows(db):
    db.execute("CREATE VIEW v AS SELECT id, qty FROM orders")
    assert faults(db, {"id": "not null", "qty": "not null"}, "v") == ["qty"]


def test_an_unknown_type_errors_and_leaves_the_transaction_usable(db):
    results = db.judge(Contract({"id": "bigg", "qty": "int) x", "day": "date"}, severity="warning"))
    assert [(result.errored, result.blocks) for result in results] == [(True, True)] * 2
    assert db.reader.query("SELECT count(*) FROM orders") == [(9,)]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        "id",
        None,
        [{"type": "int"}],
        {"id": int},
        {"id": {"typ": "int"}},
        {"id": {"nullable": "no"}},
        {"id": {"type": "int not null", "nullable": True}},
        {"id": "int primary key"},
        {"id": "int not null default 0"},
    ],
    ids=str,
)
def test_a_contract_that_cannot_be_read_is_refused(columns):
    with pytest.raises(RollbackError) as caught:
        Contract(columns)
    assert caught.value.code == Code.BAD_ARGUMENT


def test_a_domain_matches_its_own_name_and_its_base_type(db):
    kind = "DOMAIN" if db.dialect == "postgres" else "TYPE"
    db.execute(f"CREATE {kind} price AS numeric(10, 2); CREATE TABLE priced (a price, b price, c price, d int)")
    columns = {"a": "price", "b": "numeric(10, 2)", "c": "numeric(9, 2)", "d": "price"}
    assert faults(db, columns, "priced") == ["c", "d"]
