"""A client can do what its capabilities allow, and no more."""

import subprocess

import pytest

ALL = ["inspect", "control", "write"]
CAT = {"argv": ["/bin/cat"]}


def held(wire, **params):
    return wire.call("capability.list", **params)["capabilities"]


def observer_of(session, connect):
    observer = connect()
    observer.call("capability.relinquish", capabilities=["control", "write"])
    observer.call("session.attach", pid=session["pid"])
    return observer


def test_capabilities_are_given_up_and_taken_back(wire):
    assert held(wire) == ALL
    assert wire.call("capability.relinquish", capabilities=ALL[1:])["capabilities"] == ["inspect"]
    assert wire.call("capability.potential")["capabilities"] == ALL
    assert wire.call("capability.add", capabilities=["write"])["capabilities"] == ALL[::2]
    wire.fails("INVALID_PARAMS", "capability.add", capabilities=["flight"])


@pytest.mark.parametrize("capability", ALL)
def test_every_method_is_refused_without_its_declared_capability(wire, capability):
    samples = {"argv": ["/bin/cat"], "kinds": [], "kind": "step", "values": {}, "enabled": True}
    samples |= {"name": "main", "data": b"", "pattern": b"x", "mode": "into"}
    samples |= {"expression": "1", "value": "1", "file": "main.c"}
    samples |= {"text": "", "function": "main", "names": ["read"]}
    samples |= {"registers": [], "stack": b"", "path": "core"}
    methods = [m for m in wire.call("rpc.discover")["methods"] if m["x-capability"] == capability]
    session = wire.call("session.launch", **CAT)["session"]
    wire.call("capability.relinquish", capabilities=[capability])
    wire.fails("INVALID_ENVIRONMENT", "session.attach", session=session + 1)
    wire.call("capability.relinquish", capabilities=[capability])  # Now on the connection.
    assert methods
    for method in methods:
        params = {p["name"]: samples.get(p["name"], 1) for p in method["params"] if p["required"]}
        if method["name"] == "watchpoint.set":
            params["mode"] = "write"
        if any(param["name"] == "session" for param in method["params"]):
            params["session"] = session
        assert capability in wire.fails("MUST_POSSESS_CAPABILITY", method["name"], **params).message


def test_capabilities_belong_to_one_client_in_one_session(wire, connect):
    first = wire.call("session.launch", **CAT)["session"]
    wire.call("capability.relinquish", capabilities=["write"])
    wire.call("session.launch", **CAT)
    other = connect()
    other.call("session.attach", session=first)
    assert (held(wire, session=first), held(wire), held(other)) == (ALL[:2], ALL, ALL)


def test_an_observer_reads_what_is_suspended_and_stops_nothing(wire, connect):
    session = wire.call("session.launch", **CAT)
    observer = observer_of(session, connect)
    assert held(observer) == ["inspect"]
    assert observer.call("register.read", thread=session["pid"])["values"]["rip"]
    wire.call("session.resume")
    observer.fails("MUST_POSSESS_CAPABILITY", "session.detach", all=True)
    observer.fails("MUST_POSSESS_CAPABILITY", "session.attach", pid=session["pid"], suspend=True)
    assert not wire.call("thread.list")["threads"][0]["suspended"]


def test_an_observer_cannot_start_a_session(wire):
    wire.call("capability.relinquish", capabilities=["control"])
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE) as process:
        wire.fails("MUST_POSSESS_CAPABILITY", "session.attach", pid=process.pid, suspend=False)
    assert wire.call("session.list") == {"sessions": []}


def test_the_target_resumes_when_the_last_client_with_control_leaves(wire, connect):
    session = wire.call("session.launch", **CAT)
    other = connect()
    other.call("session.attach", session=session["session"])
    other.call("capability.relinquish", capabilities=["control"])
    wire.call("session.detach")
    assert other.next_event("resume")["reason"] == "clientLeft"
    other.call("session.detach")


def test_a_followed_child_inherits_capabilities_but_is_not_the_default(wire):
    parent = wire.call("session.launch", argv=["/bin/sh", "-c", "(:); :"], followForks=True)
    wire.call("capability.relinquish", capabilities=["write"])
    wire.call("session.resume")
    child = wire.next_event("fork")["childSession"]
    assert held(wire, session=child) == ALL[:2]
    assert wire.call("thread.list")["threads"][0]["thread"] == parent["pid"]
    listed = wire.call("session.list")["sessions"]
    assert [(s["session"], s["joined"]) for s in listed] == [
        (parent["session"], True),
        (child, True),
    ]
