"""Every type of Postgres comes back bit for bit."""

from __future__ import annotations

import pytest

from airflow_rollback_provider.core.names import quote
from airflow_rollback_provider.testing.conformance.saved_rows import saved_tables
from airflow_rollback_provider.testing.harness import STORE
from tests.engines.typed_tables import check_edits_are_seen, check_values_survive

TEXTS = {
    "aclitem": ["pg_monitor=r/pg_monitor", "pg_monitor=w/pg_monitor"],
    "bit": ["0", "1"],
    "bool": ["t", "f"],
    "box": ["(1,1),(0,0)", "(2,2),(1,1)"],
    "bpchar": ["a", "a  ", ""],
    "bytea": ["\\x00", "\\x0000", "", "\\xff5c27"],
    "char": ["a", "A"],
    "cid": ["1", "2"],
    "cidr": ["10.0.0.0/8", "10.0.0.0/16"],
    "circle": ["<(0,0),1>", "<(5,5),1>"],
    "date": ["2013-02-07", "4713-01-01 BC", "infinity"],
    "datemultirange": ["{[2013-02-07,)}", "{}"],
    "daterange": ["[2013-02-07,infinity)", "[2013-02-07,)", "empty"],
    "float4": ["0", "-0", "NaN", "1e-45", "0.1", "0.10000001"],
    "float8": ["0", "-0", "NaN", "-Infinity", "5e-324", "0.3", "0.30000000000000004"],
    "inet": ["192.0.2.1", "192.0.2.1/24", "2001:db8::1"],
    "int2": ["-32768", "32767"],
    "int2vector": ["1 2", "1"],
    "int4": ["-2147483648", "2147483647"],
    "int4multirange": ["{[1,2),[4,5)}", "{}"],
    "int4range": ["[1,2)", "empty"],
    "int8": ["9223372036854775807", "9223372036854775806"],
    "int8multirange": ["{[1,)}", "{}"],
    "int8range": ["(,)", "empty"],
    "interval": ["1 mon", "30 days", "720 hours", "-1 day +0.000001 sec"],
    "json": ['{"a":1}', '{"a": 1}', '{"a":1,"a":2}', "null", '"\\u0000"'],
    "jsonb": ["[1.0]", "[1.00]", "null"],
    "jsonpath": ["$.a", "strict $.a"],
    "line": ["{1,1,0}", "{2,2,0}"],
    "lseg": ["[(0,0),(1,1)]", "[(0,0),(1,1.0000001)]"],
    "macaddr": ["02:00:00:00:00:01", "02:00:00:00:00:02"],
    "macaddr8": ["02:00:00:00:00:00:00:01", "02:00:00:00:00:00:00:02"],
    "money": ["0.01", "-92233720368547758.08"],
    "name": ["a", "A"],
    "numeric": ["1.0", "1.00", "NaN", "Infinity", "1e-400"],
    "nummultirange": ["{[1.0,2)}", "{[1.00,2)}"],
    "numrange": ["[1.0,2)", "[1.00,2)"],
    "oid": ["0", "4294967295"],
    "oidvector": ["1 2", "1"],
    "path": ["[(0,0),(1,1)]", "((0,0),(2,2))"],
    "pg_lsn": ["0/1", "FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:14", "10:20:"],
    "point": ["(0,0)", "(-0,0)"],
    "polygon": ["((0,0),(1,1),(1,0))", "((1,1),(1,0),(0,0))"],
    "refcursor": ["a", "A"],
    "regclass": ["pg_class", "pg_type"],
    "regcollation": ['"C"', '"POSIX"'],
    "regconfig": ["simple", "english"],
    "regdictionary": ["simple", "english_stem"],
    "regnamespace": ["pg_catalog", "information_schema"],
    "regoper": ["||/", "|/"],
    "regoperator": ["+(integer,integer)", "+(bigint,bigint)"],
    "regproc": ["now", "pi"],
    "regprocedure": ["abs(integer)", "abs(bigint)"],
    "regrole": ["pg_monitor", "pg_signal_backend"],
    "regtype": ["integer", "text"],
    "text": ["é", "e\u0301", "", "NULL", 'it\'s \\ "x",\n(😀)'],
    "tid": ["(0,1)", "(0,2)"],
    "time": ["00:00", "24:00", "23:59:59.999999"],
    "timestamp": ["2013-02-07 00:00:00.000001", "2013-02-07", "-infinity"],
    "timestamptz": ["2013-11-03 01:30-04", "2013-11-03 01:30-05", "infinity"],
    "timetz": ["12:00+00", "13:00+01"],
    "tsmultirange": ["{[2013-02-07,)}", "{}"],
    "tsquery": ["a & b", "b & a"],
    "tsrange": ["[2013-02-07,)", "(2013-02-07,)"],
    "tstzmultirange": ["{[2013-02-07,)}", "{}"],
    "tstzrange": ["[2013-02-07,)", "(2013-02-07,)"],
    "tsvector": ["a:1A", "a:1B"],
    "txid_snapshot": ["10:20:14", "10:20:"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "varbit": ["0", "00", ""],
    "varchar": ["a", "a ", ""],
    "xid": ["3", "4"],
    "xid8": ["3", "4"],
    "xml": ["<a/>", "<a></a>"],
}
NO_INPUT = {
    "gtsvector",
    "pg_brin_bloom_summary",
    "pg_brin_minmax_multi_summary",
    "pg_dependencies",
    "pg_mcv_list",
    "pg_ndistinct",
    "pg_node_tree",
}
USER_OBJECTS = """
    CREATE EXTENSION citext; CREATE EXTENSION hstore;
    CREATE TYPE mood AS ENUM ('ok', 'OK', '');
    CREATE DOMAIN price AS numeric CHECK (VALUE > 0);
    CREATE DOMAIN moody AS mood;
    CREATE TYPE pair AS (n float8, m mood);
    CREATE TYPE span AS RANGE (subtype = float8);
    CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)
"""


def literals(texts):
    return {kind: ["'" + text.replace("'", "''") + "'" for text in values] for kind, values in texts.items()}


BUILT_IN = literals({quote(name): values for name, values in TEXTS.items()})
GROUPS = {
    "built in": BUILT_IN,
    "arrays": {
        f"{kind}[]": [f"ARRAY[{value}::{kind}, NULL]" for value in values[:2]]
        for kind, values in BUILT_IN.items()
        if "vector" not in kind
    },
    "modified": literals(
        {
            "char(3)": ["a", "A"],
            "varchar(3)": ["a", "a  "],
            "bit(3)": ["101", "100"],
            "numeric(6, 2)": ["1.5", "NaN"],
            "timestamp(0)": ["2013-02-07", "2013-02-08"],
            "interval day to second(1)": ["1 day", "24 hours"],
            "integer[]": ["{1,2}", "[0:1]={1,2}", "{{1},{2}}", "{}"],
        }
    ),
    "user defined": literals(
        {
            "citext": ["a", "A"],
            "hstore": ["a=>NULL", 'a=>"NULL"'],
            "mood": ["ok", "OK", ""],
            "mood[]": ["{ok}", "[0:0]={ok}"],
            "price": ["1.0", "1.00"],
            "price[]": ["{1.0}", "{1.00}"],
            "moody": ["ok", "OK"],
            "pair": ["(0,ok)", "(-0,ok)", "(0.3,)", "(0.30000000000000004,)", "(,)"],
            "pair[]": ['{"(,)"}', "{NULL}"],
            "span": ["[0,1)", "[-0,1)"],
            "text COLLATE blind": ["a", "A"],
        }
    ),
}


def test_no_built_in_type_is_forgotten(pg):
    found = pg.db.query(
        "SELECT typname FROM pg_type t WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') "
        "AND NOT EXISTS (SELECT FROM pg_type element WHERE element.typarray = t.oid)"
    )
    assert {name for (name,) in found} - NO_INPUT == TEXTS.keys()


@pytest.fixture(params=GROUPS)
def samples(request, pg):
    if request.param == "user defined":
        pg.db.execute(USER_OBJECTS)
    return GROUPS[request.param]


@pytest.mark.parametrize("keyed", [True, False])
def test_values_come_back_exactly(pg, samples, keyed):
    check_values_survive(pg, samples, keyed=keyed)


def test_their_edit_is_seen_even_when_it_compares_equal(pg, samples):
    check_edits_are_seen(pg, samples)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("citext", "a", "A"), ("numeric", "1.0", "1.00"), ("mood", "ok", "OK"), ("text COLLATE blind", "a", "A")],
)
def test_a_key_that_is_respelt(pg, kind, old, new):
    pg.db.execute(USER_OBJECTS, f"CREATE TABLE k (id {kind} PRIMARY KEY, n int); INSERT INTO k VALUES ('{old}', 1)")
    pg.round_trip(f"UPDATE k SET id = '{new}'")


def test_domains_that_forbid_null_and_large_values(pg):
    pg.db.execute(
        "CREATE DOMAIN needed AS text NOT NULL; CREATE TABLE k (id int PRIMARY KEY, a needed, b needed)",
        "INSERT INTO k SELECT n, 'a', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 9999) i) "
        "FROM generate_series(1, 3) n",
    )
    pg.round_trip(
        "UPDATE k SET a = 'z' WHERE id = 1; UPDATE k SET b = b || '.' WHERE id = 2; DELETE FROM k WHERE id = 3"
    )


def test_the_sessions_output_settings_do_not_matter(own_pg):
    db = own_pg.db
    db.execute(
        "CREATE TYPE mixed AS (x float8, d date, i interval, z timestamptz, b bytea)",
        "CREATE TABLE k (id int PRIMARY KEY, x float8, m mixed)",
        "INSERT INTO k VALUES (1, 0.30000000000000004, "
        "ROW(0.30000000000000004, '2013-02-07', '-1 day -1 hour', '2013-02-07 12:00+00', 'ab'))",
        "ALTER ROLE CURRENT_USER SET extra_float_digits = 0; ALTER ROLE CURRENT_USER SET datestyle = 'SQL, DMY'",
        "ALTER ROLE CURRENT_USER SET intervalstyle = sql_standard",
        "ALTER ROLE CURRENT_USER SET timezone = 'Asia/Kolkata'",
    )
    before = db.snapshot()
    saga_id = own_pg.commit("UPDATE k SET x = 0.3, m.x = 0.3")
    db.execute("ALTER ROLE CURRENT_USER RESET ALL; ALTER ROLE CURRENT_USER SET bytea_output = escape")
    own_pg.undo(saga_id)
    db.execute("ALTER ROLE CURRENT_USER RESET ALL")
    assert db.snapshot() == before


def test_saved_rows_depend_on_no_user_object(pg):
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(GROUPS["user defined"]))
    values = ", ".join(values[0] for values in GROUPS["user defined"].values())
    create = f"{USER_OBJECTS}; CREATE TABLE k (id int PRIMARY KEY, {columns})"
    pg.db.execute(create, f"INSERT INTO k VALUES (1, {values})")
    [saved] = saved_tables(pg, pg.commit("DELETE FROM k"))
    kept = pg.db.rows(quote(STORE, saved))
    pg.db.execute("DROP TABLE k; DROP DOMAIN price, moody; DROP TYPE pair, span, mood; DROP COLLATION blind")
    pg.db.execute("DROP SCHEMA public CASCADE")
    assert pg.db.rows(quote(STORE, saved)) == kept != []
