"""What the inbox shows, as the data of its JSON routes. Each method checks the visitor's rights itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from statistics import median
from typing import Any

from fastapi import HTTPException

from airflow_rollback_provider.cli import records
from airflow_rollback_provider.core.approvals import Answer, Choice
from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.halts import Halt
from airflow_rollback_provider.core.policy import ANY_DOMAIN
from airflow_rollback_provider.core.saga import Saga, State
from airflow_rollback_provider.service import reporting
from airflow_rollback_provider.service.escalation import headline, title_of
from airflow_rollback_provider.service.index import Query
from airflow_rollback_provider.service.marks import Marks
from airflow_rollback_provider.service.selection import Selection
from airflow_rollback_provider.ui import airflow_side
from airflow_rollback_provider.ui.access import Access, dag_of
from airflow_rollback_provider.ui.shelf import shelf
from airflow_rollback_provider.ui.timeline import timeline

EXPIRING = "expiring"
SHOWN_OF_A_KIND = 10
MOST_RECEIPTS = 500
_HIDDEN = "one that you may not see"


class Reading:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.index = shelf().index
        self.client = shelf().client(access.name)

    def saga(self, saga_id: str) -> Saga:
        """One that is hidden is as one that does not exist."""
        if len(saga_id) < 100 and self.client.ledger.events(saga_id)[:1]:
            saga = self.client.saga(saga_id)
            if self.access.may_see(dag_of(saga)):
                return saga
        raise HTTPException(404, "There is no such saga, or you may not see its DAG.")

    def needs(self) -> dict[str, Any]:
        kinds = {"approvals": State.AWAITING_APPROVAL, "held": State.HELD, "incomplete": State.UNDO_INCOMPLETE}
        groups = {}
        for kind, state in (*kinds.items(), (EXPIRING, EXPIRING)):
            query = self._query(state)
            found = self.index.sagas(query, SHOWN_OF_A_KIND, first=self.access.name, soonest=kind == EXPIRING)
            groups[kind] = {"count": self.index.count(query), "state": state, "sagas": found}
        return groups | {"halts": self.halts(), "complete": self._is_whole}

    def history(self, limit: int, state: str = "", **filters: Any) -> dict[str, Any]:
        found = self.index.sagas(replace(self._query(state), **filters), limit + 1)
        before = found[limit - 1]["seq"] if len(found) > limit else None
        return {"sagas": found[:limit], "before": before, "complete": self._is_whole}

    def halts(self, saga: Saga | None = None) -> list[dict[str, Any]]:
        halts = [h for h in self.client.halts() if (h.scope.covers(saga.spec, saga.id) if saga else self._sees(h))]
        return [dump(halt) | {"may_lift": self.may_switch(halt.scope.domain, halt.scope.saga_id)} for halt in halts]

    def may_switch(self, domain: str | None, saga_id: str | None) -> bool:
        """A halt of a domain, or of everything, is for those who may act on every DAG that it has had."""
        if saga_id:
            return self.access.may_act(dag_of(self.client.saga(saga_id)))
        return self._is_whole and all(map(self.access.may_act, self._dags_of(domain) or {""}))

    def trace(self, saga_id: str) -> dict[str, Any]:
        saga, access = self.saga(saga_id), self.access
        detail = records.detail(saga)
        detail["origin"] = {name: value for name, value in saga.spec.origin.items() if name not in {"routes", "layout"}}
        for shown, approval in zip(detail["approvals"], saga.approvals, strict=True):
            is_open = approval in saga.awaited
            answered = is_open and bool(approval.asker) and airflow_side.is_answered(saga, approval)
            shown |= {"open": is_open, "answered": answered}
            shown["objection"] = self.objection(saga, approval.asker) if is_open else None
        tried = (event.arguments["saga_id"] for event in saga.events if event.action == Action.PLAYBOOK_TRIED)
        return detail | {
            "title": title_of(saga),
            "headline": headline(saga),
            "undoable": bool(saga.live or saga.in_doubt) and not saga.pruned,
            "timeline": timeline(saga),
            "halts": self.halts(saga),
            "attempted": list(dict.fromkeys(filter(None, tried))),
            "may": {"act": access.may_act(dag_of(saga)), "read_rows": access.may_read_rows(saga)},
        }

    def objection(self, saga: Saga, asker: str) -> str | None:
        """Why this visitor's answer would not count."""
        if not self.access.may_answer(dag_of(saga)):
            return "You may not answer for this DAG."
        try:
            self.client.require_counting(saga.id, Answer(Choice.APPROVE, self.approver_name), asker=asker)
        except RollbackError as error:
            return error.message
        return None

    @property
    def approver_name(self) -> str:
        return self.client.policy().name_of(str(self.access.user.get_id()), self.access.name)

    def rows(self, saga_id: str, limit: int) -> dict[str, Any]:
        saga = self.saga(saga_id)
        if not self.access.may_read_rows(saga):
            raise HTTPException(403, "Row values are shown only to those who may see the saga's connections.")
        if saga.pruned:
            raise RollbackError(Code.PRUNED, "Its saved rows were pruned.", "They are kept only for its retention.")
        return {"steps": dump(self.client.sample(saga.id, limit))}

    def downstream(self, saga_id: str) -> dict[str, Any]:
        radius = self.client.blast_radius(self.saga(saga_id).id)
        shown = [
            each if self._may_name(each.kind, each.name) else replace(each, name=_HIDDEN, owner="")
            for each in radius.dependents
        ]
        return dict(dump(replace(radius, dependents=tuple(shown))))

    def script(self, saga_id: str) -> str:
        scripts = self.client.scripts(self.saga(saga_id).id)
        if not scripts:
            raise RollbackError(Code.WRONG_STATE, "Nothing is left to undo.", "The timeline shows what was done.")
        return "\n".join(f"-- File: {name}\n" * (len(scripts) > 1) + script for name, script in scripts.items())

    def receipts(self, saga_id: str, before: int | None = None) -> dict[str, Any]:
        saga = self.saga(saga_id)
        events = [event for event in saga.events if before is None or event.seq < before]
        shown = [replace(event, arguments={"step": event.arguments.get("step")}) for event in events[-MOST_RECEIPTS:]]
        return {
            "receipts": shown,
            "count": len(saga.events),
            "before": shown[0].seq if len(events) > MOST_RECEIPTS else None,
            "faults": self.client.ledger.verify_saga(saga.id),
            "head": str(self.client.ledger.head()),
        }

    def job(self, saga_id: str, job_id: str) -> dict[str, Any]:
        saga = self.saga(saga_id)
        if (job := airflow_side.find_job(saga.id, job_id)) is None:
            raise HTTPException(404, "This saga has no such job.")
        saga = self.saga(saga_id)  # no older than the job's state
        since = [each for each in timeline(saga) if each.time >= job.queued_at and not job.form.get("dry_run")]
        # A guess at a row's values could be tested against its id.
        form = {name: value for name, value in job.form.items() if not name.endswith("_rows")}
        outcome = job.outcome and {name: value for name, value in job.outcome.items() if name != "downstream"}
        if outcome and not all(self._may_name("saga", each["saga_id"]) for each in outcome.get("cascaded", ())):
            raise HTTPException(403, "This takes in a later saga, whose DAG you may not see.")
        return dict(dump(job)) | {
            "outcome": outcome,
            "form": form,
            "ended": job.ended,
            "saga_state": saga.state,
            "progress": since,
        }

    def domains(self, days: int, domain: str = "") -> list[dict[str, Any]]:
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        dates = [today - timedelta(days=back) for back in reversed(range(days))]
        found = self.index.days(replace(self._query(), since=dates[0], domain=domain))
        names = [name for name in self.domain_names if not domain or name == domain.strip().casefold()]
        if domain and not names:
            raise HTTPException(404, "There is no such domain, or you may see none of its sagas.")
        return [self._domain(name, [date.date().isoformat() for date in dates], found.get(name, {})) for name in names]

    @cached_property
    def domain_names(self) -> list[str]:
        policy = self.client.journal.policy.if_readable()
        unused = set(policy.domains) - {ANY_DOMAIN, *self._dags} if policy and self.access.may_see("") else set()
        return sorted(unused | {name for name, dags in self._dags.items() if dags & self._visible})

    def _domain(self, name: str, dates: Sequence[str], days: dict[str, tuple[Marks, list[float]]]) -> dict[str, Any]:
        times = [seconds for _, some in days.values() for seconds in some]
        report = reporting.judge(self.client.gate, name, [marks for marks, _ in days.values()], times)
        series = []
        for date in dates:
            marks, some = days.get(date, (Marks(), []))
            series.append({"date": date, **dump(marks), "recover_median": median(some) if some else None})
        whole = self._is_whole and self._dags_of(name) <= self._visible
        return dict(dump(report)) | {"days": series, "whole": whole, "may_switch": self.may_switch(name, None)}

    def _query(self, state: str = "") -> Query:
        if state == EXPIRING:
            now = datetime.now(UTC)
            soon = now + (self.client.settings.warn_before or timedelta(days=3))
            return Query(self._visible, states=(State.COMMITTED, State.KEPT), expires=(now, soon))
        selection = Selection(states=(state,) if state else ())
        return Query(self._visible, states=[each for each in State if selection.admits(each)] if state else ())

    def _sees(self, halt: Halt) -> bool:
        if halt.scope.saga_id:
            return self._may_name("saga", halt.scope.saga_id)
        return bool(self._dags_of(halt.scope.domain) & self._visible) or self.access.may_see("")

    def _may_name(self, kind: str, name: str) -> bool:
        if kind == "saga":
            return self.access.may_see(dag_of(self.client.saga(name)))
        return kind != "DAG" or self.access.may_see(name)

    def _dags_of(self, domain: str | None) -> set[str]:
        return self._dags.get(domain.strip().casefold(), set()) if domain else set().union(*self._dags.values())

    @cached_property
    def _is_whole(self) -> bool:
        return shelf().catch_up()

    @cached_property
    def _dags(self) -> dict[str, set[str]]:
        _ = self._is_whole
        return self.index.dags()

    @cached_property
    def _visible(self) -> set[str]:
        return self.access.visible(self._dags_of(None))
