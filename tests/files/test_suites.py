"""Suites, through `run --suite`."""

from __future__ import annotations

from pathlib import Path

import pytest

from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL
from tests.files.forms import ENCODINGS, each

SUITE = """\
{
  "expectations": [
    {"type": "expect_column_values_to_be_between", "kwargs": {"column": "amount", "max_value": 40}},
    {"type": "expect_column_values_to_not_be_in_set", "kwargs": {"column": "note", "value_set": ["Café"]},
     "severity": "warning"}
  ]
}
"""


def run(cli, db, saved):
    Path("suite.json").write_bytes(saved)
    return cli("run", "--db", db.url, "--sql", DOUBLE, "--suite", "suite.json", "--json")


@each(ENCODINGS | {"letter case": lambda text: text.upper().replace("CAFÉ", "Café").encode()})
def test_a_suite_judges_as_the_clean_one_does(cli, db, form):
    db.sql("UPDATE orders SET note = 'Café' WHERE id = 1")
    ran = run(cli, db, form(SUITE))
    assert (ran.status, db.amounts()) == (0, [row[2] for row in DOUBLED]), ran
    assert [(check["passed"], check["severity"]) for check in ran.json["checks"]] == [
        (True, "critical"),
        (False, "warning"),
    ]
    assert run(cli, db, form(SUITE)).json["state"] == "held"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("// orders\n" + SUITE, "a comment in a form that JSON does not have"),
        (SUITE.replace("40}", "40 /* euros */}"), "a comment in a form that JSON does not have"),
        (SUITE.rstrip() + ";", "a semicolon"),
        (SUITE.replace('"warning"}', '"warning"},'), "a comma after the last item"),
        (SUITE.replace("40", '40, "strict_max": True'), "true or false with a capital letter"),
        (SUITE.replace('"note"', "\u201cnote\u201d"), "a curly quotation mark"),
        (SUITE.replace(": 40", ":\u00a040"), "U+00A0 NO-BREAK SPACE"),
        (SUITE.replace("40", '40, "MAX_VALUE": 400'), "unknown argument, 'MAX_VALUE'"),
        ("\n", "the file is empty"),
    ],
    ids=["comment", "inner comment", "semicolon", "comma", "True", "quotes", "space", "twice", "empty"],
)
def test_a_suite_that_cannot_be_used_is_refused_with_its_cause(cli, db, text, said):
    ran = run(cli, db, text.encode())
    assert (ran.status, db.orders()) == (2, ORIGINAL)
    assert "suite.json" in ran.json["error"]["message"] and said in ran.json["error"]["message"]
