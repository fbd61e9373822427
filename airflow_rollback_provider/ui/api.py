"""The JSON routes."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from airflow_rollback_provider.core.codec import dump
from airflow_rollback_provider.ui.access import Visitor
from airflow_rollback_provider.ui.acting import Ack, Acting, Keep, Preview, Reply, Rollback, Switch

router = APIRouter(prefix="/api/v1")


def _inbox(access: Visitor) -> Acting:
    return Acting(access)


Inbox = Annotated[Acting, Depends(_inbox)]
Text = Annotated[str, Query(max_length=500)]
Seq = Annotated[int | None, Query(ge=1, le=2**62)]
Days = Annotated[int, Query(ge=1, le=366)]


@dataclass
class Filters:
    q: Text = ""
    state: Text = ""
    domain: Text = ""
    owner: Text = ""
    dag_id: Text = ""
    run_id: Text = ""
    before: Seq = None
    limit: Annotated[int, Query(ge=1, le=200)] = 25

    def of(self, inbox: Acting) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if name != "q"}
        return inbox.history(**given, text=self.q)


@router.get("/needs")
def needs(inbox: Inbox) -> Any:
    """What waits for a person, the caller's own first."""
    return dump(inbox.needs())


@router.get("/sagas")
def sagas(inbox: Inbox, filters: Annotated[Filters, Depends()]) -> Any:
    """Newest first. Give `before` from one page to get the next."""
    return filters.of(inbox)


@router.get("/sagas/{saga_id}")
def saga(inbox: Inbox, saga_id: str) -> Any:
    """One saga in full, from the ledger."""
    return dump(inbox.trace(saga_id))


@router.get("/sagas/{saga_id}/rows")
def rows(inbox: Inbox, saga_id: str, limit: Annotated[int, Query(ge=1, le=200)] = 5) -> Any:
    """Changed rows of each table, conflicts first, as they were before and after and are now."""
    return inbox.rows(saga_id, limit)


@router.get("/sagas/{saga_id}/downstream")
def downstream(inbox: Inbox, saga_id: str) -> Any:
    """Its blast radius."""
    return inbox.downstream(saga_id)


@router.get("/sagas/{saga_id}/receipts")
def receipts(inbox: Inbox, saga_id: str, before: Seq = None) -> Any:
    """Its last receipts, and the faults in their hashes and links."""
    return dump(inbox.receipts(saga_id, before))


@router.get("/sagas/{saga_id}/undo.sql", response_class=Response)
def script(inbox: Inbox, saga_id: str) -> Response:
    """The undo, as SQL to run by hand."""
    text = inbox.script(saga_id).encode(errors="backslashreplace")
    saved_as = {"Content-Disposition": f'attachment; filename="undo-{saga_id}.sql"'}
    return Response(text, media_type="text/plain; charset=utf-8", headers=saved_as)


@router.get("/sagas/{saga_id}/jobs/{job_id}")
def job(inbox: Inbox, saga_id: str, job_id: str) -> Any:
    """How far a preview, a rollback or a keep has come, and its outcome."""
    return dump(inbox.job(saga_id, job_id))


@router.post("/sagas/{saga_id}/preview", status_code=202)
def preview(inbox: Inbox, saga_id: str, body: Preview) -> Any:
    """Start a dry run of the undo on a worker."""
    return inbox.preview(saga_id, body)


@router.post("/sagas/{saga_id}/rollback", status_code=202)
def roll_back(inbox: Inbox, saga_id: str, body: Rollback) -> Any:
    """Start the undo on a worker."""
    return inbox.roll_back(saga_id, body)


@router.post("/sagas/{saga_id}/keep", status_code=202)
def keep(inbox: Inbox, saga_id: str, body: Keep) -> Any:
    """Accept a held or partly undone saga as it stands."""
    return inbox.keep(saga_id, body)


@router.post("/sagas/{saga_id}/ack")
def ack(inbox: Inbox, saga_id: str, body: Ack) -> Any:
    """Stop the reminders."""
    return inbox.ack(saga_id, body)


@router.post("/sagas/{saga_id}/answer")
def answer(inbox: Inbox, saga_id: str, body: Reply) -> Any:
    """Approve, reject, send back or steer a plan."""
    return inbox.answer(saga_id, body)


@router.post("/halt")
def halt(inbox: Inbox, body: Switch) -> Any:
    """Let no step start or commit."""
    return inbox.halt(body)


@router.post("/unhalt")
def unhalt(inbox: Inbox, body: Switch) -> Any:
    """Lift a halt."""
    return inbox.unhalt(body)


@router.get("/domains")
def domains(inbox: Inbox, domain: Text = "", days: Days = 30) -> Any:
    """Each domain's record, and its figures day by day."""
    return {"domains": inbox.domains(days, domain)}
