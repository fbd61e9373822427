"""The policy, judged by what it lets run."""

from __future__ import annotations

from pathlib import Path

import pytest

from tests.cli.driver import DOUBLE, DOUBLED, ORIGINAL
from tests.files.forms import ENCODINGS, each

POLICY = """\
[defaults]
owner = "zoë"
bar_requester = true

[domains.shop]
level = "L3"

[domains.finance]
level = "L1"
"""


@pytest.fixture
def policy(tmp_path, monkeypatch) -> Path:
    monkeypatch.setenv("AIRFLOW__ROLLBACK__POLICY_FILE", str(tmp_path / "policy.toml"))
    return tmp_path / "policy.toml"


def run(cli, db, domain):
    return cli("run", "--db", db.url, "--sql", DOUBLE, "--domain", domain, "--json")


@each(
    ENCODINGS
    | {
        "comments": lambda text: text.replace("\n", ' # Zoë\'s; level = "L4"\n').encode(),
        "letter case": lambda text: text.swapcase().replace("TRUE", "true").encode(),
    }
)
def test_a_policy_rules_as_the_clean_one_does(cli, db, policy, form):
    policy.write_bytes(form(POLICY))
    run(cli, db, "finance")
    assert db.orders() == ORIGINAL
    assert (run(cli, db, "shop").status, db.orders()) == (0, DOUBLED)


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (POLICY.encode("cp1252"), "not UTF-8 text at line 2"),
        (f"// ours\n{POLICY}".encode(), "a comment in a form that TOML does not have"),
        (POLICY.replace('"L3"', '"L3";').encode(), "line 6, column 13); that is a semicolon"),
        (POLICY.replace("true", "TRUE").encode(), "true or false with a capital letter"),
        (POLICY.replace("= true", "=\u00a0true").encode(), "U+00A0 NO-BREAK SPACE"),
    ],
    ids=["cp1252", "comment", "semicolon", "TRUE", "space"],
)
def test_a_policy_that_cannot_be_read_lets_nothing_run_and_says_why(cli, db, policy, saved, said):
    policy.write_bytes(saved)
    ran = run(cli, db, "shop")
    assert (ran.code, db.orders()) == ("RB601", ORIGINAL)
    assert said in ran.json["error"]["message"]
