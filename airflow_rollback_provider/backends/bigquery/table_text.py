"""The DDL that gives a table the schema and the layout that a job would."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from airflow_rollback_provider.backends.bigquery.partitions import Partitioning, backticked
from airflow_rollback_provider.backends.bigquery.query_parameters import STANDARD_NAMES
from airflow_rollback_provider.sql.warehouse_literals import string

Resource: TypeAlias = Mapping[str, Any]
DAY_MS = 86_400_000


def fields_of(table: Resource) -> list[dict[str, Any]]:
    return list(table.get("schema", {}).get("fields", ()))


def every_field(fields: Sequence[Resource]) -> Iterator[Resource]:
    for field in fields:
        yield field
        yield from every_field(field.get("fields", ()))


def shape(field: Resource) -> tuple[Any, ...]:
    """Equal for fields of the same name and type, whether or not they allow NULL."""
    inner = tuple(map(shape, field.get("fields", ())))
    return field["name"].lower(), _kind(field), field.get("mode") == "REPEATED", field.get("rangeElementType"), inner


def is_required(field: Resource) -> bool:
    return field.get("mode") == "REQUIRED"


def column(field: Resource) -> str:
    kind = _kind(field)
    if kind == "STRUCT":
        kind = f"STRUCT<{', '.join(map(column, field['fields']))}>"
    elif kind == "RANGE":
        kind = f"RANGE<{field['rangeElementType']['type']}>"
    elif sizes := [str(int(field[name])) for name in ("maxLength", "precision", "scale") if field.get(name)]:
        kind += f"({', '.join(sizes)})"
    if field.get("collation"):
        kind += f" COLLATE {_text(field['collation'])}"
    if field.get("mode") == "REPEATED":
        kind = f"ARRAY<{kind}>"
    default = f" DEFAULT {field['defaultValueExpression']}" if field.get("defaultValueExpression") else ""
    options = _options({"description": field.get("description"), "rounding_mode": field.get("roundingMode")})
    return f"{backticked(field['name'])} {kind}{default}{' NOT NULL' * is_required(field)}{options}"


def definition(table: Resource) -> str:
    """What follows the name in CREATE TABLE."""
    text = f"({', '.join(map(column, fields_of(table)))})"
    if partitioning := Partitioning.of(table):
        text += f" PARTITION BY {partitioning.expression}"
    if clustering := (table.get("clustering") or {}).get("fields"):
        text += f" CLUSTER BY {', '.join(map(backticked, clustering))}"
    timed = table.get("timePartitioning") or {}
    texts = {
        "description": table.get("description"),
        "friendly_name": table.get("friendlyName"),
        "kms_key_name": (table.get("encryptionConfiguration") or {}).get("kmsKeyName"),
    }
    others = []
    if labels := table.get("labels"):
        others.append(f"labels = [{', '.join(f'({_text(key)}, {_text(value)})' for key, value in labels.items())}]")
    if timed.get("expirationMs"):
        others.append(f"partition_expiration_days = {int(timed['expirationMs']) / DAY_MS}")
    if table.get("requirePartitionFilter") or timed.get("requirePartitionFilter"):
        others.append("require_partition_filter = TRUE")
    if table.get("expirationTime"):
        others.append(f"expiration_timestamp = TIMESTAMP_MILLIS({int(table['expirationTime'])})")
    return text + _options(texts, others)


def _kind(field: Resource) -> str:
    name = re.sub(r"\W", "", str(field["type"]).upper())
    return STANDARD_NAMES.get(name, name)


def _text(value: object) -> str:
    return string(str(value), "bigquery")


def _options(texts: Mapping[str, Any], others: Sequence[str] = ()) -> str:
    options = [*(f"{name} = {_text(value)}" for name, value in texts.items() if value), *others]
    return f" OPTIONS ({', '.join(options)})" if options else ""
