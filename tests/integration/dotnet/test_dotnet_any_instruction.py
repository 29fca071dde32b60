"""Stacks of .NET threads that are stopped at any instruction."""

import random
import re
import signal
import time
from contextlib import contextmanager
from itertools import groupby

import pytest

from support import dotnet
from support.debuggee import proc_status, until
from support.dotnet_oracles import is_whole
from support.java_oracles import depths, managed, outline, thread_named
from support.wire import Wire, dial

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

SUSPENSIONS = 200
PILE = 300
TIER1, OSR = 4, 6
WAYS = {
    "unoptimised": {
        "TC_CallCountThreshold": "ffff",
        "TC_OnStackReplacement_InitialCounter": 2,
        "OSR_HitLimit": 1,
    },
    "optimised": {"TieredCompilation": 0},
}
ROUND = [
    ["Saving", ["Leaf"]],
    ["Stacked", ["Leaf"]],
    ["Wide", ["Leaf"]],
    ["Guarded", ["Leaf"]],
    ["Dispatch", ["Visit"], ["Through", ["Visit"]], ["Through", ["Visit"]]],
    ["Looping", ["Leaf"]],
    ["Precompiled"],
    ["Crossing", ["Callback", ["Leaf"]]],
]


def tour_of(stack):
    """A handler counts as its method."""
    names = [f["function"] for f in reversed(managed(stack)) if f.get("assembly") == "Tour.dll"]
    return tuple(name.rpartition(".")[2] for name, _ in groupby(names))


@contextmanager
def attached(server, release, name, **settings):
    argv = dotnet.command(release, name, dotnet.native_library("tour", "-O2"))
    environment = dotnet.environment(**settings)
    with dotnet.Clr(argv, env=environment) as program, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=program.pid, suspend=False)
        yield program, wire
        wire.call("session.detach")


def versions(wire, name, tier):
    [method] = wire.call("runtime.findMethods", name=name)["methods"]
    code = wire.call("runtime.methodInfo", method=method["method"])["code"]
    return [each for each in code if each["tier"] == tier]


def run_to(wire, *addresses, **options):
    """Of a suspended program. One that ran might get there early, and be sent on again."""
    places = [
        wire.call("breakpoint.set", address=address, mechanism="hardware", **options)
        for address in addresses
    ]
    wire.call("session.resume")
    wire.next_event("breakpoint")
    for place in places:
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])


def stacks_of_a_round(wire, thread):
    """One for each instruction, but for those of what the runtime's helpers call."""
    takeovers = [each["address"] for each in versions(wire, "Tour.Looping", OSR)]
    start = stack = wire.call("stack.trace", thread=thread)
    while True:
        yield stack
        top, caller, *_ = [f for f in stack["frames"] if not f["inlined"] and not f["synthesized"]]
        if "module" in top and caller.get("moduleName") == "libcoreclr.so":
            run_to(wire, caller["pc"], *takeovers, thread=thread)
        else:
            wire.call("thread.step", thread=thread, mode="into", wait=True)
        stack = wire.call("stack.trace", thread=thread)
        if stack["frames"][0]["pc"] == start["frames"][0]["pc"]:
            return


@pytest.mark.parametrize(("release", "way"), [(8, "unoptimised"), (10, "optimised")])
def test_the_stack_is_right_at_every_instruction_of_calls_and_returns(server, release, way):
    with attached(server, release, "Tour", **WAYS[way]) as (program, wire):
        place = wire.call("breakpoint.set", function="tour_mark")
        program.tell()
        wire.next_event("breakpoint")
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])
        stacks = list(stacks_of_a_round(wire, program.pid))
        for stack in stacks:
            assert is_whole(stack), outline(stack)
            assert "coreclr_execute_assembly" in {f.get("function") for f in stack["frames"]}
        # A frame that is missed or made up for one instruction would be one change too many.
        expected = [("Main",), *depths(("Main",), "Round", *ROUND), ("Main",)]
        assert [names for names, _ in groupby(map(tour_of, stacks))] == expected
        tops = [stack["frames"][0] for stack in stacks]
        assert {".NET stub", "tour_call"} <= {top.get("function") for top in tops}
        if way == "unoptimised":
            [takeover] = versions(wire, "Tour.Looping", OSR)
            assert takeover["address"] in {top["pc"] for top in tops}
            assert "System.Private.CoreLib.dll" in {top.get("assembly") for top in tops}


def check_worker(stack):
    names = [frame["function"] for frame in managed(stack)]
    assert is_whole(stack), outline(stack)
    own = [name for name in names if not name.startswith("System.")]
    assert own[-2:] == ["Busy.Work", "Busy.Run"], outline(stack)


def addresses_in_the_runtime(wire, release, pattern):
    """The library is stripped. In its file, its code lies one page before its address."""
    code = (dotnet.framework(release) / "libcoreclr.so").read_bytes()
    start = wire.call("module.info", module="libcoreclr.so")["segments"][0]["address"]
    return [start + 4096 + found.start() for found in re.finditer(pattern, code, re.DOTALL)]


def stacks_until(wire, thread, mnemonics):
    """At each instruction up to one of those, and at the one that follows it."""
    is_last = False
    while True:
        yield (stack := wire.call("stack.trace", thread=thread))
        if is_last:
            return
        listing = wire.call("code.disassemble", address=stack["frames"][0]["pc"], count=1)
        is_last = listing["instructions"][0]["text"].startswith(mnemonics)
        wire.call("thread.step", thread=thread, mode="into", wait=True)


@pytest.fixture(scope="module")
def busy(server, release):
    with attached(server, release, "Busy") as (_, wire):
        yield wire


def test_random_suspensions_of_a_program_that_collects_and_throws(busy):
    threads = [thread_named(busy, f"busy-{n}") for n in range(2)]
    stacks, chance = [], random.Random(10)
    for turn in range(SUSPENSIONS):
        time.sleep(chance.uniform(0, 0.002))
        busy.call("thread.suspend", thread=threads[turn % 2])
        stacks.append(busy.call("stack.trace", thread=threads[turn % 2]))
        busy.call("thread.resume", thread=threads[turn % 2])
    cut = [stack for stack in stacks if not is_whole(stack)]
    assert len(cut) <= SUSPENSIONS // 50, "\n\n".join(map(outline, cut))
    for stack in stacks:
        if stack not in cut:
            check_worker(stack)


def hold_up_a_collection(wire):
    """Suspends a thread where it cannot stop for one, in a call that is about to end.

    Returns it and the call's `ret` instructions, once the collector has signalled it.
    """
    [version] = until(lambda: versions(wire, "Busy.Fibonacci", TIER1))
    listing = wire.call("code.disassemble", address=version["address"], count=60)["instructions"]
    own = [each for each in listing if each["address"] < version["address"] + version["size"]]
    body = next(each["address"] for each in own if each["text"].startswith("cmp"))
    thread = thread_named(wire, "busy-0")
    wire.call("session.suspend")
    run_to(wire, body, thread=thread, suspend="thread", condition="(int) $rdi < 2")
    until(lambda: int(proc_status(thread, "SigPnd"), 16) >> signal.SIGRTMIN - 1 & 1)
    return thread, [each["address"] for each in own if each["text"] == "ret"]


def test_a_thread_is_not_kept_from_running_by_the_signals_that_have_piled_up(busy):
    thread, returns = hold_up_a_collection(busy)
    collector = int(proc_status(thread, "Tgid"))

    def naps():
        return int(proc_status(collector, "voluntary_ctxt_switches"))

    # After each, .NET 8 sends another signal. The handler's first call is of `getpid`.
    before = naps()
    until(lambda: naps() > before + PILE)
    counter = busy.call("breakpoint.set", function="getpid", thread=thread, ignore=10**6)
    run_to(busy, *returns, thread=thread)
    [counted] = busy.call("breakpoint.list")["breakpoints"]
    busy.call("breakpoint.clear", breakpoint=counter["breakpoint"])
    busy.call("session.resume")
    assert 0 < counted["hits"] < PILE / 2


def test_a_return_that_is_hijacked_for_a_collection_leads_to_its_caller(busy, release):
    [entry] = addresses_in_the_runtime(busy, release, rb"\x50\x55\x53\x41\x57\x41\x56\x41\x55")
    thread, returns = hold_up_a_collection(busy)
    run_to(busy, *returns, thread=thread)
    at_return, *in_stub, in_runtime = stacks = list(stacks_until(busy, thread, "call"))
    for stack in stacks:
        check_worker(stack)
    assert at_return["frames"][0]["function"] == "Busy.Fibonacci"
    assert in_stub[0]["frames"][0]["pc"] == entry
    assert {stack["frames"][0]["function"] for stack in in_stub} == {"hijacked return"}
    callers = [stack["frames"][1] for stack in (at_return, *in_stub)] + [in_runtime["frames"][2]]
    assert len({(caller["pc"], caller["stackAddress"]) for caller in callers}) == 1
    busy.call("session.resume")


def test_a_switch_of_context_leads_to_where_it_goes(busy, release):
    # `mov rbp, [CONTEXT.Rbp]`, by `rdi` before `mov r8`, or by `r10`.
    pattern = rb"\x48\x8b\xaf\xa0\0\0\0\x4c\x8b\x87|\x49\x8b\xaa\xa0\0\0\0"
    switches = addresses_in_the_runtime(busy, release, pattern)
    assert switches
    thread = thread_named(busy, "busy-0")
    busy.call("session.suspend")
    for switch in switches:
        run_to(busy, switch, thread=thread)
        _, *during, arrived = stacks_until(busy, thread, ("iretq", "jmp rax"))
        for stack in during:
            check_worker(stack)
            assert stack["frames"][0]["function"] == "switch of context"
        assert len({stack["frames"][1]["pc"] for stack in during}) == 1
        assert arrived["frames"][0]["pc"] == during[0]["frames"][1]["pc"]
    busy.call("session.resume")
