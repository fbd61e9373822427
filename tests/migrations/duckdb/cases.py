"""Objects that cases start from, and a way to list cases."""

from __future__ import annotations

import pytest

BAG = "CREATE TABLE bag (a INTEGER, b VARCHAR); INSERT INTO bag VALUES (1, 'x'), (1, 'x'), (1, 'y'), (NULL, NULL)"
CHILD = (
    "CREATE TABLE child (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t (id), n INTEGER); "
    "INSERT INTO child VALUES (7, 1, 70)"
)
ENUM = "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE m (id INTEGER, v mood); INSERT INTO m VALUES (1, 'ok')"
INDEX = "CREATE INDEX by_amt ON t (amt)"
MACRO = "CREATE MACRO plus(a, b := 1) AS a + b"
SCHEMA = "CREATE SCHEMA s; CREATE TABLE s.x AS FROM t; CREATE VIEW s.y AS FROM s.x; CREATE SEQUENCE s.z"
SERIAL = (
    "CREATE SEQUENCE seq; CREATE TABLE q (id INTEGER DEFAULT nextval('seq'), v VARCHAR); INSERT INTO q (v) VALUES ('a')"
)
TRIGGER = (
    "CREATE TABLE log (n INTEGER); INSERT INTO log VALUES (0); "
    "CREATE TRIGGER noted AFTER UPDATE ON t FOR EACH STATEMENT INSERT INTO log VALUES (1)"
)
VIEWS = "CREATE VIEW v AS SELECT id, amt FROM t; CREATE VIEW w AS SELECT sum(amt) AS total FROM v"


def each(names: str, cases: dict, quick: tuple[str, ...] = ()):
    """One test for each case. Those not named in `quick` are slow."""
    assert set(quick) <= cases.keys()
    return pytest.mark.parametrize(
        names,
        [
            pytest.param(*(case if "," in names else [case]), id=name, marks=() if name in quick else pytest.mark.slow)
            for name, case in cases.items()
        ],
    )
