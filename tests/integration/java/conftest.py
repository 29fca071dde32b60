"""JVMs are slow to start, so a module's tests share one server and, where they can, one JVM."""

import tempfile
from pathlib import Path

import pytest

from support.java import RELEASES
from support.server import Server


@pytest.fixture(scope="module", params=RELEASES, ids="jdk{}".format)
def jdk(request):
    return request.param


@pytest.fixture(scope="module")
def server():
    with (
        tempfile.TemporaryDirectory(prefix="ncai-") as directory,
        Server(["--listen", f"unix:{directory}/socket"], Path(directory, "log")) as server,
    ):
        yield server
