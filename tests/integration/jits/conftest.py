import pytest

from support.server import shared


@pytest.fixture(scope="session")
def jits_server():
    with shared() as server:
        yield server


@pytest.fixture
def server(jits_server):
    """One server for all these tests: each session has a tracer of its own anyway."""
    before = len(jits_server.log)
    yield jits_server
    assert "Traceback" not in jits_server.log[before:], jits_server.log[before:]
