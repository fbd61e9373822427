"""The three-way merge of before, after and now, as queries for a subject's work table.

For each saved row that is not undone yet, the work table holds:

- `verdict`: `clean`, `done`, the reason for a conflict, or `left` if a person kept it; `forced` if one overrode it;
- `assisted`: someone else has put back part of the row, or added copies of it;
- `act`: what the undo does to the row, or NULL;
- `n<i>`: the row as it is now, if it is `present`, and `t<i>`: as it should be afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence

from airflow_rollback_provider.backends.rows.choices import LEFT, Choices, seal_of, sealed_cells
from airflow_rollback_provider.backends.rows.spelling import all_of, any_of, cells, commas, equal
from airflow_rollback_provider.backends.warehouse.patch import census
from airflow_rollback_provider.backends.warehouse.reach import with_keys
from airflow_rollback_provider.backends.warehouse.subject import Subject
from airflow_rollback_provider.core.outcomes import Reason

VANISHED = "op = 'i' AND NOT present"


def found_now(subject: Subject, rows: str) -> str:
    """Those of the table's `rows` that the saved rows are about, numbered where they cannot be told apart."""
    spell, table, saved = subject.spell, subject.table, subject.saved()
    if subject.key:
        rows, alike = with_keys(rows, subject.key, saved), commas(f"c{i}" for i in subject.key)
        return f"SELECT x.*, {_numbered(alike)} FROM {rows} x"
    prints = f"{spell.hash_of(table, 'x.c')} AS f, {spell.hash_of(table, 'x.c', subject.mapped)} AS g"
    return (
        f"SELECT y.*, {_numbered('g')}, MAX(spoilt) OVER (PARTITION BY g) = 0 AS pristine FROM "
        f"(SELECT x.*, {prints}, CASE WHEN {_pristine(subject, 'x.c')} THEN 0 ELSE 1 END AS spoilt FROM {rows} x) y "
        f"WHERE g IN (SELECT {spell.hash_of(table, 'd.c', subject.mapped)} FROM {saved} d)"
    )


def judged(subject: Subject, now: str) -> str:
    """Each row by itself."""
    return _keyed(subject, now) if subject.key else _keyless(subject, now)


def doubt(subject: Subject, rows: str) -> str:
    """Whether a row that we inserted, and that is gone, may have been edited into another."""
    plan = subject.plan
    if not plan.census or subject.altered:
        return "TRUE"
    now = census(subject.spell, subject.table, plan, subject.key or subject.mapped, subject.saved(pending=False))
    then = f"SELECT nth, bf FROM {subject.store} s WHERE op = 'c'"
    new = f"SELECT COUNT(*) FROM ({now}) n LEFT JOIN ({then}) o ON o.nth = n.nth AND o.bf = n.bf WHERE o.nth IS NULL"
    return f"(({new}) > 0{'' if subject.key else f' OR (SELECT COUNT(*) FROM {rows} j WHERE partly) > 0'})"


def built_on(subject: Subject, other: Subject | None) -> str:
    """A condition on `j`: a later change, still in place, also wrote its cells, and expects to find ours there.

    `other` is `None` when its rows cannot be read. Then all the rows that someone has put back are held.
    """
    ours = subject.saved()
    if other and subject.key and set(subject.key) == set(other.key):
        cell = any_of(
            f"(NOT {subject.same(i, 'd.b', 'd.a')} AND NOT {other.same(i, 'o.b', 'o.a')})"
            for i in subject.written
            if i in other.written and i not in subject.volatile
        )
        return (
            f"j.rid IN (SELECT d.rid FROM {ours} d JOIN {other.saved()} o ON {equal('o.c', 'd.c', subject.key)} "
            f"WHERE d.op <> 'u' OR o.op <> 'u' OR {cell})"
        )
    if other and not subject.key and not other.key and set(other.mapped) == set(subject.mapped):
        theirs, own = (subject.spell.hash_of(subject.table, prefix, subject.mapped) for prefix in ("o.c", "d.c"))
        return f"j.rid IN (SELECT d.rid FROM {ours} d WHERE {own} IN (SELECT {theirs} FROM {other.saved()} o))"
    return "(j.finding = 'done' OR j.partly)"


def numbers(subject: Subject) -> str:
    """An `ordinal` for each saved row. Its `rid` is a hash of its key, against which a guess could be tested."""
    return f"(SELECT rid, ROW_NUMBER() OVER (ORDER BY rid) AS ordinal FROM {subject.saved(pending=False)} d)"


def seal(subject: Subject, prefix: str) -> str:
    """On judged rows with their `numbers`: a short hash of the row as it is now."""
    now = cells(subject.table, prefix, [i for i in range(len(subject.table.stored)) if i not in subject.volatile])
    return seal_of(subject.spell.fingerprint(sealed_cells(subject.plan, "ordinal", "STRING", now)))


def decided(
    subject: Subject, rows: str, doubted: str, held: Sequence[str], kept: Sequence[str], choices: Choices
) -> str:
    """The work table, from the `judged` rows: what rows mean for each other, and what the conflict mode allows.

    :param kept: like `held`, for the rows that a person kept in later steps.
    """
    plan = subject.plan
    cases = [f"WHEN j.unsure AND j.finding = 'clean' THEN '{Reason.UNSURE}'"]
    if plan.inserted:
        cases.append(f"WHEN {VANISHED} AND {doubted} THEN '{Reason.KEY_MOVED}'")
    if plan.inserted and plan.deleted and not subject.key:
        # Here an update is a removed row and an added one, and nothing says which belong together.
        gone = f"(SELECT COUNT(*) FROM {rows} v WHERE {VANISHED}) > 0"
        cases.append(f"WHEN j.finding = 'clean' AND {gone} THEN '{Reason.COUNT_MOVED}'")
    elif plan.inserted and plan.deleted:
        # An edit of a key is saved as a removed row and an added one. Neither is undone without the other.
        twins = f"SELECT twin FROM {rows} v WHERE op = 'i' AND (finding <> 'clean' OR unsure) AND twin <> ''"
        cases.append(f"WHEN j.op = 'd' AND j.finding = 'clean' AND j.twin IN ({twins}) THEN '{Reason.KEY_MOVED}'")
    if held:
        cases.append(f"WHEN j.finding IN ('clean', 'done') AND {any_of(held)} THEN '{Reason.BUILT_ON}'")
    if kept:
        cases.append(f"WHEN j.finding IN ('clean', 'done') AND {any_of(kept)} THEN '{LEFT}'")
    # Without a key, copies of a row are counted, so two changes to them can only be undone last first.
    final = f"'clean', 'done', '{LEFT}', '{Reason.KEY_REPEATED if subject.key else Reason.BUILT_ON}'"
    chosen = choices.forced("ordinal", seal(subject, "y.n"), "STRING")
    forced = f"(ruling NOT IN ({final}) AND {chosen})" if choices.forces else "FALSE"
    left = f"WHEN ruling NOT IN ('clean', 'done') AND {choices.left('ordinal')} THEN '{LEFT}' " * choices.leaves
    if choices.keep or choices.restore:
        rows = f"(SELECT x.*, z.ordinal FROM {rows} x JOIN {numbers(subject)} z ON z.rid = x.rid)"
    act = (
        f"CASE WHEN finding = 'done' OR NOT (ruling = 'clean' OR {forced}) THEN NULL WHEN op = 'i' THEN 'delete' "
        "WHEN present THEN 'update' WHEN op = 'd' THEN 'insert' END"
    )
    return (
        f"SELECT y.*, CASE WHEN {forced} THEN 'clean' {left}ELSE ruling END AS verdict, {forced} AS forced, "
        f"{act} AS act, (finding = 'done' OR partly) AS assisted "
        f"FROM (SELECT j.*, CASE {' '.join(cases)} ELSE j.finding END AS ruling FROM {rows} j) y"
    )


def moves(subject: Subject, work: str) -> str:
    spell, table = subject.spell, subject.table
    sides = [
        f"SELECT {spell.hash_of(table, f'w.{side}')} AS f, {delta} AS delta, "
        f"{commas(f'w.{side}{i} AS c{i}' for i in range(len(table.stored)))} FROM {work} w WHERE act <> '{spared}'"
        for side, delta, spared in (("n", -1, "insert"), ("t", 1, "delete"))
    ]
    return f"({' UNION ALL '.join(sides)})"


def _numbered(alike: str) -> str:
    return (
        f"ROW_NUMBER() OVER (PARTITION BY {alike} ORDER BY {alike}) AS place, "
        f"COUNT(*) OVER (PARTITION BY {alike}) AS copies"
    )


def _pristine(subject: Subject, prefix: str) -> str:
    """Nobody has written into the columns added since, which removing the row would lose."""
    spell, columns = subject.spell, subject.table.stored
    return all_of(
        f"({prefix}{i} IS NULL OR {spell.same(columns[i], f'{prefix}{i}', spell.unwritten(columns[i]))})"
        for i in subject.added
    )


def _common(subject: Subject, targets: dict[int, str]) -> list[str]:
    spell, columns = subject.spell, subject.table.stored
    new = {i: f"CASE WHEN n.place IS NULL THEN {spell.unwritten(columns[i])} ELSE n.c{i} END" for i in subject.added}
    return [
        "d.rid, d.op, d.unsure, (n.place IS NOT NULL) AS present",
        *(f"n.c{i} AS n{i}" for i in range(len(columns))),
        *(f"{target} AS t{i}" for i, target in (targets | new).items()),
    ]


def _keyed(subject: Subject, now: str) -> str:
    mapped, edited = subject.mapped, subject.written
    strict = [i for i in mapped if i not in subject.volatile]
    changed = {i: f"(NOT {subject.same(i, 'd.b', 'd.a')})" for i in mapped}
    ours = {i: subject.same(i, "n.c", "d.a") for i in mapped}
    old = {i: subject.same(i, "n.c", "d.b") for i in mapped}
    finding = f"""CASE WHEN n.copies > 1 THEN '{Reason.KEY_REPEATED}'
        WHEN d.op = 'i' THEN CASE WHEN n.place IS NULL THEN 'done'
            WHEN {all_of(ours[i] for i in strict)} AND {_pristine(subject, "n.c")} THEN 'clean'
            ELSE '{Reason.EDITED}' END
        WHEN d.op = 'd' THEN CASE WHEN n.place IS NULL THEN 'clean'
            WHEN {all_of(old[i] for i in strict)} THEN 'done' ELSE '{Reason.KEY_TAKEN}' END
        WHEN n.place IS NULL THEN CASE
            WHEN {any_of(changed[i] for i in edited if i in strict)} THEN '{Reason.DELETED}' ELSE 'done' END
        WHEN {any_of(f"({changed[i]} AND NOT ({ours[i]} OR {old[i]}))" for i in edited if i in strict)}
            THEN '{Reason.EDITED}'
        WHEN {any_of(f"({changed[i]} AND {ours[i]})" for i in edited)} THEN 'clean'
        ELSE 'done' END"""
    reverts = {i: changed[i] if i in strict else f"({changed[i]} AND {ours[i]})" for i in edited}
    targets = {i: f"CASE WHEN d.op <> 'u' OR {reverts.get(i, 'FALSE')} THEN d.b{i} ELSE n.c{i} END" for i in mapped}
    rest = [i for i in strict if i not in subject.key]
    theirs = any_of(f"(NOT {changed[i]} AND NOT {ours[i]})" for i in rest)
    items = [
        *_common(subject, targets),
        f"{finding} AS finding",
        f"(d.op = 'u' AND n.place IS NOT NULL AND {theirs}) AS merged",
        f"(d.op = 'u' AND n.place IS NOT NULL AND {any_of(f'({changed[i]} AND {old[i]})' for i in edited)}) AS partly",
        (subject.spell.hash_of(subject.table, "d.c", rest) if rest else "''") + " AS twin",
    ]
    first = f"(SELECT * FROM {now} x WHERE place = 1)"
    return f"SELECT {commas(items)} FROM {subject.saved()} d LEFT JOIN {first} n ON {equal('n.c', 'd.c', subject.key)}"


def _keyless(subject: Subject, now: str) -> str:
    finding = f"""CASE WHEN d.op = 'i' THEN
            CASE WHEN n.place IS NULL THEN 'done' WHEN n.pristine THEN 'clean' ELSE '{Reason.EDITED}' END
        WHEN n.place IS NOT NULL THEN 'done'
        WHEN COALESCE(h.cnt, 0) < MIN(d.nth) OVER (PARTITION BY d.g) - 1 THEN '{Reason.COUNT_MOVED}'
        ELSE 'clean' END"""
    items = [
        *_common(subject, {i: f"d.c{i}" for i in subject.mapped}),
        f"{finding} AS finding",
        "FALSE AS merged",
        "(COALESCE(h.cnt, 0) > MAX(d.nth) OVER (PARTITION BY d.g)) AS partly",
    ]
    saved = f"SELECT x.*, {subject.spell.hash_of(subject.table, 'x.c', subject.mapped)} AS g FROM {subject.saved()} x"
    return (
        f"SELECT {commas(items)} FROM ({saved}) d LEFT JOIN {now} n ON n.g = d.g AND n.place = d.nth "
        f"LEFT JOIN (SELECT g, COUNT(*) AS cnt FROM {now} x GROUP BY g) h ON h.g = d.g"
    )
