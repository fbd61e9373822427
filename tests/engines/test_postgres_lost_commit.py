"""The connection breaks at the commit, so the worker cannot tell whether it landed."""

from __future__ import annotations

import select
import socket
import threading
from contextlib import closing, suppress
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from airflow_rollback_provider.core.changes import Target
from airflow_rollback_provider.core.errors import RollbackError
from airflow_rollback_provider.core.events import Action
from airflow_rollback_provider.core.saga import State
from airflow_rollback_provider.testing.conformance.base import (
    S0,
)
from airflow_rollback_provider.testing.trial import BY_CALL


class Relay:
    """Stands between the client and the test's server. Once armed, it cuts the next connection that commits."""

    def __init__(self, url):
        address = urlsplit(url)
        self._server = (address.hostname, address.port or 5432)
        self._listener = socket.create_server(("127.0.0.1", 0))
        login = address.netloc.rpartition("@")[0]
        netloc = f"{login}@127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = address._replace(netloc=netloc, query="sslmode=disable&gssencmode=disable").geturl()
        self.cuts = 0
        self._deliver = None
        threading.Thread(target=self._accept, daemon=True).start()

    def arm(self, deliver):
        self._deliver = deliver

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is client and self._deliver is not None and b"COMMIT" in data.upper():
                    deliver, self._deliver, self.cuts = self._deliver, None, self.cuts + 1
                    if deliver:
                        server.sendall(data)
                        server.recv(65536)
                    return
                (server if source is client else client).sendall(data)


@pytest.fixture
def relay(pg):
    with closing(Relay(pg.db.url)) as relay:
        yield relay


landed_or_not = pytest.mark.parametrize("landed", [True, False])
INCREMENT = "UPDATE t SET amt = amt + 1"


@landed_or_not
def test_the_saga_ends_as_the_data_stands(pg, relay, landed):
    pg.ledger.after[Action.STEP_PREPARED] = lambda: relay.arm(landed)
    result = pg.client.run(relay.url, INCREMENT)
    assert relay.cuts == 1
    if result.state is State.COMMITTED:
        assert pg.db.query("SELECT amt FROM t") == [(11,), (21,)]
        pg.undo(result.saga_id)
    else:
        assert result.state is (State.ROLLED_BACK if landed else State.REFUSED)
    assert pg.db.rows() == S0


@landed_or_not
def test_a_retried_step_applies_once(pg, relay, landed):
    saga_id, step = pg.begin(), replace(pg.step(INCREMENT), target=Target(relay.url))
    pg.ledger.after[Action.STEP_PREPARED] = lambda: relay.arm(landed)
    with suppress(RollbackError):
        pg.client.run_step(saga_id, step)
    pg.client.run_step(saga_id, step)
    assert (relay.cuts, pg.db.query("SELECT amt FROM t")) == (1, [(11,), (21,)])
    pg.end(saga_id, BY_CALL)
    assert pg.db.rows() == S0


@landed_or_not
def test_an_automatic_undo_tries_again(pg, relay, landed):
    saga_id = pg.begin()
    pg.client.run_step(saga_id, replace(pg.step(INCREMENT), target=Target(relay.url)))
    pg.ledger.after[Action.UNDO_PREPARED] = lambda: relay.arm(landed)
    result = pg.client.settle(saga_id)
    assert (relay.cuts, result.state, pg.db.rows()) == (1, State.ROLLED_BACK, S0)
