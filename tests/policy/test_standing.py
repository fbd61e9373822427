"""The circuit breaker, and the report on each domain."""

from __future__ import annotations

from airflow_rollback_provider import SqlCheck
from tests.policy.office import RAISE

FAILING = {"checks": [SqlCheck("SELECT * FROM {slice}")]}


def test_failed_or_undone_sagas_in_a_row_hold_the_domain_at_l2_until_a_reset(office, cli):
    office.rule("L4", trip_after=3)
    assert [office.run(**FAILING).state for _ in range(2)] == ["rolled_back"] * 2
    assert office.run().state == "committed"
    office.person().undo(office.run().saga_id)
    assert office.run("DELETE FROM raw.missing").state == "refused"
    office.person().halt(), office.run(), office.person().unhalt()
    assert office.run(domain="other").state == "committed"
    assert office.run(**FAILING).state == "rolled_back"

    waiting = office.run()
    assert (waiting.state, "circuit breaker" in waiting.error.message) == ("awaiting_approval", True)
    office.answer(waiting.saga_id)
    assert [office.run().state for _ in range(2)] == ["committed", "awaiting_approval"]
    assert office.run(domain="other").state == "committed"
    assert "L4, held at L2" in cli("report").out

    assert cli("reset", "--domain", "default", "--reason", "mended", "--json").json["reset"]
    assert [office.run(RAISE + "0").state, office.run(**FAILING).state] == ["committed", "rolled_back"]


def test_the_report_counts_and_says_what_the_next_level_lacks(office, cli):
    def report():
        [found] = cli("report", "--domain", "DEFAULT", "--json").json["domains"]
        return found

    office.rule("L3", earn_after=3)
    first, second = office.run().saga_id, office.run(RAISE.replace("id = 1", "id = 2")).saga_id
    office.run(domain="other", dry_run=True), office.run("DELETE FROM raw.missing")
    assert report()["lacks"] == ["2 of 3 changes", "no clean rollback yet"]

    office.person().undo(first), office.run()
    found = report()
    assert [found[name] for name in ("changes", "committed", "clean_rollbacks", "earned")] == [3, 2, 1, True]
    times = {event.action: event.time for event in office.saga(first).events}
    assert found["recover_median"] == (times["undo.applied"] - times["step.applied"]).total_seconds()
    assert "has earned L4" in cli("report").out

    office.warehouse.run("UPDATE raw.orders SET amount = 0 WHERE id = 2")
    office.person().undo(second), office.person().undo(second, "overwrite")
    found = report()
    assert (found["conflicts"], found["clean_rollbacks"], found["lacks"]) == (1, 1, ["unclean rollbacks: 1"])


def test_below_l2_it_is_plans_that_earn_the_next_level(office):
    office.rule("L1", earn_after=2)
    office.run(), office.run()
    assert office.person().report()[0].earned
    office.run("DELETE FROM raw.missing")
    assert office.person().report()[0].lacks == ("failed rehearsals: 1",)
