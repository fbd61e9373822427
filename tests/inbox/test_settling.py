"""The preview's forms. One admin is signed in, and the undo DAG's task runs in this process."""

from __future__ import annotations

import io
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from airflow_rollback_provider import RollbackError
from airflow_rollback_provider.core.changes import SqlChange, Step, Target
from airflow_rollback_provider.core.saga import SagaSpec
from tests.airflow_front.warehouse import ORIGINAL

pytestmark = pytest.mark.ui


class Site:
    def __init__(self, office, web) -> None:
        self.office, self.web = office, web

    def saga(self, *statements: str) -> str:
        steps = [Step(f"s{n}", Target(self.office.warehouse.url), SqlChange(sql)) for n, sql in enumerate(statements)]
        return self.office.person().run_steps(SagaSpec("dana"), steps).saga_id

    def preview(self, saga_id: str, **fields: str) -> str:
        return self.web.post(f"/rollback/sagas/{saga_id}/preview", data=fields).raise_for_status().text

    def confirm(self, saga_id: str, page: str, mode: str, ruling: str = "keep") -> str:
        [offered] = re.findall(f'name="on_conflict" value="({mode}[^"]*)"', page)
        rows = dict.fromkeys(re.findall(f'name="(row:[^"]+)" value="{ruling}"', page), ruling)
        fields = {"preview": re.findall(r'name="preview" value="(\w+)"', page)[0], "on_conflict": offered, **rows}
        self.web.post(f"/rollback/sagas/{saga_id}/rollback", data=fields).raise_for_status()
        return self.office.saga(saga_id).state


@pytest.fixture
def site(office, monkeypatch):
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    from airflow_rollback_provider.cli.page import Page
    from airflow_rollback_provider.cli.streams import Outlet
    from airflow_rollback_provider.dags import rollback_undo
    from airflow_rollback_provider.operators.failures import AirflowFailException
    from airflow_rollback_provider.ui import access, airflow_side, app, shelf

    jobs = {}

    def start_job(form, user):
        pushed, name, state, now = {}, f"job{len(jobs)}", "failed", datetime.now(UTC)
        context = {"dag_run": SimpleNamespace(conf=form), "ti": SimpleNamespace(xcom_push=pushed.__setitem__)}
        with suppress(RollbackError, AirflowFailException):
            rollback_undo.get_task("decide").perform(office.person(user), Page(Outlet(io.StringIO())), context)
            state = "success"
        jobs[name] = airflow_side.Job(name, form, user, state, now, json.loads(pushed["outcome"]))
        return name

    monkeypatch.setattr(airflow_side, "start_job", start_job)
    monkeypatch.setattr(airflow_side, "find_job", lambda _, name: jobs[name])
    admin = SimpleNamespace(
        name="dana", token="", **{name: lambda _: True for name in ("may_see", "may_act", "may_read_rows")}
    )
    (inbox := app.build()).dependency_overrides[access._visitor] = lambda: admin
    (outer := FastAPI()).mount("/rollback", inbox)
    shelf.shelf.cache_clear()
    yield Site(office, TestClient(outer))
    shelf.shelf.cache_clear()


def setting(amount: int, where: str) -> str:
    return f"UPDATE raw.orders SET amount = {amount} WHERE {where}"


def test_the_conflicts_of_two_steps_are_settled_at_once(site, warehouse):
    warehouse.run("CREATE TABLE raw.notes (id int PRIMARY KEY, n int); INSERT INTO raw.notes VALUES (1, 0)")
    saga_id = site.saga(setting(0, "id < 3"), "UPDATE raw.notes SET n = 1")
    warehouse.run(setting(77, "id = 1") + "; UPDATE raw.notes SET n = 88")
    assert site.confirm(saga_id, site.preview(saga_id), "by row", "restore") == "rolled_back"
    assert (warehouse.amounts(), warehouse.run("SELECT n FROM raw.notes")) == (ORIGINAL, [(0,)])


def test_a_row_that_two_steps_wrote_is_kept(site, warehouse):
    saga_id = site.saga(setting(0, "id < 4"), setting(1, "id < 4"))
    warehouse.run(setting(77, "id = 1"))
    page = site.preview(saga_id)
    assert len(re.findall(r'name="row:[^"]+" value="keep"', page)) == 1
    assert (site.confirm(saga_id, page, "by row"), warehouse.amounts()) == ("compensated", ORIGINAL | {1: 77})


@pytest.mark.parametrize("by_a_saga", [True, False])
def test_a_stale_preview_overwrites_nothing(site, warehouse, by_a_saga):
    saga_id = site.saga(setting(0, "id < 3"))
    warehouse.run(setting(77, "id = 1"))
    page = site.preview(saga_id)
    (site.saga if by_a_saga else warehouse.run)(setting(500, "id = 2"))
    assert (site.confirm(saga_id, page, "overwrite"), warehouse.amounts()) == ("committed", ORIGINAL | {1: 77, 2: 500})
    assert (site.confirm(saga_id, site.preview(saga_id), "overwrite"), warehouse.amounts()) == ("rolled_back", ORIGINAL)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (setting(0, "id = 1"), "DELETE FROM raw.orders WHERE id = 1"),
        ("INSERT INTO raw.orders VALUES (9, '2024-03-02', 'x', 1)", "UPDATE raw.orders SET id = 19 WHERE id = 9"),
    ],
)
def test_restoring_is_not_offered_where_it_would_not_bring_the_old_row_back(site, warehouse, ours, theirs):
    saga_id = site.saga(ours)
    warehouse.run(theirs)
    left, page = warehouse.amounts(), site.preview(saga_id)
    assert not re.findall('value="(restore|overwrite)"', page)
    assert (site.confirm(saga_id, page, "by row"), warehouse.amounts()) == ("compensated", left)
