"""Saves the difference that a change made, in the target.

A table of saved rows has one row for each changed row:

- `op` is `i`, `u` or `d`, and `b<n>` and `a<n>` are the cells before and after. An updated row keeps only its key
  and its changed cells, and in `rest` a hash of the others.
- In a table with no usable key, equal rows are numbered, and `nth` says which copy was added or removed.
- `undone` marks the rows that a partial undo has settled.

Its census, `<name>_k`, tallies the keys of the slice's other rows in buckets. `<name>_j` is that of its undo.

The batches of a step share one such table, each with a stretch of `rid`: thousands of tables would slow the catalog.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from airflow_rollback_provider import sql
from airflow_rollback_provider.backends.rows.multiset import net_moves
from airflow_rollback_provider.backends.rows.session import Session
from airflow_rollback_provider.backends.rows.spelling import Cell, Spelling, any_of, cells, commas, equal
from airflow_rollback_provider.core.plans import STRETCH, BatchPlace, TablePlan
from airflow_rollback_provider.core.tables import Column, Table

SMALL_CENSUS = 2000
FINE_BUCKETS = 1 << 30
COARSE_BUCKETS = 256
MOST_FLAGS = 500
"""With a flag beside each pair of cells, a wider row would pass Postgres' limit of 1,664 columns."""
DIGEST_SETTINGS = {"TimeZone": "UTC"}


def positions(table: Table, names: Sequence[str]) -> list[int]:
    index = {column.name: i for i, column in enumerate(table.stored)}
    return [index[name] for name in names if name in index]


def usable_key(session: Session, table: Table, wanted: Sequence[str], gone: str, new: str) -> tuple[str, ...]:
    """The declared key if it tells the changed rows apart, else the table's own, else a unique one, else none."""
    uniques = [unique.columns for unique in session.rules(table).uniques if unique.where is None]
    for key in (tuple(wanted), table.key, *uniques):
        if not key or not all(session.can_be_key(table, table.column(name)) for name in key):
            continue
        if set(key) == set(table.key) or tells_apart(session, table, positions(table, key), gone, new):
            return key
    return ()


def shared(session: Session, table: Table, plan: TablePlan, batch: BatchPlace, marker: str) -> TablePlan:
    """The plan of a batch that commits under `marker`, with its place in the table that it shares with the others."""
    of_step = marker.replace(f"/{batch.step}#{batch.number}", f"/{batch.step}", 1)
    alike = [of_step, session.value("SELECT current_user"), table.label, [c.saved_type for c in table.stored]]
    return replace(plan, saved=f"b{hashlib.sha256(ascii(alike).encode()).hexdigest()[:20]}", share=batch.number)


def own_rows(spell: Spelling, plan: TablePlan) -> str:
    """The relation of the plan's saved rows."""
    saved = spell.saved(plan.saved or "")
    if not plan.share:
        return saved
    return f"(SELECT * FROM {saved} WHERE rid BETWEEN {plan.share * STRETCH} AND {(plan.share + 1) * STRETCH - 1})"


def save(
    session: Session, table: Table, plan: TablePlan, gone: str, new: str, *, tally: bool = True, alone: bool = False
) -> TablePlan:
    """Write the table `plan.saved`, and return the plan with its counts and digest.

    :param alone: the slice holds no row but those of `new`, so it need not be read again.
    """
    spell = session.spell
    assert plan.saved is not None
    saved, key = spell.saved(plan.saved), positions(table, plan.key)
    pairs = commas(f"b{i} {column.saved_type}, a{i} {column.saved_type}" for i, column in enumerate(table.stored))
    if is_new := not (plan.share and session.find(saved)):
        own = "rid bigint, op varchar, nth bigint, rest bigint, undone boolean"
        session.execute([f"CREATE TABLE {saved} ({own}, {pairs})", *spell.index(saved, "rid") * bool(plan.share)])
        session.make_private(saved)
    loose = positions(table, [*plan.volatile, *plan.stamped])
    rid = f"{plan.share * STRETCH} + row_number() OVER ()"
    may_update = key and session.value(f"SELECT 1 FROM {gone} x LIMIT 1")
    if not key:
        rows = _keyless(table, net_moves(session, table, plan, gone, new, alone=alone), rid)
    elif may_update:
        rows = _keyed(spell, table, key, loose, gone, new, rid)
    else:
        values = commas(f"NULL, {_stored(column, f'c{i}')}" for i, column in enumerate(table.stored))
        rows = f"SELECT {rid}, 'i', NULL, NULL, FALSE, {values} FROM {new} x"
    session.execute([*spell.tune(keyless=not key), f"INSERT INTO {saved} {rows}"])
    if plan.share and (is_new or plan.share.bit_count() == 1):
        session.execute(spell.analyze(saved, ["rid"]))
    tallies = [f"count(*) FILTER (WHERE op = '{op}')" for op in "iud"]
    differs = (f"NOT {spell.same(as_saved(column), f'b{i}', f'a{i}')}" for i, column in enumerate(table.stored))
    tallies += [f"bool_or({each}) FILTER (WHERE op = 'u')" for each in differs] if may_update else []
    ((inserted, updated, deleted, *flags),) = session.query(f"SELECT {commas(tallies)} FROM {own_rows(spell, plan)} s")
    if not inserted + updated + deleted:
        session.execute([*[f"DROP TABLE {saved}"] * is_new, *spell.untune()])
        return replace(plan, saved=None, share=0)
    plan = replace(
        plan,
        identity=table.identity,
        columns=tuple(replace(column, default=None, declared_type="") for column in table.stored),
        inserted=inserted,
        updated=updated,
        deleted=deleted,
    )
    if updated:
        plan = replace(plan, changed=tuple(c.name for c, flag in zip(table.stored, flags, strict=True) if flag))
    if plan.inserted and table.partitioned:
        holders = session.query(f"SELECT DISTINCT r0 FROM {new} x WHERE r0 IS NOT NULL")
        plan = replace(plan, partitions=tuple(sorted(identity for (identity,) in holders)))
    if plan.inserted and tally:
        plan = _take_census(session, table, plan, new if alone else None)
    session.execute(spell.untune())
    return replace(plan, digest=read_digest(session, plan))


def as_saved(column: Column) -> Column:
    return replace(column, type=column.saved_type)


def digest_query(spell: Spelling, plan: TablePlan) -> str:
    """To be run under `DIGEST_SETTINGS`."""
    assert plan.saved is not None
    own = [Cell(Column(name, "bigint", "bigint"), name) for name in ("rid", "nth", "rest")]
    own.append(Cell(Column("op", spell.text_type, spell.text_type), "op"))
    row = [*own, *(Cell(as_saved(column), f"{side}{i}") for i, column in enumerate(plan.columns) for side in "ba")]
    total = f"CAST(coalesce(sum({spell.digest_term(row)}), 0) AS varchar)"
    return f"SELECT CAST(count(*) AS varchar) || ':' || {total} FROM {own_rows(spell, plan)} s"


def read_digest(session: Session, plan: TablePlan) -> str:
    before = {name: value for name, value in session.settings().items() if name in DIGEST_SETTINGS}
    session.execute(session.spell.set(DIGEST_SETTINGS))
    digest = str(session.value(digest_query(session.spell, plan)))
    session.execute(session.spell.set(before))
    return digest


def rest_hash(spell: Spelling, table: Table, prefix: str, changed: dict[int, str]) -> str:
    """A hash of the cells that an update left alone, which shows later whether someone else has edited one."""
    row = [Cell(table.stored[i], f"CASE WHEN NOT {flag} THEN {prefix}{i} END") for i, flag in changed.items()]
    return spell.quick_hash(row)


def saved_rows(spell: Spelling, table: Table, plan: TablePlan, sources: Sequence[int], *, pending: bool) -> str:
    """The saved rows in the table's present types. `sources[i]` is where column `i` stood when they were saved.

    `k<n>` is a row's key. Without one it is the whole row, and there are no `b<n>` and `a<n>`.
    """
    assert plan.saved is not None
    before, after = ("a", "b") if plan.inverted else ("b", "a")
    op = "CASE op WHEN 'i' THEN 'd' WHEN 'd' THEN 'i' ELSE op END" if plan.inverted else "op"
    items = ["s.rid", f"{op} AS op", "s.nth", "s.rest"]
    for i, source in enumerate(sources if plan.key else ()):
        kind = table.stored[i].type
        items += [
            f"CAST(s.{before}{source} AS {kind}) AS b{i}",
            f"CAST(s.{after}{source} AS {kind}) AS a{i}",
        ]
    identifying = [i for i, source in enumerate(sources) if not plan.key or plan.columns[source].name in plan.key]
    for i in identifying:
        either = f"CASE WHEN s.op = 'i' THEN s.a{sources[i]} ELSE s.b{sources[i]} END"
        items.append(f"CAST({either} AS {table.stored[i].type}) AS k{i}")
    return f"(SELECT {commas(items)} FROM {own_rows(spell, plan)} s{' WHERE NOT s.undone' if pending else ''})"


def other_keys(spell: Spelling, table: Table, plan: TablePlan, sources: Sequence[int], key: Sequence[int]) -> str:
    """A hash `h` for each row of the slice whose key is not among the saved rows."""
    identifying = key or range(len(sources))
    if key:
        ours = equal("d.k", "x.c", key)
    else:
        ours = " = ".join(spell.likeness(cells(table, prefix, identifying)) for prefix in ("d.k", "x.c"))
    return spell.once(
        f"SELECT {spell.quick_hash(cells(table, 'x.c', identifying))} AS h FROM "
        f"{spell.scan(table, plan.census_where)} x "
        f"WHERE NOT EXISTS (SELECT 1 FROM {saved_rows(spell, table, plan, sources, pending=False)} d WHERE {ours})"
    )


def census_of(keys: str, buckets: int) -> str:
    return f"SELECT h % {buckets} AS bucket, count(*) AS n, sum(h) AS total FROM {keys} x GROUP BY 1"


def census_name(plan: TablePlan) -> str:
    return f"{plan.saved}_{'j' if plan.inverted else 'k'}"


def mirrored(session: Session, table: Table, plan: TablePlan) -> TablePlan:
    """The plan of an undo that reversed every saved row exactly. Read the other way, the same rows serve."""
    return _take_census(session, table, plan.inverse) if plan.deleted else plan.inverse


def _take_census(session: Session, table: Table, plan: TablePlan, held: str | None = None) -> TablePlan:
    """`held` is a copy of the slice's rows, if there is one."""
    lasting = plan.where is not None and sql.is_lasting(plan.where, session.dialect)
    plan = replace(plan, census_where=plan.where if lasting else None)
    keys = other_keys(session.spell, table, plan, range(len(table.stored)), positions(table, plan.key))
    ours = plan.inserted + plan.updated
    rows = held if held and plan.census_where == plan.where else session.spell.scan(table, plan.census_where)
    has_others = session.count(f"(SELECT 1 FROM {rows} y LIMIT {ours + 1})") != ours
    first = session.temp(f"SELECT h FROM {keys} y LIMIT {SMALL_CENSUS + 1 if has_others else 0}")
    small = session.count(first) <= SMALL_CENSUS
    plan = replace(plan, census=FINE_BUCKETS if small else COARSE_BUCKETS)
    census = session.spell.saved(census_name(plan))
    session.execute(f"CREATE TABLE {census} AS {census_of(first if small else keys, plan.census)}")
    session.make_private(census)
    return plan


def tells_apart(session: Session, table: Table, key: list[int], gone: str, new: str) -> bool:
    names = commas(f"c{i}" for i in key)
    missing = any_of(f"c{i} IS NULL" for i in key)
    for rows in (gone, new):
        if session.count(f"(SELECT 1 FROM {rows} y GROUP BY {names} HAVING count(*) > 1 OR bool_or({missing}))"):
            return False
    touched = f"(SELECT {names} FROM {gone} g UNION ALL SELECT {names} FROM {new} n)"
    shares = f"EXISTS (SELECT 1 FROM {touched} y WHERE {equal('x.c', 'y.c', key)})"
    return session.count(session.spell.scan(table), shares) == session.count(new)


def _stored(column: Column, value: str) -> str:
    return value if column.type == column.saved_type else f"CAST({value} AS {column.saved_type})"


def _keyed(spell: Spelling, table: Table, key: list[int], loose: list[int], gone: str, new: str, rid: str) -> str:
    every = range(len(table.stored))
    changed = {i: f"(NOT {spell.same(table.stored[i], f'b{i}', f'a{i}')})" for i in every}
    rows = (
        "(SELECT CASE WHEN g.here AND n.here THEN 'u' WHEN n.here THEN 'i' ELSE 'd' END AS op, "
        f"{commas(f'g.c{i} AS b{i}, n.c{i} AS a{i}' for i in every)} FROM (SELECT *, TRUE AS here FROM {gone} x) g "
        f"FULL JOIN (SELECT *, TRUE AS here FROM {new} x) n ON {equal('g.c', 'n.c', key)})"
    )
    if len(every) <= MOST_FLAGS:
        rows = spell.once(f"SELECT x.*, {commas(f'{flag} AS f{i}' for i, flag in changed.items())} FROM {rows} x")
        changed = {i: f"f{i}" for i in every}
    pairs = []
    for i, column in enumerate(table.stored):
        kept = "TRUE" if i in key else f"op <> 'u' OR {changed[i]}"
        pairs += [f"CASE WHEN {kept} THEN {_stored(column, f'{side}{i}')} END AS {side}{i}" for side in "ba"]
    rest = rest_hash(spell, table, "a", {i: flag for i, flag in changed.items() if i not in {*loose, *key}})
    sparse = spell.once(
        f"SELECT op, CAST(NULL AS bigint) AS nth, CASE WHEN op = 'u' THEN {rest} END AS rest, FALSE AS undone, "
        f"{commas(pairs)} FROM {rows} x WHERE op <> 'u' OR {any_of(changed.values())}"
    )
    return f"SELECT {rid}, x.* FROM {sparse} x"  # numbered last, since that copies each row


def _keyless(table: Table, moves: str, rid: str) -> str:
    pairs = commas(
        f"CASE WHEN step = {step} THEN {_stored(column, f'c{i}')} END"
        for i, column in enumerate(table.stored)
        for step in (-1, 1)
    )
    return f"SELECT {rid}, CASE WHEN step = 1 THEN 'i' ELSE 'd' END, nth, NULL, FALSE, {pairs} FROM {moves} m"
