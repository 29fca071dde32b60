"""How much the server takes on, and that it serves on once it has refused."""

import pytest

from support.guarded import CAT, FULL, guarded, hang_up  # noqa: F401
from support.wire import Wire, WireError, dial

# ruff: noqa: F811


def test_the_defaults_allow_200_clients_and_100_sessions(guarded):
    place = guarded()
    wires = [place.client() for _ in range(200)]
    assert wires[0].call("server.hello")["limits"]["sessions"] >= 100


def test_a_client_beyond_the_limit_is_told_so_until_there_is_room(guarded, socket_dir):
    place = guarded("--max-connections", "1", "--listen", f"unix:{socket_dir}/socket")
    first, second = place.client(), place.stranger()
    assert "--max-connections" in second.fails("LIMIT_EXCEEDED", "server.hello", token=FULL).message
    with Wire(dial(place.server.addresses[1])) as local:
        local.fails("LIMIT_EXCEEDED", "server.ping")
        hang_up(first)
        second.call("server.hello", token=FULL)
        hang_up(second)
        local.call("session.list")


def test_silent_strangers_cannot_keep_a_client_out(guarded):
    place = guarded("--max-connections", "2", "--auth-timeout", "600")
    before = place.client()
    strangers = [place.stranger() for _ in range(300)]
    place.client().call("server.ping")
    before.call("server.ping")
    with pytest.raises(EOFError):
        strangers[0].receive()


def test_a_connection_has_only_so_long_to_authenticate(guarded):
    place = guarded("--auth-timeout", "1")
    client, silent, wrong = place.client(), place.stranger(), place.stranger()
    wrong.fails("UNAUTHENTICATED", "server.hello", token="a guess")
    silent.read_to_end()
    wrong.read_to_end()
    assert client.call("server.ping") == {}


def test_a_connection_has_only_so_many_guesses(guarded):
    place = guarded()
    wire = place.stranger()
    wire.batch([("server.hello", {"token": str(number)}) for number in range(30)])
    wire.fails("UNAUTHENTICATED", "server.hello", token=FULL)
    assert len(place.audit()) == 10


def test_a_stranger_that_only_sends_nonsense_is_hung_up_on(guarded):
    place = guarded("--auth-timeout", "600")
    wire = place.stranger()
    wire.socket.sendall(wire.frame(b"\xc1") * 500)
    wire.read_to_end()
    assert len(wire.log) < 100
    assert "before authentication" in wire.log[-1]["error"]["message"]


def test_sessions_are_counted_from_the_moment_they_are_asked_for(guarded):
    place = guarded("--max-sessions", "1")
    first, second = place.client(), place.client()
    first.fails("NOT_FOUND", "session.launch", argv=["/no/such/program"])
    asked = {wire: wire.send("session.launch", **CAT) for wire in (first, second)}
    refusals = []
    for wire, launch in asked.items():
        try:
            session = wire.reply(launch)
        except WireError as error:
            refusals.append(error.name)
    assert refusals == ["LIMIT_EXCEEDED"]
    for wire in asked:
        wire.call("session.attach", session=session["session"])
    first.call("session.detach", all=True)
    second.call("session.detach")
    second.call("session.list")
    second.call("session.launch", **CAT)


def test_waiting_calls_count_as_in_flight_and_can_still_be_cancelled(guarded):
    place = guarded("--max-requests", "3")
    wire = place.client()
    wire.call("session.launch", **CAT)
    waits = [wire.send("session.wait", kinds=["exit"]) for _ in range(4)]
    assert "--max-requests" in wire.reply_fails("LIMIT_EXCEEDED", waits[3]).message
    wire.fails("LIMIT_EXCEEDED", "thread.list")
    assert place.client().call("session.list")["sessions"]
    wire.call("$/cancelRequest", id=waits[0])
    wire.reply_fails("CANCELLED", waits[0])
    assert wire.call("thread.list")["threads"]
