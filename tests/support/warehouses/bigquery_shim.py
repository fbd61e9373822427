"""BigQuery's REST protocol: jobs and their results."""

from __future__ import annotations

import copy
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any

from airflow_rollback_provider.testing.warehouse_harness import AGENT
from tests.support.warehouses.proxy import Reply, Request, Upstream
from tests.support.warehouses.rules.bigquery import BigQueryChecker, check_job
from tests.support.warehouses.shim import Call, Responder, Shim, VendorError

STREAMING_BUFFER = VendorError(
    "invalidQuery",
    "UPDATE or DELETE statement over table test-project.main_data.t would affect rows in the streaming buffer, "
    "which is not supported",
    400,
)
CONCURRENT_UPDATE = VendorError(
    "invalidQuery", "Transaction is aborted due to concurrent update against table test-project:main_data.t.", 400
)
NOT_SERIALIZABLE = VendorError(
    "invalidQuery", "Could not serialize access to table test-project:main_data.t due to concurrent update", 400
)
RATE_LIMIT = VendorError(
    "rateLimitExceeded", "Exceeded rate limits: too many table update operations for this table.", 403
)
BYTES_LIMIT = VendorError(
    "bytesBilledLimitExceeded", "Query exceeded limit for bytes billed: 1000000. 10485760 or higher required.", 400
)
BACKEND_ERROR = VendorError("backendError", "Error encountered during execution. Retrying may solve the problem.", 500)
ACCESS_DENIED = VendorError(
    "accessDenied", "Access Denied: Table test-project:main_data.t: Permission bigquery.tables.updateData denied", 403
)

_SUBMIT = re.compile(r"/bigquery/v2/projects/[^/]+/(jobs|queries)")
_ABOUT_JOB = re.compile(r"/bigquery/v2/projects/[^/]+/(jobs|queries)/([^/]+)(/cancel)?")
_REASONS = {403: "rateLimitExceeded", 429: "rateLimitExceeded", 400: "invalid", 404: "notFound", 409: "duplicate"}


def _literal(value: Any) -> str:
    if isinstance(value, date):
        return f"{'TIMESTAMP' if isinstance(value, datetime) else 'DATE'} '{value}'"
    return "NULL" if value is None else repr(value)


def _merge(into: dict[str, Any], patch: dict[str, Any]) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        else:
            into[key] = value


def _proto(error: VendorError) -> dict[str, Any]:
    return {"reason": error.code, "message": error.message}


def refusal(error: VendorError) -> Reply:
    """An error of the request, where no job has failed."""
    status = int(error.state or 400)
    return Reply({"error": {"code": status, "message": error.message, "errors": [_proto(error)]}}, status)


class BigQueryShim(Shim):
    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream)
        self.bucket_root = upstream.log.with_name("gcs")
        """The object `gs://b/o` is the file `b/o` here."""
        self._checker = BigQueryChecker()
        self._patches: dict[str, dict[str, Any]] = {}
        self._errors: dict[str, VendorError] = {}

    def patch_job(self, pattern: str, patch: dict[str, Any], **options: Any) -> Responder:
        """Merge fields, such as `statistics`, into the resource of each such job, whenever it is read."""

        def respond(call: Call) -> None:
            _merge(self._patches.setdefault(str(call.id), {}), patch)

        return self.on(pattern, respond, **options)

    def patch_table(self, table: str, patch: dict[str, Any]) -> None:
        """Merge fields, such as `streamingBuffer`, into the resource of the table of this bare name."""

        def respond(request: Request) -> Reply:
            reply = self.relay(request)
            if reply.status == 200:
                _merge(reply.body, patch)
            return reply

        self.route("GET", f"/tables/{re.escape(table)}$", respond)

    def relay(self, request: Request) -> Reply:
        if request.method == "POST" and _SUBMIT.fullmatch(request.path):
            return self._submit(self._call(request))
        if request.path.endswith("/tables") and isinstance(request.body, dict) and "schema" in request.body:
            fields = request.body["schema"].get("fields", [])
            self._checker.types.learn_fields(request.body["tableReference"]["tableId"], fields)
        reply = self.upstream.send(request)
        about = _ABOUT_JOB.fullmatch(request.path)
        return self._amend(about[2], about[1], reply) if about else reply

    def _submit(self, call: Call) -> Reply:
        if not call.by_product:
            self._checker.learn(call.sql)
        reply = self.dispatch(call)
        body = reply.body if isinstance(reply.body, dict) else {}
        if session := (body.get("statistics", body).get("sessionInfo") or {}).get("sessionId"):
            self._checker.opened(session)
        if call.session and (reply.status != 200 or "errorResult" in body.get("status", {})):
            self._checker.failed(call.session)
        return reply

    def _call(self, request: Request) -> Call:
        body = request.body
        if request.path.endswith("/queries"):
            job_id = body.setdefault("requestId", str(uuid.uuid4()))
            config = {"query": body, "labels": body.get("labels", {}), "dryRun": body.get("dryRun", False)}
        else:
            job_id = body.setdefault("jobReference", {}).setdefault("jobId", str(uuid.uuid4()))
            config = body["configuration"]
        kind = next(kind for kind in ("query", "load", "copy", "extract") if kind in config)
        destination = ".".join(config[kind].get("destinationTable", {}).values())
        sql = config["query"]["query"] if kind == "query" else f"{kind.upper()} {destination}"
        properties = {each["key"]: each["value"] for each in config[kind].get("connectionProperties", ())}
        by_product = AGENT not in request.headers.get("user-agent", "")
        return Call(self, request, sql, by_product, properties.get("session_id"), job_id, config)

    def check(self, call: Call) -> Iterable[tuple[str, str]]:
        yield from check_job(call.id, call.config)
        if query := call.config.get("query"):
            yield from self._checker.check(call.sql, call.session, "defaultDataset" in query)

    def run(self, call: Call) -> Reply:
        body, kind = copy.deepcopy(call.request.body), call.request.path.rpartition("/")[2]
        if kind == "queries":
            body["query"] = call.sql
        elif "query" in call.config:
            body["configuration"]["query"]["query"] = call.sql
        return self._amend(str(call.id), kind, self.upstream.send(replace(call.request, body=body)))

    def _amend(self, job_id: str, kind: str, reply: Reply) -> Reply:
        if reply.status != 200:
            return reply
        if kind == "queries":
            return refusal(self._errors[job_id]) if job_id in self._errors else reply
        _merge(reply.body.get("job", reply.body), self._patches.get(job_id, {}))
        return reply

    def rows_reply(self, call: Call, columns: Sequence[str], rows: list[Sequence[Any]]) -> Reply:
        selects = (
            ", ".join(f"{_literal(value)} AS `{name}`" for name, value in zip(columns, row, strict=True))
            for row in rows or [[""] * len(columns)]
        )
        return self.run(replace(call, sql="SELECT " + " UNION ALL SELECT ".join(selects) + " LIMIT 0" * (not rows)))

    def error_reply(self, call: Call, error: VendorError) -> Reply:
        """The job exists, and has failed."""
        if call.config.get("dryRun"):
            return refusal(error)
        job_id = str(call.id)
        project = call.request.path.split("/")[4]
        if self.upstream.send(Request("GET", f"/bigquery/v2/projects/{project}/jobs/{job_id}")).status == 200:
            return refusal(VendorError("duplicate", f"Already Exists: Job {project}:US.{job_id}", 409))
        self._errors[job_id] = error
        status = {"state": "DONE", "errorResult": _proto(error), "errors": [_proto(error)]}
        self._patches[job_id] = {"status": status, "configuration": copy.deepcopy(call.config)}
        body = copy.deepcopy(call.request.body)
        if "configuration" in body:
            kept = {key: value for key, value in call.config.get("query", {}).items() if key == "createSession"}
            body["configuration"] = {"query": kept}
        return self.run(replace(call, request=replace(call.request, body=body), sql="SELECT 1", config={"query": {}}))

    def broken_reply(self) -> Reply:
        return self.http_reply(400)

    def http_reply(self, status: int) -> Reply:
        return refusal(VendorError(_REASONS.get(status, "backendError"), f"HTTP {status}", status))
