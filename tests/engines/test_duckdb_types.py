"""Every type of DuckDB comes back bit for bit."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.changes import Slice
from airflow_rollback_provider.core.errors import Code
from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.conformance.saved_rows import saved_tables
from airflow_rollback_provider.testing.harness import STORE
from tests.engines.typed_tables import check_edits_are_seen, check_values_survive


def texts(*values):
    return ["'" + value.replace("'", "''") + "'" for value in values]


SCALARS = {
    "BIGINT": texts("9223372036854775807", "9223372036854775806"),
    "BIGNUM": texts("1" + "0" * 60, "1" + "0" * 59 + "1", "-1"),
    "BIT": texts("0", "00"),
    "BLOB": texts("\\x00", "\\x00\\x00", "", "\\xFF"),
    "BOOLEAN": texts("true", "false"),
    "DATE": texts("2013-02-07", "0001-01-01 (BC)", "infinity"),
    "DECIMAL(38, 10)": texts("9" * 28 + ".0000000001", "9" * 28),
    "DOUBLE": texts("0.0", "-0.0", "nan", "-inf", "5e-324", "0.3", "0.30000000000000004"),
    "ENUM('ok', 'OK', 'it''s')": texts("ok", "OK", "it's"),
    "FLOAT": texts("0.0", "-0.0", "nan", "0.1", "0.10000001"),
    "GEOMETRY": texts("POINT (0 0)", "POINT Z (0 0 0)", "POINT (0.30000000000000004 1)", "POINT EMPTY"),
    "HUGEINT": texts(str(2**127 - 1), str(2**127 - 2)),
    "INTEGER": texts("-2147483648", "2147483647"),
    "INTERVAL": texts("1 month", "30 days", "720 hours", "-1 microsecond"),
    "JSON": texts('{"a":1}', '{"a": 1}', "null"),
    "SMALLINT": texts("-32768", "32767"),
    "TIME": texts("00:00:00", "24:00:00", "23:59:59.999999"),
    "TIME_NS": texts("00:00:00.000000001", "00:00:00.000000002"),
    "TIME WITH TIME ZONE": texts("12:00:00+00", "13:00:00+01"),
    "TIMESTAMP": texts("2013-02-07 00:00:00.000001", "2013-02-07", "-infinity"),
    "TIMESTAMP WITH TIME ZONE": texts("2013-11-03 01:30:00-04", "2013-11-03 01:30:00-05", "infinity"),
    "TIMESTAMPTZ_NS": texts("2013-02-07 00:00:00.000000001+00", "2013-02-07 00:00:00.000000002+00"),
    "TIMESTAMP_MS": texts("2013-02-07 00:00:00.001", "2013-02-07"),
    "TIMESTAMP_NS": texts("2013-02-07 00:00:00.000000001", "2013-02-07"),
    "TIMESTAMP_S": texts("2013-02-07 00:00:01", "2013-02-07"),
    "TINYINT": texts("-128", "127"),
    "UBIGINT": texts(str(2**64 - 1), str(2**64 - 2)),
    "UHUGEINT": texts(str(2**128 - 1), str(2**128 - 2)),
    "UINTEGER": texts("0", "4294967295"),
    "USMALLINT": texts("0", "65535"),
    "UTINYINT": texts("0", "255"),
    "UUID": texts("00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"),
    "VARCHAR": [*texts("é", "e\u0301", "", "NULL", 'it\'s \\ "x",\n😀'), "'a' || chr(0)"],
    "VARCHAR COLLATE NOCASE": texts("a", "A"),
    "VARCHAR COLLATE NOACCENT": texts("e", "é"),
}
NESTED = {
    "DOUBLE[2]": ["['0.0', NULL]", "['-0.0', NULL]"],
    "VARCHAR[]": ["['a, b']", "['a', 'b']", "['NULL']", "[NULL]", "[]", "['']"],
    "INTERVAL[][]": ["[[INTERVAL 1 MONTH]]", "[[INTERVAL 30 DAY]]"],
    "MAP(VARCHAR, INTEGER)": ["MAP {'a': 1, 'b': 2}", "MAP {'b': 2, 'a': 1}", "MAP {}"],
    'STRUCT("a b" DOUBLE, c VARCHAR)': ["{'a b': '0.0', c: 'x'}", "{'a b': '-0.0', c: 'x'}", "{'a b': NULL, c: NULL}"],
    "TUPLE(INTEGER, VARCHAR)": ["(1, 'NULL')", "(1, NULL)"],
    "UNION(n INTEGER, s VARCHAR)": ["union_value(n := 1)", "union_value(s := '1')", "union_value(n := NULL::INTEGER)"],
    "UNION(a INTEGER, b INTEGER)[]": ["[union_value(a := 1)]", "[union_value(b := 1)]"],
    "mood": texts("ok", "OK"),
    "STRUCT(m mood[])": ["{m: ['ok']}", "{m: ['OK']}"],
}
VARIANTS = {"VARIANT": ["1::INTEGER", "1::BIGINT", "'1'::VARCHAR", "{a: [1, 2]}", "DATE '2013-02-07'"]}
GROUPS = {"scalar": SCALARS, "nested": NESTED, "variant": VARIANTS}
NOT_FOR_COLUMNS = {"NULL", "TYPE"}
MOOD = "CREATE TYPE mood AS ENUM ('ok', 'OK')"


def test_no_built_in_type_is_forgotten(duck):
    kinds = [*SCALARS, *NESTED, *VARIANTS]
    duck.db.execute(MOOD, f"CREATE TABLE k ({', '.join(f'c{number} {kind}' for number, kind in enumerate(kinds))})")
    missing = duck.db.query(
        "SELECT logical_type FROM duckdb_types() WHERE internal AND type_oid NOT IN "
        "(SELECT data_type_id FROM duckdb_columns() WHERE table_name = 'k') AND type_oid IS NOT NULL"
    )
    assert {name for (name,) in missing} == NOT_FOR_COLUMNS


@pytest.fixture(params=GROUPS)
def samples(request, duck_file):
    duck_file.db.execute(MOOD)
    return GROUPS[request.param]


@pytest.mark.parametrize("keyed", [True, False])
def test_values_come_back_exactly(duck_file, samples, keyed):
    check_values_survive(duck_file, samples, keyed=keyed)


def test_their_edit_is_seen_even_when_it_compares_equal(duck_file, samples):
    check_edits_are_seen(duck_file, samples)


EQUALS = [("VARCHAR COLLATE NOCASE", "a", "A"), ("DOUBLE", "0.0", "-0.0"), ("INTERVAL", "1 month", "30 days")]


@pytest.mark.parametrize(("kind", "old", "new"), EQUALS)
def test_a_key_that_is_respelt(duck, kind, old, new):
    duck.db.execute(f"CREATE TABLE k (id {kind}, n INTEGER); INSERT INTO k VALUES ('{old}', 1), ('7', 2)")
    duck.round_trip(f"DELETE FROM k WHERE n = 1; INSERT INTO k VALUES ('{new}', 1)", Slice("k", key="id"))


@pytest.mark.parametrize(("kind", "old", "new"), EQUALS)
def test_a_fence_sees_a_write_that_compares_equal(duck, kind, old, new):
    duck.db.execute(f"CREATE TABLE k (id INTEGER, x {kind}); INSERT INTO k VALUES (1, '{old}'), (2, '7')")
    reload = f"DELETE FROM k WHERE id = 1; INSERT INTO k VALUES (1, '{new}')"
    duck.refuse(Code.OUTSIDE_SLICE, reload, Slice("k", "id = 2"))


def test_saved_rows_depend_on_no_user_type(duck):
    duck.db.execute(MOOD, "CREATE TABLE k (m mood, ms mood[]); INSERT INTO k VALUES ('OK', ['ok'])")
    [saved] = saved_tables(duck, duck.commit("DELETE FROM k"))
    kept = duck.db.rows(quote(STORE, saved))
    duck.db.execute("DROP TABLE k; DROP TYPE mood CASCADE")
    assert duck.db.rows(quote(STORE, saved)) == kept != []
