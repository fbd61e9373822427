"""What the escalation and the commands say of each kind of step."""

from __future__ import annotations

from pathlib import Path

import pytest

from airflow_rollback_provider import Slice
from airflow_rollback_provider.core.approvals import Answer
from airflow_rollback_provider.core.changes import Batch, SqlChange, Step, Target
from airflow_rollback_provider.core.outside import OutsideStep, Protected
from airflow_rollback_provider.core.plans import Effect
from airflow_rollback_provider.effects.python import digest_of
from airflow_rollback_provider.service.gate import ApprovalNeeded
from tests.airflow_front.warehouse import ORIGINAL


def remove(path):
    Path(path).unlink()


def remove_if_there(path):
    Path(path).unlink(missing_ok=True)


def is_gone(path):
    return not Path(path).exists()


@pytest.fixture
def functions(monkeypatch) -> dict:
    """What the DAG file holds now."""
    found = {"undo": remove}
    monkeypatch.setattr("airflow_rollback_provider.client.find_functions", lambda _: found)
    return found


def enter(world, saga_id: str, name: str, work):
    return world.client.enter(saga_id, OutsideStep(name, "token", work))


def test_the_undo_of_a_window_is_not_said_to_keep_other_writers_data(world, cli):
    saga_id = world.begin(1)
    turn = enter(world, saga_id, "tool", Protected(Target(world.warehouse.url), [Slice("raw.orders")]))
    world.warehouse.run("UPDATE raw.orders SET amount = 0 WHERE id = 1")
    text = world.client.escalation(saga_id).text
    assert "rows may have changed" in text and "changed nothing" not in text
    assert "Step tool: still running" in cli("show", saga_id).out
    turn.finish()
    assert world.client.settle(saga_id).state == "held"
    [objection], text = world.client.saga(saga_id).objections, world.client.escalation(saga_id).text
    assert "keeping other writers' data" not in text and "all that anyone wrote" in text
    shown, dry = cli("show", saga_id).out, cli("undo", saga_id, "--dry-run").out
    assert all(objection in each for each in (text, shown, dry))
    assert "window attribution" in shown and "whoever wrote it" in dry


@pytest.mark.parametrize("confirms", [True, False])
def test_a_python_step_is_called_confirmed_only_if_it_is(world, cli, functions, tmp_path, confirms):
    functions |= {"confirm": is_gone} if confirms else {}
    saga_id, file = world.begin(1), tmp_path / "export.csv"
    digests = {role: digest_of(function) for role, function in functions.items()}
    turn = enter(world, saga_id, "export", lambda _: Effect("", {"file": "daily.py"}, digests, {"path": str(file)}))
    file.touch()
    turn.finish()
    world.client.commit(saga_id)
    assert "--sql" not in world.client.escalation(saga_id).text
    functions["undo"] = remove_if_there
    changed = "undo function has changed"
    assert changed in cli("doctor").out and changed in cli("undo", saga_id, "--dry-run").out and file.exists()
    ran = cli("undo", saga_id)
    text, shown = world.client.escalation(saga_id).text, cli("show", saga_id).out
    assert (ran.status, file.exists()) == (0 if confirms else 3, False)
    assert all(changed in each and ("no confirm function" in each) != confirms for each in (ran.out, text, shown))
    assert text.startswith("No bad data is live." if confirms else "Bad data may be live.")
    assert ("; confirmed" in text, "and confirmed" in shown) == (confirms, confirms)


def test_doctor_finds_an_undo_function_that_is_gone_and_prune_passes_over_the_step(world, cli, functions):
    saga_id = world.begin(1)
    enter(world, saga_id, "export", lambda _: Effect(digests={"undo": digest_of(remove)})).finish()
    world.client.commit(saga_id)
    functions.clear()
    assert "undo function of step export can no longer be found" in cli("doctor").out
    assert (world.sweep(days=31).pruned, "export" in cli("doctor").out) == ([saga_id], False)


def test_an_irreversible_step_remains_and_an_idle_one_needs_no_undo(world, cli):
    saga_id = world.begin(1)
    world.add(saga_id, 1)
    world.client.pass_step(saga_id, "look")
    with pytest.raises(ApprovalNeeded) as needed:
        enter(world, saga_id, "mail", lambda _: Effect("customers have read it"))
    world.client.ask(saga_id, needed.value)
    world.client.answer(saga_id, Answer("approve", "dana"))
    enter(world, saga_id, "mail", lambda _: Effect("customers have read it")).finish()
    world.client.commit(saga_id)
    dry = cli("undo", saga_id, "--dry-run", "--json")
    assert (dry.status, dry.json["remains"]) == (3, ["mail is irreversible: customers have read it"])
    assert "customers have read it" in cli("undo", saga_id).out
    text, shown = world.client.escalation(saga_id).text, cli("show", saga_id).out
    assert text.startswith("Some of the change remains.") and "undo of mail: there is none" in text
    assert "Step mail: irreversible; it ran" in shown and "needs no undo" in shown and "look: only read" in text


def test_a_steps_batches_are_shown_as_one_step(world, cli):
    saga_id = world.begin(1)
    change = SqlChange("UPDATE raw.orders SET amount = amount + 1")
    world.client.run_step(saga_id, Step("fix", Target(world.warehouse.url), change, batch=Batch("id", 2)))
    world.client.commit(saga_id)
    text = world.client.escalation(saga_id).text
    assert "fix: ran (rows: 0 inserted, 7 updated, 0 deleted; in 4 batches)" in text and text.count("Table: ") == 1
    [step] = cli("undo", saga_id, "--dry-run", "--json").json["steps"]
    assert (step["name"], step["undo"]["tables"][0]["reverted"]) == ("fix", 7)
    world.warehouse.run("UPDATE raw.orders SET amount = 99 WHERE id = 1")
    said = [
        cli("undo", saga_id, "--on-conflict", "skip").out,
        cli("show", saga_id).out,
        world.client.escalation(saga_id).text,
    ]
    assert world.warehouse.amounts() == ORIGINAL | {1: 99}
    assert [each for each in said if "fix#" in each] == []
    assert "undo of fix: ran (rows: 0 removed, 6 reverted, 0 restored); 1 in conflict" in said[2]
    assert "Nothing was undone" not in said[0]
