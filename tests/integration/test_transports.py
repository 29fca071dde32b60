"""Unix sockets, TCP with its token, and standard input and output."""

import contextlib
import json
import os
import pty
import signal
import socket
import stat
import subprocess
import tty
from importlib.metadata import version
from pathlib import Path

import pytest

from support.server import PATIENCE, SERVE, environment
from support.wire import FRAMINGS, Wire, dial

TOKEN = "correct horse"
LOOPBACK = "tcp://127.0.0.1:0"


def line(request_id, method, **params):
    request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


def run(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE} | options
    return subprocess.run([*SERVE, *arguments], env=environment(**env or {}), **options)


def refusal(*arguments, **env):
    done = run(*arguments, env=env, stdin=subprocess.DEVNULL, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    (message,) = done.stderr.splitlines()
    return message


@pytest.fixture
def tcp_server(start_server):
    return start_server("--listen", LOOPBACK, env={"NCAI_TOKEN": TOKEN})


def test_the_command_tells_its_version():
    shown = subprocess.check_output([*SERVE[:-1], "--version"], text=True)
    assert shown == f"ncai {version('ncai')}\n"


def test_the_default_socket_is_private_and_removed_at_exit(start_server, socket_dir):
    server = start_server(env={"XDG_RUNTIME_DIR": str(socket_dir)}, umask=0)
    path = socket_dir / "ncai.sock"
    assert server.address == f"unix:{path}"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert server.stop() == 0
    assert not path.exists()


def test_a_runtime_directory_that_others_can_write_to_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    assert "only this user" in refusal(XDG_RUNTIME_DIR=str(tmp_path))


def test_a_live_socket_is_refused_and_a_stale_one_replaced(server, start_server, wire):
    assert "another server" in refusal("--listen", server.address)
    assert wire.call("server.ping") == {}
    server.stop(signal.SIGKILL)
    with Wire(dial(start_server("--listen", server.address).address)) as again:
        assert again.call("server.ping") == {}


def test_a_file_in_the_way_is_left_alone(socket_dir):
    (path := socket_dir / "precious").write_text("kept")
    assert "not a socket" in refusal("--listen", f"unix:{path}")
    assert path.read_text() == "kept"


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        (["--listen", LOOPBACK], "", "needs a token"),
        (["--listen", LOOPBACK], " ", "is empty"),
        (["--listen", "tcp://0.0.0.0:0"], TOKEN, "--insecure-tcp"),
        (["--listen", "tls://127.0.0.1:0"], "", "needs a token"),
        (["--listen", "localhost:1"], "", "expected unix:PATH"),
        (["--listen", "unix:/no/such/directory/socket"], "", "No such file"),
        (["--listen", "unix:/" + "x" * 200], "", "too long"),
        (["--listen", LOOPBACK, "--token-file", "/no/such/file"], "", "cannot read"),
        (["--listen", LOOPBACK, "--stdio"], TOKEN, "cannot be combined"),
    ],
)
def test_a_server_that_cannot_start_says_why_in_one_line(arguments, token, words):
    assert words in refusal(*arguments, NCAI_TOKEN=token)


def test_a_port_in_use_is_refused_and_nothing_is_left_behind(tcp_server, socket_dir):
    arguments = ["--listen", f"unix:{socket_dir}/first", "--listen", tcp_server.address]
    assert "in use" in refusal(*arguments, NCAI_TOKEN=TOKEN)
    assert not (socket_dir / "first").exists()


@pytest.mark.parametrize("framing", FRAMINGS)
def test_tcp_serves_nothing_without_the_token(tcp_server, framing):
    with Wire(dial(tcp_server.address), framing) as wire:
        wire.fails("UNAUTHENTICATED", "server.ping")
        wire.fails("UNAUTHENTICATED", "server.hello")
        wire.fails("UNAUTHENTICATED", "server.hello", token=TOKEN[:-1])
        outcomes = wire.batch(
            [("server.hello", {"token": "é"}), ("session.launch", {"argv": ["/bin/cat"]})]
        )
        assert [outcome.name for outcome in outcomes] == ["UNAUTHENTICATED"] * 2
        wire.call("server.hello", token=TOKEN)
        assert wire.call("session.list") == {"sessions": []}
    assert TOKEN[:-1] not in tcp_server.log


def test_the_small_limit_ends_with_the_hello_even_in_one_packet(tcp_server):
    with Wire(dial(tcp_server.address)) as wire:
        large = {"capabilities": ["write"] * 1000}
        early, late = (wire.request("capability.add", large) for _ in range(2))
        wire.write(early, wire.request("server.hello", {"token": TOKEN}), late)
        assert "4096" in wire.reply_fails("LIMIT_EXCEEDED", None).message
        assert "write" in wire.reply(late["id"])["capabilities"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_may_come_from_any_editor(start_server, socket_dir, encoding):
    (file := socket_dir / "token").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    listen = ["--listen", LOOPBACK, "--listen", f"unix:{socket_dir}/socket"]
    server = start_server(*listen, "--token-file", str(file), env={"NCAI_TOKEN": "outranked"})
    with Wire(dial(server.addresses[0])) as remote, Wire(dial(server.addresses[1])) as local:
        remote.fails("UNAUTHENTICATED", "server.hello", token="outranked")
        assert remote.call("server.hello", token=TOKEN)["clientId"] != local.client_id


def test_a_launched_program_does_not_inherit_the_token(tcp_server):
    with Wire(dial(tcp_server.address)) as wire:
        wire.call("server.hello", token=TOKEN)
        pid = wire.call("session.launch", argv=["/bin/cat"])["pid"]
        inherited = Path(f"/proc/{pid}/environ").read_bytes()
    assert b"PATH=" in inherited
    assert TOKEN.encode() not in inherited


SCRIPT = (
    line(1, "session.launch", argv=["/bin/cat"])
    + line(2, "session.resume", wait=True)
    + line(3, "thread.list").rstrip()
)


def check_script_was_answered(output):
    replies = {reply.get("id"): reply for reply in map(json.loads, output.splitlines())}
    assert replies[3]["result"]["threads"][0]["thread"] == replies[1]["result"]["pid"]
    assert replies[2]["error"]["data"]["name"] == "CANCELLED"


def test_stdio_on_pipes_answers_what_was_sent_before_end_of_file():
    done = run("--stdio", input=SCRIPT)
    assert (done.returncode, done.stderr) == (0, b"")
    check_script_was_answered(done.stdout)


def test_stdio_on_files(tmp_path):
    (tmp_path / "in").write_bytes(SCRIPT)
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        assert run("--stdio", stdin=source, stdout=sink).returncode == 0
    check_script_was_answered((tmp_path / "out").read_bytes())


def test_stdio_with_no_input_ends_quietly():
    done = run("--stdio", stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_stdio_on_a_socket():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([*SERVE, "--stdio"], stdin=theirs, stdout=theirs)
    with process, Wire(ours) as wire:
        assert wire.call("session.launch", argv=["/bin/cat"])["suspended"]
    assert process.returncode == 0


def test_stdio_on_a_terminal_leaves_it_blocking():
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, theirs)
        terminal = stack.enter_context(open(ours, "r+b", buffering=0))
        process = stack.enter_context(
            subprocess.Popen([*SERVE, "--stdio"], stdin=theirs, stdout=theirs)
        )
        stack.callback(process.terminate)
        terminal.write(line(1, "server.ping"))
        assert json.loads(terminal.readline())["result"] == {}
        assert os.get_blocking(theirs)
    assert process.returncode == 0


def test_stdio_ends_when_nobody_reads_its_output():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*SERVE, "--stdio"], bufsize=0, **pipes) as process:
        process.stdout.close()
        process.stdin.write(line(1, "server.ping"))
        assert process.wait(PATIENCE) == 0


def test_a_half_closed_socket_still_gets_its_replies(tcp_server):
    with dial(tcp_server.address) as sock, sock.makefile("rb") as replies:
        sock.sendall(line(0, "server.hello", token=TOKEN) + SCRIPT)
        sock.shutdown(socket.SHUT_WR)
        check_script_was_answered(replies.read())
