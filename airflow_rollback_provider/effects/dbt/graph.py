"""What depends on what in a dbt project, read from its `manifest.json`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airflow_rollback_provider.core.downstream import Dependent

_LISTED = ("model", "snapshot", "exposure")
_SECTIONS = ("nodes", "sources", "exposures", "metrics", "semantic_models", "saved_queries")

Node = Mapping[str, Any]


def nodes_of(manifest: Mapping[str, Any]) -> dict[str, Node]:
    return {unique_id: node for section in _SECTIONS for unique_id, node in (manifest.get(section) or {}).items()}


def needs_of(node: Node, section: str = "nodes") -> Sequence[str]:
    """The ids of the nodes, or the macros, that it depends on."""
    return (node.get("depends_on") or {}).get(section) or ()


def is_ephemeral(node: Node) -> bool:
    return (node.get("config") or {}).get("materialized") == "ephemeral"


def relation_of(node: Node) -> str:
    """`schema.name` of the table or view that a source, seed, model or snapshot stands for, or else nothing."""
    stored = node.get("resource_type") in ("source", "seed", "model", "snapshot")
    if not stored or is_ephemeral(node):
        return ""
    name = node.get("identifier") or node.get("alias") or node.get("name")
    return ".".join(str(part) for part in (node.get("schema"), name) if part)


def downstream_of(
    manifest: Mapping[str, Any], unique_ids: Iterable[str], *, called: Mapping[str, str] | None = None
) -> tuple[Dependent, ...]:
    """The models, snapshots and exposures that rest on `unique_ids`, nearest first, and none of those themselves.

    A model is named by its relation, so that it can be told to be a view that the database lists too.

    :param called: how `via` is to name each of `unique_ids`, if not by its relation.
    """
    nodes = nodes_of(manifest)
    children: dict[str, list[str]] = {}
    for unique_id, node in sorted(nodes.items()):
        for parent in needs_of(node):
            children.setdefault(parent, []).append(unique_id)
    seen = set(unique_ids) & nodes.keys()
    waiting = deque((start, (called or {}).get(start) or _name(nodes[start])) for start in sorted(seen))
    found: list[Dependent] = []
    while waiting:
        parent, via = waiting.popleft()
        for child in children.get(parent, ()):
            if child in seen:
                continue
            seen.add(child)
            node, kind = nodes[child], nodes[child].get("resource_type")
            if kind in _LISTED:
                found.append(Dependent(f"dbt {kind}", _name(node), via, _owner(manifest, node)))
            # A metric is not listed, but an exposure may rest on our model through one.
            waiting.append((child, _name(node) if kind in _LISTED else via))
    return tuple(found)


def _name(node: Node) -> str:
    return relation_of(node) or str(node.get("name", ""))


def _owner(manifest: Mapping[str, Any], node: Node) -> str:
    config = node.get("config") or {}
    group = node.get("group") or config.get("group")
    candidates = (
        node.get("owner"),
        (config.get("meta") or {}).get("owner"),
        (node.get("meta") or {}).get("owner"),
        *(each.get("owner") for each in (manifest.get("groups") or {}).values() if each.get("name") == group),
    )
    return next(filter(None, map(_person, candidates)), "")


def _person(owner: Any) -> str:
    if isinstance(owner, Mapping):
        name, email = _person(owner.get("name")), _person(owner.get("email"))
        return f"{name} <{email}>" if name and email else name or email
    if isinstance(owner, list):
        return ", ".join(filter(None, map(_person, owner)))
    return " ".join(str(owner).split()) if owner else ""
