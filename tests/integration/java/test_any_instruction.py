"""Stacks of threads that are stopped where the VM keeps no record of their frames."""

import random
import time
from itertools import groupby

import pytest

from support import java
from support.debuggee import until
from support.java_oracles import check_calls, depths, managed, outline, thread_named
from support.wire import Wire, dial

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

SUSPENSIONS = 1000
TOUR = (
    *("-Xbatch", "-XX:+UseSerialGC", "--enable-native-access=ALL-UNNAMED"),
    *("-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Tour*::quick*"),
    "-XX:CompileCommand=dontinline,Tour*::*",
    *("-XX:+UnlockDiagnosticVMOptions", "-XX:GuaranteedSafepointInterval=0"),
)
COMPILERS = {"c1": "-XX:TieredStopAtLevel=1", "c2": "-XX:-TieredCompilation"}

# One round: each call, and those that it makes.
ROUND = [
    ["slowNative"],
    ["quickCatch", ["slowPass", ["quickPass", ["quickThrow"]]]],
    ["quickWide", ["slowWide"]],
    ["slowLocked"],
    ["quickDispatch", ["quickSize"], ["quickVisit"]],
    ["quickStubs"],
    ["quickNative"],
]


def tour_of(stack):
    names = [frame["function"] for frame in reversed(managed(stack))]
    return tuple(name.rpartition(".")[2] for name in names if name.startswith("Tour"))


def stacks_of_a_round(wire, thread):
    """One for each instruction that is not the VM's C++, until it is back where it started."""
    start = stack = wire.call("stack.trace", thread=thread)
    while True:
        yield stack
        leave_the_vm_or_step(wire, thread, stack["frames"])
        stack = wire.call("stack.trace", thread=thread)
        if stack["frames"][0]["pc"] == start["frames"][0]["pc"]:
            return


def leave_the_vm_or_step(wire, thread, frames):
    if frames[0].get("moduleName") == "libjvm.so":
        address = next(frame["pc"] for frame in frames if "module" not in frame)
        place = wire.call("breakpoint.set", address=address, mechanism="hardware", thread=thread)
        wire.call("session.resume")
        wire.next_event("breakpoint")
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])
    else:
        wire.call("thread.step", thread=thread, mode="into", wait=True)


@pytest.mark.parametrize(("release", "compiler"), [(17, "c2"), (21, "c1"), (25, "c2")])
def test_the_stack_is_right_at_every_instruction_of_calls_and_returns(server, release, compiler):
    options = (*TOUR, COMPILERS[compiler])
    argv = java.command(release, "Tour", java.jni_library("tour", "-O2"), options=options)
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)
        thread = thread_named(wire, "main")
        place = wire.call("breakpoint.set", function="Java_Tour_slowNative")
        wire.next_event("breakpoint")
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])
        stacks = list(stacks_of_a_round(wire, thread))
        for stack in stacks:
            assert not stack["truncated"], outline(stack)
            assert "JavaMain" in {frame.get("function") for frame in stack["frames"]}
        # A frame that is missed or made up for one instruction would be one change too many.
        _, *expected = depths(("main", "slowTour"), "slowRound", *ROUND)
        expected += [("main", "slowTour"), ("main", "slowTour", "slowRound"), expected[0]]
        assert [names for names, _ in groupby(map(tour_of, stacks))] == expected
        assert check_calls(wire, release, java.classes("Tour"), stacks) >= 14
        tops = " ".join({stack["frames"][0].get("function", "") for stack in stacks})
        for kind in ("adapters", "vtable", "method entry", "StubRoutines", "Java_Tour_quickNative"):
            assert kind in tops
        wire.call("session.detach")


def test_a_thousand_random_suspensions(server, jdk):
    argv = java.command(jdk, "Busy", options=["-XX:+UseG1GC", "-Dcalm=true"])
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)
        threads = [thread_named(wire, f"busy-{n}") for n in range(2)]

        def sample(thread):
            wire.call("thread.suspend", thread=thread)
            stack = wire.call("stack.trace", thread=thread)
            wire.call("thread.resume", thread=thread)
            return stack

        for thread in threads:
            until(lambda t=thread: "Busy.work" in {f["function"] for f in managed(sample(t))})
        stacks = []
        for turn in range(SUSPENSIONS):
            time.sleep(random.uniform(0, 0.001))
            stacks.append(sample(threads[turn % 2]))
        cut = [stack for stack in stacks if stack["truncated"]]
        assert len(cut) <= SUSPENSIONS // 100, "\n\n".join(map(outline, cut))
        for stack in stacks:
            if not stack["truncated"]:
                names = [frame["function"] for frame in managed(stack)]
                assert names[-1] == "java.lang.Thread.run", outline(stack)
                assert "Busy.work" in names[-4:], outline(stack)
        assert check_calls(wire, jdk, java.classes("Busy"), stacks) >= 20
        assert len({stack["frames"][0]["pc"] for stack in stacks}) > 20
        wire.call("session.detach")
