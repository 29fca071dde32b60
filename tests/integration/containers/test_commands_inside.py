"""`ncai trace` and `ncai call` with `--container`."""

import json

import pytest

from support.cli import run, succeeds
from support.containers import Container, image
from support.programs import build

pytestmark = pytest.mark.heavy


def test_the_pid_is_the_container_s_own_or_may_be_left_out(server, tmp_path):
    root = image(tmp_path / "root", {"/shop": build("shop", "-g", "-static")}, libraries=False)
    with Container(root, ["/shop"], cgroup="docker-{id}.scope") as web:
        where = ("--container", web.id, "--server", server.address, "--json")
        for pid in ((), (1,)):
            done = run("trace", *pid, "handle", "--if", "request->length < 999", "-n", 1, *where)
            entry, exit = map(json.loads, done.stdout.splitlines())
            assert (done.returncode, entry["thread"]) == (0, web.pid)
            assert exit["returnValue"]["value"] == 200
        port = succeeds("call", "expression.evaluate", "expression=config.port", *where)
        assert json.loads(port)["value"] == 8080
