"""JVMs are slow to start, so a module's tests share one server and, where they can, one JVM."""

import pytest

from support.java import RELEASES
from support.server import shared


@pytest.fixture(scope="module", params=RELEASES, ids="jdk{}".format)
def jdk(request):
    return request.param


@pytest.fixture(scope="module")
def server():
    with shared() as server:
        yield server
