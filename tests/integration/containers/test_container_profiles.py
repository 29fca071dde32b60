"""Profiles of a process whose files and ids are not the server's."""

import pytest

from support.containers import Container, image
from support.profiles import commonest, library, program, tell
from support.tenant import client_beside

pytestmark = pytest.mark.heavy


@pytest.fixture
def app(tmp_path):
    root = image(tmp_path / "image", {"/app": program(), "/plugin.so": library("first")})
    with Container(root, ["/app"], uid=1000, overlay=True, cgroup="{id}") as container:
        yield container


def check(wire, app, **target):
    number = wire.call("profile.start", **target, frequency=997, stackBytes=4096)["profile"]
    tell(app.process, "library 50 /plugin.so", "thread 50 inside")
    profile = wire.call("profile.stop", profile=number)
    names = commonest(profile, "first")["names"]
    assert (names[0], names[-3:]) == ("_start", ["in_library", "first", "spin"])
    assert commonest(profile, "in_thread")["threadName"] == "inside"


def test_from_the_host_by_the_containers_id(wire, app):
    check(wire, app, container=app.id)


def test_from_a_sidecar_that_has_only_the_right_to_trace(app):
    with client_beside(app) as wire:
        check(wire, app, pid=1)
