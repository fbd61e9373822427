"""Gives surviving objects their old names and schemas back. Names that change places go through spare ones."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_rollback_provider.backends.postgres.schema import statements
from airflow_rollback_provider.backends.postgres.schema.delta import Delta
from airflow_rollback_provider.backends.postgres.schema.snapshot import CONSTRAINTS, ROUTINES, Item, Snapshot
from airflow_rollback_provider.core.names import quote


def rename_back(delta: Delta) -> Iterator[str]:
    """Also makes the schemas that were dropped and drops those that were made, since objects move between them."""
    old, new = delta.old, delta.new
    pairs = [(old.items[one], new.items[one]) for one in delta.kept if one in delta.to_alter]
    moved = [(was, now) for was, now in pairs if (was.name, was.schema) != (now.name, now.schema)]
    wanted = {was.name for was, now in moved if was.name != now.name}
    names = {
        now.id: _spare(now) if now.name in wanted or (was.name != now.name and was.schema != now.schema) else now.name
        for was, now in moved
    }
    # A function's name includes its arguments' types, so it is set aside before them and put back after them.
    moved.sort(key=lambda pair: (pair[0].kind in ROUTINES, pair[0].kind == "sequence"))
    parts = [(was, now) for was, now in moved if was.parent and not now.inherited]
    wholes = [(was, now) for was, now in moved if was.schema]
    for _, now in parts:
        yield from _rename_part(new, now, now.name, names[now.id])
    for _, now in reversed(wholes):
        yield from _rename(f"ALTER {statements.keyword(now)} {new.sql(now)}", now.name, names[now.id])
    table_names = {now.id: names[now.id] for _, now in wholes}
    for was, now in parts:
        yield from _rename_part(new, now, names[now.id], was.name, table_names)

    schemas = {item.id: item.name for item in new.items.values() if item.kind == "schema"}
    goals = {item.id: item.name for item in old.items.values() if item.kind == "schema"}
    for one, name in schemas.items():
        if goals.get(one) != name and name in goals.values():
            schemas[one] = _spare(new.items[one])
            yield from _rename(f"ALTER SCHEMA {quote(name)}", name, schemas[one])
    for one, name in goals.items():
        if one in schemas:
            yield from _rename(f"ALTER SCHEMA {quote(schemas[one])}", schemas[one], name)
        else:
            yield f"CREATE SCHEMA {quote(name)}"
    schemas |= goals

    for was, now in wholes:
        start = f"ALTER {statements.keyword(was)} "
        arguments = old.sql(was).removeprefix(quote(*old.path(was)))
        home = schemas[was.schema or ""]
        follows_table = was.props.get("owned_by") and was.props["owned_by"] == now.props["owned_by"]
        if was.schema != now.schema and not follows_table:
            yield f"{start}{quote(schemas[now.schema or ''], names[now.id])}{arguments} SET SCHEMA {quote(home)}"
        yield from _rename(f"{start}{quote(home, names[now.id])}{arguments}", names[now.id], was.name)
    yield from (f"DROP SCHEMA {quote(name)}" for one, name in schemas.items() if one not in goals)


def _spare(item: Item) -> str:
    return "_rb_" + "_".join(item.id.split(":")[1:])


def _rename(start: str, name: str, goal: str) -> Iterator[str]:
    if name != goal:
        yield f"{start} RENAME TO {quote(goal)}"


def _rename_part(
    snapshot: Snapshot, item: Item, name: str, goal: str, aside: dict[str, str] | None = None
) -> Iterator[str]:
    """`aside` has the present names of parents that have been set aside."""
    parent = snapshot.parent(item)
    schema = snapshot.path(parent)[0]
    table = quote(schema, (aside or {}).get(parent.id, parent.name))
    if item.kind == "index":
        yield from _rename(f"ALTER INDEX {quote(schema, name)}", name, goal)
    elif item.kind not in ("column", *CONSTRAINTS):
        yield from _rename(f"ALTER {statements.keyword(item)} {quote(name)} ON {table}", name, goal)
    elif name != goal:
        word = "COLUMN" if item.kind == "column" else "CONSTRAINT"
        yield f"ALTER {statements.keyword(parent)} {table} RENAME {word} {quote(name)} TO {quote(goal)}"
