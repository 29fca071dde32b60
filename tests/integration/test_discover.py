"""What the server says about itself is true."""

import os
import re
from collections import Counter

import pytest
from jsonschema import Draft7Validator

from ncai_protocol.errors import Code
from support.meta_schema import openrpc_validator
from support.wire import WireError


@pytest.fixture
def document(wire):
    return wire.call("rpc.discover")


def test_the_document_is_valid_openrpc(document):
    validator = openrpc_validator()
    assert [error.message[:300] for error in validator.iter_errors(document)] == []
    document["methods"][0]["result"]["schema"] = {"type": "no such type"}
    assert not validator.is_valid(document)


def test_the_document_is_the_same_in_json(document, connect):
    assert connect("lines").call("rpc.discover") == document


def test_every_schema_is_draft_7_and_every_reference_resolves(document):
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        Draft7Validator.check_schema(schema)
    references = set(re.findall(r"'\$ref': '([^']*)'", str(document)))
    assert references == {f"#/components/schemas/{name}" for name in schemas}


def test_no_ncai_function_is_claimed_twice(document):
    claims = Counter(name for method in document["methods"] for name in method["x-ncai"])
    assert {"GetVersion", "ReadMemory", "SetBreakpoint"} <= claims.keys()
    assert set(claims.values()) == {1}


def test_every_listed_method_is_served(document, wire):
    samples = {"argv": ["/bin/cat"], "kinds": [], "kind": "step", "values": {}, "enabled": True}
    samples |= {"capabilities": [], "name": "main", "data": b"", "pattern": b"x", "signal": 0}
    pid = wire.call("session.launch", argv=["/bin/cat"])["pid"]
    wire.call("session.kill")
    wire.next_event("exit")
    session = wire.call("session.list")["sessions"][0]["session"]
    for method in document["methods"]:
        names = {param["name"]: param["required"] for param in method["params"]}
        params = {name: samples.get(name, pid) for name, required in names.items() if required}
        if "mode" in params:
            params["mode"] = "write" if method["name"] == "watchpoint.set" else "into"
        if method["name"] != "session.detach" and "session" in names:
            params["session"] = session
        (outcome,) = wire.batch([(method["name"], params)])
        if isinstance(outcome, WireError):
            assert outcome.name not in ("METHOD_NOT_FOUND", "INTERNAL"), method["name"]


def test_every_error_code_has_its_name(wire):
    names = wire.batch([("server.errorName", {"code": code.value}) for code in Code])
    assert names == [{"name": code.name} for code in Code]


def test_registers_are_listed_without_a_session(wire):
    listed = wire.call("register.list", arch="amd64")
    assert listed == wire.call("register.list", arch="x86_64")
    assert [r["name"] for r in listed["registers"] if r.get("role") == "pc"] == ["rip"]
    assert wire.call("register.list")["arch"] == os.uname().machine
    assert "x86_64" in wire.fails("ILLEGAL_ARGUMENT", "register.list", arch="pdp11").message


def test_processes_are_listed_with_their_sessions(wire, server):
    session = wire.call("session.launch", argv=["/bin/cat", "-u"])
    processes = {process["pid"]: process for process in wire.call("server.processes")["processes"]}
    target = processes[session["pid"]]
    assert (target["argv"], target["session"]) == (["/bin/cat", "-u"], session["session"])
    assert target["tracer"] in server.tracers()
    assert processes[server.pid]["parent"] == os.getpid()
    assert "session" not in processes[server.pid]
