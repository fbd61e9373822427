"""Every level against every class, judged by the database."""

from __future__ import annotations

import pytest

from airflow_rollback_provider import Migration, Slice, SqlCheck
from airflow_rollback_provider.core.changes import Backfill, SqlChange, Step, Target
from airflow_rollback_provider.core.saga import SagaSpec
from tests.airflow_front.warehouse import BAD_DAY, DAY, ORIGINAL, RELOADED, SPOILED, both_engines
from tests.policy.office import RAISE

on_postgres = pytest.mark.parametrize("warehouse", ["postgres"], indirect=True)
NO_NULLS = SqlCheck("SELECT * FROM {slice} WHERE amount IS NULL", name="no nulls")
COLLATION = "CREATE COLLATION plain (locale = 'C')"
# A change of each class, and a query that is true once it is in place.
CLASSES = {
    "enrichment": (Migration("COMMENT ON TABLE raw.orders IS 'x'"), "obj_description('raw.orders'::regclass) = 'x'"),
    "assertion": (
        Migration("ALTER TABLE raw.orders ADD CONSTRAINT paid CHECK (amount > 0)"),
        "EXISTS (SELECT FROM pg_constraint WHERE conname = 'paid')",
    ),
    "compensable": (SqlChange(RAISE), "EXISTS (SELECT FROM raw.orders WHERE amount = 11)"),
    "deletes": (SqlChange("DELETE FROM raw.orders WHERE id = 1"), "NOT EXISTS (SELECT FROM raw.orders WHERE id = 1)"),
    "elevated_access": (
        Migration("GRANT SELECT ON raw.orders TO PUBLIC"),
        "has_table_privilege('public', 'raw.orders', 'SELECT')",
    ),
    "spend": (SqlChange(RAISE), "EXISTS (SELECT FROM raw.orders WHERE amount = 11)"),
    "irreversible": (
        Migration(COLLATION, accept=["CREATE COLLATION plain"], accepted_by="tom"),
        "EXISTS (SELECT FROM pg_collation WHERE collname = 'plain')",
    ),
}
SEVERE = ("deletes", "elevated_access", "spend", "irreversible")


def reload(day: str, **more) -> Backfill:
    where = f"order_date = '{day}'"
    return Backfill(Slice("raw.orders", where), f"SELECT * FROM landing.orders WHERE {where}", "replace", **more)


@on_postgres
@pytest.mark.parametrize("kind", CLASSES)
def test_every_level_against_every_class(office, kind):
    change, query = CLASSES[kind]
    step = Step("change", Target(office.warehouse.url), change, consequences=["spend"] * (kind == "spend"))

    def run():
        return office.person().run_steps(SagaSpec("tom"), [step])

    def in_place() -> bool:
        return bool(office.warehouse.run(f"SELECT {query}")[0][0])

    ladder = [("L0", []), ("L1", []), ("L2", [])]
    ladder += [(level, listed) for listed in ([], ["severe"], [kind]) for level in ("L3", "L4")]
    for level, listed in ladder:
        office.rule(level, needs_person=listed)
        result = run()
        if level in ("L0", "L1"):
            assert (result.state, result.error.code, in_place()) == ("refused", "RB603", False), level
            assert kind in office.saga(result.saga_id).written.intents[0].consequences
            continue
        if level == "L2" or kind in ("irreversible", *listed) or (listed == ["severe"] and kind in SEVERE):
            assert (result.state, in_place()) == ("awaiting_approval", False), (level, listed)
            office.answer(result.saga_id)
            assert not in_place()
            result = run()
        assert (result.state, in_place()) == ("committed", True), (level, listed)
        office.rule("L0")
        assert office.person().undo(result.saga_id).undone
        office.warehouse.run("DROP COLLATION IF EXISTS plain")


@pytest.mark.parametrize(
    ("level", "asked", "options", "state"),
    [
        ("L3", None, {}, "held"),
        ("L4", None, {}, "rolled_back"),
        ("L4", None, {"on_check_failure": "escalate"}, "held"),
        ("L4", "L3", {}, "held"),
        ("L3", "L4", {}, "held"),
        ("L2", "L4", {}, "awaiting_approval"),
        ("L4", "L2", {}, "awaiting_approval"),
        ("L4", "L1", {}, "refused"),
    ],
)
def test_only_l4_undoes_a_failed_check_and_a_saga_can_only_be_stricter(office, level, asked, options, state):
    office.rule(level)
    step = Step("reload", Target(office.warehouse.url), reload(BAD_DAY), [NO_NULLS])
    result = office.person().run_steps(SagaSpec("tom", level=asked, **options), [step])
    assert (result.state, office.warehouse.amounts()) == (state, SPOILED if state == "held" else ORIGINAL)


@both_engines
def test_l1_reports_the_rows_the_checks_and_the_blast_radius_and_keeps_nothing(office):
    office.warehouse.run("CREATE VIEW raw.paid AS SELECT * FROM raw.orders")
    office.rule("L1")
    plan = office.saga(office.run(reload(BAD_DAY), checks=[NO_NULLS]).saga_id).written
    assert plan.intents[0].effects == (
        "raw.orders: 1 inserted, 1 updated, 1 deleted",
        "check no nulls: failed (expected no rows; observed 2 rows)",
    )
    assert plan.downstream[0].startswith("view raw.paid, via raw.orders")
    assert office.warehouse.amounts() == ORIGINAL
    assert office.warehouse.run("SELECT * FROM information_schema.tables WHERE table_schema = '_rollback'") == []


@both_engines
@pytest.mark.parametrize(
    "change",
    [
        reload(BAD_DAY),
        """UPDATE raw.orders SET status = 'row-value', amount = NULL WHERE id = 7; DELETE FROM raw.orders WHERE id = 8;
        INSERT INTO raw.orders SELECT * FROM landing.orders WHERE id = 9 -- the last""",
    ],
    ids=["backfill", "sql"],
)
@pytest.mark.parametrize("theirs", [False, True])
def test_what_l0_writes_out_makes_the_change_by_hand_and_takes_it_back(office, change, theirs):
    warehouse = office.warehouse
    office.rule("L0")
    files = office.person().scripts(office.run(change).saga_id)
    assert warehouse.amounts() == ORIGINAL
    (_, forward), (_, undo) = sorted(files.items())
    warehouse.run(forward)
    assert warehouse.amounts() == SPOILED

    if theirs:
        warehouse.run("UPDATE raw.orders SET amount = 5 WHERE id IN (1, 7, 9); INSERT INTO raw.orders (id) VALUES (20)")
    statements, _, question = undo.rpartition("COMMIT;")
    warehouse.run(statements + "COMMIT")
    assert warehouse.amounts() == ORIGINAL | ({1: 5, 7: 5, 9: 5, 20: None} if theirs else {})
    assert sorted(warehouse.run(question)) == ([(7,), (9,)] if theirs else [])


@both_engines
def test_l0_derives_a_migrations_undo_unless_it_would_need_the_data(office):
    office.rule("L0")
    before = office.warehouse.dump()
    forward, undo = office.person().scripts(office.run("ALTER TABLE raw.orders ADD COLUMN c int").saga_id).values()
    office.warehouse.run(forward)
    assert office.warehouse.dump() != before
    office.warehouse.run(undo)
    assert office.warehouse.dump() == before
    assert office.person().scripts(office.run("ALTER TABLE raw.orders DROP COLUMN status").saga_id) == {}


@on_postgres
def test_l0_runs_nothing_of_a_change_to_rows(office):
    office.warehouse.run("CREATE SEQUENCE numbers")
    office.rule("L0")
    office.run("UPDATE raw.orders SET amount = nextval('numbers')")
    assert office.warehouse.run("SELECT is_called FROM numbers") == [(False,)]


@both_engines
@pytest.mark.parametrize(
    "change",
    [
        reload("2024-03-01", allow_empty=True),
        "DELETE FROM raw.orders WHERE id < 4; INSERT INTO raw.orders SELECT * FROM landing.orders WHERE false",
    ],
    ids=["backfill", "sql"],
)
def test_a_replacement_that_turns_out_to_put_nothing_back_waits_as_a_delete(office, change):
    office.rule("L4", needs_person=["deletes"])
    waiting = office.run(change)
    assert (waiting.state, office.warehouse.amounts()) == ("awaiting_approval", ORIGINAL)
    assert "deletes" in office.saga(waiting.saga_id).awaited[0].proposal.intents[0].consequences
    assert office.run(change, dry_run=True).would_be == "awaiting_approval"
    assert office.run(change).saga_id == waiting.saga_id
    office.answer(waiting.saga_id)
    assert (office.run(change).state, sorted(office.warehouse.amounts())) == ("committed", [4, 5, 7, 8])


def test_replacing_a_slice_is_compensable_though_it_leaves_fewer_rows(office):
    office.rule("L3", needs_person=["severe"])
    assert (office.run(reload(DAY)).state, office.warehouse.amounts()) == ("committed", RELOADED)
    office.warehouse.run("DELETE FROM landing.orders WHERE id = 6")
    assert (office.run(reload(DAY)).state, office.warehouse.amounts()) == ("committed", ORIGINAL | {4: 44})


@pytest.mark.parametrize(("level", "would_be"), [("L1", "refused"), ("L2", "awaiting_approval"), ("L3", "committed")])
def test_a_dry_run_says_what_the_policy_would_do(office, level, would_be):
    office.rule(level)
    assert office.run(dry_run=True).would_be == would_be
    assert (office.person().ledger.head().seq, office.warehouse.amounts()) == (0, ORIGINAL)
