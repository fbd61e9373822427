"""`make bench`: runs benchmarks, prints their figures, and keeps them in build/bench.

A benchmark is a module with `measure(quick) -> dict` of plain data, and `sections(result) -> {name: Markdown}`.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from importlib import import_module

from tests.benchmarks.page import RESULTS, hardware, publish
from tests.support.quiet import NO_TELEMETRY

NAMES = (
    "cost",
    "growth",
    "memory",
    "neighbour",
    "batches",
    "checks",
    "parsing",
    "ledger",
    "scheduler",
    "recovery",
    "inbox",
    "lakes",
    "windows",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that they run")
    parser.add_argument("--publish", action="store_true", help="write the figures into docs/benchmarks.md")
    parser.add_argument("--kept", action="store_true", help="measure nothing, and use the last results")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown)}")
    if args.quick and args.publish:
        parser.error("the figures of --quick mean nothing, so they are not published")
    for name in [name for name in os.environ if name.startswith(("AIRFLOW_", "OTEL_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="rollback-airflow-") as home:
        os.environ.update(NO_TELEMETRY, AIRFLOW_HOME=home)
        for name in args.names or NAMES:
            module, kept = import_module(f"{__package__}.{name}"), RESULTS / f"{name}{'-quick' * args.quick}.json"
            if not args.kept:
                RESULTS.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(module.measure(args.quick)))
            sections = module.sections(json.loads(kept.read_text()))
            print(*(f"\n## {title}\n\n{text}" for title, text in sections.items() if "." not in title), flush=True)
            if args.publish:
                publish(sections | {"hardware": hardware()})


if __name__ == "__main__":
    main()
