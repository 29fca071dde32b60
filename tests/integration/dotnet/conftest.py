"""A module's tests share one server and, where they can, one process."""

import pytest

from support.dotnet import RELEASES
from support.server import shared


@pytest.fixture(scope="module", params=RELEASES, ids="net{}".format)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def server():
    with shared() as server:
        yield server
