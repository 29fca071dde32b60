"""A dump walks sleeping threads while the JVM runs, and must still show one instant."""

import re

import pytest

from support import java
from support.cli import succeeds
from support.debuggee import until
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy


def dump(wire, prefix):
    threads = wire.call("stack.dump")["threads"]
    return [each for each in threads if each["name"].startswith(prefix)]


def calls(thread, function):
    return sum(frame.get("function") == function for frame in thread["frames"])


def test_a_running_service_has_the_stacks_of_a_suspended_one(server, jdk):
    # With every compilation waited for, none is left to change a frame later.
    argv = java.command(jdk, "Service", options=("-Xbatch", "-XX:TieredStopAtLevel=1"))
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)

        def agree():
            running = dump(wire, "pool-")
            wire.call("session.suspend")
            suspended = dump(wire, "pool-")
            wire.call("session.resume")
            return running == suspended and all(each.get("syscall") == "futex" for each in running)

        # A worker may at first still be on its way to sleep.
        until(agree, "the two dumps to agree")
        assert [calls(each, "Service.descend") for each in dump(wire, "pool-")] == [20] * 32
        wire.call("session.detach")
        text = succeeds("stack", jvm.pid, "--server", server.address)
    assert re.search(r'^\d+ threads: \d+ "pool-1-thread-\d+"', text, re.M)
    assert re.search(r"#\d+ +Service.descend at Service.java:\d+", text)
    assert re.search(r"#\d+ +java.lang.Thread.run at java/lang/Thread.java:\d+", text)
    assert re.search(r"#\d+ +JavaCalls::call_helper", text)


def test_a_sleeper_that_wakes_during_a_dump_is_shown_where_it_is_in_the_pause(server):
    argv = java.command(21, "Relay", options=("-Xint",))
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)

        def holders():
            count = sum(calls(each, "Relay.holding") for each in dump(wire, "runner-"))
            assert count <= 1
            return count

        for _ in range(15):
            until(holders, "a dump with a holder")
