"""Runs jobs in one BigQuery session."""

from __future__ import annotations

import hashlib
import math
import random
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from google.api_core.exceptions import Conflict, GoogleAPICallError, NotFound
from google.cloud import bigquery

from airflow_rollback_provider.backends.bigquery.errors import Busy, translate, translated
from airflow_rollback_provider.backends.warehouse.errors import Again, Lost
from airflow_rollback_provider.backends.warehouse.session import Result, Rows
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.ports import Progress

T = TypeVar("T")

API_TIMEOUT = 120.0
LONGEST_PAUSE = 60.0
ATTEMPT, TRY = "airflow-rollback-attempt", "airflow-rollback-try"
_SCRIPTING = re.compile(r"\s*(?!SELECT|WITH|INSERT|UPDATE|DELETE|MERGE|CREATE|ALTER|DROP|TRUNCATE|\(|\s)", re.I)


class Runner:
    """The client repeats a request under the same id. It is never left to run a failed job again.

    :param defaults: the `query` part of each job's configuration.
    """

    def __init__(
        self, client: Any, location: str, defaults: Mapping[str, Any], patience: float, progress: Progress
    ) -> None:
        self.retry = bigquery.DEFAULT_RETRY.with_deadline(API_TIMEOUT)
        self.session_id = ""
        self.labels: dict[str, str] = {}
        self._client = client
        self._location = location
        self._defaults = dict(defaults)
        self._patience = patience
        self._progress = progress

    def start(self) -> None:
        job = self.job({"query": {"query": "SELECT 1", "useLegacySql": False, "createSession": True}})
        self.session_id = job["statistics"]["sessionInfo"]["sessionId"]

    def abort(self, session_id: str) -> None:
        """That cancels its job, rolls back its transaction and drops its temporary tables."""
        own = session_id == self.session_id
        with suppress(RollbackError), translated():
            config = self._config(session=session_id if own else None)
            call = "CALL BQ.ABORT_SESSION()" if own else f"CALL BQ.ABORT_SESSION('{session_id}')"
            self._client.query_and_wait(call, job_config=config, location=self._location, retry=None, job_retry=None)

    def query(
        self, sql: str, timeout: float | None = None, *, rows: bool = True, once: bool = False
    ) -> tuple[Result, Any]:
        """One statement, or a script that is run `once`. Also returns what the client says of its job."""
        if once or _SCRIPTING.match(sql):
            return self._query(sql, timeout, rows)
        return self.patiently(lambda: self._query(sql, timeout, rows))

    def script(self, sql: str) -> Rows:
        """Its first statements may have run, so it is not repeated here."""
        try:
            return self._query(sql, None, True)[0].rows
        except Busy as busy:
            raise Again(busy.code, busy.message, busy.fix) from None

    def bytes_of(self, sql: str) -> int:
        config = self._config(self.session_id)
        config.dry_run = True
        with translated():
            job = self._client.query(sql, config, location=self._location, retry=self.retry, job_retry=None)
        return int(job.total_bytes_processed or 0)

    def job(self, configuration: Mapping[str, Any], job_id: str | None = None) -> dict[str, Any]:
        """Run any job to its end, outside the session. One that exists under the id is awaited in its place."""
        resource = self._run(configuration, job_id or f"airflow_rollback_{secrets.token_hex(12)}")
        raise_for(resource)
        return resource

    def exclusive(self, name: str, attempt: str, sql: str, *, again: bool = True) -> dict[str, Any]:
        """Run the job, unless another of the same `name` has succeeded. Returns the one that has.

        Such jobs take the ids `name_0`, `name_1`, ..., and BigQuery accepts each id once. An id is tried only when
        the one before it has failed, so no two run at a time, and none runs after a success.
        """
        ids = self._ids(name)
        job_id = next(ids)

        def run() -> dict[str, Any]:
            nonlocal job_id
            while True:
                labels = {**self.labels, ATTEMPT: attempt.lower()[:63], TRY: secrets.token_hex(8)}
                configuration = self._config(self.session_id).to_api_repr() | {"labels": labels}
                configuration["query"]["query"] = sql
                resource = self._known(configuration, job_id)
                job_id = next(ids)  # only now, since BigQuery may refuse to make the job at all
                if resource["configuration"].get("labels", {}).get(TRY) == labels[TRY] or not _error(resource):
                    raise_for(resource)
                    return resource

        return self.patiently(run) if again else run()

    def succeeded(self, name: str) -> dict[str, Any] | None:
        """The `exclusive` job that has, if any. One that is running is awaited."""
        for job_id in self._ids(name):
            with translated():
                try:
                    resource = self.wait(self._client.get_job(job_id, location=self._location, retry=self.retry))
                except NotFound:
                    return None
            if not _error(resource):
                return resource
        raise AssertionError

    def patiently(self, work: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self._patience, 0.5
        while True:
            try:
                return work()
            except Busy as busy:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                self._progress(f"Waiting. {busy.message}")
                time.sleep(min(random.uniform(0.5, 1) * pause, left))
                pause = min(pause * 2, LONGEST_PAUSE)

    def _query(self, sql: str, timeout: float | None, rows: bool) -> tuple[Result, Any]:
        with translated():
            found = self._client.query_and_wait(
                sql,
                job_config=self._config(self.session_id, timeout),
                location=self._location,
                retry=self.retry,
                job_retry=None,
                max_results=None if rows else 0,
            )
            return Result([field.name for field in found.schema], [tuple(row.values()) for row in found]), found

    def _ids(self, name: str) -> Iterator[str]:
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:32]
        return (f"airflow_rollback_{digest}_{number}" for number in count())

    def _known(self, configuration: Mapping[str, Any], job_id: str) -> dict[str, Any]:
        try:
            return self._run(configuration, job_id)
        except Lost:
            raise RollbackError(
                Code.OUTCOME_UNKNOWN,
                f"BigQuery could not be reached during the commit (job {job_id}).",
                "Try again, or undo: the job and its marker tell whether it took effect.",
            ) from None

    def _run(self, configuration: Mapping[str, Any], job_id: str) -> dict[str, Any]:
        """The job as it ended, well or not."""
        client = self._client
        reference = {"projectId": client.project, "jobId": job_id, "location": self._location}
        job: Any = client.job_from_resource({"jobReference": reference, "configuration": dict(configuration)})
        with translated(job_id), suppress(Conflict):
            job._begin(retry=self.retry, timeout=API_TIMEOUT)  # no public method takes both an id and any configuration
        try:
            with translated(job_id):
                return self.wait(
                    job if job.state else client.get_job(job_id, location=self._location, retry=self.retry)
                )
        except RollbackError as error:
            if error.code is Code.NO_PRIVILEGE and not job.state:
                message = f"Another account has run the job {job_id}, and this one may not see how it ended."
                raise RollbackError(error.code, message, "Grant it BigQuery Resource Viewer on the project.") from None
            raise Lost(
                Code.UNREACHABLE, f"The job {job_id} could not be followed. {error.message}", error.fix
            ) from None
        except BaseException:
            with suppress(GoogleAPICallError):
                client.cancel_job(job_id, location=self._location, retry=None)
            raise

    def wait(self, job: Any) -> dict[str, Any]:
        pause = 0.02
        while job.state != "DONE":
            time.sleep(pause)
            pause = min(pause * 1.5, 2)
            job.reload(retry=self.retry, timeout=API_TIMEOUT)
        return dict(job._properties)  # `to_api_repr` leaves out the status and the statistics

    def _config(self, session: str | None, timeout: float | None = None) -> Any:
        query = {"useLegacySql": False, "useQueryCache": False, **self._defaults}
        if session:
            query["connectionProperties"] = [{"key": "session_id", "value": session}]
        config = bigquery.QueryJobConfig.from_api_repr({"query": query, "labels": dict(self.labels)})
        if timeout:
            config.job_timeout_ms = math.ceil(timeout * 1000)
        return config


def raise_for(resource: Mapping[str, Any]) -> None:
    if error := _error(resource):
        raise translate(error.get("reason", ""), error.get("message", ""), resource["jobReference"]["jobId"])


def _error(resource: Mapping[str, Any]) -> Mapping[str, str] | None:
    error: Mapping[str, str] | None = resource["status"].get("errorResult")
    return error
