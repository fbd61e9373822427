"""The SDK's own client drives `airflow-rollback mcp` over stdio. Tables are the judge."""

from __future__ import annotations

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass

import duckdb
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from airflow_rollback_provider.client import RollbackClient
from airflow_rollback_provider.core.approvals import Answer, Choice
from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.mcp.tools import Tools
from airflow_rollback_provider.service.proposal_text import once_approved
from tests.cli.driver import DOUBLE, DOUBLED, ORDERS, ORIGINAL, PROGRAM, Database, spawn

pytestmark = pytest.mark.mcp

VALUES = ("apricot", "bilberry", "cherry", "damson")
POLICY = '[domains.default]\nlevel = "{}"\nowner = "dana"\n[defaults]\ntrip_after = 99\n'


class Refused(Exception):
    pass


@dataclass
class Shop:
    folder: object
    db: Database

    @property
    def ledger(self):
        return str(self.folder / "ledger.db")

    def at(self, level):
        (draft := self.folder / "draft").write_text(POLICY.format(level))
        draft.replace(self.folder / "policy.toml")

    def client(self, actor="dana", **options):
        return RollbackClient(self.ledger, actor=actor, **options)

    @contextmanager
    def serving(self, *flags):
        arguments = [*PROGRAM[1:], "mcp", "--ledger", self.ledger, "--actor", "claude", *flags]
        environment = {**os.environ, "AIRFLOW__ROLLBACK__POLICY_FILE": str(self.folder / "policy.toml")}
        started = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(started)) as client:

            def call(tool, **arguments):
                answer = portal.call(client.call_tool, tool, arguments)
                assert [value for value in VALUES if value in answer.model_dump_json()] == []
                if answer.is_error:
                    raise Refused(answer.content[0].text)
                return answer.structured_content

            call.tools = portal.call(client.list_tools).tools
            yield call

    def approve(self, saga_id):
        self.client().answer(saga_id, Answer(Choice.APPROVE, "dana"))

    def ending(self, saga_id):
        client, deadline = self.client(), time.monotonic() + 60
        while (saga := client.saga(saga_id)).state.unsettled or saga.active:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return saga


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    shop = Shop(folder, Database(f"duckdb:///{folder / 'shop.duckdb'}"))
    shop.db.sql(ORDERS)
    shop.at("L3")
    with shop.serving("--db", shop.db.url) as call:
        yield shop, call


@pytest.fixture
def shop(served, monkeypatch):
    shop = served[0]
    monkeypatch.setenv("AIRFLOW__ROLLBACK__POLICY_FILE", str(shop.folder / "policy.toml"))
    shop.at("L3")
    shop.db.sql(f"DROP VIEW IF EXISTS totals; DROP TABLE orders; {ORDERS}")
    return shop


@pytest.fixture
def agent(served, shop):
    return served[1]


@pytest.fixture
def own(tmp_path, monkeypatch):
    """With no server running."""
    shop = Shop(tmp_path, Database(f"duckdb:///{tmp_path / 'shop.duckdb'}"))
    monkeypatch.setenv("AIRFLOW__ROLLBACK__POLICY_FILE", str(tmp_path / "policy.toml"))
    monkeypatch.setenv("AIRFLOW_CONN_SHOP", json.dumps({"conn_type": "duckdb", "host": shop.db.path}))
    shop.db.sql(ORDERS)
    shop.at("L2")
    return shop


def test_it_offers_seven_tools_and_none_that_decides(agent):
    reading = {"plan_change", "generate_migration", "blast_radius_analysis", "list_sagas", "get_audit_trail"}
    assert {tool.name for tool in agent.tools} == reading | {"apply_change", "rollback_change"}
    assert {tool.name for tool in agent.tools if tool.annotations.read_only_hint} == reading


def test_a_change_is_planned_applied_traced_and_undone(agent, shop):
    shop.db.sql("CREATE VIEW totals AS SELECT sum(amount) FROM orders")
    change = {"sql": "UPDATE orders SET amount = amount * :by WHERE day = :day", "parameters": {"by": 2, "day": 1}}
    change |= {"table": "orders", "where": "day = :day", "checks": ["SELECT * FROM orders WHERE amount < 0"]}

    plan = agent("plan_change", **change)
    assert (plan["would_be"], plan["error"], shop.db.orders()) == ("committed", None, ORIGINAL)
    assert "2 updated" in plan["effects"][0] and "totals" in plan["downstream"][0]

    saga_id = agent("apply_change", **change)["saga_id"]
    assert shop.db.orders() == DOUBLED
    assert agent("list_sagas", state="committed", limit=1)["sagas"][0]["saga_id"] == saga_id
    for asked in ({"saga_id": saga_id}, {"tables": ["orders"]}):
        assert "totals" in str(agent("blast_radius_analysis", **asked)["dependents"])
    assert agent("rollback_change", saga_id=saga_id, dry_run=True)["would_be"] == "rolled_back"
    assert shop.db.orders() == DOUBLED

    assert agent("rollback_change", saga_id=saga_id)["state"] == "rolled_back"
    assert shop.db.orders() == ORIGINAL
    trail = agent("get_audit_trail", saga_id=saga_id)
    assert trail["intact"] and {(each["actor"], each["tool"]) for each in trail["receipts"]} == {("claude", "mcp")}


def test_a_generated_undo_takes_its_migration_back(agent, shop):
    made = agent("generate_migration", sql="ALTER TABLE orders ADD COLUMN paid BOOLEAN")
    assert (made["verdict"], made["undo_needs_saved_rows"], shop.db.orders()) == ("restored", False, ORIGINAL)
    shop.db.sql(made["forward_sql"])
    assert len(shop.db.orders()[0]) == 5
    shop.db.sql(made["undo_sql"])
    assert shop.db.orders() == ORIGINAL


def test_a_dropped_column_comes_back_with_its_values(agent, shop):
    drop = "ALTER TABLE orders DROP COLUMN note"
    assert agent("generate_migration", sql=drop)["undo_needs_saved_rows"]
    saga_id = agent("apply_change", sql=drop)["saga_id"]
    assert shop.db.orders() == [row[:3] for row in ORIGINAL]
    agent("rollback_change", saga_id=saga_id)
    assert shop.db.orders() == ORIGINAL


def test_a_failed_check_withdraws_the_change_or_holds_it(agent, shop):
    change = {"sql": DOUBLE, "checks": ["SELECT note FROM orders WHERE amount > 35"]}
    assert agent("plan_change", **change)["would_be"] == "rolled_back"
    failed = agent("apply_change", **change)
    assert (failed["state"], failed["error"]["code"], shop.db.orders()) == ("rolled_back", "RB306", ORIGINAL)
    held = agent("apply_change", **change, on_check_failure="escalate")
    assert (held["state"], shop.db.orders()) == ("held", DOUBLED)
    agent("rollback_change", saga_id=held["saga_id"])
    assert shop.db.orders() == ORIGINAL


@pytest.mark.parametrize(
    "change",
    [
        {"sql": "UPDATE orders SET amount = CAST(note AS INTEGER)"},
        {"sql": "UPDATE orders SET amount = error(note)"},
        {"sql": DOUBLE, "max_rows": 1},
        {"sql": DOUBLE, "table": "orders", "where": "id = 1"},
        {"sql": DOUBLE, "checks": ["SELECT 1 FROM orders WHERE CAST(note AS INTEGER) > 0"]},
    ],
)
def test_what_fails_changes_nothing_and_quotes_no_row(agent, shop, change):
    assert agent("plan_change", **change)["error"]
    failed = agent("apply_change", **change)
    assert failed["error"] and shop.db.orders() == ORIGINAL
    agent("get_audit_trail", saga_id=failed["saga_id"])


def test_a_conflict_is_left_to_a_person(agent, shop):
    saga_id = agent("apply_change", sql=DOUBLE)["saga_id"]
    shop.db.sql("UPDATE orders SET amount = 7, note = 'damson' WHERE id = 1")

    stopped = agent("rollback_change", saga_id=saga_id)
    assert (stopped["conflicts"], shop.db.amounts()) == (1, [7, 40, 30])
    assert "overwrite" not in stopped["error"]["fix"]
    with pytest.raises(Refused):
        agent("rollback_change", saga_id=saga_id, on_conflict="overwrite")
    assert agent("rollback_change", saga_id=saga_id, on_conflict="skip")["state"] == "undo_incomplete"
    assert shop.db.amounts() == [7, 20, 30]
    agent("get_audit_trail", saga_id=saga_id)

    shop.client().keep(saga_id, "theirs is right")
    with pytest.raises(Refused, match="only a person"):
        agent("rollback_change", saga_id=saga_id)


def test_a_proposal_waits_and_runs_once_approved(agent, shop):
    shop.at("L2")
    assert agent("plan_change", sql=DOUBLE)["would_be"] == "awaiting_approval"
    saga_id = agent("apply_change", sql=DOUBLE)["saga_id"]
    assert agent("apply_change", sql=DOUBLE)["saga_id"] == saga_id
    withdrawn = agent("apply_change", sql="DELETE FROM orders")["saga_id"]
    agent("rollback_change", saga_id=withdrawn)
    (waiting,) = agent("list_sagas", state="awaiting_approval")["sagas"]
    assert (waiting["saga_id"], waiting["waits_for"], shop.db.orders()) == (saga_id, ["dana"], ORIGINAL)

    assert "MCP server" in once_approved(shop.client().saga(saga_id))
    shop.approve(saga_id)
    assert shop.ending(saga_id).state == "committed"
    agent("list_sagas")  # waits until the server has let go of the file
    assert shop.db.orders() == DOUBLED


def test_a_halt_stops_changes_and_rehearsals_but_no_undo(agent, shop):
    saga_id = agent("apply_change", sql=DOUBLE)["saga_id"]
    shop.client().halt(reason="incident")
    try:
        assert agent("apply_change", sql=DOUBLE)["error"]["code"] == "RB608"
        for tool in ("plan_change", "generate_migration"):
            with pytest.raises(Refused, match="RB608"):
                agent(tool, sql="DROP TABLE orders")
        assert shop.db.orders() == DOUBLED
        agent("rollback_change", saga_id=saga_id)
        assert shop.db.orders() == ORIGINAL
    finally:
        shop.client().unhalt()


def test_at_l0_nothing_is_rehearsed_and_at_l1_nothing_is_kept(agent, shop):
    shop.at("L0")
    for tool in ("plan_change", "generate_migration"):
        with pytest.raises(Refused, match="RB603"):
            agent(tool, sql="DROP TABLE orders")
    shop.at("L1")
    assert agent("plan_change", sql=DOUBLE)["would_be"] == "refused"
    assert agent("apply_change", sql=DOUBLE)["error"]["code"] == "RB603"
    assert shop.db.orders() == ORIGINAL


def test_another_database_and_its_sagas_are_out_of_reach(agent, shop, tmp_path):
    other = Database(f"duckdb:///{tmp_path / 'other.duckdb'}")
    other.sql(ORDERS)
    saga_id = shop.client().run(other.url, DOUBLE).saga_id
    for name in (other.url, other.path):
        with pytest.raises(Refused, match="RB201"):
            agent("apply_change", sql=DOUBLE, database=name)
    for tool in ("rollback_change", "get_audit_trail", "blast_radius_analysis"):
        with pytest.raises(Refused, match="RB503"):
            agent(tool, saga_id=saga_id)
    assert saga_id not in str(agent("list_sagas", limit=200))

    confined = shop.client()
    confined.targets.confine([Target(url=shop.db.url)])
    assert confined.undo(saga_id).error.code == confined.run(other.url, DOUBLE).error.code == "RB201"
    assert other.orders() == DOUBLED


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO orders SELECT * FROM read_csv('{}/rows.csv')",
        "INSERT INTO orders SELECT * FROM '{}/rows.csv'",
        "COPY orders FROM '{}/rows.csv'",
        "COPY orders TO '{}/out.csv'",
        "CREATE TABLE taken AS SELECT * FROM read_text('{}/rows.csv')",
        "SET enable_external_access = true; INSERT INTO orders SELECT * FROM '{}/rows.csv'",
        "ATTACH '{}/other.duckdb' AS other; DELETE FROM other.orders",
        "EXPORT DATABASE '{}/export'",
        "INSERT INTO orders SELECT * FROM '{}/rows.csv'; COMMIT; ALTER TABLE orders ADD COLUMN paid BOOLEAN",
    ],
)
def test_sql_reaches_no_other_file(agent, shop, tmp_path, sql):
    (tmp_path / "rows.csv").write_text("id,day,amount,note\n9,9,9,damson\n")
    other = Database(f"duckdb:///{tmp_path / 'other.duckdb'}")
    other.sql(ORDERS)
    sql = sql.format(tmp_path)
    assert agent("plan_change", sql=sql)["error"] and agent("generate_migration", sql=sql)["error"]
    assert agent("apply_change", sql=sql)["state"] == "refused"
    assert shop.db.orders() == other.orders() == ORIGINAL
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.duckdb", "rows.csv"]


def test_neither_a_check_nor_a_rehearsal_on_a_copy_reads_a_file(agent, shop, tmp_path):
    from airflow_rollback_provider.core.migrations import Migration

    (rows := tmp_path / "rows.csv").write_text("id\n9\n")
    assert agent("plan_change", sql=DOUBLE, checks=[f"SELECT * FROM '{rows}' WHERE id = 1"])["error"]
    series = [("a", Migration(f"CREATE TABLE a AS FROM '{rows}'")), ("b", Migration("CREATE TABLE b (id INT)"))]
    client = shop.client()
    assert not client.rehearse(shop.db.url, series)[0].error
    client.targets.confine([Target(url=shop.db.url)])
    assert client.rehearse(shop.db.url, series)[0].error


def test_on_postgres_through_a_connection(own, postgres_url, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_PG", postgres_url.replace("postgresql:", "postgres:"))
    (pg := Database(postgres_url)).sql(ORDERS)
    own.at("L3")
    with own.serving("--conn-id", "pg", "--db", own.db.url) as agent:
        with pytest.raises(Refused, match="RB201"):
            agent("apply_change", sql=DOUBLE)
        twice = agent("apply_change", database="pg", sql="UPDATE orders SET amount = CAST(note AS INTEGER)")
        saga_id = agent("apply_change", database="pg", sql=DOUBLE)["saga_id"]
        assert (twice["state"], pg.orders(), own.db.orders()) == ("refused", DOUBLED, ORIGINAL)
        agent("rollback_change", saga_id=saga_id)
        assert pg.orders() == ORIGINAL


def propose(shop, target, sql=DOUBLE):
    tools = Tools(shop.client("claude", tool="mcp"), [target], "dana", "default")
    return tools, tools.apply_change(None, "rollback", sql=sql)["saga_id"]


def test_the_server_and_workers_together_run_a_proposal_once(own):
    tools, saga_id = propose(own, Target(conn_id="shop"))
    assert own.client().carry_out(saga_id).error.code == "RB604"
    assert own.db.orders() == ORIGINAL
    own.approve(saga_id)

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(own.client("worker").carry_out, saga_id) for _ in range(2)]
        tools.run_approved()
    assert [(each.result().state, each.result().error) for each in workers] == [("committed", None)] * 2
    assert own.db.orders() == DOUBLED
    assert sum(event.action == Action.STEP_INTENDED for event in own.client().saga(saga_id).events) == 1

    own.client().undo(saga_id)
    assert (own.client().carry_out(saga_id).state, own.db.orders()) == ("rolled_back", ORIGINAL)


def test_a_worker_keeps_a_proposal_from_other_files_too(own):
    (rows := own.folder / "rows.csv").write_text("id,day,amount,note\n9,9,9,x\n")
    _, saga_id = propose(own, Target(conn_id="shop"), f"INSERT INTO orders SELECT * FROM '{rows}'")
    own.approve(saga_id)
    assert (own.client().carry_out(saga_id).state, own.db.orders()) == ("refused", ORIGINAL)


def test_a_worker_that_cannot_reach_the_database_leaves_the_approval_to_the_server(own):
    _, saga_id = propose(own, Target(url=own.db.url))
    own.approve(saga_id)
    with closing(duckdb.connect(own.folder / "other.duckdb")):
        for target, code in ((None, "RB201"), (Target(url=f"duckdb:///{own.folder}/other.duckdb"), "RB208")):
            with pytest.raises(RollbackError, match=code):
                own.client().carry_out(saga_id, target)
    Tools(own.client("claude", tool="mcp"), [Target(url=own.db.url)], "dana", "default").run_approved()
    assert own.db.orders() == DOUBLED


def test_the_service_refuses_an_agent_even_under_an_approvers_name(own):
    _, saga_id = propose(own, Target(url=own.db.url))
    client = own.client("dana")
    client.is_agent = True
    head = client.ledger.head()
    for decide in (
        lambda: client.answer(saga_id, Answer(Choice.APPROVE, "dana")),
        lambda: client.undo(saga_id, "overwrite"),
        lambda: client.undo(saga_id, "keep"),
        lambda: client.undo(saga_id, rulings={"change": "any"}),
        lambda: client.undo(saga_id, volatile=["amount"]),
        lambda: client.undo_all([], "overwrite"),
        lambda: client.reapply(saga_id, "overwrite"),
        lambda: client.keep(saga_id, "fine"),
        lambda: client.ack(saga_id),
        lambda: client.prune(older_than_days=0),
        lambda: client.unhalt(),
        lambda: client.reset_breaker("default", "fine"),
    ):
        with pytest.raises(RollbackError, match="only a person"):
            decide()
    assert client.ledger.head() == head


@pytest.mark.parametrize("flags", [(), ("--db", "shop.duckdb")])
def test_a_bad_start_writes_nothing_to_the_wire(own, flags):
    ran = spawn(*PROGRAM, "mcp", "--ledger", own.ledger, *flags)
    assert (ran.status, ran.out) == (2, "")
