"""What a selector will build, and so write and read, as dbt itself resolves it."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from airflow_rollback_provider.core.errors import Code, RollbackError
from airflow_rollback_provider.core.names import display, quote
from airflow_rollback_provider.effects.dbt.destination import Destination
from airflow_rollback_provider.effects.dbt.graph import Node, is_ephemeral, needs_of, nodes_of
from airflow_rollback_provider.effects.dbt.job import DbtJob
from airflow_rollback_provider.effects.dbt.messages import fatal
from airflow_rollback_provider.effects.dbt.process import Dbt
from airflow_rollback_provider.effects.dbt.statements import Name, name_of

TESTS = ("test", "unit_test")
_RUN = ("model", "seed", "snapshot", "function", *TESTS)
_IN_PLACE = ("incremental", "seed", "snapshot")
_KNOWN = ("view", "table", "test", *_IN_PLACE)
_QUERYING = re.compile(r"\b(run_query|statement|load_result|add_query|execute_macro)\s*\(|\badapter\s*\.\s*execute\b")
_COLUMN = re.compile(r'\s*(?:"([^"]+)"|`([^`]+)`|(\w+))\s*')


@dataclass(frozen=True)
class Relation:
    """One that a node builds. `label` is its name for a `Slice`."""

    node: str
    name: Name
    label: str
    key: tuple[str, ...]
    replaced: bool
    is_view: bool


@dataclass(frozen=True)
class Selection:
    """`selected` are the nodes for which the run must have a result."""

    job: DbtJob
    destination: Destination
    manifest: Mapping[str, Any]
    selected: tuple[str, ...]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        sections = (self.manifest.get(name) or {} for name in ("unit_tests", "functions"))
        return nodes_of(self.manifest) | {key: node for section in sections for key, node in section.items()}

    @cached_property
    def relations(self) -> tuple[Relation, ...]:
        """Raises for a node whose writes cannot be captured."""
        return tuple(self._relation(self.nodes[each]) for each in self.selected if self._is_stored(self.nodes[each]))

    @property
    def operations(self) -> list[Node]:
        """The `on-run-start` and `on-run-end` hooks, which run whatever is selected."""
        return [node for node in self.nodes.values() if node["resource_type"] == "operation"]

    @property
    def reads(self) -> tuple[str, ...]:
        parents = (self.nodes[each] for start in self.selected for each in self._parents(self.nodes[start]))
        names = {self.name_of(node) for node in parents} - {relation.name for relation in self.relations}
        return tuple(sorted(display(*name[name[0] == self.destination.database :]) for name in names if name))

    @property
    def code(self) -> str:
        """A digest of the selected nodes' files, and of the hooks and the project's macros that they use."""
        nodes = [self.nodes[each] for each in sorted(self.selected)] + self.operations
        texts = [[node.get("checksum"), *self._code(node, set())] for node in nodes]
        return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()

    def name_of(self, node: Node) -> Name:
        return name_of(node.get("relation_name") or "", self.destination.engine)

    def title(self, unique_id: str) -> str:
        """As dbt's own log calls it."""
        node = self.nodes.get(unique_id)
        if node is None:
            return unique_id or "dbt"
        kind = {"operation": "hook", "unit_test": "unit test"}.get(node["resource_type"], node["resource_type"])
        return f"{kind} {node['name']}" + (f".v{node['version']}" if node.get("version") else "")

    def queries(self, node: Node) -> bool:
        """Whether its Jinja, or that of a macro which is not dbt's own, sends SQL and may see the rows."""
        return any(_QUERYING.search(text) for text in self._code(node, set()))

    def _code(self, node: Node, seen: set[str]) -> Iterator[str]:
        yield node.get("raw_code") or node.get("macro_sql") or ""
        yield from hooks_of(node)
        for unique_id in needs_of(node, "macros"):
            macro = self.manifest["macros"].get(unique_id)
            if macro and unique_id not in seen and not self.is_built_in(macro):
                seen.add(unique_id)
                yield from self._code(macro, seen)
        for parent in needs_of(node):
            if parent not in seen and is_ephemeral(self.nodes.get(parent, {})):
                seen.add(parent)
                yield from self._code(self.nodes[parent], seen)

    def is_built_in(self, macro: Node) -> bool:
        return macro["package_name"] in ("dbt", f"dbt_{self.destination.engine}")

    def _parents(self, node: Node) -> Iterator[str]:
        for parent in needs_of(node):
            if parent in self.nodes:
                yield from self._parents(self.nodes[parent]) if is_ephemeral(self.nodes[parent]) else (parent,)

    def _is_stored(self, node: Node) -> bool:
        if node["resource_type"] != "test":
            return bool(node["resource_type"] != "unit_test")
        stores = node["config"].get("store_failures")
        return self.job.is_on("STORE_FAILURES") if stores is None else bool(stores)

    def _relation(self, node: Node) -> Relation:
        engine, title, config = self.destination.engine, self.title(node["unique_id"]), node["config"]
        kind = "function" if node["resource_type"] == "function" else config["materialized"]
        if node.get("language") == "python":
            raise _not_undoable(f"The {title} is Python, whose writes cannot be known")
        if kind not in _KNOWN:
            raise _not_undoable(f"The {title} is materialized as {kind}, which cannot be captured")
        for parent in map(self.nodes.__getitem__, self._parents(node)):
            if engine == "duckdb" and "plugin" in {*(parent.get("meta") or ()), *(parent.get("source_meta") or ())}:
                raise _not_undoable(f"The {title} reads a source that a plugin loads into the database")
        if config.get("catalog_name") or str(config.get("table_format")).lower() == "iceberg":
            raise _not_undoable(f"The {title} is kept in another catalog or table format")
        parts = [str(node[part]) for part in ("database", "schema", "alias")]
        spelt = {"snowflake": ".".join(parts), "bigquery": f"`{'.'.join(parts)}`"}.get(engine, quote(*parts))
        name = self.name_of(node) or name_of(spelt, engine)
        if len(name) != 3 or name[0] != self.destination.database:
            raise RollbackError(
                Code.WRONG_TARGET,
                f"The {title} is built as {node.get('relation_name') or spelt}, which is not in the connection's "
                f"database, {self.destination.database}. dbt was not run.",
                "Point the profile and conn_id at one database. Give models in another a step of their own.",
            )
        refreshed = self.job.refreshes_fully if config.get("full_refresh") is None else config["full_refresh"]
        replaced = kind not in _IN_PLACE or (refreshed and kind != "snapshot") or (kind, engine) == ("seed", "bigquery")
        label = display(*(parts[1:] if engine == "duckdb" else name[1:]))
        return Relation(node["unique_id"], name, label, _key(node), bool(replaced), kind == "view")


def select(dbt: Dbt, destination: Destination) -> Selection:
    status, events = dbt.ask(dbt.job.listing())
    for event in events:
        if event.name in ("NoNodesForSelectionCriteria", "SelectorReportInvalidSelector"):
            raise _nothing(f"{event.data.get('spec_raw') or event.data.get('raw_spec')!r} matches nothing")
    manifest = dbt.artifact("manifest.json")
    if status or manifest is None:
        raise fatal(dbt, status, events, "read the project")
    if (adapter := manifest["metadata"].get("adapter_type")) != destination.engine:
        raise RollbackError(
            Code.WRONG_TARGET,
            f"dbt's profile is for {adapter}, and conn_id leads to {destination.engine}. dbt was not run.",
            "Point both at one database.",
        )
    nodes, listed = Selection(dbt.job, destination, manifest, ()).nodes, []
    for event in events:
        if event.name in ("PrintEvent", "ListCmdOut"):
            with suppress(ValueError, KeyError, TypeError):  # a macro may print too
                listed.append(nodes[json.loads(event.data["msg"])["unique_id"]])
    selected = tuple(dict.fromkeys(node["unique_id"] for node in listed if _runs(node)))
    if not selected:
        raise _nothing(f"The selection holds nothing for `dbt {dbt.job.command}` to do")
    return Selection(dbt.job, destination, manifest, selected)


def hooks_of(node: Node) -> list[str]:
    """The SQL that it sends besides its own, not rendered."""
    if node.get("resource_type") == "operation":
        return [node["raw_code"]]
    config = node.get("config") or {}
    hooks = [hook["sql"] for name in ("pre-hook", "post-hook") for hook in config.get(name) or ()]
    return [text for text in (*hooks, config.get("sql_header")) if text and text.strip()]


def _runs(node: Node) -> bool:
    is_empty = node["resource_type"] not in ("seed", "unit_test") and not (node.get("raw_code") or "").strip()
    return (
        node["resource_type"] in _RUN and not is_empty and not (node["resource_type"] == "model" and is_ephemeral(node))
    )


def _key(node: Node) -> tuple[str, ...]:
    """dbt infers `primary_key` from constraints and `unique` tests. A `unique_key` may be an expression."""
    config = node["config"]
    if node["resource_type"] == "snapshot":
        return ((config.get("snapshot_meta_column_names") or {}).get("dbt_scd_id") or "dbt_scd_id",)
    given = config.get("unique_key") or ()
    columns = [_COLUMN.fullmatch(str(each)) for each in (given.split(",") if isinstance(given, str) else given)]
    if columns and all(columns):
        return tuple(column[column.lastindex or 0] for column in columns if column)
    return tuple(node.get("primary_key") or ())


def _nothing(what: str) -> RollbackError:
    return RollbackError(
        Code.BAD_ARGUMENT, f"{what} in the dbt project, so dbt was not run.", "Try the selection with `dbt ls`."
    )


def _not_undoable(why: str) -> RollbackError:
    return RollbackError(
        Code.NOT_UNDOABLE, f"{why}, so dbt was not run.", "Exclude it, and build it in a task of its own."
    )
