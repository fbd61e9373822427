"""The FastAPI app: its routes, its headers, and how errors are answered."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from airflow_rollback_provider import __version__
from airflow_rollback_provider.core.errors import Code, RollbackError, unexpected
from airflow_rollback_provider.sql.masking import mask
from airflow_rollback_provider.ui import PREFIX, api, pages
from airflow_rollback_provider.ui.access import Visitor
from airflow_rollback_provider.ui.rendering import airflow_root, render

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; frame-ancestors 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_STATUSES = {Code.BAD_ARGUMENT: 400, Code.NOT_AN_APPROVER: 403, Code.NO_SAGA: 404, Code.NO_AIRFLOW: 503}


def build() -> FastAPI:
    # FastAPI's own pages would be open, and load their scripts from another host.
    app = FastAPI(title="Rollback inbox", version=__version__, docs_url=None, redoc_url=None, openapi_url=None)
    app.include_router(api.router)
    app.include_router(pages.router)

    @app.get("/api/v1/openapi.json", include_in_schema=False)
    def schema(_: Visitor) -> Any:
        return app.openapi()

    @app.middleware("http")
    async def guarded(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = await proceed(request)
        except Exception as error:
            response = _refuse(request, error)
        response.headers.update({name: value for name, value in HEADERS.items() if name not in response.headers})
        return response

    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return app


def _refuse(request: Request, error: Exception) -> Response:
    status, said = _explained(error)
    path = PREFIX + request.url.path.partition(PREFIX)[2]
    if path.startswith(f"{PREFIX}/api/") and "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"error": said}, status)
    if status == 401 and request.method == "GET":
        here = airflow_root() + path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"{airflow_root()}/api/v2/auth/login?{urlencode({'next': here})}", 303)
    return render(request, None, "error.html", status, error=said)


def _explained(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, HTTPException):
        return error.status_code, {"code": None, "message": str(error.detail), "fix": None}
    if isinstance(error, RequestValidationError | ValidationError):
        faults = "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()[:3] if each["loc"])
        error = RollbackError(Code.BAD_ARGUMENT, f"The request does not fit: {faults}.", "Correct it.")
    if isinstance(error, RollbackError):
        status, problem = _STATUSES.get(error.code, 503 if error.transient else 409), error.problem
    else:
        status, problem = 500, unexpected(error, "The command line shows the same sagas.")
    return status, {"code": problem.code, "message": mask(problem.message), "fix": problem.fix}
