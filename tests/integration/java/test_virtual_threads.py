"""The stack of a mounted virtual thread, most of which is in the Java heap."""

import contextlib
import random
import time
from collections import Counter

import pytest

from support import java
from support.debuggee import until
from support.server import PATIENCE
from support.wire import Wire, dial

pytestmark = pytest.mark.heavy

DEPTH = 40
BARRIER = "continuation return barrier"
ENTER = "jdk.internal.vm.Continuation.enterSpecial"
CARRIER = "java.util.concurrent.ForkJoinWorkerThread.run"
MOVING = "the JVM is moving a virtual thread's frames between its stack and the heap"
COLLECTING = "the JVM is in the middle of a garbage collection"
TWO_CARRIERS = "-Djdk.virtualThreadScheduler.parallelism=2"
OPTIONS = ("--add-exports=java.base/jdk.internal.vm=ALL-UNNAMED", "-XX:CompileCommand=quiet")
RULES = ("compileonly,Fibers::*", "inline,Fibers::inlined", "dontinline,Fibers::wide")
COMPILED = ("-Xbatch", *(f"-XX:CompileCommand={rule}" for rule in RULES))
MIXED = (*COMPILED, "-XX:CompileCommand=exclude,Fibers::descend")

VMS = {
    "21-interpreted": (21, "-Xint", "-XX:+UseSerialGC"),
    "21-compiled": (21, *COMPILED, "-XX:+UseZGC", "-XX:+ZGenerational"),
    "21-mixed": (21, *MIXED, "-XX:+UseG1GC"),
    "25-interpreted": (25, "-Xint", "-XX:+UseShenandoahGC"),
    "25-compiled": (25, *COMPILED, "-XX:+UseParallelGC", "-XX:+UseCompactObjectHeaders"),
    "25-mixed": (25, *MIXED, "-XX:+UseZGC"),
}


@contextlib.contextmanager
def fibers(server, release, *options):
    argv = java.command(release, "Fibers", options=(*OPTIONS, *options), since=21)
    with java.Jvm(argv) as jvm, Wire(dial(server.address)) as wire:
        jvm.tell("warm")
        assert jvm.hear() == "warm"
        wire.call("session.attach", pid=jvm.pid, suspend=False)
        yield jvm, wire
        wire.call("session.detach")


@pytest.fixture(scope="module", params=VMS)
def vm(request, server):
    with fibers(server, *VMS[request.param]) as (jvm, wire):
        yield jvm, wire, request.param


@contextlib.contextmanager
def shown(jvm, wire, scene):
    """The id of a virtual thread that stays mounted, its carrier, and its own stack trace."""
    jvm.tell(scene)
    id, own = int(jvm.hear()), [line.split() for line in iter(jvm.hear, "")]
    try:
        carrier = wire.call("runtime.threadHandle", id=id)["thread"]
        until(lambda: wire.call("thread.info", thread=carrier).get("syscall") == "read")
        yield id, carrier, [(function, int(line)) for function, line in own]
    finally:
        jvm.tell()


def trace(wire, thread):
    wire.call("thread.suspend", thread=thread)
    try:
        return wire.call("stack.trace", thread=thread, depth=5000)
    finally:
        wire.call("thread.resume", thread=thread)


def between_pauses(read):
    """A concurrent collector starts a cycle when it likes."""

    def attempt():
        stack = read()
        return COLLECTING not in (stack.get("reason"), stack.get("nameProblem")) and stack

    return until(attempt)


@pytest.mark.parametrize("scene", ["fresh", "frozen", "returned", "chunks", "nested"])
def test_the_stack_is_the_one_that_the_thread_itself_sees(vm, scene):
    jvm, wire, name = vm
    with shown(jvm, wire, scene) as (_, carrier, own):
        stack = between_pauses(lambda: trace(wire, carrier))
    assert not stack["truncated"], stack["reason"]
    frames = stack["frames"]
    managed = [frame for frame in frames if frame["managedDepth"] >= 0]
    assert [frame["managedDepth"] for frame in managed] == list(range(len(managed)))
    names = [frame["function"] for frame in managed]
    # Java leaves out the frames that enter a continuation, and has moved on within `show`.
    start, end = names.index("Fibers.show") + 1, len(names) - names[::-1].index(ENTER)
    ours = [(frame["function"], frame.get("line", -1)) for frame in managed[start:end]]
    assert _without_entries(ours) == _without_entries(own[1:])
    assert names.count("Fibers.descend") >= DEPTH
    assert names[end] == "jdk.internal.vm.Continuation.run"
    assert names[-1] == CARRIER
    assert frames[-1]["moduleName"] == "libc.so.6"

    barriers = [frame.get("function") for frame in frames].count(BARRIER)
    assert barriers == {"fresh": 0, "nested": 2}.get(scene, 1)
    inlined = any(each["inlined"] for each in managed if each["function"] == "Fibers.inlined")
    assert inlined == ("interpreted" not in name)


def _without_entries(frames):
    return [(name, max(line, 0)) for name, line in frames if name != ENTER]


def test_the_carrier_names_the_thread_that_it_carries(vm):
    jvm, wire, _ = vm
    with shown(jvm, wire, "frozen") as (id, carrier, _):
        found = wire.call("runtime.threadObject", thread=carrier)

        def dump():
            return {each["thread"]: each for each in wire.call("stack.dump")["threads"]}[carrier]

        dumped = between_pauses(dump)
    assert found["name"] == dumped["name"]
    assert found["name"].startswith("ForkJoinPool-1-worker-")
    assert (found["mounted"]["id"], found["mounted"]["name"]) == (id, "fiber")
    assert found["mounted"]["object"] != found["object"]
    assert wire.call("runtime.threadHandle", id=found["id"]) == {"thread": carrier}
    assert [frame.get("function") for frame in dumped["frames"]].count("Fibers.wide") == DEPTH
    until(lambda: "mounted" not in wire.call("runtime.threadObject", thread=carrier))
    wire.fails("INVALID_THREAD", "runtime.threadHandle", id=id)


def outcome_of(stack):
    """No frame may be missing or there twice, as one might be while they are frozen or thawed."""
    names = [frame.get("function", "") for frame in stack["frames"]]
    if stack["truncated"]:
        return stack["reason"]
    assert CARRIER in names
    assert BARRIER not in names or "Fibers.toil" in names
    cycle = ["Fibers.descend", "Fibers.wide", "Fibers.narrow", "Fibers.inlined"]
    whole = ["Fibers.toil", *cycle * DEPTH, "Fibers.descend", "Fibers.leaf"]
    # Between the compiler's records, what is inlined at the top is only a guess.
    sure = [frame["function"] for frame in reversed(stack["frames"]) if frame.get("exact")]
    own = [name for name in sure if name.startswith("Fibers.")]
    assert own == whole[: len(own)]
    return "frozen" if BARRIER in names else "thawed"


def carriers_at_work(jvm, wire):
    """Each has got as far as Java's code for a worker, which it then never leaves."""
    jvm.tell("toil")

    def find():
        threads = wire.call("thread.list")["threads"]
        return [
            each["thread"]
            for each in threads
            if "worker" in each["name"] and carries_one(trace(wire, each["thread"]))
        ]

    def carries_one(stack):
        return any(frame.get("function") == BARRIER for frame in stack["frames"])

    return until(find)


@pytest.mark.parametrize(("release", "collector"), [(21, "G1GC"), (25, "ZGC")])
def test_threads_that_yield_all_the_time_are_whole_or_say_why_not(server, release, collector):
    options = f"-XX:+Use{collector}", TWO_CARRIERS
    with fibers(server, release, *options) as (jvm, wire):
        threads, outcomes = carriers_at_work(jvm, wire), Counter()
        deadline = time.monotonic() + 4 * PATIENCE
        while outcomes["frozen"] < 60:
            assert time.monotonic() < deadline, outcomes
            time.sleep(random.random() / 1000)
            outcomes[outcome_of(trace(wire, random.choice(threads)))] += 1


def test_no_frame_shows_twice_while_the_jvm_preempts_a_thread(server):
    with fibers(server, 25, "-Xint", TWO_CARRIERS) as (jvm, wire):
        jvm.tell("toil")
        preempt = "Continuation::try_preempt"
        wire.call("breakpoint.set", function=preempt, temporary=True, suspend="thread")
        thread, outcomes, top = wire.next_event("breakpoint")["thread"], [], preempt
        # It leaves by a stub, after a few more instructions in the frame that it has frozen.
        while not top.startswith("StubRoutines"):
            stack = wire.call("stack.trace", thread=thread)
            outcomes.append(outcome_of(stack))
            top = stack["frames"][0].get("function", "")
            count = 6 if MOVING in outcomes else 50
            wire.call("thread.step", thread=thread, mode="into", count=count, wait=True)
        first = outcomes.index(MOVING)
        assert "frozen" in outcomes[:first]
        assert not {"frozen", "thawed"} & set(outcomes[first:])
