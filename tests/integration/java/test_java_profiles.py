"""Samples of a JVM, which compiles, throws and collects while they are read."""

import os
from collections import Counter
from itertools import pairwise

import pytest

from ncai_server.linux import procfs
from support import java
from support.debuggee import Debuggee, proc_status, until
from support.profiles import stacks, take_sample
from support.wire import Wire, dial

CALLED_ONLY_BY_WORK = {"Busy.shapes", "Busy.collections", "Busy.bytes", "Busy.reflect"}


@pytest.fixture
def wire(server):
    with Wire(dial(server.address)) as wire:
        yield wire


def await_work(pid):
    goal = procfs.cpu_time(pid) + os.sysconf("SC_CLK_TCK")
    until(lambda: procfs.cpu_time(pid) >= goal, "a second of CPU time")


def gather(wire, jvm, is_wanted, is_enough):
    """The stacks of as many short profiles as it takes, each with its Java frames."""
    found = []
    while not is_enough(found):
        number = wire.call("profile.start", pid=jvm.pid, frequency=299)["profile"]
        assert proc_status(jvm.pid, "TracerPid") == "0"
        await_work(jvm.pid)
        profile = wire.call("profile.stop", profile=number)
        for stack in filter(is_wanted, stacks(profile)):
            frames = [profile["frames"][number] for number in reversed(stack["frames"])]
            found.append(stack | {"java": [f for f in frames if f.get("language") == "java"]})
    return found


def total(found):
    return sum(stack["samples"] for stack in found)


def test_compiled_and_inlined_methods_are_named_under_their_callers(wire, jdk):
    def is_enough(found):
        kinds = {frame["kind"] for stack in found for frame in stack["java"]}
        return total(found) >= 150 and "inlined" in kinds

    with java.Jvm(java.command(jdk, "Busy")) as jvm:
        found = gather(wire, jvm, lambda stack: stack["threadName"].startswith("busy"), is_enough)
    whole = [s for s in found if "reason" not in s and "java.lang.Thread.run" in s["names"]]
    assert total(whole) >= 0.8 * total(found)
    callers = Counter()
    for stack in whole:
        for caller, callee in pairwise(frame["function"] for frame in stack["java"]):
            if callee in CALLED_ONLY_BY_WORK:
                callers[caller] += stack["samples"]
    assert callers["Busy.work"] > 0.95 * callers.total(), callers


def test_a_virtual_threads_frozen_frames_are_left_out_with_the_reason(wire):
    def is_enough(found):
        return any("in the heap" in s.get("reason", "") and s["java"] for s in found)

    with java.Jvm(java.command(21, "Fibers", since=21)) as jvm:
        jvm.tell("toil")
        found = gather(wire, jvm, lambda stack: "Fibers.leaf" in stack["names"], is_enough)
    # Whatever is whole has every level of the recursion, and none twice.
    assert {s["names"].count("Fibers.wide") for s in found if "reason" not in s} <= {40}


def test_a_sample_has_the_java_frames_of_its_own_moment(wire):
    def names(stack):
        return [
            (frame["pc"], frame.get("function"), frame.get("line")) for frame in stack["frames"]
        ]

    with java.Jvm(java.command(17, "Busy", options=["-Xint", "-Dcalm=true"])) as jvm:
        target = Debuggee(wire, wire.call("session.attach", pid=jvm.pid, suspend=False))
        taken = []

        def take():
            target.call("session.suspend")
            for thread in target.call("stack.dump")["threads"]:
                is_in_java = thread["frames"] and thread["frames"][0].get("language") == "java"
                if thread["name"].startswith("busy") and is_in_java and not thread["truncated"]:
                    taken.append((take_sample(target, thread["thread"], 32768), thread))
            target.call("session.resume")
            return len(taken) >= 4

        until(take, "threads that are in Java methods")
        for sample, stack in taken:
            assert names(target.call("stack.unwindSample", **sample)) == names(stack)
