"""What the child process is asked, and what it answers. Both travel as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_rollback_provider.lint.findings import Finding, Unchecked

DIALECTS = ("postgres", "duckdb", "snowflake", "bigquery", "databricks")
ANY_CONNECTION = "*"


@dataclass(frozen=True)
class Job:
    """
    :param skip: files that an earlier child has answered for, or died of.
    :param dialects: by connection id.
    :param configured: the deployment's `[rollback]` section is at hand.
    :param import_path: the caller's `sys.path`.
    """

    paths: tuple[str, ...]
    date: str
    configured: bool
    dialects: dict[str, str] = field(default_factory=dict)
    import_path: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()


@dataclass(frozen=True)
class Answer:
    """Of one file. The child writes one that is not `done` before it loads the file.

    :param read: the DAG file, and the others in which its waivers may stand.
    :param sweeps: one of its DAGs sweeps on a schedule.
    """

    file: str
    done: bool = False
    loaded: bool = False
    dag_ids: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    read: tuple[str, ...] = ()
    sweeps: bool = False
