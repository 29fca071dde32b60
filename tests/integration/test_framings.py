"""The three framings carry the same protocol."""

import base64
import os

import pytest

from support.wire import FRAMINGS


@pytest.fixture(params=FRAMINGS)
def wire(request, connect):
    return connect(request.param)


def number(value):
    return int(value, 16) if isinstance(value, str) else value


def data(value):
    return base64.b64decode(value) if isinstance(value, str) else value


def test_hello_describes_the_server(wire):
    hello = wire.call("server.hello", client="tester")
    assert hello["ncaiVersion"] == 0x00010003
    assert hello["arch"] == os.uname().machine
    assert hello["limits"]["messageBytes"] == 32 << 20


def test_addresses_and_bytes_make_the_round_trip(wire):
    pid = wire.call("session.launch", argv=["/bin/cat"])["pid"]
    stack = wire.call("register.read", thread=pid, names=["rsp"])["values"]["rsp"]
    assert isinstance(stack, int if wire.framing == "msgpack" else str)
    wire.call("memory.write", address=stack, data=bytes(range(256)))
    for spelling in (number(stack), hex(number(stack))):
        read = wire.call("memory.read", address=spelling, size=256)
        assert data(read["data"]) == bytes(range(256))


@pytest.mark.parametrize("batch", [False, True])
def test_events_are_pushed(wire, batch):
    wire.call("session.launch", argv=["/bin/sh", "-c", "printf 'a\\377'; exit 3"])
    wire.call("event.subscribe", kinds=["consoleOutput", "exit"], batch=batch)
    wire.call("session.resume")
    assert data(wire.next_event("consoleOutput")["data"]) == b"a\xff"
    assert wire.next_event("exit")["exitCode"] == 3


def test_a_request_may_arrive_a_byte_at_a_time(wire):
    request = wire.request("server.errorName", {"code": 212})
    for byte in wire.frame(wire.encode(request)):
        wire.socket.sendall(bytes([byte]))
    assert wire.reply(request["id"]) == {"name": "INVALID_ADDRESS"}


@pytest.mark.parametrize("request_id", [0, -5, 2**64 - 1, 1.5, "", "naïve"])
def test_an_id_comes_back_as_it_was_sent(wire, request_id):
    wire.write(wire.request("server.ping", {}, request_id))
    assert wire.receive() == {"jsonrpc": "2.0", "id": request_id, "result": {}}


def test_params_may_be_left_out_or_null(wire):
    omitted = wire.request("server.ping", None)
    del omitted["params"]
    wire.write(omitted, wire.request("server.ping", None))
    assert [wire.receive()["result"], wire.receive()["result"]] == [{}, {}]


def test_notifications_take_effect_and_are_never_answered(wire):
    wire.notify("capability.relinquish", capabilities=["write"])
    wire.notify("no.such.method")
    wire.write([{"jsonrpc": "2.0", "method": "server.ping"}] * 2)
    assert wire.call("capability.list") == {"capabilities": ["inspect", "control"]}
    assert len(wire.log) == 1


def test_a_batch_has_one_reply_and_a_failure_stops_nothing(wire):
    first, second, third = wire.batch(
        [("server.ping", {}), ("server.errorName", {"code": 7}), ("server.errorName", {"code": 0})]
    )
    assert (first, second.name, third) == ({}, "ILLEGAL_ARGUMENT", {"name": "NONE"})
    assert len(wire.log) == 1


def test_thousands_of_requests_may_be_pipelined(wire):
    wire.call("session.launch", argv=["/bin/cat"])
    requests = [wire.request("event.subscriptions", {}) for _ in range(2500)]
    wire.write(*requests[:1250])
    wire.write(*requests[1250:])
    wire.reply(requests[-1]["id"])
    answered = [message["id"] for message in wire.log if "id" in message]
    assert answered[1:] == [request["id"] for request in requests]
