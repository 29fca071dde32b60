"""`ncai call` and `ncai sessions`."""

import base64
import json
import re

import pytest

import ncai
from ncai.cli.keys import parameters
from ncai_protocol.schema import contract
from support.cli import fails, run, succeeds
from support.debuggee import proc_status, until
from support.programs import build


def typed(method, *words):
    return parameters(contract().methods.get(method), words)


def test_values_are_typed_by_the_schema_and_not_by_their_looks():
    assert typed("session.launch", "argv=1", "argv=[", "env.A.b=true", "tty=true", "cwd=a=b") == {
        "argv": ["1", "["],
        "env": {"A.b": "true"},
        "tty": True,
        "cwd": "a=b",
    }
    assert typed("session.launch", 'argv:=["a"]', "env.A:=null")["env"] == {"A": None}
    assert typed("session.wait", "timeout=0.5", "after=0x10") == {"timeout": 0.5, "after": 16}
    for data in ("data=hex:68 69", "data=text:hi", "data=base64:aGk=", 'data:="aGk="'):
        assert typed("memory.write", "address=0x10", data) == {"address": 16, "data": b"hi"}
    assert typed("register.write", "thread=1", "values.rax=0xff", "values.xmm0=hex:00") == {
        "thread": 1,
        "values": {"rax": 255, "xmm0": b"\0"},
    }
    assert [typed("signal.send", f"signal={each}")["signal"] for each in (9, "HUP")] == [9, "HUP"]
    assert typed("newer.method", "a=1", "b:=1", "c.d=2") == {"a": "1", "b": 1, "c": {"d": "2"}}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("memory.read address", "expected KEY=VALUE"),
        ("memory.read adress=1", "did you mean address?"),
        ("memory.read address=1", "needs size=N"),
        ("memory.read address=main", "address: expected NUMBER, not 'main'"),
        ("memory.read address=0x10000000000000000", "64 bits"),
        ("memory.read size=1 size=2", "given twice"),
        ("memory.read size.a=1", "no members"),
        ("memory.read size:={", "bad JSON"),
        ("memory.write data=cafe", "expected hex:DIGITS"),
        ("memory.write data=hex:c", "is not hex"),
        ("session.wait timeout=nan", "expected NUMBER"),
        ("session.launch tty=yes", "expected true|false"),
        ("session.launch env=A", "KEY.NAME=VALUE"),
        ("session.launch cwd=text:\udcff", "not UTF-8"),
    ],
)
def test_a_bad_word_is_named(words, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        typed(*words.split())


def test_a_call_attaches_for_as_long_as_it_takes(start, server):
    process = start(build("traced.cpp", "-g"))

    def call(*words):
        return json.loads(succeeds("call", *words, "-p", process.pid, NCAI_SERVER=server.address))

    address = call("symbol.lookup", "name=rounds")["symbols"][0]["address"]
    assert call("memory.write", f"address={address}", "data=hex:2a") == {}
    data = call("memory.read", f"address={address}", "size=2", "--no-suspend")["data"]
    assert base64.b64decode(data) == b"\x2a\0"
    assert call("stack.trace", f"thread={process.pid}")["frames"][-1]["function"] == "_start"
    until(lambda: proc_status(process.pid, "TracerPid") == "0")


def test_sessions_are_listed_and_joined_and_left_as_they_were(start_server, socket_dir):
    env = {"XDG_RUNTIME_DIR": str(socket_dir)}
    assert "--server chooses another" in fails(3, "sessions", **env)
    server = start_server(env=env)
    assert run("sessions", **env).stderr == "The server has no sessions.\n"
    program = build("traced.cpp", "-g")
    with ncai.connect(server.address) as client, client.launch([program, "\x1b[2J"]) as target:
        target.break_at("main")
        target.run()
        [session] = json.loads(succeeds("sessions", "--json", **env))["sessions"]
        assert re.split("  +", succeeds("sessions", **env).splitlines()[1].strip()) == [
            str(session["session"]),
            str(target.pid),
            "launched",
            "suspended in main (breakpoint)",
            f"client {client.hello.client_id}",
            rf"{program} '\x1b[2J'",
        ]
        words = ("variable.set", "expression=rounds", "value=6 * 7", "--json")
        line = succeeds("call", *words, "--session", session["session"], **env)
        assert (json.loads(line)["value"], line.count("\n")) == (42, 1)
        assert target.evaluate("rounds").value == 42
        assert target.threads()[0].info().suspended


def test_methods_describe_themselves_and_failures_are_one_line(start_server, tmp_path):
    assert re.search(r"\nmemory\.read +Reads", succeeds("call"))
    assert re.search(r"\nsize +N +Required", succeeds("call", "memory.read", "--describe"))
    assert "give --pid" in fails(2, "call", "thread.list")
    server = start_server("--listen", "tcp://127.0.0.1:0", env={"NCAI_TOKEN": "right" * 8})
    env = {"NCAI_SERVER": server.address, "NCAI_TOKEN": "right" * 8}
    assert "/no/such" in fails(1, "call", "session.launch", "argv=/no/such", **env)
    assert "thread.lst" in fails(1, "call", "thread.lst", **env)
    for command in (["call", "server.ping"], ["sessions"], ["trace", 2**31 - 1, "f"]):
        assert "token" in fails(3, *command, **env | {"NCAI_TOKEN": "wrong" * 8})
        assert "cannot reach" in fails(3, *command, "--server", f"unix:{tmp_path}/none")
    assert "server.hello" in fails(3, "call", "server.ping", "--server", "exec:true")
