"""Stacks, threads and methods of a .NET process, against what the program says of itself."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from support import dotnet
from support.debuggee import until
from support.dotnet_oracles import as_said, callers_of, is_whole, own_threads
from support.java_oracles import outline
from support.programs import line_of
from support.wire import Wire, dial

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

TIER0, TIER1, READY_TO_RUN, OSR, INSTRUMENTED = 3, 4, 5, 6, 7
PARK = "Lot.Parked.Park"
# The runtime's trace folds a handler into its method, and puts its own frames in for stubs.
UNLIKE = {"catch", "finally", "marshalled"}


def line(marker):
    return line_of("dotnet/Parked.cs", marker)


def method(wire, name):
    [found] = wire.call("runtime.findMethods", name=name)["methods"]
    return found["method"]


def versions(wire, name):
    return wire.call("runtime.methodInfo", method=method(wire, name))["code"]


@pytest.fixture(scope="module")
def lot(server, release):
    argv = dotnet.command(release, "Parked", dotnet.native_library("tour", "-O2"))
    with dotnet.Clr(argv) as program, Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=program.pid, suspend=False)
        until(
            lambda: [v for v in versions(wire, "Parked.Hot") if v["tier"] == TIER1 and v["current"]]
        )
        own = own_threads(program)
        if release == 8:
            # Its own trace has no lines from a dynamic method on.
            frames = own["emitted"].frames
            frames[2] = frames[2]._replace(line=line("goes its way"))

        def settled():
            threads = {each["name"]: each for each in wire.call("stack.dump")["threads"]}
            asleep = (threads.get(name, {"frames": []}) for name in own)
            return all(callers_of("System.Threading.Thread.Sleep", t) for t in asleep) and threads

        threads = until(settled)
        callers = {name: callers_of(PARK, threads[name]) for name in own}
        yield SimpleNamespace(wire=wire, program=program, own=own, threads=threads, callers=callers)
        wire.call("session.detach")


def test_frames_have_the_names_tokens_offsets_and_lines_of_the_programs_own_trace(lot):
    assert len(lot.own) == 16
    for name in lot.own.keys() - UNLIKE:
        assert list(map(as_said, lot.callers[name])) == lot.own[name].frames, name
    for thread in lot.threads.values():
        assert is_whole(thread), outline(thread)
        assert all("function" in f or "module" in f for f in thread["frames"]), outline(thread)
    plain = lot.callers["plain"][0]
    assert (plain["language"], plain["assembly"], plain["exact"]) == ("dotnet", "Parked.dll", True)
    assert Path(plain["file"]).name == "Parked.cs"


@pytest.mark.parametrize(
    ("thread", "function", "tier"),
    [
        ("plain", "Lot.Parked.Plain", TIER0),
        ("loop", "Lot.Parked.Loop", OSR),
        ("hot", "Lot.Parked.Hot", TIER1),
        ("precompiled", "System.Lazy`1.CreateValue", READY_TO_RUN),
        ("generic over values", "Lot.Shelf`1+Walker.Walk", TIER0),
        ("generic over objects", "Lot.Shelf`1+Walker.Walk", TIER0),
    ],
)
def test_an_address_leads_to_its_offset_and_back(lot, thread, function, tier):
    [frame] = [each for each in lot.callers[thread] if each["function"] == function]
    wire, address = lot.wire, frame["pc"] - 1
    code = wire.call("runtime.methodInfo", method=frame["method"])["code"]
    [version] = [v for v in code if 0 <= address - v["address"] < v["size"]]
    assert version["tier"] == tier
    assert ("entryOffset" in version) == (tier == OSR)

    resolved = wire.call("runtime.resolve", address=address)
    [scope] = resolved["scopes"]
    assert as_said(scope) == as_said(frame)
    assert (resolved["method"], resolved["compilation"]) == (
        frame["method"],
        version["compilation"],
    )

    found = wire.call("runtime.locate", method=frame["method"], offset=frame["offset"])["addresses"]
    assert any(version["address"] <= each <= address for each in found)
    for each in found:
        [there] = wire.call("runtime.resolve", address=each)["scopes"]
        assert as_said(there) == as_said(frame)

    symbol = wire.call("symbol.resolve", address=address)
    assert (symbol["function"], symbol["offset"]) == (function, address - version["address"])
    assert symbol.get("line") == frame.get("line")


def test_a_hot_method_has_a_version_for_each_tier_that_it_went_through(lot):
    wire, hot = lot.wire, method(lot.wire, "Parked.Hot")
    code = versions(wire, "Parked.Hot")
    assert [(v["tier"], v["current"]) for v in code if v["tier"] != INSTRUMENTED] == [
        (TIER0, False),
        (TIER1, True),
    ]
    entries = wire.call("runtime.codeMap", method=hot)["entries"]
    parking = [e for e in entries if e["scopes"][0]["line"] == line("hot parks")]
    assert {e["compilation"] for e in parking} == {v["compilation"] for v in code}
    starts = wire.call("runtime.locate", method=hot, offset=-1)["addresses"]
    assert starts == sorted(v["address"] for v in code)
    for start in starts:
        at_entry = wire.call("runtime.resolve", address=start)
        assert (at_entry["scopes"][0]["offset"], at_entry["exact"]) == (0, True)
    last = wire.call("runtime.resolve", address=code[0]["address"] + code[0]["size"] - 1)
    assert (last["method"], last["exact"]) == (hot, False)


def test_a_handler_is_a_frame_above_the_method_that_it_is_part_of(lot):
    def ours(thread):
        frames = [f for f in lot.callers[thread] if f["function"].startswith("Lot.Parked.")]
        return [(f["function"].removeprefix("Lot.Parked."), f["line"]) for f in frames]

    handler, (thrower, _), parent = ours("catch")
    assert (handler, thrower) == (("Catching", line("catching catches")), "Throw")
    assert parent == ("Catching", line("catching tries"))
    assert ours("finally")[0] == ("Finishing", line("finishing finishes"))
    assert ours("filter of a fault") == [
        ("Filtering", line("filtering filters")),
        ("Fault", line("faults")),
        ("Filtering", line("filtering tries")),
    ]


def test_native_frames_and_stubs_lie_between_the_managed_ones(lot):
    frames = lot.threads["marshalled"]["frames"]
    at = next(index for index, f in enumerate(frames) if f.get("moduleName") == "libtour.so")
    callback, back, native, out, caller = frames[at - 2 : at + 3]
    assert [f["function"] for f in (back, native, out)] == [
        *("IL_STUB_ReversePInvoke", "tour_call", "IL_STUB_PInvoke")
    ]
    assert back["managedDepth"] == out["managedDepth"] == -1
    said = [each for each in lot.own["marshalled"].frames if each.line]
    assert [as_said(callback), as_said(caller)] == said[:2]
    assert lot.wire.call("symbol.resolve", address=out["pc"])["function"] == "IL_STUB_PInvoke"
    error = lot.wire.fails("INVALID_ADDRESS", "runtime.resolve", address=out["pc"])
    assert "IL_STUB_PInvoke" in error.message
    lot.wire.fails("INVALID_ADDRESS", "runtime.resolve", address=native["pc"])


def test_a_precompiled_pinvoke_is_a_method_without_offsets(lot):
    native, stub, caller = lot.threads[".NET Sockets"]["frames"][1:4]
    assert native["function"] == "SystemNative_WaitForSocketEvents"
    assert (stub["function"], stub.get("offset")) == ("Interop+Sys.WaitForSocketEvents", None)
    assert caller["function"] == "System.Net.Sockets.SocketAsyncEngine.EventLoop"


def test_a_dynamic_method_has_an_id_and_code_but_no_offsets(lot):
    frame = lot.callers["emitted"][1]
    info = lot.wire.call("runtime.methodInfo", method=frame["method"])
    assert info["function"] == "DynamicClass.Emitted"
    [version] = info["code"]
    assert 0 < frame["pc"] - version["address"] < version["size"]
    lot.wire.fails("INVALID_LOCATION", "runtime.locate", method=frame["method"], offset=0)


def test_disassembly_has_methods_and_lines(lot):
    [version] = versions(lot.wire, "Parked.Catching")
    listing = lot.wire.call("code.disassemble", address=version["address"], count=60)
    end = version["address"] + version["size"]
    own = [each for each in listing["instructions"] if each["address"] < end]
    assert {each["function"] for each in own} == {"Lot.Parked.Catching"}
    assert {line("catching tries"), line("catching catches")} <= {each.get("line") for each in own}


def test_methods_are_found_whether_or_not_they_have_code(lot):
    wire = lot.wire
    overloads = wire.call("runtime.findMethods", name="Lot.Parked.Overloaded")["methods"]
    assert [each["signature"] for each in overloads] == ["int (int)", "int (string)"]
    unused = overloads[0]["method"]
    assert wire.call("runtime.methodInfo", method=unused)["compiled"] is False
    wire.fails("NOT_COMPILED", "runtime.codeMap", method=unused)
    wire.fails("NOT_COMPILED", "runtime.locate", method=unused, offset=0)
    everything = wire.call("runtime.findMethods", name="Parked.*")["methods"]
    assert all(each in everything for each in overloads)
    assert wire.call("runtime.findMethods", name="Parked.Nothing")["methods"] == []
    wire.fails("ILLEGAL_ARGUMENT", "runtime.findMethods", name="Plain")
    wire.fails("INVALID_METHOD", "runtime.methodInfo", method=10**9)
    plain = method(wire, "Parked.Plain")
    assert plain == lot.callers["plain"][0]["method"]
    error = wire.fails("INVALID_LOCATION", "runtime.locate", method=plain, offset=1)
    assert "only for 0" in error.message
    error = wire.fails("INVALID_LOCATION", "runtime.locate", method=plain, offset=1000)
    assert "bytes of IL" in error.message


def test_a_methods_id_ends_with_its_assembly(lot):
    wire, program, own = lot.wire, lot.program, method(lot.wire, "Plugin.Run")
    ids = []
    for _ in range(2):
        program.tell("load")
        assert program.hear() == "loaded"
        found = wire.call("runtime.findMethods", name="Plugin.Run")["methods"]
        [copy] = [each["method"] for each in found if each["method"] != own]
        assert wire.call("runtime.methodInfo", method=copy)["compiled"]
        program.tell("unload")
        assert program.hear() == "unloaded"
        until(lambda: len(wire.call("runtime.findMethods", name="Plugin.Run")["methods"]) == 1)
        wire.fails("INVALID_METHOD", "runtime.methodInfo", method=copy)
        ids.append(copy)
    assert ids[0] != ids[1]


def test_threads_have_their_whole_names_kinds_and_objects(lot):
    wire = lot.wire
    listed = {each["name"]: each for each in wire.call("thread.list")["threads"]}
    for name, own in lot.own.items():
        thread = listed[name]["thread"]
        assert listed[name]["kind"] == "managed"
        found = wire.call("runtime.threadObject", thread=thread)
        assert (found["id"], found["name"]) == (own.id, name)
        assert wire.call("runtime.threadHandle", id=own.id) == {"thread": thread}
    assert listed[".NET Finalizer"]["kind"] == "managed"
    assert listed[".NET SynchManag"]["kind"] == "vmInternal"
    wire.fails(
        "UNATTACHED_THREAD", "runtime.threadObject", thread=listed[".NET SynchManag"]["thread"]
    )
    wire.fails("INVALID_THREAD", "runtime.threadHandle", id=10**6)


def test_a_thread_that_has_ended_is_said_to_have(lot):
    wire, program = lot.wire, lot.program
    program.tell("visit")
    id = int(program.hear())
    thread = wire.call("runtime.threadHandle", id=id)["thread"]
    assert wire.call("runtime.threadObject", thread=thread)["name"] == ""
    program.tell()
    assert program.hear() == "ended"
    until(lambda: thread not in {each["thread"] for each in wire.call("thread.list")["threads"]})
    wire.fails("THREAD_NOT_ALIVE", "runtime.threadHandle", id=id)


def test_the_runtime_and_its_modules_are_listed(lot, release):
    modules = {each["name"]: each for each in lot.wire.call("module.list")["modules"]}
    assert lot.wire.call("runtime.list")["runtimes"] == [
        {
            "name": "coreclr",
            "version": dotnet.RELEASES[release],
            "module": modules["libcoreclr.so"]["module"],
        }
    ]
    own = {name for name, each in modules.items() if each["kind"] == "vmInternal"}
    assert own >= {"libcoreclr.so", "libclrjit.so", "libSystem.Native.so", "libhostfxr.so"}
    assert modules["libtour.so"]["kind"] == modules["libc.so.6"]["kind"] == "other"
