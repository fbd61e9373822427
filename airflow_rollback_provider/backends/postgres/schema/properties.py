"""The DDL that sets an object's properties back: on one that was altered, or on one that has just been made again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from airflow_rollback_provider.backends.postgres.schema.snapshot import RELATIONS, ROUTINES, Item, Snapshot
from airflow_rollback_provider.backends.postgres.schema.statements import (
    altering,
    altering_column,
    index_of,
    keyword,
    literal,
    reference,
)
from airflow_rollback_provider.backends.rows.spelling import commas
from airflow_rollback_provider.core.names import quote

_FRESH: dict[str, Any] = {
    "options": [],
    "row_security": False,
    "forced_security": False,
    "replica_identity": "d",
    "enabled": "O",
    "required": False,
    "clustered": False,
    "replica": False,
}
_SET_BY_CREATE = ("unlogged", "populated", "steps", "type", "identity", "labels")
_ENABLED = {"O": "ENABLE", "D": "DISABLE", "R": "ENABLE REPLICA", "A": "ENABLE ALWAYS"}
_REPLICA = {"d": "DEFAULT", "n": "NOTHING", "f": "FULL"}
_STORAGE = {"p": "PLAIN", "e": "EXTERNAL", "m": "MAIN", "x": "EXTENDED"}
_COMPRESSION = {"p": "pglz", "l": "lz4", None: "DEFAULT"}


class Properties:
    """`now` is the object as the migration left it, or `None` if it has been made again."""

    def __init__(self, snapshot: Snapshot, item: Item, now: Item | None) -> None:
        self._snapshot, self._item, self._is_fresh = snapshot, item, now is None
        self._goal = item.props
        fresh = _FRESH | {name: item.props.get(name) for name in _SET_BY_CREATE}
        self._now: dict[str, Any] = dict(now.props) if now else fresh
        if now and item.version != now.version and item.kind == "column":
            self._now |= {"storage": None, "compression": None}

    def loosened(self) -> Iterator[str]:
        """Before the rows are restored: what would refuse them, and the labels that they are saved under."""
        snapshot, item = self._snapshot, self._item
        if self._goal.get("not_null") is None and self._now.get("not_null") is not None:
            yield f"{altering_column(snapshot, item)} DROP NOT NULL"
        if self._differs("required") and not self._goal["required"]:
            yield f"{altering(snapshot, item)} DROP NOT NULL"
        if self._differs("forced_security") and not self._goal["forced_security"]:
            yield f"{altering(snapshot, item)} NO FORCE ROW LEVEL SECURITY"
        if self._differs("labels"):
            pairs = [
                (now, goal) for now, goal in zip(self._now["labels"], self._goal["labels"], strict=True) if now != goal
            ]
            spares = [f"_rb_{i}" if len(pairs) > 1 else now for i, (now, _) in enumerate(pairs)]
            moves = [
                *zip((now for now, _ in pairs), spares, strict=True),
                *zip(spares, (g for _, g in pairs), strict=True),
            ]
            yield from (
                f"{altering(snapshot, item)} RENAME VALUE {literal(a)} TO {literal(b)}" for a, b in moves if a != b
            )

    def not_null(self) -> Iterator[str]:
        """Postgres 18 gives the constraint a name."""
        goal, now = self._goal.get("not_null"), self._now.get("not_null")
        if goal is None or goal == now or (now is not None and not (goal and now)):
            return
        table = altering(self._snapshot, self._snapshot.parent(self._item))
        if now:
            yield f"{table} RENAME CONSTRAINT {quote(now)} TO {quote(goal)}"
        elif goal:
            yield f"{table} ADD CONSTRAINT {quote(goal)} NOT NULL {quote(self._item.name)}"
        else:
            yield f"{altering_column(self._snapshot, self._item)} SET NOT NULL"

    def owner(self) -> Iterator[str]:
        if self._differs("owner") and not self._goal.get("identity"):
            yield f"{altering(self._snapshot, self._item)} OWNER TO {self._goal['owner']}"

    def settings(self) -> Iterator[str]:
        snapshot, item, goal = self._snapshot, self._item, self._goal
        if item.kind == "column":
            yield from self._column()
        elif item.kind in RELATIONS:
            yield from self._relation()
        elif item.kind == "sequence":
            yield from self._sequence()
        elif item.kind == "domain":
            if self._differs("default"):
                default = goal["default"]
                yield f"{altering(snapshot, item)} {f'SET DEFAULT {default}' if default else 'DROP DEFAULT'}"
            if self._differs("required") and goal["required"]:
                named = goal["required_as"] and f"ADD CONSTRAINT {quote(goal['required_as'])}"
                yield f"{altering(snapshot, item)} {named or 'SET'} NOT NULL"
        elif item.kind == "extension" and not self._is_fresh and self._differs("home"):
            yield f"{altering(snapshot, item)} SET SCHEMA {snapshot.sql(snapshot.items[goal['home']])}"
        elif item.parent:
            yield from self._on_table()
        if self._differs("comment") or (self._is_fresh and item.kind == "extension"):
            yield f"COMMENT ON {reference(snapshot, item)} IS {literal(goal['comment'])}"

    def grants(self) -> Iterator[str]:
        """One that was granted by another than the owner comes back as the owner's, which the rehearsal refuses."""
        snapshot, item = self._snapshot, self._item
        if "acl" not in self._goal:
            return
        holder = snapshot.parent(item) if item.kind == "column" else item
        word = "ROUTINE" if item.kind in ROUTINES else "TABLE" if holder.kind in RELATIONS else keyword(item)
        target, column = f"ON {word} {snapshot.sql(holder)}", f" ({quote(item.name)})" * (item.kind == "column")
        goal = {tuple(entry[:3]) for entry in self._goal["acl"]}
        now = {tuple(entry[:3]) for entry in self._goal.get("plain_acl", ()) if self._is_fresh} | {
            tuple(entry[:3]) for entry in self._now.get("acl", ())
        }
        owner = holder.props["owner"]
        # What had been granted to the role that is the owner again has become the owner's own.
        now = {("" if role == owner else role, *rest) for role, *rest in now}
        if self._is_fresh and snapshot.default_grantees and not column:
            yield f"REVOKE ALL {target} FROM {commas(dict.fromkeys(['PUBLIC', owner, *snapshot.default_grantees]))}"
            now = set()
        for verb, entries in (("REVOKE", now - goal), ("GRANT", goal - now)):
            for role, passes_on in sorted({(role, passes_on) for role, _, passes_on in entries}):
                rights = commas(
                    right + column for who, right, flag in sorted(entries) if (who, flag) == (role, passes_on)
                )
                if verb == "REVOKE":
                    yield f"REVOKE {rights} {target} FROM {role or owner}"
                else:
                    yield f"GRANT {rights} {target} TO {role or owner}{' WITH GRANT OPTION' * passes_on}"

    def _differs(self, name: str) -> bool:
        return name in self._goal and (self._goal[name] or None) != (self._now.get(name) or None)

    def _options(self, start: str) -> Iterator[str]:
        goal, now = (
            dict(option.split("=", 1) for option in side.get("options") or ()) for side in (self._goal, self._now)
        )
        if now.keys() - goal.keys():
            yield f"{start} RESET ({commas(sorted(now.keys() - goal.keys()))})"
        if changed := [f"{name} = {literal(value)}" for name, value in goal.items() if now.get(name) != value]:
            yield f"{start} SET ({commas(changed)})"

    def _column(self) -> Iterator[str]:
        start, goal = altering_column(self._snapshot, self._item, only=True), self._goal
        if goal["statistics"] != self._now.get("statistics"):
            yield f"{start} SET STATISTICS {-1 if goal['statistics'] is None else goal['statistics']}"
        if self._differs("storage"):
            yield f"{start} SET STORAGE {_STORAGE[goal['storage'] or goal['plain_storage']]}"
        if self._differs("compression"):
            yield f"{start} SET COMPRESSION {_COMPRESSION[goal['compression']]}"
        yield from self._options(start)

    def _relation(self) -> Iterator[str]:
        start, goal = altering(self._snapshot, self._item), self._goal
        yield from self._options(start)
        if self._item.kind != "table":
            return
        if self._differs("row_security"):
            yield f"{start} {'ENABLE' if goal['row_security'] else 'DISABLE'} ROW LEVEL SECURITY"
        if self._differs("forced_security") and goal["forced_security"]:
            yield f"{start} FORCE ROW LEVEL SECURITY"
        if self._differs("replica_identity") and goal["replica_identity"] in _REPLICA:
            yield f"{start} REPLICA IDENTITY {_REPLICA[goal['replica_identity']]}"
        if self._differs("unlogged"):
            yield f"{start} SET {'UNLOGGED' if goal['unlogged'] else 'LOGGED'}"

    def _sequence(self) -> Iterator[str]:
        snapshot, goal = self._snapshot, self._goal
        start = altering(snapshot, self._item)
        if self._differs("steps") or self._differs("type"):
            kind = "" if goal["identity"] else f"AS {goal['type']} "
            yield f"{start} {kind}{goal['steps']}"
        if self._differs("identity"):
            yield f"{altering_column(snapshot, snapshot.items[goal['owned_by']])} SET GENERATED {goal['identity']}"
        if self._differs("unlogged"):
            yield f"{start} SET {'UNLOGGED' if goal['unlogged'] else 'LOGGED'}"
        if goal["owned_by"] and not goal["identity"]:
            yield f"{start} OWNED BY {snapshot.sql(snapshot.items[goal['owned_by']])}"

    def _on_table(self) -> Iterator[str]:
        snapshot, item, goal = self._snapshot, self._item, self._goal
        start = altering(snapshot, snapshot.parent(item))
        if self._differs("enabled"):
            yield f"{start} {_ENABLED[goal['enabled']]} {keyword(item)} {quote(item.name)}"
        if self._differs("index_comment"):
            yield f"COMMENT ON INDEX {index_of(snapshot, item)} IS {literal(goal['index_comment'])}"
        targets = dict.fromkeys(self._now.get("targets") or (), -1) | (goal.get("targets") or {})
        for number, target in targets.items() if self._differs("targets") else ():
            yield f"ALTER INDEX {index_of(snapshot, item)} ALTER COLUMN {number} SET STATISTICS {target}"
        if self._differs("replica") and goal["replica"]:
            yield f"{start} REPLICA IDENTITY USING INDEX {quote(item.name)}"
        if self._differs("clustered"):
            others = [other for other in snapshot.children[item.parent or ""] if other.props.get("clustered")]
            yield f"{start} CLUSTER ON {quote(others[0].name)}" if others else f"{start} SET WITHOUT CLUSTER"

    def attachment(self) -> Iterator[str]:
        """Of a partition's index to its parent's. It does nothing if attaching the table has seen to it."""
        if under := self._snapshot.items.get(self._goal.get("under") or ""):
            parent, own = (index_of(self._snapshot, item) for item in (under, self._item))
            yield f"ALTER INDEX {parent} ATTACH PARTITION {own}"
