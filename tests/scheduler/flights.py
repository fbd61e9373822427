"""February 2013 of the New York flights: whole in `landing`, and cut short in `raw`."""

from __future__ import annotations

import zipfile
from pathlib import Path

import duckdb
import psycopg

from airflow_rollback_provider.cli.demo.warehouse import find_flights
from tests.airflow_front.warehouse import Warehouse

COLUMNS = """flight_date date, carrier text, flight integer, origin text, sched_dep_time integer, dep_time integer,
    arr_time integer, tailnum text, PRIMARY KEY (flight_date, carrier, flight, origin)"""
FEBRUARY = """SELECT make_date(year, month, day), carrier, flight, origin, sched_dep_time, dep_time, arr_time, tailnum
    FROM read_csv(?, nullstr = 'NA') WHERE month = 2"""


def load_flights(warehouse: Warehouse, folder: Path) -> None:
    month = folder / "february.csv"
    with zipfile.ZipFile(find_flights()) as archive, duckdb.connect() as reader:
        reader.sql(FEBRUARY, params=[archive.extract("flights.csv", folder)]).write_csv(str(month), header=False)
    warehouse.run(f"CREATE TABLE landing.flights ({COLUMNS}); CREATE TABLE raw.flights ({COLUMNS})")
    if warehouse.is_postgres:
        with (
            psycopg.connect(warehouse.url) as writer,
            writer.cursor().copy("COPY landing.flights FROM STDIN CSV") as copy,
        ):
            copy.write(month.read_bytes())
    else:
        warehouse.run(f"COPY landing.flights FROM '{month}' (HEADER false)")
    warehouse.run("""INSERT INTO raw.flights SELECT * FROM landing.flights WHERE sched_dep_time < 1500;
        UPDATE raw.flights SET arr_time = NULL WHERE sched_dep_time >= 1400""")


def flights(warehouse: Warehouse, schema: str) -> set[tuple]:
    return set(warehouse.run(f"SELECT * FROM {schema}.flights"))
