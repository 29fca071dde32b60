"""The order of effects, replies and events; the default session; cancellation."""

import os
import select
import socket
import subprocess

import pytest

from support.server import PATIENCE
from support.wire import WireError

CAT = {"argv": ["/bin/cat"]}


def arrivals(wire, since):
    """What came after the first `since` messages: event kinds, reply ids and "batch"."""
    return [
        "batch" if isinstance(message, list) else message.get("id") or message["params"]["kind"]
        for message in wire.log[since:]
    ]


def launched(wire):
    """A suspended program, once its launch has nothing more to send."""
    session = wire.call("session.launch", **CAT)
    wire.call("thread.list")
    return session


@pytest.fixture
def sleeper():
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


class StuckLaunch:
    """A program that never reaches its entry point, for its loader is reading from a FIFO."""

    def __init__(self, directory):
        self._fifo = directory / "library.so"
        os.mkfifo(self._fifo)
        self.params = CAT | {"env": {"LD_PRELOAD": str(self._fifo)}}
        self._writer = None

    def wait_until_stuck(self):
        self._writer = os.open(self._fifo, os.O_WRONLY)

    def was_killed(self):
        poller = select.poll()
        poller.register(self._writer, 0)  # An error is reported once the reader is gone.
        return bool(poller.poll(PATIENCE * 1000))

    def close(self):
        if self._writer is not None:
            os.close(self._writer)


@pytest.fixture
def stuck(tmp_path):
    launch = StuckLaunch(tmp_path)
    yield launch
    launch.close()


def test_attach_inspect_and_detach_fit_in_one_round_trip(wire, sleeper):
    session, threads, detached, late = wire.batch(
        [
            ("session.attach", {"pid": sleeper.pid}),
            ("thread.list", {}),
            ("session.detach", {}),
            ("thread.list", {}),
        ]
    )
    assert session["pid"] == threads["threads"][0]["thread"] == sleeper.pid
    assert (detached, late.name) == ({}, "INVALID_ENVIRONMENT")
    assert wire.next_event("detach")["reason"] == "requested"
    assert arrivals(wire, 0)[0] == "batch"


def test_the_default_session_is_the_latest(wire):
    first, second = launched(wire), launched(wire)
    assert wire.call("thread.list")["threads"][0]["thread"] == second["pid"]
    named = wire.call("thread.list", session=first["session"])
    assert named["threads"][0]["thread"] == first["pid"]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("session.launch", {"argv": ["/no/such/program"]}),
        ("session.launch", {"argv": "misspelt"}),
        ("session.attach", {}),
        ("session.attach", {"session": 99}),
    ],
)
def test_what_follows_a_failed_opening_reaches_no_process(wire, method, params):
    earlier = launched(wire)
    opening, kill = wire.batch([(method, params), ("session.kill", {})])
    assert isinstance(opening, WireError)
    assert kill.name == "INVALID_ENVIRONMENT"
    assert wire.call("thread.list", session=earlier["session"])["threads"][0]["suspended"]


def test_a_session_is_closed_to_clients_that_have_not_joined(wire, connect):
    session = launched(wire)["session"]
    error = connect().fails("INVALID_ENVIRONMENT", "session.kill", session=session)
    assert "session.attach" in error.message


def test_pipelined_calls_take_effect_in_order(wire):
    pid = launched(wire)["pid"]
    calls = []
    for value in range(50):
        calls.append(wire.request("register.write", {"thread": pid, "values": {"rbx": value}}))
        calls.append(wire.request("register.read", {"thread": pid, "names": ["rbx"]}))
    wire.write(*calls)
    assert [wire.reply(call["id"])["values"]["rbx"] for call in calls[1::2]] == list(range(50))


def test_a_reply_precedes_the_events_that_it_causes(wire):
    launched(wire)
    since = len(wire.log)
    resume = wire.send("session.resume")
    wire.next_event("resume")
    assert arrivals(wire, since) == [resume, "resume"]


def test_a_batch_reply_precedes_the_events_that_it_causes(wire):
    launched(wire)
    since = len(wire.log)
    wire.batch([("session.resume", {}), ("session.suspend", {})] * 3 + [("memory.map", {})])
    last = wire.send("thread.list")
    wire.reply(last)
    assert arrivals(wire, since) == ["batch", *["resume", "suspend"] * 3, last]


def test_a_waiting_reply_follows_its_event(wire):
    pid = launched(wire)["pid"]
    since = len(wire.log)
    step = wire.send("thread.step", thread=pid, mode="into", wait=True)
    wire.reply(step)
    wire.batch([("thread.step", {"thread": pid, "mode": "into", "wait": True})])
    assert arrivals(wire, since) == ["step", step, "step", "batch"]


def test_a_wait_holds_up_only_its_own_batch(wire):
    launched(wire)
    wait, _ = wire.send_batch([("session.resume", {"wait": True}), ("server.ping", {})])
    wire.call("console.write", data=b"echo")
    assert wire.next_event("consoleOutput")["data"] == b"echo"
    assert "batch" not in arrivals(wire, 0)
    wire.call("console.write", close=True)
    assert wire.reply(wait)["event"]["kind"] == "exit"


def test_cancelling_ends_only_the_wait(wire):
    launched(wire)
    wait = wire.send("session.resume", wait=True)
    wire.notify("$/cancelRequest", id=wait)
    assert wire.reply_fails("CANCELLED", wait).code == -32800
    assert wire.call("$/cancelRequest", id=wait) == {}
    assert not wire.call("thread.list")["threads"][0]["suspended"]


def test_a_client_cannot_cancel_anothers_call(wire, connect):
    launched(wire)
    wait = wire.send("session.resume", wait=True)
    wire.call("thread.list")
    connect().call("$/cancelRequest", id=wait)
    wire.call("console.write", close=True)
    assert wire.reply(wait)["event"]["kind"] == "exit"


def test_a_stuck_launch_holds_up_later_calls_but_not_its_cancellation(wire, connect, stuck):
    launch = wire.send("session.launch", **stuck.params)
    later = wire.send("thread.list")
    stuck.wait_until_stuck()
    assert connect().call("session.launch", **CAT)["suspended"]
    wire.notify("$/cancelRequest", id=launch)
    wire.reply_fails("INVALID_ENVIRONMENT", later)
    wire.reply_fails("CANCELLED", launch)
    assert arrivals(wire, 0) == [launch, later]
    assert stuck.was_killed()


def test_a_stuck_launch_ends_with_its_client(wire, stuck):
    wire.send("session.launch", **stuck.params)
    stuck.wait_until_stuck()
    wire.close()
    assert stuck.was_killed()


def test_a_stuck_launch_in_a_batch_does_not_silence_other_sessions(wire, stuck):
    launched(wire)
    wire.send_batch([("session.resume", {}), ("session.launch", stuck.params)])
    stuck.wait_until_stuck()
    assert wire.next_event("resume")["all"]


def test_half_closing_cancels_a_batchs_wait_so_that_the_rest_is_answered(wire):
    calls = [("session.launch", CAT), ("session.resume", {"wait": True}), ("thread.list", {})]
    _, wait, threads = wire.send_batch(calls)
    wire.socket.shutdown(socket.SHUT_WR)
    wire.read_to_end()
    wire.reply_fails("CANCELLED", wait)
    assert len(wire.reply(threads)["threads"]) == 1
