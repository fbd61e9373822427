"""Every example DAG, in real DAG runs."""

from __future__ import annotations

import re

import pytest

from airflow_rollback_provider import RollbackClient
from airflow_rollback_provider.testing import answering
from tests.airflow_front.runs import EXAMPLES, ROOT, run_dag
from tests.airflow_front.warehouse import BAD_DAY, DAY, ORIGINAL, RELOADED, SPOILED, both_engines

EMBEDDED = re.compile(r"^<!-- example: (\S+) -->\s*(?:^```(?:python|toml)\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@both_engines
def test_reload_orders_commits_a_good_day_and_holds_a_bad_one(dags, warehouse, mailbox):
    dag = dags.example("reload_orders")
    good = run_dag(dag, DAY)
    assert (good.state, good.saga.state, warehouse.amounts()) == ("success", "committed", RELOADED)
    assert good.tasks == {
        **{f"repair.{name}": "success" for name in ("begin", "approve", "reload", "commit", "settle")},
        "repair.undo_reload": "skipped",
    }
    assert good.xcom("repair.reload") == {"saga_id": good.saga.id, "inserted": 1, "updated": 1, "deleted": 0}
    assert mailbox.mails == []

    bad = run_dag(dag, BAD_DAY)
    assert (bad.state, bad.saga.state, warehouse.amounts()) == ("failed", "held", SPOILED | {4: 44, 6: 60})
    assert (bad.tasks["repair.reload"], bad.tasks["repair.undo_reload"]) == ("failed", "skipped")
    [mail] = mailbox.mails
    assert mail.to == ["dana@example.com"]
    assert "expect_column_values_to_not_be_null" in mail.text
    assert "row-value" not in mail.text + "".join(mail.files.values())

    assert RollbackClient().undo(bad.saga.id).state == "rolled_back"
    assert warehouse.amounts() == RELOADED


def test_close_day_undoes_every_kind_of_step_or_commits_them(dags, warehouse, tmp_path):
    dag, closed, before = dags.example("close_day"), tmp_path / "closed.txt", warehouse.dump()
    with answering("approve"):
        bad = run_dag(dag, BAD_DAY, folder=str(tmp_path))
    assert (bad.saga.state, len(bad.saga.applied), warehouse.dump(), closed.exists()) == (
        "rolled_back",
        3,
        before,
        False,
    )

    with answering("approve"):
        good = run_dag(dag, DAY, folder=str(tmp_path))
    assert (good.saga.state, closed.read_text(), warehouse.dump()[1][1][1]) == ("committed", DAY, 40)
    assert (RollbackClient().undo(good.saga.id).state, warehouse.dump(), closed.exists()) == (
        "compensated",
        before,
        False,
    )


@both_engines
def test_checked_backfill_publishes_only_what_committed(dags, warehouse, mailbox):
    dag = dags.example("checked_backfill")
    bad = run_dag(dag, BAD_DAY)
    assert (bad.state, bad.saga.state, warehouse.amounts()) == ("failed", "rolled_back", ORIGINAL)
    assert (bad.tasks["publish"], bad.asset_events()) == ("upstream_failed", [])
    [mail] = mailbox.mails  # one, though settle, its callback and the DAG's callback all ran
    assert mail.text.startswith("No bad data is live.")
    assert "Blocked: publish, asset orders" in mail.text
    assert "amounts are sound: expected no rows; observed 2 rows" in mail.text

    good = run_dag(dag, DAY)
    assert (good.state, good.tasks["publish"], warehouse.amounts()) == ("success", "success", RELOADED)
    assert good.asset_events() == [("orders", "repair.commit")]


@both_engines
def test_cancel_orders_stands_or_falls_as_a_whole(dags, warehouse):
    dag, before = dags.example("cancel_orders"), warehouse.dump()
    emptied = run_dag(dag, None, day=BAD_DAY)
    assert (emptied.state, emptied.saga.state, warehouse.dump()) == ("failed", "rolled_back", before)
    assert (emptied.tasks["cancel.undo_recount"], emptied.tasks["cancel.undo_mark"]) == ("success", "success")
    undone = [event.arguments["step"] for event in emptied.saga.events if event.action == "undo.applied"]
    assert undone == ["cancel.recount", "cancel.mark"]

    assert run_dag(dag, None, day=DAY).state == "success"
    assert warehouse.run("SELECT id FROM raw.orders WHERE status = 'cancelled'") == [(5,)]
    assert warehouse.run("SELECT amount FROM raw.daily_totals ORDER BY order_date") == [(60,), (40,), (150,)]


@both_engines
def test_add_channel_takes_the_column_back_when_the_backfill_fails(dags, warehouse, mailbox):
    def columns():
        where = "table_schema = 'raw' AND table_name = 'orders' ORDER BY ordinal_position"
        return warehouse.run(f"SELECT column_name, data_type FROM information_schema.columns WHERE {where}")

    dag, before = dags.example("add_channel"), (columns(), warehouse.dump())
    bad = run_dag(dag, BAD_DAY)
    assert (bad.saga.state, (columns(), warehouse.dump())) == ("rolled_back", before), bad.saga.stop
    assert (bad.tasks["repair.undo_widen"], bad.tasks["publish"]) == ("success", "upstream_failed")
    assert re.search(r"created column \S*channel.* \(undone\)", mailbox.mails[0].text)

    good = run_dag(dag, DAY)
    assert (good.saga.state, good.tasks["publish"], warehouse.amounts()) == ("committed", "success", RELOADED)
    assert warehouse.run("SELECT channel, count(*) FROM raw.orders GROUP BY 1 ORDER BY 1") == [("shop", 3), ("web", 5)]

    assert RollbackClient().undo(good.saga.id).state == "rolled_back"
    assert (columns(), warehouse.dump()) == before


def test_what_is_typed_into_the_form_stays_a_value(dags, warehouse):
    typed = "it's {{ 7 * 7 }}' OR '1' = '1.sql"
    warehouse.run(f"UPDATE raw.orders SET status = $${typed}$$ WHERE id = 4")
    assert run_dag(dags.example("cancel_orders"), None, status=typed).state == "success"
    assert warehouse.run("SELECT id FROM raw.orders WHERE status = 'cancelled'") == [(4,)]


def test_rollback_dags_undo_a_saga_from_the_form(dags, warehouse):
    saga_id = RollbackClient().run(warehouse.url, "DELETE FROM raw.orders").saga_id
    run = run_dag(dags.example("rollback_dags", "rollback_undo"), None, saga_id=saga_id)
    assert (run.state, warehouse.amounts()) == ("success", ORIGINAL)


def test_every_example_is_run_and_shown_in_the_docs():
    files = (ROOT / "tests").rglob("test_*.py")
    tests = "".join(path.read_text() for path in files)
    shown = {name for page in PAGES for name, _ in EMBEDDED.findall(page.read_text())}
    for path in EXAMPLES.glob("*.py"):
        assert f"example_dags/{path.name}" in shown
        assert f'dags.example("{path.stem}"' in tests


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_embed_the_examples_as_they_are(page):
    for name, block in EMBEDDED.findall(page.read_text()):
        source = (ROOT / name).read_text()
        assert block == source[re.search(r"^(from |import |\[)", source, re.MULTILINE).start() :], name
