"""Adds up the episodes."""

from __future__ import annotations

from collections import Counter
from statistics import median

from tests.benchmarks.page import seconds, table

METHODS = {"ours": "Ours", "snapshot": "Snapshot restore", "delete": "Delete the days", "reload": "Delete, and reload"}
ENGINES = {"duckdb": "DuckDB", "postgres": "Postgres"}
FAULTS = (
    "lost",
    "false_rolled_back",
    "missed",
    "stopped_astray",
    "queued_ran",
    "unrelated_refused",
    "reapplied_wrongly",
)


def faults(episodes: list[dict]) -> dict[str, list[int]]:
    """What must never happen to us, with the seeds in which it did."""
    found = {
        fault: [each["seed"] for each in episodes if (each["counts"] | each["methods"]["ours"]).get(fault)]
        for fault in FAULTS
    }
    found["wrong_tables"] = [each["seed"] for each in _unruled(episodes) if "right" not in each["methods"]["ours"]]
    return {fault: seeds for fault, seeds in found.items() if seeds}


def sections(result: dict) -> dict[str, str]:
    episodes = result["episodes"]
    return {"recovery": "\n\n".join((_outline(episodes), _compared(episodes), _ours(episodes)))}


def _unruled(episodes: list[dict]) -> list[dict]:
    """Those in which we raised no conflict, so that no person's ruling has a part in any method's score."""
    return [each for each in episodes if not {"keep", "overwrite"} & each["counts"].keys()]


def _total(scores) -> Counter:
    total = Counter()
    for score in scores:
        total.update(score)
    return total


def _of(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def _outline(episodes: list[dict]) -> str:
    stops, engines, states = (Counter(each[name] for each in episodes) for name in ("stop", "engine", "state"))
    kills = stops["kill"] + stops["kill_in_undo"]
    late = sum(each["struck"] == "end" for each in episodes if each["stop"].startswith("kill"))
    places = " and ".join(f"{engines[name]:,} on {title}" for name, title in ENGINES.items())
    endings = ", ".join(f"`{state}` ({count})" for state, count in states.most_common())
    return (
        f"{len(episodes):,} episodes: {places}. They were stopped by a failed statement ({stops['statement']}), a "
        f"failed check ({stops['check'] + stops['last_check']}), a rejected approval ({stops['rejection']}), a halt "
        f"({stops['halt']}) or a `SIGKILL` ({kills}, of which {stops['kill_in_undo']} were of the undo, and {late} "
        f"came as the task ended). They ended {endings}."
    )


def _compared(episodes: list[dict]) -> str:
    columns, unruled = [], _unruled(episodes)
    for method in METHODS:
        total = _total(each["methods"][method] for each in episodes)
        on = {name: [each["methods"][method] for each in episodes if each["engine"] == name] for name in ENGINES}
        columns.append(
            {
                "Episodes with the final tables right": total["right"],
                f"The same, of the {len(unruled):,} in which we raised no conflict": sum(
                    each["methods"][method].get("right", 0) for each in unruled
                ),
                f"Foreign writes kept, of {total['writes']:,}": total["kept"],
                "Foreign writes lost": total["lost"],
                "Overwritten by a person's decision, and saved": total["overwritten"],
                "Still under a write of ours that a person left in place": total["covered"],
                "Limit: lost, where they wrote a value that we had written": total["same_value"],
                "Limit: lost, where they deleted a key that we had deleted": total["same_delete"],
                "Rows or columns with our writes left behind": total["left"],
                "Limit: left behind, in a row edited beyond recognition": total["left_disguised"],
                f"Recoveries that blocked an unrelated row, of {len(on['postgres']):,} on Postgres": total["blocked"],
                **{
                    f"Median time to recover, {title}": seconds(median(score["seconds"] for score in on[name]))
                    for name, title in ENGINES.items()
                },
            }
        )
    rows = [[name, *(f"{c[name]:,}" if isinstance(c[name], int) else c[name] for c in columns)] for name in columns[0]]
    return table(["", *METHODS.values()], rows)


def _ours(episodes: list[dict]) -> str:
    total = _total(each["counts"] for each in episodes)
    claims = [each for each in episodes if each["state"] in ("rolled_back", "refused")]
    rows = {
        'False "rolled back"': _of(total["false_rolled_back"], len(claims)),
        "Episodes that waited for a person: held, or in conflict": total["waited"],
        "Conflicts raised rightly": total["raised_rightly"],
        "Raised with no real clash, by the rules for vanished rows and keyless tables": total["raised_in_doubt"],
        "Raised with no real clash, otherwise": total["raised_wrongly"],
        "Conflicts missed": total["missed"],
        "Limit: missed, in a row edited beyond recognition": total["missed_disguised"],
        "Queued steps and downstream tasks that ran after the stop": _of(total["queued_ran"], total["queued"]),
        "Files of Python steps left behind": _of(total["files_left"], total["files"]),
        "Sent mails that the result names as irreversible": _of(total["mails_named"], total["mails"]),
        "Unrelated sagas refused while one waited for a person": _of(total["unrelated_refused"], total["unrelated"]),
        "Undos that `reapply` took back wrongly": _of(total["reapplied_wrongly"], total["reapplied"]),
    }
    return table(["Ours alone", "Count"], rows.items())
