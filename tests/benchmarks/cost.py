"""A change and its undo, against the bare statement and against copying and restoring the table."""

from __future__ import annotations

import sys
from collections import Counter
from statistics import median

from airflow_rollback_provider import RollbackClient
from tests.benchmarks.chart import bars
from tests.benchmarks.databases import database
from tests.benchmarks.page import marked, seconds, table, times
from tests.benchmarks.phases import by_phase
from tests.benchmarks.tables import FULL_SIZE, SHAPES, Table
from tests.benchmarks.timing import change_and_undo, timed

WORKS = {"replace": "Replace 1%", "update": "Update 0.1%", "insert": "Insert 1%"}
FURTHER = {"insert_unsliced": "Insert 1% with no slice", "update_all": "Update all"}
"""On the table with sequential keys only."""
TITLES = {"postgres": "Postgres", "duckdb": "DuckDB"}
TRIALS = 5


def measure(quick: bool) -> dict:
    cases, versions = [], {}
    for engine, full in FULL_SIZE.items():
        with database(engine) as db:
            versions[engine] = db.row("SELECT version()")[0].split(" on ")[0]
            client = RollbackClient(db.ledger)
            for rows, shape in [
                (rows, shape) for rows in ([2_000] if quick else [full // 10, full]) for shape in SHAPES
            ]:
                print(f"{engine}, {shape}, {rows:,} rows", file=sys.stderr)
                orders = Table(db, shape, rows).create()
                if not cases or cases[-1]["engine"] != engine:  # the first saga makes the ledger and the store
                    change_and_undo(client, orders, orders.update(0))
                cases += _cases(client, orders, 1 if quick else TRIALS)
                orders.drop()
    return {"cases": cases, "versions": versions}


def _cases(client: RollbackClient, orders: Table, trials: int) -> list[dict]:
    """The restore comes last, since it rewrites the table. It is the same whatever was changed."""
    db = orders.db
    found = [_work(client, orders, work, trials) for work in WORKS]
    if orders.shape == "sequential":
        found += [_work(client, orders, "insert_unsliced", trials), _work(client, orders, "update_all", 1)]
    copies = []
    for _ in range(min(trials, 2)):
        db.run("DROP TABLE IF EXISTS backup")
        db.settle()
        copies.append(timed(lambda: db.run("CREATE TABLE backup AS SELECT * FROM orders")))
    db.settle()
    restore = timed(lambda: db.run("TRUNCATE orders", "INSERT INTO orders SELECT * FROM backup"))
    shared = {"engine": db.engine, "shape": orders.shape, "rows": orders.rows, "copy": min(copies), "restore": restore}
    shared["copy_bytes"] = db.bytes_of("backup")
    db.run("DROP TABLE backup")
    return [each | shared for each in found]


def _work(client: RollbackClient, orders: Table, work: str, trials: int) -> dict:
    """Ours and the bare statement take turns, each on rows of its own. The undos must leave the table as it was."""
    db, bare, ours = orders.db, [], []
    for trial in range(trials):
        change = getattr(orders, work)(2 * trial + 1)
        before = None if trial else orders.fingerprint()
        db.settle()
        ours.append(change_and_undo(client, orders, change))
        assert trial or orders.fingerprint() == before, f"the undo of {work} left the table changed"
        change = getattr(orders, work)(2 * trial + 2)
        db.settle(*[orders.name] * (work == "update_all"))
        bare.append(timed(lambda change=change: db.run(*change.bare)))
    middle = [sorted(ours, key=lambda each: each.profiles[side].total())[len(ours) // 2] for side in (0, 1)]
    return {
        "work": work,
        "bare": median(bare),
        "change": middle[0].change,
        "undo": middle[1].undo,
        "bytes": db.bytes_of(*ours[0].saved),
        "profiles": [by_phase(each.profiles[side]) for side, each in enumerate(middle)],
    }


def _ratios(case: dict) -> dict[str, tuple[float, bool]]:
    """Each with whether it reaches its goal."""
    keyless, copying = case["shape"] == "keyless", (case["copy"] + case["bare"]) / case["change"]
    bare, undo, kept = case["change"] / case["bare"], case["restore"] / case["undo"], case["bytes"] / case["copy_bytes"]
    if case["work"] == "update_all":
        return {"bare": (bare, True), "copying": (copying, True), "undo": (undo, undo >= 0.2), "kept": (kept, True)}
    return {
        "bare": (bare, case["engine"] != "postgres" or bare <= 3.5),
        "copying": (copying, case["engine"] != "duckdb" or copying >= 5),
        "undo": (undo, undo >= (5 if keyless else 10)),
        "kept": (kept, kept <= (0.03 if keyless else 0.02)),
    }


def sections(result: dict) -> dict[str, str]:
    found, chart = {}, []
    for engine, title in TITLES.items():
        cases = [case for case in result["cases"] if case["engine"] == engine]
        sizes = sorted({case["rows"] for case in cases})
        full = [case for case in cases if case["rows"] == sizes[-1]]
        tenth = [case for case in cases if case["rows"] == sizes[0]]
        found[engine] = f"{result['versions'][engine]}, {sizes[-1]:,} rows.\n\n{_table(full)}"
        found[f"{engine}-tenth"] = f"{title}, {sizes[0]:,} rows.\n\n{_table(tenth)}\n\n{_profile(tenth)}"
        found[f"{engine}-profile"] = _profile(full)
        for case in (case for case in full if case["shape"] == "sequential" and case["work"] in WORKS):
            today = {"change": case["copy"] + case["bare"], "undo": case["restore"]}
            chart.append((f"{title}: {WORKS[case['work']].lower()}", case["bare"], today, case))
    return found | {"cost.svg": bars(chart)}


def _name(case: dict) -> str:
    return f"{(WORKS | FURTHER)[case['work']]}, {case['shape']}"


def _table(cases: list[dict]) -> str:
    headers = ["Work, table", "Bare", "Copy first", "Ours", "Against bare", "Faster than copying"]
    headers += ["Restore", "Our undo", "Faster than restoring", "Bytes kept"]
    rows = []
    for case in cases:
        ratios = _ratios(case)
        forwards = [*map(seconds, (case["bare"], case["copy"] + case["bare"], case["change"]))]
        forwards += [times(*ratios["bare"]), times(*ratios["copying"])]
        backwards = [seconds(case["restore"]), seconds(case["undo"]), times(*ratios["undo"])]
        rows.append([_name(case), *forwards, *backwards, marked(f"{ratios['kept'][0]:.2%}", ratios["kept"][1])])
    return table(headers, rows)


def _profile(cases: list[dict]) -> str:
    """Of each change and undo that misses its goal: the phases that take most of its time."""
    rows = []
    for case in cases:
        ratios = _ratios(case)
        for side, (name, met) in enumerate(
            {"change": ratios["bare"][1] and ratios["copying"][1], "undo": ratios["undo"][1]}.items()
        ):
            if not met:
                phases = Counter(case["profiles"][side]).most_common(5)
                shares = ", ".join(f"{phase} {spent / case[name]:.0%}" for phase, spent in phases)
                rows.append([f"{_name(case)}: the {name}", seconds(case[name]), shares])
    return table([TITLES[cases[0]["engine"]], "Time", "Spent on"], rows) if rows else "No goal is missed."
