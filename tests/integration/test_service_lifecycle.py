"""Sessions among clients, and what happens when a client, a tracer or the service goes."""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.server import PATIENCE

CAT = {"argv": ["/bin/cat"]}


@pytest.fixture
def cat():
    """A process that the server did not start."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["/bin/cat"], bufsize=0, **pipes) as process:
        assert echoes(process)
        yield process
        process.kill()


def echoes(process):
    process.stdin.write(b"?")
    ready, _, _ = select.select([process.stdout], [], [], PATIENCE)
    return bool(ready) and process.stdout.read(1) == b"?"


def status(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextlib.contextmanager
def ending(pid):
    """The process must end, during the block or soon after it."""
    handle = os.pidfd_open(pid)
    try:
        yield
        assert select.select([handle], [], [], PATIENCE)[0], f"process {pid} runs on"
    finally:
        os.close(handle)


def test_clients_that_attach_at_once_share_one_session(connect, cat):
    wires = [connect() for _ in range(6)]
    requests = [wire.send("session.attach", pid=cat.pid) for wire in wires]
    sessions = [wire.reply(request) for wire, request in zip(wires, requests, strict=True)]
    assert len({session["session"] for session in sessions}) == 1
    assert sorted(session["joined"] for session in sessions) == [False] + [True] * 5


def test_clients_that_attach_at_once_to_nothing_are_each_told(connect):
    beyond_any_pid = 2**22 + 1
    wires = [connect() for _ in range(3)]
    requests = [wire.send("session.attach", pid=beyond_any_pid) for wire in wires]
    for wire, request in zip(wires, requests, strict=True):
        assert str(beyond_any_pid) in wire.reply_fails("NO_SUCH_PROCESS", request).message


def test_attaching_as_the_session_closes_starts_another(connect, cat):
    leaving, coming = connect(), connect()
    leaving.call("session.attach", pid=cat.pid)
    for _ in range(5):
        detach = leaving.send("session.detach")
        coming.call("session.attach", pid=cat.pid)
        leaving.reply(detach)
        assert coming.call("thread.list")["threads"][0]["thread"] == cat.pid
        leaving, coming = coming, leaving


def test_an_ended_session_does_not_own_its_process(wire, connect, cat):
    first = wire.call("session.attach", pid=cat.pid)["session"]
    other = connect()
    other.call("session.attach", session=first)
    other.call("session.detach", all=True)
    again = other.call("session.attach", pid=cat.pid)
    assert again["session"] > first
    assert not again["joined"]


def test_attach_takes_exactly_one_of_pid_and_session(wire, cat):
    wire.fails("INVALID_PARAMS", "session.attach")
    wire.fails("INVALID_PARAMS", "session.attach", pid=cat.pid, session=1)


def test_the_server_does_not_debug_itself(wire, server):
    wire.call("session.launch", **CAT)
    for pid in (server.pid, *server.tracers()):
        wire.fails("ACCESS_DENIED", "session.attach", pid=pid)


def test_sessions_are_listed_with_their_clients(wire, connect, cat):
    wire.call("server.hello", client="first")
    launched = wire.call("session.launch", **CAT)
    other = connect()
    other.call("session.attach", pid=cat.pid, suspend=False)
    first, second = other.call("session.list")["sessions"]
    assert (first["pid"], first["joined"], first["suspended"]) == (launched["pid"], False, True)
    assert (second["pid"], second["joined"], second["suspended"]) == (cat.pid, True, False)
    assert first["clients"] == [{"clientId": wire.client_id, "name": "first"}]


def test_a_hung_tracer_holds_up_neither_the_list_nor_other_sessions(wire):
    hung = wire.call("session.launch", **CAT)
    tracer = status(hung["pid"], "TracerPid")
    os.kill(tracer, signal.SIGSTOP)
    try:
        delayed = wire.send("thread.list")
        healthy = wire.call("session.launch", **CAT)
        listed = wire.call("session.list")["sessions"]
    finally:
        os.kill(tracer, signal.SIGCONT)
    assert [session["pid"] for session in listed] == [hung["pid"], healthy["pid"]]
    assert wire.reply(delayed)["threads"][0]["thread"] == hung["pid"]


def test_a_lost_client_frees_what_it_attached_and_kills_what_it_launched(wire, cat):
    wire.call("session.attach", pid=cat.pid)
    tracer = status(cat.pid, "TracerPid")
    with ending(wire.call("session.launch", **CAT)["pid"]), ending(tracer):
        wire.close()
    assert echoes(cat)
    assert status(cat.pid, "TracerPid") == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_detaches_cleanly_and_tells_the_clients(server, wire, cat, number):
    wire.call("session.attach", pid=cat.pid)
    wire.call("breakpoint.set", function="write")
    wait = wire.send("session.wait", kinds=["exit"])
    launched = wire.call("session.launch", **CAT)
    with contextlib.ExitStack() as stack:
        for pid in (launched["pid"], *server.tracers()):
            stack.enter_context(ending(pid))
        assert server.stop(number) == 0
    wire.read_to_end()
    assert [e["reason"] for e in wire.events if e["kind"] == "detach"] == ["shutdown"] * 2
    assert wire.reply(wait)["event"]["reason"] == "shutdown"
    assert echoes(cat)
    assert server.log == ""


def test_a_killed_service_leaves_its_target_unharmed(server, wire, cat):
    wire.call("session.attach", pid=cat.pid)
    wire.call("breakpoint.set", function="write")
    with ending(status(cat.pid, "TracerPid")):
        server.stop(signal.SIGKILL)
    assert echoes(cat)


def test_a_dead_tracer_ends_its_session_and_no_other(wire, cat):
    other = wire.call("session.launch", **CAT)
    session = wire.call("session.attach", pid=cat.pid)
    tracer = status(cat.pid, "TracerPid")
    os.kill(tracer, signal.SIGSTOP)
    wait, read = wire.send("session.wait", kinds=["exit"]), wire.send("memory.map")
    wire.call("server.ping")
    os.kill(tracer, signal.SIGKILL)

    event = wire.next_event("detach")
    assert (event["reason"], event["seq"]) == ("tracerLost", session["seq"] + 1)
    assert wire.reply(wait) == wire.call("session.resume", wait=True) == {"event": event}
    assert "tracer died" in wire.reply_fails("INTERNAL", read).message
    wire.fails("TARGET_EXITED", "thread.list")
    assert [s["ended"] for s in wire.call("session.list")["sessions"]] == [False, True]
    assert wire.call("thread.list", session=other["session"])["threads"]

    wire.call("session.detach")
    assert len(wire.call("session.list")["sessions"]) == 1
    assert wire.call("session.attach", pid=cat.pid)["suspended"]


def test_a_dead_spare_is_replaced(server, wire):
    (spare,) = server.tracers()
    with ending(spare):
        os.kill(spare, signal.SIGKILL)
    assert wire.call("session.launch", **CAT)["suspended"]


def test_a_client_that_does_not_read_costs_bounded_memory_and_loses_nothing(server, wire, connect):
    wire.call("session.launch", argv=["/bin/cat"])
    code = max(wire.call("memory.map")["regions"], key=lambda region: region["size"])
    params = {"address": code["address"], "size": code["size"]}
    before = status(server.pid, "VmHWM")
    reads = [wire.request("memory.read", params) for _ in range((400 << 20) // code["size"])]
    wire.write(*reads)
    other = connect()
    for _ in range(30):  # Each of these passes through the same tracer, behind the reads.
        assert len(other.call("session.list")["sessions"]) == 1
    for read in reads:
        assert len(wire.reply(read["id"])["data"]) == code["size"]
        wire.log.clear()
    assert status(server.pid, "VmHWM") - before < 150 << 10


def test_a_flood_of_output_waits_for_a_slow_client(server, wire, connect):
    size = 200 << 20
    session = wire.call("session.launch", argv=["head", "-c", str(size), "/dev/zero"])
    before = status(server.pid, "VmHWM")
    wire.call("session.resume")
    other = connect()
    other.call("session.attach", session=session["session"])
    other.call("event.subscribe", kinds=[])
    other.fails("TIMEOUT", "session.wait", timeout=1)
    received = 0
    while (event := wire.next_event("consoleOutput", "exit"))["kind"] != "exit":
        received += len(event.pop("data"))
    assert received == size
    assert status(server.pid, "VmHWM") - before < 100 << 10


def test_the_service_loads_nothing_that_is_a_tracers_or_slow_to_import():
    script = "import sys, ncai.cli, ncai_server.service.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"ptrace", "capstone", "jsonschema", "rich"} & set(loaded)
