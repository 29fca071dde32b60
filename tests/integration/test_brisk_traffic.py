"""While requests come briskly the service stays outside trio's scheduler. Nobody may notice."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import PATIENCE


@pytest.fixture
def busy(connect):
    """A client that asks without pause, for the length of the test."""
    wire, going, over = connect(), threading.Event(), threading.Event()

    def ask():
        while not over.is_set():
            assert wire.call("server.ping") == {}
            going.set()

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            assert going.wait(PATIENCE)
            yield
        finally:
            over.set()
        asking.result()


def test_others_connect_launch_and_time_out_beside_a_busy_client(busy, connect):
    wire = connect()
    wire.call("session.launch", argv=["/bin/cat"])
    wire.fails("TIMEOUT", "session.resume", wait=True, timeout=0.01)
    wire.call("session.kill")
    assert wire.next_event("exit")["name"] == "SIGKILL"


def test_a_broken_framing_closes_only_the_client_that_sent_it(busy, connect):
    for _ in range(10):
        wire = connect()
        for _ in range(20):
            wire.call("server.ping")
        wire.socket.sendall(b"\xff\xff\xff\xff")
        wire.read_to_end()
        wire.reply_fails("LIMIT_EXCEEDED", None)
