"""The pages, and the forms on them."""

import json
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.ui import acting
from airflow_rollback_provider.ui.access import Visitor
from airflow_rollback_provider.ui.api import Days, Filters, Inbox, Text
from airflow_rollback_provider.ui.conflicts import conflicts_of
from airflow_rollback_provider.ui.rendering import render, root_of

router = APIRouter(include_in_schema=False)

SAMPLED = 5
_STATIC = {"inbox.css": "text/css", "inbox.js": "text/javascript"}


async def _fields(request: Request, _: Visitor) -> dict[str, str]:
    return {name: str(value) for name, value in (await request.form()).items() if name != "token"}


Fields = Annotated[dict[str, str], Depends(_fields)]


def _to(request: Request, saga_id: str, job: str | None = None) -> Response:
    return RedirectResponse(f"{root_of(request)}/sagas/{saga_id}" + (f"/jobs/{job}" if job else ""), 303)


@router.get("/static/{name}")
def static(_: Visitor, name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404, "There is no such file.")
    content = (files(__package__) / "static" / name).read_bytes()
    return Response(content, media_type=_STATIC[name], headers={"Cache-Control": "private, max-age=300"})


@router.get("/")
def home(request: Request, inbox: Inbox, filters: Annotated[Filters, Depends()]) -> Response:
    given = {name: value for name, value in request.query_params.items() if value and name != "before"}
    needs = None if given or filters.before else inbox.needs()
    shown: dict[str, Any] = {"needs": needs, "history": filters.of(inbox), "filters": vars(filters), "given": given}
    return render(request, inbox.access, "home.html", **shown, domains=inbox.domain_names)


@router.get("/runs/{dag_id}/{run_id:path}")
def run(request: Request, inbox: Inbox, dag_id: str, run_id: str, task: Text = "") -> Response:
    """The tab of a DAG run. A step's link comes here too, and goes on to the latest saga that has the step."""
    if not inbox.access.may_see(dag_id):
        raise HTTPException(404, "There is no such DAG, or you may not see it.")
    history = inbox.history(200, dag_id=dag_id, run_id=run_id)
    for each in history["sagas"] if task else ():
        if task in inbox.saga(each["saga_id"]).spec.origin.get("steps", ()):
            return RedirectResponse(f"{root_of(request)}/sagas/{each['saga_id']}#step-{quote(task)}", 303)
    return render(request, inbox.access, "run.html", history=history)


@router.get("/sagas/{saga_id}")
def saga(request: Request, inbox: Inbox, saga_id: str) -> Response:
    shown: dict[str, Any] = {"saga": inbox.trace(saga_id), "chain": inbox.receipts(saga_id)}
    return render(request, inbox.access, "saga.html", **shown, previews="preview" in request.query_params)


@router.get("/sagas/{saga_id}/rows")
def rows(request: Request, inbox: Inbox, saga_id: str) -> Response:
    return render(request, inbox.access, "rows.html", **inbox.rows(saga_id, SAMPLED))


@router.get("/sagas/{saga_id}/downstream")
def downstream(request: Request, inbox: Inbox, saga_id: str) -> Response:
    return render(request, inbox.access, "downstream.html", radius=inbox.downstream(saga_id))


@router.get("/sagas/{saga_id}/jobs/{job_id}")
def job(request: Request, inbox: Inbox, saga_id: str, job_id: str) -> Response:
    found, trace = inbox.job(saga_id, job_id), inbox.trace(saga_id)
    if not (found["form"].get("dry_run") and found["ended"] and "steps" in (found["outcome"] or {})):
        return render(request, inbox.access, "job.html", saga=trace, job=found)
    conflicts = conflicts_of(inbox, found["outcome"])
    return render(request, inbox.access, "preview.html", saga=trace, job=found, conflicts=conflicts)


@router.get("/domains")
def domains(request: Request, inbox: Inbox, domain: Text = "", days: Days = 30) -> Response:
    found = inbox.domains(days, domain)
    if domain:
        halts = [halt for halt in inbox.halts() if (halt["scope"]["domain"] or "").casefold() == found[0]["domain"]]
        return render(request, inbox.access, "domain.html", domain=found[0], days=days, halts=halts)
    return render(request, inbox.access, "domains.html", domains=found, days=days)


@router.post("/sagas/{saga_id}/preview")
def preview(request: Request, inbox: Inbox, saga_id: str, fields: Fields) -> Response:
    return _to(request, **inbox.preview(saga_id, acting.Preview.model_validate(fields)))


@router.post("/sagas/{saga_id}/rollback")
def roll_back(request: Request, inbox: Inbox, saga_id: str, fields: Fields) -> Response:
    ruled = {name.removeprefix("row:"): fields.pop(name) for name in list(fields) if name.startswith("row:")}
    body: dict[str, Any] = dict(fields)
    if (mode := fields.get("on_conflict", "")).startswith("by row"):
        body |= {f"{kind}_rows": [row for row in ruled if ruled[row] == kind] for kind in ("keep", "restore")}
        body["on_conflict"] = "stop" if mode == "by row" else "keep"
    return _to(request, **inbox.roll_back(saga_id, acting.Rollback.model_validate(body)))


@router.post("/sagas/{saga_id}/keep")
def keep(request: Request, inbox: Inbox, saga_id: str, fields: Fields) -> Response:
    return _to(request, **inbox.keep(saga_id, acting.Keep.model_validate(fields)))


@router.post("/sagas/{saga_id}/ack")
def ack(request: Request, inbox: Inbox, saga_id: str, fields: Fields) -> Response:
    inbox.ack(saga_id, acting.Ack.model_validate(fields))
    return _to(request, saga_id)


@router.post("/sagas/{saga_id}/answer")
def answer(request: Request, inbox: Inbox, saga_id: str, fields: Fields) -> Response:
    typed = {name.removeprefix("value:"): fields.pop(name) for name in list(fields) if name.startswith("value:")}
    plans = (each.proposal for each in inbox.saga(saga_id).awaited if each.proposal.id == fields.get("plan"))
    now = next((plan.values for plan in plans), {})
    values = {name: _as_before(name, text, now.get(name, "")) for name, text in typed.items()}
    done = inbox.answer(saga_id, acting.Reply.model_validate({**fields, "values": values}))
    return _to(request, saga_id, done["job"])


def _as_before(name: str, text: str, before: Any) -> Any:
    """A field that held text gives text, and any other JSON."""
    try:
        return text if isinstance(before, str) else json.loads(text)
    except (ValueError, RecursionError):
        raise RollbackError(Code.BAD_ARGUMENT, f"The new {name} is not JSON.", "Write it like the old value.") from None


@router.post("/halt")
def halt(request: Request, inbox: Inbox, fields: Fields) -> Response:
    return render(request, inbox.access, "halted.html", report=inbox.halt(acting.Switch.model_validate(fields)))


@router.post("/unhalt")
def unhalt(request: Request, inbox: Inbox, fields: Fields) -> Response:
    inbox.unhalt(acting.Switch.model_validate(fields))
    return RedirectResponse(f"{root_of(request)}/", 303)
