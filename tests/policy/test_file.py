"""The policy file, and its record in the ledger."""

from __future__ import annotations

import hashlib

import pytest

from airflow_rollback_provider import RollbackClient, RollbackError
from airflow_rollback_provider.core.policy import Level
from airflow_rollback_provider.core.policy_file import parse_policy
from tests.airflow_front.runs import EXAMPLES
from tests.airflow_front.warehouse import ORIGINAL
from tests.policy.office import RAISE, policy_text

EXAMPLE = (EXAMPLES / "rollback-policy.toml").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + EXAMPLE.encode(),
        EXAMPLE.replace("\n", "\r\n").encode(),
        EXAMPLE.encode("utf-16"),
        EXAMPLE.replace("[domains.finance]", "[Domains.Finance]").replace('level = "L2"', 'LEVEL = "l2"').encode(),
    ],
    ids=["bom", "crlf", "utf-16", "letter case"],
)
def test_a_file_as_people_save_it_gives_the_same_rules(office, saved):
    office.path.write_bytes(saved)
    policy = office.person().policy()
    assert (policy.domains, policy.people) == (parse_policy(EXAMPLE).domains, parse_policy(EXAMPLE).people)
    finance = policy.rules("FINANCE")
    assert (finance.level, finance.named, finance.needs_person) == (Level.L2, ("lee", "tom", "morgan"), ("severe",))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no .domains.NAME. table"),
        ("[domains.a", "Expected"),
        ("a = " + "9" * 5000, "limit"),
        ('[domains.a]\nowner = "d"', "has no level"),
        ('[domains.a]\nlevel = "L2"', "has no owner"),
        (policy_text("L5"), "level cannot be 'L5'"),
        (policy_text("L2", aprovers=["lee"]), "did you mean approvers"),
        (policy_text("L2", bar_requester="false"), "true or false"),
        (policy_text("L2", needs_person=["scary"]), "not a consequence class"),
        (policy_text("L2", answer_minutes=0), "above 0"),
        (policy_text("L2", trip_after=1.5), "whole number"),
        (policy_text("L2") + 'Level = "L4"', "twice"),
        (policy_text("L2") + '[people.lee]\nslack_webhook_conn_id = "https://hooks/secret-token"', "never its URL"),
        (policy_text("L2") + "#" * (1 << 20), "longer than the limit"),
    ],
    ids=range(14),
)
def test_what_is_not_understood_is_an_error(text, said):
    with pytest.raises(RollbackError, match=f"RB601.*{said}") as raised:
        parse_policy(text)
    assert "secret-token" not in str(raised.value)


@pytest.mark.parametrize("spoil", [lambda path: path.write_text("level = "), lambda path: path.unlink()])
def test_an_unreadable_policy_stops_changes_and_never_an_undo(office, spoil):
    done = office.run()
    spoil(office.path)
    refused = office.run()
    assert (refused.state, refused.error.code, office.warehouse.amounts()[1]) == ("refused", "RB601", 11)
    assert office.person().undo(done.saga_id).state == "rolled_back"
    assert office.person().reapply(done.saga_id).error.code == "RB601"
    assert office.warehouse.amounts() == ORIGINAL
    assert office.saga(done.saga_id).events[-1].policy_hash is None


def test_a_policy_spoilt_in_mid_saga_stops_the_next_step_and_lets_the_first_be_undone(office, world):
    saga_id = world.begin(1)
    world.add(saga_id, 1)
    office.path.write_text("[")
    with pytest.raises(RollbackError, match="RB601"):
        world.add(saga_id, 2, name="second")
    assert (world.client.settle(saga_id).state, office.warehouse.amounts()) == ("rolled_back", ORIGINAL)


def test_a_worker_without_the_policy_takes_no_step_of_a_saga_that_began_under_it(office, world, monkeypatch):
    saga_id = world.begin(1)
    monkeypatch.delenv("AIRFLOW__ROLLBACK__POLICY_FILE")
    del world.client
    with pytest.raises(RollbackError, match=r"RB601.*this process has none"):
        world.add(saga_id, 1)
    assert office.warehouse.amounts() == ORIGINAL


def test_a_domain_that_the_policy_does_not_know_is_refused(office):
    office.path.write_text(policy_text("L3").replace('"*"', "shop"))
    assert (office.run(domain="shopp").error.code, office.warehouse.amounts()) == ("RB602", ORIGINAL)
    assert office.run(domain=" Shop").state == "committed"


def test_every_receipt_names_its_policy_and_each_can_be_read_back(office, cli):
    first = office.path.read_text()
    saga_id = office.run().saga_id
    office.path.write_text(second := policy_text("L4") + "# password=hunter2\n")
    office.person().undo(saga_id)
    office.path.unlink()

    hashes = [hashlib.sha256(text.encode()).hexdigest() for text in (first, second)]
    receipts = cli("audit", saga_id, "--json").json["receipts"]
    assert [each["policy_hash"] for each in receipts] == [
        hashes[each["action"].startswith("undo")] for each in receipts
    ]
    assert [each["hash"] for each in cli("policy", "--history", "--json").json["policies"]] == hashes
    assert cli("policy", hashes[0][:8]).out == first
    assert office.person().policy(hashes[1]).rules("any").level is Level.L4
    assert "hunter2" not in cli("audit", "--json").out
    assert (cli("policy").code, cli("policy", "abcdef").code, cli("verify").status) == ("RB601", "RB101", 0)


def test_with_no_file_the_level_is_l3(world):
    client = RollbackClient()
    assert client.policy().rules("anything").level is Level.L3
    done = client.run(world.warehouse.url, f"{RAISE}; DELETE FROM raw.daily_totals")
    assert done.state == "committed"
    assert client.policy(client.saga(done.saga_id).events[-1].policy_hash).text == ""
