"""How the client reaches a server, and what it says when it cannot."""

import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

import ncai
from ncai import errors
from ncai._command import spawn_behind_pipes
from ncai_protocol import PROTOCOL
from ncai_protocol.framing import pack_frame
from support.server import SERVE

TOKEN = "a-token-for-this-test-only"


def test_tcp_takes_a_token_or_the_environments(start_server, monkeypatch):
    server = start_server("--listen", "tcp://127.0.0.1:0", env={"NCAI_TOKEN": TOKEN})
    with pytest.raises(errors.Unauthenticated):
        ncai.connect(server.address, "wrong")
    monkeypatch.setenv("NCAI_TOKEN", TOKEN)
    with ncai.connect(server.address) as client:
        assert client.hello.protocol == PROTOCOL


def test_the_default_address_is_the_servers(start_server, socket_dir, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_dir))
    start_server()
    with ncai.connect() as client:
        assert client.server.error_name(code=41).name == "NOT_FOUND"


def test_exec_runs_a_command():
    with ncai.connect(f"exec:{shlex.join(SERVE)} --stdio") as client:
        assert client.call("server.errorName", code=10) == {"name": "INVALID_THREAD"}


def test_the_pipes_that_windows_needs_carry_the_protocol():
    ours, theirs = socket.socketpair()
    process = spawn_behind_pipes([*SERVE, "--stdio"], theirs)
    with ours, ours.makefile("rb") as replies:
        ours.sendall(pack_frame({"jsonrpc": "2.0", "id": 1, "method": "server.ping"}))
        size = int.from_bytes(replies.read(4), "big")
        assert msgpack.unpackb(replies.read(size))["result"] == {}
        ours.shutdown(socket.SHUT_WR)
        assert replies.read() == b""
    assert process.wait() == 0


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("unix:{directory}/nothing", "No such file"),
        ("exec:{directory}/nothing", "no command"),
        ("exec:true", "no answer"),
        ("exec:sh -c 'echo Welcome to this host; cat'", "does not speak"),
    ],
)
def test_an_unreachable_server_is_named_with_the_cause(socket_dir, address, cause):
    with pytest.raises(errors.Unreachable, match=cause):
        ncai.connect(address.format(directory=socket_dir))


def test_a_lost_server_fails_every_wait_and_call(server):
    with ncai.connect(server.address) as client, ThreadPoolExecutor() as pool:
        waits = [pool.submit(next, client.events()) for _ in range(3)]
        server.stop(signal.SIGKILL)
        assert all(isinstance(wait.exception(), errors.ConnectionLost) for wait in waits)
        with pytest.raises(errors.ConnectionLost, match=server.address):
            client.server.ping()


def test_closing_wakes_a_waiting_thread(server):
    with ThreadPoolExecutor() as pool:
        with ncai.connect(server.address) as client:
            wait = pool.submit(next, client.events())
            client.server.ping()
        assert str(wait.exception()) == "the client is closed"


def test_a_refused_call_leaves_the_client_usable(server):
    with ncai.connect(server.address) as client:
        with pytest.raises(errors.MethodNotFound) as refusal:
            client.call("no.such")
        assert (refusal.value.code, refusal.value.name) == (-32601, "METHOD_NOT_FOUND")
        with pytest.raises(errors.InvalidParams):
            client.call("server.ping", misspelt=1)
        with pytest.raises(errors.LimitExceeded):
            client.memory.write(address=0, data=bytes(33 << 20))
        with pytest.raises(errors.LimitExceeded):
            client.session.launch(argv=["x"] * 200_000)
        with pytest.raises(errors.LimitExceeded):
            client.batch([("server.ping", {})] * 1001)
        with pytest.raises(TypeError, match="cannot send"):
            client.call("server.errorName", code=object())
        assert client.batch([]) == []
        assert client.call("server.ping") == {}
