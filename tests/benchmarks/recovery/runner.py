"""Plays episodes in a process of their own, which has no threads and so can fork its workers."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from unittest.mock import patch

import duckdb

from airflow_rollback_provider.backends.postgres.session import PostgresSession
from tests.benchmarks.recovery.episode import Episode
from tests.benchmarks.recovery.sites import Site
from tests.crashes.server import memory_folder, own_server

SMALL = {"threads": 1, "default_block_size": 16384}
Batch = tuple[Sequence[int], Callable | None]
"""Seeds, and what breaks the product while they are played: a function that returns a context manager."""


def play(*batches: Batch) -> list[list[dict]]:
    """An even seed is played on DuckDB, and an odd one on Postgres."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_play, batches).result()


def _play(batches: Sequence[Batch]) -> list[list[dict]]:
    played = []
    with sites() as pair:
        for seeds, sabotage in batches:
            with (sabotage or ExitStack)():
                played.append([_episode(pair[seed % 2], seed) for seed in seeds])
    return played


def _episode(site: Site, seed: int) -> dict:
    try:
        return Episode(site, seed).play()
    except Exception as error:
        error.add_note(f"In the episode with seed {seed}.")
        raise
    finally:
        site.disconnect()


@contextmanager
def sites() -> Iterator[tuple[Site, Site]]:
    with memory_folder() as folder, own_server() as server:
        for statement in (
            "SET password_encryption = md5",
            "CREATE ROLE owner LOGIN PASSWORD 'owner'",
            "CREATE DATABASE shop OWNER owner",
        ):
            server.admin.execute(statement)
        url = f"postgresql://owner:owner@127.0.0.1:{server.port}/shop?sslmode=disable"
        postgres = Site(folder / "postgres", url)
        connect = duckdb.connect
        with (
            patch.object(duckdb, "connect", lambda *path, **_: connect(*path, config=SMALL)),
            patch.object(PostgresSession, "_send", postgres.probing(PostgresSession._send)),
            patch.dict("os.environ", PGPASSWORD="owner"),
        ):
            gc.freeze()
            gc.set_threshold(50_000)
            yield Site(folder / "duckdb", None), postgres
