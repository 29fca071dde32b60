"""A bad message gets the table's error, and costs nobody anything else."""

import contextlib
import json
import random
import socket

import pytest

from support.wire import FRAMINGS, WireError, dial

every_framing = pytest.mark.parametrize("framing", FRAMINGS)


@pytest.fixture(autouse=True)
def bystander(connect):
    """Another client, which must never notice."""
    other = connect()
    other.call("server.ping")
    yield
    assert other.call("server.ping") == {}
    assert len(other.log) == 2


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def read_until_closed(sock):
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := sock.recv(4096):
            received += chunk
    return received


@every_framing
def test_the_connection_survives_each_kind_of_bad_message(connect, framing):
    wire = connect(framing)
    ping = {"jsonrpc": "2.0", "method": "server.ping"}
    for name, body in [
        ("PARSE_ERROR", b"{\xc1 nonsense"),
        ("INVALID_REQUEST", wire.encode(7)),
        ("INVALID_REQUEST", wire.encode([])),
        ("INVALID_REQUEST", wire.encode({"method": "server.ping"})),
        ("INVALID_REQUEST", wire.encode(ping | {"method": 1})),
        ("INVALID_REQUEST", wire.encode(ping | {"id": True})),
        ("INVALID_REQUEST", wire.encode(ping | {"id": [1]})),
        ("INVALID_REQUEST", wire.encode(ping | {"params": "x"})),
        ("LIMIT_EXCEEDED", wire.encode(nested(65))),
        ("LIMIT_EXCEEDED", wire.encode(ping | {"params": {"a": [0] * 100_000}})),
        ("LIMIT_EXCEEDED", wire.encode([ping] * 1001)),
        ("LIMIT_EXCEEDED", wire.encode("x" * (32 << 20))),
    ]:
        wire.write_body(body)
        wire.reply_fails(name, None)
        assert wire.call("server.ping") == {}


@every_framing
def test_the_limits_themselves_are_allowed(connect, framing):
    wire = connect(framing)
    assert wire.batch([("server.ping", {})] * 1000) == [{}] * 1000
    wire.fails("INVALID_PARAMS", "server.ping", deep=nested(62))
    assert wire.call("server.hello", token="x" * ((32 << 20) - 100))["clientId"]


@every_framing
def test_a_bad_request_with_an_id_is_answered_under_it(connect, framing):
    wire = connect(framing)
    request = wire.request("server.ping", {}) | {"jsonrpc": "1.0"}
    wire.write([request, 5, wire.request("server.ping", {}, "good")])
    wire.reply_fails("INVALID_REQUEST", request["id"])
    wire.reply_fails("INVALID_REQUEST", None)
    assert wire.reply("good") == {}
    wire.fails("METHOD_NOT_FOUND", "server.pong")
    assert wire.fails("INVALID_PARAMS", "session.launch", argv=["a", 1]).data["path"] == ["argv", 1]


def test_an_oversized_message_is_refused_before_it_has_arrived(wire):
    wire.socket.sendall((33 << 20).to_bytes(4))
    assert "limit" in wire.reply_fails("LIMIT_EXCEEDED", None).message


def test_a_lone_surrogate_is_refused_wherever_it_is(connect):
    wire = connect("lines")
    wire.fails("METHOD_NOT_FOUND", "\ud800")
    wire.fails("INVALID_PARAMS", "server.hello", client="\ud800")
    wire.fails("INVALID_PARAMS", "server.hello", **{"\ud800": 1})
    wire.write(wire.request("server.ping", {}, "\ud800"))
    assert wire.reply("\ud800") == {}


@pytest.mark.parametrize(
    ("framing", "junk", "name"),
    [("msgpack", b"\xff\xff\xff\xff", "LIMIT_EXCEEDED"), ("headers", b"?\r\n", "PARSE_ERROR")],
)
def test_a_broken_framing_is_explained_and_closed(connect, framing, junk, name):
    wire = connect(framing)
    earlier = wire.send("server.ping")
    wire.socket.sendall(junk)
    wire.read_to_end()
    assert wire.reply(earlier) == {}
    wire.reply_fails(name, None)


@pytest.mark.parametrize("start", ["POST /", "CONNECT localhost:1", "\r\nPOST /"])
def test_http_is_closed_and_its_body_does_not_run(server, wire, start):
    launch = {"argv": ["/bin/cat"]}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "session.launch", "params": launch})
    with dial(server.address) as sock:
        sock.sendall(f"{start} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}\n".encode())
        assert b'"id":1' not in read_until_closed(sock)
    assert wire.call("session.launch", **launch)["session"] == 1


def test_noise_runs_nothing(server):
    generator = random.Random(1)
    for first in [*b"\0\1\2C{[ \xef\x16G", *generator.randbytes(30)]:
        with dial(server.address) as sock:
            sock.sendall(bytes([first]) + generator.randbytes(2000))
            sock.shutdown(socket.SHUT_WR)
            assert b"result" not in read_until_closed(sock)


@every_framing
def test_a_batch_too_large_to_answer_keeps_the_results_that_fit(connect, framing):
    wire = connect(framing)
    wire.call("session.launch", argv=["/bin/cat"])
    code = max(wire.call("memory.map")["regions"], key=lambda region: region["size"])
    read = ("memory.read", {"address": code["address"], "size": code["size"]})
    outcomes = wire.batch([read] * ((32 << 20) // code["size"] + 1) + [("server.ping", {})])
    assert "data" in outcomes[0]
    assert isinstance(outcomes[-2], WireError)
    assert outcomes[-2].name == "LIMIT_EXCEEDED"
    assert outcomes[-1] == {}
