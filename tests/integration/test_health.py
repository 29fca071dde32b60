"""`ncai health`, and the socket that answers it."""

import os
import signal
import socket
import subprocess
import sys

import pytest

import ncai
from support.debuggee import proc_status, until
from support.server import PATIENCE, environment


def command(*arguments, **env):
    return subprocess.run(
        [sys.executable, "-m", "ncai", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment(**env),
    )


def assert_fails(done, message):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert message in done.stderr


def test_a_server_is_healthy_only_while_it_answers(start_server, socket_dir):
    path, audit = socket_dir / "health", socket_dir / "audit"
    limits = ["--max-connections", "1", "--audit-log", str(audit)]
    chosen = {"NCAI_HEALTH_SOCKET": str(path)}
    server = start_server("--listen", f"unix:{socket_dir}/socket", *limits, env=chosen)
    with ncai.connect(server.address):
        done = command("health", "--timeout", PATIENCE, **chosen)
        assert (done.returncode, done.stdout) == (0, "ok\n")
        assert len(audit.read_text().splitlines()) == 1

    os.kill(server.pid, signal.SIGSTOP)
    try:
        until(lambda: proc_status(server.pid, "State") == "T")
        assert_fails(command("health", "--timeout", 0.1, **chosen), "did not answer within 0.1 s")
    finally:
        os.kill(server.pid, signal.SIGCONT)

    with socket.socket(socket.AF_UNIX) as probe, probe.makefile("rb") as answer:
        probe.connect(str(path))
        assert answer.read() == b"ok\n", "and then it hangs up, so the socket gives no access"

    second = command("serve", "--listen", f"unix:{socket_dir}/second", **chosen)
    assert_fails(second, "another server is listening there; that is the health socket")
    assert command("serve", "--stdio", **chosen).returncode == 0

    assert server.stop() == 0
    assert not path.exists()
    assert_fails(command("health", "--health-socket", path), "No such file")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("health", "give --health-socket"),
        (f"health --health-socket /{'x' * 200}", "too long"),
        ("serve --stdio --health-socket {}/health", "has no --health-socket"),
        ("serve --listen unix:{0}/socket --health-socket {0}/no/health", "is the health socket"),
    ],
    ids=["none", "long", "stdio", "no folder"],
)
def test_a_mistake_gets_one_line(arguments, message, socket_dir):
    assert_fails(command(*arguments.format(socket_dir).split(), NCAI_HEALTH_SOCKET=""), message)
