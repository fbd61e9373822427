"""The flags that select many sagas."""

from __future__ import annotations

from argparse import ArgumentParser

from airflow_rollback_provider.cli import values
from airflow_rollback_provider.core.saga import State

NAMING = ("backfill", "dag", "like", "start", "end")
"""A command that changes sagas needs one of these. The others only narrow them."""
NARROWING = ("run", "group", "state", "owner", "domain")


def add_selection(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("select the sagas that meet all of these").add_argument
    add("--backfill", type=values.positive, metavar="ID", help="of this Airflow backfill")
    add("--dag", metavar="DAG_ID", help="of this DAG's runs")
    add("--run", metavar="RUN_ID", help="of this run")
    add("--group", metavar="GROUP_ID", help="of this SagaTaskGroup")
    add("--from", dest="start", type=values.first_moment, metavar="DATE", help="with this logical date or a later one")
    add("--to", dest="end", type=values.last_moment, metavar="DATE", help="with this logical date or an earlier one")
    add("--like", metavar="SAGA_ID", help="of the same group as this one, and stopped by the same cause")
    states = [*(state.value for state in State), "open"]
    add("--state", choices=states, action="append", metavar="STATE", help=f"{', '.join(states)}; may be repeated")
    add("--owner", metavar="NAME", help="of this owner")
    add("--domain", metavar="NAME", help="of this domain")
