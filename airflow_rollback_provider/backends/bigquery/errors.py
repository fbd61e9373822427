"""The client's errors as ours. Only texts that are known to quote no row are passed on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from google.api_core.exceptions import GoogleAPICallError, RetryError
from google.auth.exceptions import GoogleAuthError
from requests import RequestException

from airflow_rollback_provider.backends.warehouse.errors import Lost, Stopped, excerpt
from airflow_rollback_provider.core.errors import Code, RollbackError

GUARD = "airflow-rollback guard"
_GUARD = re.compile(rf"{GUARD} (\d+)")
_BUSY = re.compile(
    r"aborted due to concurrent update|could not serialize access|too many DML statements|Exceeded rate limits"
    r"|(transaction|commit) conflict|Failed to commit",
    re.I,
)
_SESSION_GONE = re.compile(r"session.{0,80}(expired|no longer available|terminated)|invalid input session id", re.I)
_SAFE = re.compile(
    r"(Query error: |Invalid value: )?(Syntax error|Unrecognized name|No matching signature|Function not found"
    r"|Name \S+ not found inside|Column |Inserted row has wrong|Value of type|Value has type|Query column \d"
    r"|Required field|Invalid cast from|Table name|Table \S+ must be qualified|(UPDATE|DELETE) must have"
    r"|UPDATE/MERGE must match|Duplicate column|Cannot query over table|Too many partitions|Quota exceeded)"
)


class Busy(RollbackError):
    """The job failed for another's sake, and changed nothing. The same one may succeed."""


class Guarded(RollbackError):
    def __init__(self, number: int) -> None:
        super().__init__(Code.STATEMENT_FAILED, "A guard stopped the commit.", "Try again.")
        self.number = number


class NoPartitionFilter(RollbackError): ...


def translate(reason: str, text: str, job: str | None = None) -> RollbackError:
    said, where = excerpt(" ".join(text.split())), f" (job {job})" if job else ""
    if found := _GUARD.search(text):
        return Guarded(int(found[1]))
    if "streaming buffer" in text:
        return Busy(
            Code.LOCKED,
            f"Rows to be changed are still in BigQuery's streaming buffer{where}.",
            "Streamed rows can be changed about 30 minutes after they arrive. Try again then, or raise lock_timeout.",
        )
    if _BUSY.search(text) or reason in {"rateLimitExceeded", "jobRateLimitExceeded", "resourceInUse"}:
        message = f"BigQuery kept refusing the job{where}, because of other writes to the table or a rate limit."
        return Busy(Code.LOCKED, message, "Try again when it is less busy, or raise lock_timeout.")
    if _SESSION_GONE.search(text) or reason in {"backendError", "internalError", "jobBackendError", "jobInternalError"}:
        return Lost(Code.UNREACHABLE, f"BigQuery failed, or ended the session{where}.", "Try again.")
    if reason == "duplicate" and text.startswith("Already Exists: Job"):
        return Lost(Code.UNREACHABLE, f"The answer to a query was lost{where}.", "Try again.")
    if reason == "bytesBilledLimitExceeded" or "limit for bytes billed" in text:
        return RollbackError(Code.PAST_LIMIT, f"{said}{where}.", "Narrow the slice, or raise max_bytes.")
    if reason == "accessDenied":
        fix = "Grant BigQuery User on the project, and BigQuery Data Editor on the table and on the store's dataset."
        return RollbackError(Code.NO_PRIVILEGE, f"{said}.", fix)
    if reason == "notFound" or "Not found: " in text[:40]:
        return RollbackError(Code.NO_TABLE, f"{said}.", "Check the name, its letter case, and the location.")
    if reason in {"stopped", "timeout"}:
        return Stopped(
            Code.STATEMENT_FAILED, f"A job was cancelled or ran out of time{where}.", "Raise statement_timeout."
        )
    if "Cannot query over table" in said:
        return NoPartitionFilter(Code.BAD_SQL, f"{said}.", "Put a condition on that column in the SQL and the slice.")
    if _SAFE.match(said):
        code = Code.BAD_SQL if "Syntax error" in said[:30] else Code.STATEMENT_FAILED
        return RollbackError(code, f"BigQuery refused a statement: {said}.", "Correct the SQL.")
    look = f"bq show -j {job}" if job else "BigQuery's job history"
    return RollbackError(
        Code.STATEMENT_FAILED,
        f"A job failed on BigQuery ({reason or 'no reason given'}).",
        f"Its own message may quote a row, so it is left there: {look}",
    )


@contextmanager
def translated(job: str | None = None) -> Iterator[None]:
    try:
        yield
    except GoogleAPICallError as error:
        first = error.errors[0] if error.errors and isinstance(error.errors[0], dict) else {}
        reason = first.get("reason") or {403: "accessDenied", 404: "notFound"}.get(error.code or 0, "")
        reason = reason or ("backendError" if (error.code or 0) >= 500 else "")
        job = job or getattr(getattr(error, "query_job", None), "job_id", None)
        raise translate(reason, first.get("message") or error.message, job) from None
    except (RetryError, RequestException, ConnectionError, TimeoutError) as error:
        raise Lost(Code.UNREACHABLE, f"BigQuery could not be reached ({type(error).__name__}).", "Try again.") from None
    except GoogleAuthError as error:
        message = f"Google gave no credentials ({type(error).__name__})."
        raise RollbackError(Code.UNREACHABLE, message, "Check the connection's key, or log in with gcloud.") from None
