"""Sources and stacks of a program in a container, from the host."""

import json
import subprocess
import sys

import pytest

from support.containers import Container, image
from support.debuggee import Debuggee
from support.server import environment
from support.sources import FILES, project

pytestmark = pytest.mark.heavy

USER = 1234


def attach(wire, container):
    return Debuggee(wire, wire.call("session.attach", pid=container.pid, suspend=False))


def test_sources_come_from_the_container_and_never_from_the_host(wire, tmp_path):
    host = tmp_path / "src"
    host.mkdir()
    root = image(tmp_path / "root", {"/app": project(host)})
    inside = root / host.relative_to("/")
    inside.mkdir(parents=True)
    (root / "linked.c").write_text("the container's")
    (inside / "main.c").symlink_to("/linked.c")
    (inside / "util.c").symlink_to(host / "sub/util.c")
    with Container(root, ["/app", "wait"], overlay=True) as container:
        target = attach(wire, container)
        assert target.call("source.read", file=f"{host}/main.c")["data"] == b"the container's"
        for only_on_the_host in ("util.c", "sub/util.c"):
            target.fails("NOT_AVAILABLE", "source.read", file=f"{host}/{only_on_the_host}")


@pytest.mark.parametrize("uid", [USER, 0])
def test_an_observer_gets_only_what_the_targets_user_may_read(wire, connect, tmp_path, uid):
    sources = {f"/src/{name}": tmp_path / name for name in FILES}
    root = image(tmp_path / "root", {"/app": project(tmp_path, built_in="/src"), **sources})
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    subprocess.run(["chown", "-R", f"{USER + 1}:{USER}", root / "src"], check=True)
    for name, mode in (("main.c", 0o640), ("util.c", 0o604), ("sub", 0o700)):
        (root / "src" / name).chmod(mode)
    with Container(root, ["/app", "wait"], uid=uid) as container:
        target, other = attach(wire, container), connect()
        other.call("capability.relinquish", capabilities=["control", "write"])
        observer = attach(other, container)
        for name, text in FILES.items():
            file = f"/src/{name}"
            assert target.call("source.read", file=file)["data"].decode() == text
            if uid and name.endswith("util.c"):
                assert "observer" in str(observer.fails("NOT_AVAILABLE", "source.read", file=file))
            else:
                assert observer.call("source.read", file=file)["data"].decode() == text


def test_ncai_stack_takes_a_container(start_server, socket_dir, tmp_path):
    # With no engine's command to ask, only ids are known.
    server = start_server("--listen", f"unix:{socket_dir}/socket", env={"PATH": str(socket_dir)})
    root = image(tmp_path / "root", {"/app": project(tmp_path, built_in="/src")})

    def stack(*arguments):
        command = [sys.executable, "-m", "ncai", "stack", "--server", server.address, *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    with Container(root, ["/app", "wait"], cgroup="docker-{id}.scope") as container:
        main = stack("--container", container.id[:12])
        assert main.stdout.startswith(f"Process {container.pid}: 1 thread"), main.stderr
        assert " main at /src/main.c:9\n" in main.stdout
        inner = stack("1", "--container", container.id, "--json")
        assert json.loads(inner.stdout)["pid"] == container.pid
        absent = stack("77", "--container", container.id)
        assert (absent.returncode, absent.stdout, absent.stderr.count("\n")) == (1, "", 1)
