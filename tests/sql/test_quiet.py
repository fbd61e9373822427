import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import sqlglot

from airflow_rollback_provider.sql.scans import parse_quietly


def test_a_parse_that_ends_in_one_thread_does_not_unmute_another(caplog, monkeypatch):
    first_began, second_began, parse = threading.Event(), threading.Event(), sqlglot.parse_one

    def overlapping(text, **options):
        if text == "SELECT 1":
            first_began.set()
            second_began.wait(30)
        elif text.startswith("CALL"):
            second_began.set()
            first.result(30)
        return parse(text, **options)

    monkeypatch.setattr(sqlglot, "parse_one", overlapping)
    monkeypatch.setattr(logging.getLogger("sqlglot"), "disabled", False)
    with ThreadPoolExecutor(1) as pool, caplog.at_level(logging.DEBUG):
        first = pool.submit(parse_quietly, "SELECT 1")
        first_began.wait(30)
        assert parse_quietly("CALL hush('a value')") is None
        assert not caplog.text
        parse("CALL hush('a value')", read="duckdb")
    assert "a value" in caplog.text
