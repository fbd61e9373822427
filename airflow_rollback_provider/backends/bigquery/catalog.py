"""Reads tables through the REST API, which costs no job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from google.cloud.bigquery import DatasetReference, TableReference

from airflow_rollback_provider.backends.bigquery.errors import translated
from airflow_rollback_provider.backends.bigquery.partitions import INGESTION_TIME, backticked
from airflow_rollback_provider.backends.bigquery.query_parameters import STANDARD_NAMES
from airflow_rollback_provider.backends.bigquery.table_text import Resource, every_field
from airflow_rollback_provider.backends.warehouse.tables import Relation, WarehouseTable
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import display, split_name
from airflow_rollback_provider.core.tables import Column

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.bigquery.session import BigQuerySession

MAX_COLUMNS = 500
_OUTSIDE = "Change it outside a saga, or mark the task with saga.irreversible."


def whole_name(session: BigQuerySession, name: str) -> tuple[str, str, str]:
    """Takes `a.b.c`, in backticks or not, and `a:b.c`."""
    parts = [part.text for part in split_name(name.replace("`", ""))]
    if len(parts) == 2 and ":" in parts[0]:
        parts = [*parts[0].rsplit(":", 1), parts[1]]
    if len(parts) == 1 and not session.dataset:
        raise RollbackError(
            Code.NO_TABLE, f"{name} is in no dataset.", "Write dataset.table, or name a dataset on the connection."
        )
    home: list[str] = [session.project, session.dataset or ""]
    project, dataset, table = home[: 3 - len(parts)] + list(parts)
    return project, dataset, table


def fetch(session: BigQuerySession, project: str, dataset: str, table: str) -> Resource:
    with translated():
        reference = TableReference(DatasetReference(project, dataset), table)
        resource: Resource = session.connection.get_table(reference, retry=session.runner.retry).to_api_repr()
    return resource


def relation(session: BigQuerySession, name: str) -> Relation | None:
    if name.rstrip('"').endswith("*") or "INFORMATION_SCHEMA" in name.upper():
        return None
    try:
        project, dataset, table = whole_name(session, name)
        found = fetch(session, project, dataset, table)
    except RollbackError as error:
        if error.code is Code.NO_PRIVILEGE:
            return Relation(project, dataset, table, "")
        if error.code is Code.NO_TABLE:
            return None
        raise
    dataset, table = _own_names(found)
    view = found.get("view") or found.get("materializedView")
    return Relation(project, dataset, table, None if view is None else view.get("query", ""))


def describe(session: BigQuerySession, name: str) -> WarehouseTable:
    project, dataset, table = whole_name(session, name)
    found, away = fetch(session, project, dataset, table), project != session.spell.database
    dataset, table = _own_names(found)
    columns = [_column(field) for field in found.get("schema", {}).get("fields", ())]
    by_time, by_range = found.get("timePartitioning"), found.get("rangePartitioning")
    partition = (by_time or by_range or {}).get("field") or (INGESTION_TIME if by_time else None)
    hidden = (INGESTION_TIME,) if partition == INGESTION_TIME else ()
    return WarehouseTable(
        dataset,
        table,
        backticked(project, dataset, table),
        (*columns, *(Column(name, "TIMESTAMP", "TIMESTAMP") for name in hidden)),
        tuple(((found.get("tableConstraints") or {}).get("primaryKey") or {}).get("columns", ())),
        is_view=found.get("type") in {"VIEW", "MATERIALIZED_VIEW"},
        database=project,
        away=away,
        shown=display(*[project] * away, dataset, table),
        partition=partition,
        needs_filter=bool(found.get("requirePartitionFilter") or (by_time or {}).get("requirePartitionFilter")),
        hidden=hidden,
        size=int(found.get("numRows") or 0),
        made=str(found.get("creationTime")),
        facts=found,
    )


def require_restorable(session: BigQuerySession, table: WarehouseTable) -> None:
    facts, store = table.facts, f"{session.spell.database}.{session.spell.store}"
    if facts.get("type", "TABLE") != "TABLE":
        raise RollbackError(Code.NOT_UNDOABLE, f"{table.label} is of type {facts['type']}, not a table.", _OUTSIDE)
    if table.away:
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"{table.label} is in another project than {store}, whose readers could then see its saved rows.",
            f"Keep them in that project: set the connection's rollback_store to {table.database}._rollback.",
        )
    if (place := facts.get("location")) and place.lower() != session.location.lower():
        raise RollbackError(
            Code.NO_CONNECTION,
            f"{table.label} is in {place}, and the connection's jobs and saved rows are in {session.location}.",
            f"Set the connection's location to {place}.",
        )
    fields = list(every_field(facts.get("schema", {}).get("fields", ())))
    if generated := [field["name"] for field in fields if field.get("generatedColumn")]:
        message = f"{table.label} has the generated column {generated[0]}, whose values could not be put back."
        raise RollbackError(Code.NOT_UNDOABLE, message, _OUTSIDE)
    if len(table.columns) > MAX_COLUMNS:
        message = f"{table.label} has over {MAX_COLUMNS} columns, and its undo's SQL could be too long for BigQuery."
        raise RollbackError(Code.PAST_LIMIT, message, _OUTSIDE)
    guards = [f"a policy on {field['name']}" for field in fields if _is_guarded(field)]
    guards += ["an encryption key of its own"] * (not session.covers_key(facts))
    if guards := guards or ["a row access policy"] * has_row_policies(session, table):
        raise RollbackError(
            Code.NOT_UNDOABLE,
            f"{table.label} has {guards[0]}, which would not protect its saved rows.",
            f"Make that key the default of the dataset {store}." if "key" in guards[0] else _OUTSIDE,
        )


def has_row_policies(session: BigQuerySession, table: WarehouseTable) -> bool:
    """Listing them needs a permission that an editor lacks. Reading rows past them is refused to all, and is free."""
    path = f"/projects/{table.database}/datasets/{table.schema}/tables/{table.name}"
    call = session.connection._call_api  # the client has no method for this
    try:
        with translated():
            return bool(
                call(session.runner.retry, method="GET", path=f"{path}/rowAccessPolicies").get("rowAccessPolicies")
            )
    except RollbackError as error:
        if error.code is not Code.NO_PRIVILEGE:
            raise
    try:
        with translated():
            call(session.runner.retry, method="GET", path=f"{path}/data", query_params={"maxResults": 0})
    except RollbackError as error:
        if error.code is not Code.NO_PRIVILEGE:
            raise
        return True
    return False


def _own_names(table: Resource) -> tuple[str, str]:
    """A dataset can be set to ignore letter case."""
    return table["tableReference"]["datasetId"], table["tableReference"]["tableId"]


def _is_guarded(field: Resource) -> bool:
    lists = {"policyTags": "names", "dataPolicyList": "dataPolicies", "dataGovernanceTagsInfo": "dataGovernanceTags"}
    return bool(field.get("dataPolicies") or any((field.get(name) or {}).get(inner) for name, inner in lists.items()))


def _type(field: Resource, *, sized: bool) -> str:
    kind = str(STANDARD_NAMES.get(field["type"], field["type"]))
    if kind == "STRUCT":
        members = (f"{backticked(member['name'])} {_type(member, sized=sized)}" for member in field["fields"])
        kind = f"STRUCT<{', '.join(members)}>"
    elif kind == "RANGE":
        kind = f"RANGE<{field['rangeElementType']['type']}>"
    elif sized and (sizes := [str(field[name]) for name in ("maxLength", "precision", "scale") if name in field]):
        kind += f"({', '.join(sizes)})"
    if sized and field.get("collation"):
        kind += f" COLLATE '{field['collation']}'"
    return f"ARRAY<{kind}>" if field.get("mode") == "REPEATED" else kind


def _column(field: Resource) -> Column:
    kind = _type(field, sized=False)
    return Column(
        field["name"],
        kind,
        kind,
        _type(field, sized=True),
        nullable=field.get("mode") != "REQUIRED",
        default=field.get("defaultValueExpression"),
        collated=bool(field.get("collation")),
    )
