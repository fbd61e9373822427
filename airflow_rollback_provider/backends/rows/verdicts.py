"""The three-way merge of before, after and now, as statements that fill a subject's work table.

For each saved row that is not undone yet, the work table holds:

- `verdict`: `clean`, `done`, the reason for a conflict, or `left` if a person kept it; `forced` if one overrode it;
- `assisted`: someone else has put back part of the row, or added copies of it;
- `act`: what the undo does to the row, or NULL;
- `n<i>`: the row as it is now, and `t<i>`: as it should be afterwards;
- `k<i>`: its key; or, without one, its `Subject.prints`, and how many `copies` and rows `alike` the table has.

The verdicts come before the cells, since Postgres unpacks a row only as far as the last column that is read.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from airflow_rollback_provider.backends.rows.choices import LEFT, Choices, seal_of, sealed_cells
from airflow_rollback_provider.backends.rows.saved import census_name, census_of, other_keys, positions, rest_hash
from airflow_rollback_provider.backends.rows.spelling import all_of, any_of, cells, commas, equal
from airflow_rollback_provider.backends.rows.subject import Subject
from airflow_rollback_provider.core.outcomes import Reason

IN_CONFLICT = "verdict NOT IN ('clean', 'done')"


def classify(subject: Subject) -> list[str]:
    rows = _keyed(subject) if subject.key else _keyless(subject)
    act = (
        "CASE WHEN verdict = 'done' THEN NULL WHEN op = 'i' THEN 'delete' "
        "WHEN present THEN 'update' WHEN op = 'd' THEN 'insert' END"
    )
    flags = "verdict = 'done' OR partly AS assisted, FALSE AS forced, 0 AS rewrites"
    select = f"SELECT CAST({act} AS varchar) AS act, {flags}, y.* FROM {subject.spell.once(rows)} y"
    known = ["op", "verdict", "act", "present", *([f"k{i}" for i in subject.key] or subject.prints)]
    statements = [subject.spell.create_temp(subject.work, select), *subject.spell.analyze(subject.work, known)]
    if subject.plan.unsure:
        statements.append(
            f"UPDATE {subject.work} SET verdict = '{Reason.UNSURE}' "
            f"WHERE verdict = 'clean' AND rid IN (SELECT rid FROM {subject.saved()} d WHERE rest < 0)"
        )
    return statements


def vanished(subject: Subject) -> str:
    """A query for how many of our rows are gone. With none, `explain_vanished` has nothing to do."""
    ops = "'i', 'u'" if subject.plan.lost and subject.key else "'i'"
    return f"SELECT count(*) FROM {subject.work} WHERE op IN ({ops}) AND NOT present"


def explain_vanished(subject: Subject) -> list[str]:
    """A row that we inserted and that is gone was deleted, unless it may have been edited into another."""
    spell, plan, work = subject.spell, subject.plan, subject.work
    rekeyed = [_rekeyed(subject)] if plan.lost and subject.key else []
    if not plan.inserted:
        return rekeyed
    doubt = "TRUE"
    if plan.census and not subject.altered:
        now = census_of(other_keys(spell, subject.table, plan, subject.sources, subject.key), plan.census)
        then = spell.saved(census_name(plan))
        doubt = (
            f"EXISTS (SELECT 1 FROM ({now}) n LEFT JOIN {then} o ON o.bucket = n.bucket "
            "WHERE o.bucket IS NULL OR o.n <> n.n OR o.total <> n.total)"
        )
        if not subject.key:
            doubt += f" OR EXISTS (SELECT 1 FROM {work} GROUP BY f HAVING max(copies) > max(nth))"
    statements = [f"UPDATE {work} SET verdict = '{Reason.KEY_MOVED}' WHERE op = 'i' AND NOT present AND ({doubt})"]
    if not subject.key and plan.deleted:
        # Here an update is a removed row and an added one, and nothing says which belong together.
        statements.append(
            f"UPDATE {work} SET verdict = '{Reason.COUNT_MOVED}' WHERE verdict = 'clean' AND ({vanished(subject)}) > 0"
        )
    return statements + rekeyed


def _rekeyed(subject: Subject) -> str:
    """A dropped column's value is not needed for a deleted row. It is for one that lives on under another key."""
    flags = {i: "TRUE" if i in subject.written else "FALSE" for i in subject.mapped if i not in subject.key}
    saved = f"SELECT 1 FROM {subject.saved()} d WHERE {equal('d.k', 'x.c', subject.key)}"
    others = (
        f"SELECT {rest_hash(subject.spell, subject.table, 'x.c', flags)} "
        f"FROM {subject.spell.scan(subject.table)} x WHERE NOT EXISTS ({saved})"
    )
    return (
        f"UPDATE {subject.work} SET verdict = '{Reason.KEY_MOVED}' WHERE op = 'u' AND NOT present AND verdict = 'done' "
        f"AND rid IN (SELECT d.rid FROM {subject.saved()} d WHERE d.rest IN ({others}))"
    )


def hold_twins(subject: Subject) -> list[str]:
    """An edit of a key is saved as a removed row and an added one. Neither is undone without the other."""
    rest = [i for i in subject.strict if i not in subject.key]
    if not (subject.key and rest and subject.plan.inserted and subject.plan.deleted):
        return []
    work, before, after = (
        subject.work,
        *(subject.spell.likeness(cells(subject.table, p, rest)) for p in ("w.t", "d.a")),
    )
    troubled = f"FROM {subject.saved()} d JOIN {work} i ON i.rid = d.rid WHERE i.op = 'i' AND i.verdict <> 'clean'"
    return [
        f"UPDATE {work} AS w SET verdict = '{Reason.KEY_MOVED}' WHERE w.op = 'd' AND w.verdict = 'clean' "
        f"AND EXISTS (SELECT 1 {troubled}) AND {before} IN (SELECT {after} {troubled})"
    ]


def hold_for(subject: Subject, other: Subject | None, verdict: str = Reason.BUILT_ON) -> str:
    """Hold the rows whose cells a later change, still in place, also wrote: its undo expects to find ours there.

    `other` is `None` when its rows cannot be read. Then all the rows that someone has put back are held.
    """
    names = [subject.table.stored[i].name for i in subject.key]
    shared = "w.assisted"
    if other and names and set(names) == {other.table.stored[i].name for i in other.key}:
        theirs = {other.table.stored[j].name: j for j in other.mapped}
        keys = all_of(f"o.k{theirs[name]} = d.k{i}" for i, name in zip(subject.key, names, strict=True))
        cell = any_of(
            f"(NOT {subject.same(i, 'd.b', 'd.a')} AND NOT {other.same(j, 'o.b', 'o.a')})"
            for i in subject.written
            if i in subject.strict and (j := theirs.get(subject.table.stored[i].name, -1)) in other.written
        )
        shared = (
            f"w.rid IN (SELECT d.rid FROM {subject.saved()} d JOIN {other.saved()} o ON {keys} "
            f"WHERE d.op <> 'u' OR o.op <> 'u' OR {cell})"
        )
    elif other and not subject.key and not other.key and other.sources == subject.sources:
        shared = f"w.f IN (SELECT {other.fingerprint('o.k')} FROM {other.saved()} o)"
    return hold(subject, shared, verdict)


def hold(subject: Subject, rows: str, verdict: str = Reason.BUILT_ON) -> str:
    return f"UPDATE {subject.work} AS w SET verdict = '{verdict}' WHERE NOT ({IN_CONFLICT}) AND {rows}"


def seal(subject: Subject) -> str:
    """On the work table: a short hash of the row as it is now."""
    now = cells(subject.table, "n", [*subject.strict, *subject.added])
    return seal_of(subject.spell.fingerprint(sealed_cells(subject.plan, "rid", "varchar", now)))


def decide(subject: Subject, choices: Choices) -> list[str]:
    """Leave an `act` only on the rows that are to be written.

    Without a key, copies of a row are counted, so two changes to them can only be undone last first.
    """
    statements = [f"UPDATE {subject.work} SET act = NULL WHERE {IN_CONFLICT}"]
    if choices.forces:
        final = Reason.KEY_REPEATED if subject.key else Reason.BUILT_ON
        statements.insert(
            0,
            f"UPDATE {subject.work} SET forced = TRUE, verdict = 'clean', "
            "act = CASE WHEN op = 'i' AND NOT present THEN NULL ELSE act END "
            f"WHERE verdict NOT IN ('clean', 'done', '{LEFT}', '{final}') "
            f"AND {choices.forced('rid', seal(subject), 'varchar')}",
        )
    return statements


def leave(subject: Subject, choices: Choices, but: Collection[str]) -> str:
    """Settle the conflicts that a person keeps, once all have been found. `but` names reasons that do not count."""
    counts = all_of(f"verdict <> '{reason}'" for reason in sorted(but))
    return f"UPDATE {subject.work} SET verdict = '{LEFT}' WHERE {IN_CONFLICT} AND {counts} AND {choices.left('rid')}"


def _pristine(subject: Subject, prefix: str) -> str:
    """Nobody has written into the columns added since, which removing the row would lose."""
    return all_of(
        f"({prefix}{i} IS NULL OR "
        f"{subject.spell.same(subject.table.stored[i], f'{prefix}{i}', subject.untouched_value(i))})"
        for i in subject.added
    )


def _common(subject: Subject, present: str, targets: Sequence[str]) -> list[str]:
    return [
        "d.rid",
        "d.op",
        "d.nth",
        f"{present} AS present",
        *(f"n.c{i} AS n{i}" for i in subject.added),
        *(f"{target} AS t{i}" for i, target in enumerate(targets)),
        *(f"CASE WHEN n.r0 IS NULL THEN {subject.untouched_value(i)} ELSE n.c{i} END AS t{i}" for i in subject.added),
    ]


def _keyed(subject: Subject) -> str:
    spell, table, mapped = subject.spell, subject.table, subject.mapped
    changed = {i: f"(NOT {subject.same(i, 'd.b', 'd.a')})" for i in mapped}
    ours = {i: subject.same(i, "n.c", "d.a") for i in mapped}
    old = {i: subject.same(i, "n.c", "d.b") for i in mapped}
    excused = {i: subject.excused(i, f"n.c{i}") for i in mapped}
    edited = subject.written
    needed = [i for i in edited if table.stored[i].name not in subject.plan.lost]
    repeated = "FALSE" if subject.key_is_enforced else "count(*) OVER (PARTITION BY d.rid) > 1"
    verdict = f"""CASE WHEN {repeated} THEN '{Reason.KEY_REPEATED}'
        WHEN d.op = 'i' THEN CASE WHEN n.r0 IS NULL THEN 'done'
            WHEN {all_of(f"({ours[i]} OR {excused[i]})" for i in mapped)} AND {_pristine(subject, "n.c")} THEN 'clean'
            ELSE '{Reason.EDITED}' END
        WHEN d.op = 'd' THEN CASE WHEN n.r0 IS NULL THEN 'clean'
            WHEN {all_of(f"({old[i]} OR {excused[i]})" for i in mapped)} THEN 'done'
            ELSE '{Reason.KEY_TAKEN}' END
        WHEN n.r0 IS NULL THEN CASE
            WHEN {any_of(f"({changed[i]} AND NOT {subject.excused(i, f'd.a{i}')})" for i in needed)}
            THEN '{Reason.DELETED}' ELSE 'done' END
        WHEN {any_of(f"({changed[i]} AND NOT ({ours[i]} OR {old[i]} OR {excused[i]}))" for i in edited)}
            THEN '{Reason.EDITED}'
        WHEN {any_of(f"({changed[i]} AND {ours[i]})" for i in edited)} THEN 'clean'
        ELSE 'done' END"""
    targets = [
        f"CASE WHEN d.op <> 'u' OR ({changed[i]} AND ({ours[i]} OR NOT {excused[i]})) THEN d.b{i} ELSE n.c{i} END"
        if i in edited
        else f"CASE WHEN d.op <> 'u' THEN d.b{i} ELSE n.c{i} END"
        for i in mapped
    ]
    unhashed = {*positions(table, [*subject.plan.volatile, *subject.plan.stamped]), *subject.key}
    rest = rest_hash(spell, table, "n.c", {i: flag for i, flag in changed.items() if i not in unhashed})
    merged = "FALSE" if subject.altered else f"CASE WHEN d.op = 'u' AND n.r0 IS NOT NULL THEN d.rest <> {rest} END"
    items = [
        f"CAST({verdict} AS varchar) AS verdict",
        f"({merged}) IS TRUE AS merged",
        f"d.op = 'u' AND {any_of(f'({changed[i]} AND {old[i]})' for i in edited)} AS partly",
        *_common(subject, "n.r0 IS NOT NULL", targets),
        *(f"n.r{i}" for i in range(spell.row_id_width)),
        *(f"n.c{i} AS n{i}" for i in mapped),
        *(f"d.k{i}" for i in subject.key),
    ]
    joined = f"FROM {subject.saved()} d LEFT JOIN {spell.scan(table)} n ON {equal('n.c', 'd.k', subject.key)}"
    if subject.key_is_enforced:
        return f"SELECT {commas(items)} {joined}"
    ranked = f"SELECT {commas(items)}, row_number() OVER (PARTITION BY d.rid) AS candidate {joined}"
    return f"SELECT * FROM ({ranked}) x WHERE candidate = 1"


def _keyless(subject: Subject) -> str:
    """Most rows are the only one of their kind, and a row that is found equals the saved one. Only the others are
    sorted, and only the cells of added columns are read from the table.
    """
    places, g = [f"r{i}" for i in range(subject.spell.row_id_width)], subject.g
    saved = subject.fingerprinted(subject.saved(), "k", ["rid", "op", "nth", *(f"k{i}" for i in subject.mapped)])
    near = subject.candidates("_rb_saved", "k")
    if not subject.bounds:  # then they may be the whole table
        near = f"(SELECT * FROM {near} x WHERE x.{g} IN (SELECT {g} FROM _rb_saved))"
    copies = (
        f"SELECT f, count(*) AS n, bool_and({_pristine(subject, 'x.c')}) AS pristine, "
        f"{commas(f'min({r}) AS {r}' for r in places)} FROM _rb_near x GROUP BY f"
    )
    several = "TRUE" if subject.added else "f IN (SELECT f FROM _rb_copies WHERE n > 1)"
    numbered = f"SELECT x.*, row_number() OVER (PARTITION BY f ORDER BY {commas(places)}) AS nth FROM _rb_near x"
    own = "SELECT f, min(nth) AS low, max(nth) AS high FROM _rb_saved"
    present = "d.nth BETWEEN 1 AND coalesce(copies.n, 0)"
    verdict = f"""CASE WHEN d.op = 'i' THEN
            CASE WHEN NOT {present} THEN 'done' WHEN copies.pristine THEN 'clean' ELSE '{Reason.EDITED}' END
        WHEN {present} THEN 'done'
        WHEN coalesce(copies.n, 0) < coalesce(own.low, 1) - 1 THEN '{Reason.COUNT_MOVED}'
        ELSE 'clean' END"""
    items = [
        f"CAST({verdict} AS varchar) AS verdict",
        "FALSE AS merged",
        "coalesce(copies.n, 0) > coalesce(own.high, 1) AS partly",
        *_common(subject, present, [f"d.k{i}" for i in subject.mapped]),
        *(f"CASE WHEN {present} THEN coalesce(n.{r}, copies.{r}) END AS {r}" for r in places),
        *(f"CASE WHEN {present} THEN d.k{i} END AS n{i}" for i in subject.mapped),
        *(f"d.{name}" for name in subject.prints),
        "coalesce(copies.n, 0) AS copies",
        f"coalesce({'alike' if subject.is_loose else 'copies'}.n, 0) AS alike",
    ]
    alike = "LEFT JOIN (SELECT g, count(*) AS n FROM _rb_near GROUP BY g) alike ON alike.g = d.g" * subject.is_loose
    return (
        f"WITH _rb_saved AS {saved}, _rb_near AS {near}, _rb_copies AS ({copies}) "
        f"SELECT {commas(items)} FROM _rb_saved d LEFT JOIN _rb_copies copies ON copies.f = d.f "
        f"LEFT JOIN ({own} WHERE f IN (SELECT f FROM _rb_saved WHERE nth <> 1) GROUP BY f) own ON own.f = d.f "
        f"LEFT JOIN ({numbered} WHERE {several}) n ON n.f = d.f AND n.nth = d.nth {alike}"
    )
