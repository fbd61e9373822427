"""BigQuery's definitions of tables, views and datasets, and the DDL that brings them back."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from google.cloud.bigquery import DatasetReference, TableReference

from airflow_rollback_provider.backends.bigquery import catalog, table_text
from airflow_rollback_provider.backends.bigquery.errors import translated
from airflow_rollback_provider.backends.bigquery.partitions import Partitioning, backticked
from airflow_rollback_provider.backends.bigquery.table_text import Resource
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.backends.warehouse.migrations.engine import SIZED, Definitions
from airflow_rollback_provider.backends.warehouse.migrations.shapes import UNREAD, Address, sort_of
from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.migrations import Field, Shape
from airflow_rollback_provider.core.names import display

if TYPE_CHECKING:
    from airflow_rollback_provider.backends.bigquery.session import BigQuerySession

_UNSET = {"description": "''", "friendly_name": "''", "labels": "[]", "require_partition_filter": "FALSE"}
_TEXTS = {
    "description": "description",
    "friendlyName": "friendly_name",
    "roundingMode": "rounding_mode",
    "defaultRoundingMode": "default_rounding_mode",
}
_WIDER = {"INT64": ("NUMERIC", "BIGNUMERIC", "FLOAT64"), "NUMERIC": ("BIGNUMERIC", "FLOAT64")}


class BigQueryDefinitions(Definitions):
    session: BigQuerySession
    fixed = ("partition", "cluster", "collation", "option kms_key_name")
    perishing = ("option expiration_timestamp", "option partition_expiration_days", "option require_partition_filter")
    renewed = ("option expiration_timestamp",)
    loses_in_a_rebuild = "its search and vector indexes, its tags and its change history do not come back"
    loses_in_a_rename = "its search and vector indexes and its catalog tags"

    def home(self) -> Address:
        return (self.session.project, self.session.dataset)

    def label(self, address: Address) -> str:
        return display(*address[address[0] == self.spell.database :])

    def exists(self, address: Address) -> bool:
        return self._fetch(address) is not None

    def read(self, address: Address, *, access: bool = True) -> Shape | None:
        found = self._fetch(address)
        if found is None:
            return None
        facets = {f"option {name}": value for name, value in self._options(found).items()}
        if len(address) == 2:
            return Shape("schema", facets=facets | {"option location": self.spell.literal(found["location"])})
        facets |= self._grants(address) if access else {}
        if view := found.get("view"):
            special = "it is in legacy SQL" if view.get("useLegacySql") else ""
            return Shape("view", facets=facets | {"text": self._view_text(found)}, special=special)
        partitioning, constraints = Partitioning.of(found), found.get("tableConstraints") or {}
        facets |= {"partition": partitioning.expression} if partitioning else {}
        if clustering := (found.get("clustering") or {}).get("fields"):
            facets["cluster"] = commas(map(backticked, clustering))
        if collation := found.get("defaultCollation"):
            facets["collation"] = self.spell.literal(collation)
        if key := tuple((constraints.get("primaryKey") or {}).get("columns", ())):
            facets["key PRIMARY KEY"] = f"PRIMARY KEY ({commas(map(backticked, key))}) NOT ENFORCED"
        facets |= dict(map(_foreign_key, constraints.get("foreignKeys", ())))
        columns = tuple(map(self._field, table_text.fields_of(found)))
        special = "it is partitioned by ingestion time" if partitioning and partitioning.by_ingestion else ""
        return Shape(
            "table", columns, facets, key, str(found.get("creationTime")), int(found.get("numRows") or 0), special
        )

    def contents(self, schema: Address) -> list[str]:
        """DROP SCHEMA itself refuses a dataset that holds a routine or a model."""
        with translated():
            tables = self.session.connection.list_tables(DatasetReference(*schema), retry=self.session.runner.retry)
            return [table.table_id for table in tables]

    def is_empty(self, schema: Address) -> bool:
        client, dataset, retry = self.session.connection, DatasetReference(*schema), self.session.runner.retry
        if self.contents(schema):
            return False
        with translated():
            return not any(list(listed(dataset, retry=retry)) for listed in (client.list_routines, client.list_models))

    def locate(self, name: str, depth: int = 3, home: Address | None = None) -> Address:
        return super().locate(name.replace("`", ""), depth, home)

    def require_rebuildable(self, address: Address, shape: Shape | None) -> None:
        if address[0] != self.spell.database and not (shape and shape.kind == "view"):
            raise RollbackError(
                Code.NOT_UNDOABLE,
                f"{self.label(address)} is in another project than {self.spell.database}, which would keep its rows.",
                f"Keep them in that project: set the connection's rollback_store to {address[0]}._rollback.",
            )

    def compile_view(self, address: Address, shape: Shape) -> None:
        """By a dry run. A query of the view would fail for want of a partition filter."""
        self.session.runner.bytes_of(self.create(address, shape))

    def tags(self, address: Address) -> list[str]:
        found = (self._fetch(address) or {}).get("resourceTags") or {}
        return sorted(f"{key}={value}" for key, value in found.items())

    def create(self, address: Address, shape: Shape) -> str:
        facets, name = shape.facets, self.sql(address)
        options = _clause({f.partition(" ")[2]: value for f, value in facets.items() if sort_of(f) == "option"})
        if shape.kind == "schema":
            return f"CREATE SCHEMA {name}{options}"
        if shape.kind == "view":
            columns, _, query = f"\n{facets['text']}".partition("\nAS ")
            return f"CREATE OR REPLACE VIEW {name} {columns.strip()}{options} AS {query}"
        key = [facets["key PRIMARY KEY"]] if "key PRIMARY KEY" in facets else []
        clauses = {"collation": "DEFAULT COLLATE", "partition": "PARTITION BY", "cluster": "CLUSTER BY"}
        layout = "".join(f" {words} {facets[facet]}" for facet, words in clauses.items() if facet in facets)
        return f"CREATE TABLE {name} ({commas([*map(self.column, shape.columns), *key])}){layout}{options}"

    def create_from(self, address: Address, shape: Shape, select: str) -> list[str]:
        return [f"{self.create(address, shape)} AS {select}"]

    def clone(self, address: Address, source: Address, shape: Shape, *, lasting: bool = False) -> str:
        """Clones go three deep at most, so a table that is put back is a copy, which starts a new chain."""
        return f"CREATE TABLE {self.sql(address)} {'COPY' if lasting else 'CLONE'} {self.sql(source)}"

    def as_added(self, column: Field) -> Field | None:
        return Field(column.name, column.type, options=column.options)

    def column(self, column: Field) -> str:
        default = f" DEFAULT {column.default}" if column.default else ""
        return (
            f"{backticked(column.name)} {column.type}{default}{' NOT NULL' * column.required}{_clause(column.options)}"
        )

    def alter_column(self, address: Address, now: Field, want: Field) -> list[str] | None:
        if (want.required and not now.required) or (now.type != want.type and not _widens(now.type, want.type)):
            return None
        actions = ["DROP NOT NULL"] * (now.required != want.required)
        actions += [f"SET DATA TYPE {want.type}"] * (now.type != want.type)
        actions += [f"SET DEFAULT {want.default}" if want.default else "DROP DEFAULT"] * (now.default != want.default)
        if now.options != want.options:
            actions.append("SET" + _clause({name: _UNSET.get(name, "NULL") for name in now.options} | want.options))
        return [f"ALTER TABLE {self.sql(address)} ALTER COLUMN {backticked(want.name)} {action}" for action in actions]

    def alter(self, address: Address, kind: str, facet: str, now: str | None, want: str | None) -> list[str] | None:
        target, (sort, _, rest) = f"{kind.upper()} {self.sql(address)}", facet.partition(" ")
        if facet == UNREAD:
            return []
        if sort == "grant":
            role, _, member = rest.partition(" TO ")
            return [
                f"REVOKE {role} ON {target} FROM {member}" if want is None else f"GRANT {role} ON {target} TO {member}"
            ]
        if sort == "option":
            return [f"ALTER {target} SET{_clause({rest: want or _UNSET.get(rest, 'NULL')})}"]
        if sort != "key":
            return None
        if want:
            return [f"ALTER {target} ADD {want}"]
        return [f"ALTER {target} DROP {'PRIMARY KEY' if rest == 'PRIMARY KEY' else self._named(address, facet)}"]

    def rename(self, kind: str, old: Address, new: Address) -> str:
        return f"ALTER {kind.upper()} {self.sql(old)} RENAME TO {backticked(new[2])}"

    def drop_schema(self, address: Address, *, cascade: bool = False) -> str:
        return f"DROP SCHEMA IF EXISTS {self.sql(address)} {'CASCADE' if cascade else 'RESTRICT'}"

    def cast(self, value: str, kind: str, *, safe: bool = False) -> str:
        plain = re.sub(
            r"\(\d+(?:, \d+)?\)| NOT NULL| COLLATE '[^']*'| OPTIONS \((?:'(?:[^'\\]|\\.)*'|[^')])*\)", "", kind
        )
        return f"{'SAFE_CAST' if safe else 'CAST'}({value} AS {plain})"

    def expires_if_renamed(self, address: Address) -> bool:
        """It keeps its creation time and takes the dataset's default expiry, which may have passed."""
        try:
            return bool((self._fetch(address[:2]) or {}).get("defaultTableExpirationMs"))
        except RollbackError as error:
            if error.code is Code.NO_PRIVILEGE:
                return True
            raise

    def is_streamed(self, address: Address) -> bool:
        return bool((self._fetch(address) or {}).get("streamingBuffer"))

    def stamp(self, address: Address) -> str:
        return str((self._fetch(address) or {}).get("lastModifiedTime"))

    def was_written(self, address: Address, stamp: str, rows: int) -> bool:
        """A replaced table's past can be read under its name. A dropped one's cannot."""
        now = self._fetch(address)
        if now is None:
            return False
        past = self.session.past(self.table(address), "_t", (int(now["lastModifiedTime"]) - 1) / 1000)
        try:
            count = int(self.session.value(f"SELECT COUNT(*) FROM {past}"))
        except RollbackError:
            return False
        return count not in (rows, int(now.get("numRows") or 0))

    def _fetch(self, address: Address) -> Resource | None:
        try:
            if len(address) == 3:
                return catalog.fetch(self.session, *address)
            with translated():
                dataset = self.session.connection.get_dataset(
                    DatasetReference(*address), retry=self.session.runner.retry
                )
            return dict(dataset.to_api_repr())
        except RollbackError as error:
            if error.code is Code.NO_TABLE:
                return None
            raise

    def _options(self, found: Resource) -> dict[str, str]:
        literal, timed = self.spell.literal, found.get("timePartitioning") or {}
        options = {option: literal(found[name]) for name, option in _TEXTS.items() if found.get(name)}
        if labels := found.get("labels"):
            options["labels"] = f"[{commas(f'({literal(k)}, {literal(v)})' for k, v in sorted(labels.items()))}]"
        if found.get("expirationTime"):
            options["expiration_timestamp"] = f"TIMESTAMP_MILLIS({int(found['expirationTime'])})"
        if timed.get("expirationMs"):
            options["partition_expiration_days"] = str(int(timed["expirationMs"]) / table_text.DAY_MS)
        if found.get("requirePartitionFilter") or timed.get("requirePartitionFilter"):
            options["require_partition_filter"] = "TRUE"
        if key := (found.get("encryptionConfiguration") or {}).get("kmsKeyName"):
            options["kms_key_name"] = literal(key.partition("/cryptoKeyVersions/")[0])
        return options

    def _field(self, field: Resource) -> Field:
        own = ("description", "roundingMode", "defaultValueExpression", *["mode"] * table_text.is_required(field))
        kind = table_text.column({**{k: v for k, v in field.items() if k not in own}, "name": "x"}).removeprefix("`x` ")
        default = field.get("defaultValueExpression") or ""
        return Field(field["name"], kind, table_text.is_required(field), default, options=self._options(field))

    def _view_text(self, found: Resource) -> str:
        """The query does not tell of a list of columns, so one is written where the query cannot have named them."""
        query, fields = found["view"]["query"].strip(), table_text.fields_of(found)
        renames = "*" not in query and any(field["name"].lower() not in query.lower() for field in fields)
        if not (renames or any(field.get("description") for field in fields)):
            return f"AS {query}"
        return f"({commas(backticked(field['name']) + _clause(self._options(field)) for field in fields)})\nAS {query}"

    def _grants(self, address: Address) -> dict[str, str]:
        table = TableReference(DatasetReference(*address[:2]), address[2])
        try:
            with translated():
                policy = self.session.connection.get_iam_policy(table, retry=self.session.runner.retry)
        except RollbackError as error:
            if error.code is Code.NO_PRIVILEGE:
                return {UNREAD: ""}
            raise
        bindings = [(one["role"], member) for one in policy.bindings for member in one["members"]]
        # Version 1 of a policy shows a role that has a condition under a made-up name.
        plain = [(role, member) for role, member in bindings if "_withcond_" not in role]
        grants = {f"grant {backticked(role)} TO {self.spell.literal(_user(member))}": "" for role, member in plain}
        return grants | ({UNREAD: ""} if plain != bindings else {})

    def _named(self, address: Address, facet: str) -> str:
        keys = ((self._fetch(address) or {}).get("tableConstraints") or {}).get("foreignKeys", ())
        return "CONSTRAINT " + backticked(next((key["name"] for key in keys if _foreign_key(key)[0] == facet), "..."))


def _clause(options: Mapping[str, str]) -> str:
    return f" OPTIONS ({commas(f'{name} = {value}' for name, value in options.items())})" if options else ""


def _user(member: str) -> str:
    return member if ":" in member else f"specialGroup:{member}"


def _foreign_key(key: Resource) -> tuple[str, str]:
    own, theirs = (
        commas(backticked(pair[side]) for pair in key["columnReferences"])
        for side in ("referencingColumn", "referencedColumn")
    )
    parent = backticked(*(key["referencedTable"][part] for part in ("projectId", "datasetId", "tableId")))
    name = key.get("name", "$").rpartition(".")[2]
    named = "" if "$" in name else f"CONSTRAINT {backticked(name)} "
    return f"key FOREIGN KEY ({own})", f"{named}FOREIGN KEY ({own}) REFERENCES {parent} ({theirs}) NOT ENFORCED"


def _widens(now: str, want: str) -> bool:
    old, new = SIZED.fullmatch(now), SIZED.fullmatch(want)
    if not (old and new):
        return False
    if old[1] != new[1]:
        return new[1] in _WIDER.get(old[1], ()) and not new[2]
    return old[1] in ("STRING", "BYTES") and bool(old[2]) and (not new[2] or int(new[2]) > int(old[2]))
