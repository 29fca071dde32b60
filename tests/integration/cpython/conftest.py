"""A module's tests share one server and, where they can, one interpreter of each version."""

import tempfile
from pathlib import Path

import pytest

from support.cpython import VERSIONS
from support.server import Server


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def server():
    with (
        tempfile.TemporaryDirectory(prefix="ncai-") as directory,
        Server(["--listen", f"unix:{directory}/socket"], Path(directory, "log")) as server,
    ):
        yield server
