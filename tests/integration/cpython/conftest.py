"""A module's tests share one server and, where they can, one interpreter of each version."""

import pytest

from support.cpython import VERSIONS
from support.server import shared


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def server():
    with shared() as server:
        yield server
