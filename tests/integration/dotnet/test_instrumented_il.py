"""Methods that a profiler has rewritten. The program's own StackFrame is the oracle."""

import contextlib
import re
import signal
import struct
from pathlib import Path
from typing import NamedTuple

import pytest

from support import cores, dotnet
from support.debuggee import Debuggee, raw_memory, until
from support.programs import line_of
from support.wire import Wire, dial

SOURCE = "dotnet/Rewritten.cs"
TIER_0, TIER_1, READY_TO_RUN, OSR = 3, 4, 5, 6
PROBE_SIZE = 5
READING = "0 "
"""The number of `read`, in /proc/PID/syscall."""


class Pause(NamedTuple):
    kind: str
    offset: int
    line: int
    frame: dict


class Profiled:
    """Rewritten.cs under rewriter.c, running, with a session attached."""

    def __init__(self, clr, target):
        self.clr = clr
        self.target = target
        self.call = target.call
        self.ids = {}

    def ask(self, command):
        self.clr.tell(command)
        return self.clr.hear()

    def order(self, command):
        assert self.ask(command) == "0"

    def method(self, name):
        if name not in self.ids:
            whole = name if "." in name else f"Work.{name}"
            [found] = self.call("runtime.findMethods", name=whole)["methods"]
            self.ids[name] = found["method"]
        return self.ids[name]

    def suspend(self):
        """Once it waits for the next command."""
        until(lambda: Path(f"/proc/{self.clr.pid}/syscall").read_text().startswith(READING))
        self.call("session.suspend")

    def frames(self):
        """Those of the methods that may be rewritten, innermost first."""
        self.suspend()
        stack = self.call("stack.trace", thread=self.clr.pid)
        self.call("session.resume")
        assert "runtimeProblem" not in stack
        return [f for f in stack["frames"] if f.get("function", "").startswith("Coverage.Work.")]

    def pause(self, said):
        kind, offset, line = said.split()
        return Pause(kind, int(offset), int(line), self.frames()[0])

    def run(self, name, rounds):
        """Its pauses, and its result."""
        said, pauses = self.ask(f"run {name} {rounds}"), []
        while not said.startswith("done"):
            pauses.append(self.pause(said))
            said = self.ask("go")
        return pauses, int(said.split()[1])

    def finish(self):
        while not self.ask("go").startswith("done"):
            pass

    def made_map(self, name):
        """As the profiler gave it to the runtime."""
        numbers = iter(map(int, self.ask(f"map {name}").split()))
        rows = zip(numbers, numbers, numbers, strict=True)
        return [{"original": a, "instrumented": b, "accurate": bool(c)} for a, b, c in rows]

    def read_map(self, name):
        return self.call("runtime.instrumentationMap", method=self.method(name))["entries"]

    def versions(self, name):
        return self.call("runtime.methodInfo", method=self.method(name))["code"]

    def version_of(self, name, frame):
        [found] = [v for v in self.versions(name) if 0 < frame["pc"] - v["address"] <= v["size"]]
        return found

    def locate(self, name, offset):
        return self.call("runtime.locate", method=self.method(name), offset=offset)["addresses"]

    def resolve(self, address):
        found = self.call("runtime.resolve", address=address)
        return found | found["scopes"][0]


@contextlib.contextmanager
def profiled(release, server, **popen):
    env = dotnet.environment(TieredPGO=0) | {
        "CORECLR_ENABLE_PROFILING": "1",
        "CORECLR_PROFILER": "{00000000-0000-0000-0000-000000000001}",
        "CORECLR_PROFILER_PATH": dotnet.native_library("rewriter"),
    }
    with (
        dotnet.Clr(dotnet.command(release, "Rewritten"), env=env, **popen) as clr,
        Wire(dial(server.address), "msgpack") as wire,
    ):
        target = Debuggee(wire, wire.call("session.attach", pid=clr.pid, suspend=False))
        yield Profiled(clr, target)


@pytest.fixture(scope="module")
def program(release, server):
    """Each test has a method of its own in it."""
    with profiled(release, server) as program:
        yield program


@pytest.fixture
def fresh(release, server, tmp_path):
    with profiled(release, server, cwd=tmp_path) as program:
        yield program


def check(pauses, entries):
    """Each frame has the runtime's offset and line, and agrees with the profiler's map."""
    assert {pause.kind for pause in pauses} == {"probe", "statement"}
    for kind, offset, line, frame in pauses:
        assert (frame["offset"], frame["line"]) == (offset, line), frame
        entry = {"original": offset, "instrumented": frame["instrumentedOffset"]}
        if kind == "statement":
            assert frame["exact"], frame
            assert entry | {"accurate": True} in entries, frame
        else:
            is_opening = frame["instrumentedOffset"] < entries[0]["instrumented"]
            assert not frame["exact"], frame
            assert is_opening or entry | {"accurate": False} in entries, frame


def check_both_directions(program, name, pauses):
    for pause in {pause.frame["pc"]: pause for pause in pauses}.values():
        frame = pause.frame
        found = program.resolve(frame["pc"] - 1)
        for field in ("method", "offset", "line", "instrumentedOffset", "exact"):
            assert found[field] == frame[field]
        if pause.kind == "statement":
            version = program.version_of(name, frame)
            addresses = program.locate(name, pause.offset)
            assert any(version["address"] <= each < frame["pc"] for each in addresses)
            # None of them is the probe's, which has the same original offset.
            places = [program.resolve(address) for address in addresses]
            assert {(each["offset"], each["instrumentedOffset"]) for each in places} == {
                (pause.offset, frame["instrumentedOffset"])
            }


def test_both_tiers_of_a_rewritten_method_have_its_original_offsets(program):
    program.order("rewrite Branchy dense")
    first, result = program.run("Branchy", 3)
    entries = program.made_map("Branchy")
    assert result == 11111
    assert program.read_map("Branchy") == entries
    assert {entry["accurate"] for entry in entries} == {True, False}
    assert len({entry["instrumented"] - entry["original"] for entry in entries}) > 5
    lines = {line_of(SOURCE, marker) for marker in ("first", "second round", "last")}
    assert lines < {pause.line for pause in first}

    def runs_optimised():
        program.ask("warm Branchy 3")
        frame = program.pause(program.ask("run Branchy 3")).frame
        program.finish()
        return program.version_of("Branchy", frame)["tier"] == TIER_1

    until(runs_optimised, "the optimised version")
    second, result = program.run("Branchy", 3)
    assert result == 11111
    for tier, pauses in ((TIER_0, first), (TIER_1, second)):
        assert program.version_of("Branchy", pauses[0].frame)["tier"] == tier
        check(pauses, entries)
        check_both_directions(program, "Branchy", pauses)

    # A handler has a frame of its own, which the runtime passes over for the fault's.
    said = program.ask("run Branchy 2")
    while not said.endswith(f" {line_of(SOURCE, 'divides')}"):
        said = program.ask("go")
    program.ask("go")
    handler, owner = program.frames()
    program.finish()
    assert (handler["line"], handler["exact"]) == (line_of(SOURCE, "handles"), True)
    assert (handler["offset"], handler["instrumentedOffset"], True) in [
        tuple(entry.values()) for entry in entries
    ]
    assert f"probe {owner['offset']} {owner['line']}" == said


def test_a_loop_that_is_replaced_on_the_stack_has_original_offsets(program):
    program.order("rewrite Lengthy dense")
    pauses, result = program.run("Lengthy", 200_000)
    entries = program.made_map("Lengthy")
    assert result == 200_000
    check(pauses, entries)
    version = program.version_of("Lengthy", pauses[-1].frame)
    assert version["tier"] == OSR
    assert version["entryOffset"] in [each["original"] for each in entries if not each["accurate"]]


def test_an_instantiation_has_the_map_of_its_generic_method(program):
    program.order("rewrite Generic dense")
    pauses, _ = program.run("Generic", 1)
    assert program.read_map("Generic") == program.made_map("Generic")
    check(pauses, program.made_map("Generic"))


def test_an_offset_between_the_entries_of_a_map_is_not_exact(program):
    program.order("rewrite Sparse sparse")
    pauses, _ = program.run("Sparse", 1)
    assert [(p.frame["offset"], p.frame["line"]) for p in pauses] == [p[1:3] for p in pauses]
    listed, unlisted, after_probe = (pause.frame for pause in pauses if pause.kind == "statement")
    assert (listed["exact"], unlisted["exact"], after_probe["exact"]) == (True, False, True)
    assert unlisted["offset"] == 0
    [address] = program.locate("Sparse", 0)
    assert program.resolve(address)["instrumentedOffset"] == PROBE_SIZE
    real_offset = unlisted["instrumentedOffset"] - PROBE_SIZE
    program.target.fails(
        "INVALID_LOCATION", "runtime.locate", method=listed["method"], offset=real_offset
    )


def check_has_no_origin(frame):
    assert (frame.get("offset"), frame.get("line"), frame["exact"]) == (None, None, False)


def test_a_method_that_is_rewritten_without_a_map_has_no_original_offset(fresh):
    def check_unmapped():
        pauses, _ = fresh.run("Unmapped", 1)
        assert fresh.read_map("Unmapped") == []
        for pause in pauses:
            # The runtime takes the one for the other, and so gives wrong lines.
            assert pause.frame["instrumentedOffset"] == pause.offset
            check_has_no_origin(pause.frame)
        assert pauses[-1].offset == PROBE_SIZE

    fresh.order("rewrite Unmapped unmapped")
    check_unmapped()
    # Now the module gets a table of maps, which has none for that method.
    fresh.order("rewrite Twice dense")
    check(fresh.run("Twice", 1)[0], fresh.made_map("Twice"))
    check_unmapped()
    method = fresh.method("Unmapped")
    error = fresh.target.fails("INVALID_LOCATION", "runtime.locate", method=method, offset=0)
    assert "left no map" in error.message


def check_untouched(pauses):
    assert pauses
    for kind, offset, line, frame in pauses:
        assert (kind, frame["offset"], frame["line"]) == ("statement", offset, line)
        assert (frame["exact"], frame.get("instrumentedOffset")) == (True, None)


def test_a_method_that_the_profiler_has_left_alone_has_an_empty_map(program):
    assert program.read_map("Plain") == []
    check_untouched(program.run("Plain", 1)[0])
    program.order("rejit Plain untouched")
    check_untouched(program.run("Plain", 1)[0])
    assert len(program.versions("Plain")) == 2
    assert program.read_map("Plain") == []


def test_each_rejit_has_a_map_of_its_own(program):
    # Every version is left waiting in a call, so that they end up on one stack.
    waiting, maps = [], []
    for command in (None, "rejit Again dense", "rejit Again dense", "revert Again"):
        if command:
            program.order(command)
        pauses, result = program.run("Again", 1)
        assert result == 3
        maps.append(program.read_map("Again"))
        if command == "rejit Again dense":
            assert maps[-1] == program.made_map("Again")
            check(pauses, maps[-1])
        else:
            assert maps[-1] == []
            check_untouched(pauses)
        said = program.ask("run Again 1")
        while not (said.startswith("statement") and said.endswith(f" {line_of(SOURCE, 'again')}")):
            said = program.ask("go")
        waiting.insert(0, program.pause(said))
    frames = program.frames()
    [offset] = {pause.offset for pause in waiting}
    assert [frame["offset"] for frame in frames] == [offset] * 4
    reverted, later, earlier, original = (frame.get("instrumentedOffset") for frame in frames)
    assert (reverted, later, original) == (None, earlier + PROBE_SIZE, None)
    places = [program.resolve(address) for address in program.locate("Again", offset)]
    assert {each.get("instrumentedOffset") for each in places} == {None, earlier, later}
    for _ in waiting:
        program.finish()


def test_a_rejit_that_leaves_the_il_alone_keeps_the_first_map(program):
    program.order("rewrite Twice dense")
    first, _ = program.run("Twice", 1)
    program.order("rejit Twice untouched")
    second, _ = program.run("Twice", 1)
    assert first[-1].frame["pc"] != second[-1].frame["pc"]
    # The runtime loses the map here, so its first answers are the oracle.
    again = [old._replace(frame=new.frame) for old, new in zip(first, second, strict=True)]
    check(again, program.made_map("Twice"))
    assert program.read_map("Twice") == program.made_map("Twice")


def test_precompiled_code_is_older_than_the_rewriting_and_keeps_its_offsets(program):
    name = "ISOWeek.GetWeeksInYear"
    program.order("rewrite GetWeeksInYear dense")

    def optimised():
        assert program.ask("warm GetWeeksInYear 2026") == "done 53"
        return [each for each in program.versions(name) if each["tier"] == TIER_1]

    [rewritten] = until(optimised, "the optimised version")
    [precompiled] = [each for each in program.versions(name) if each["tier"] == READY_TO_RUN]
    entries = program.read_map(name)
    assert entries == program.made_map("GetWeeksInYear")
    origins = {0: 0} | {entry["instrumented"]: entry["original"] for entry in entries}
    code_map = program.call("runtime.codeMap", method=program.method(name))["entries"]
    old, new = (
        [each["scopes"][0] for each in code_map if each["compilation"] == version["compilation"]]
        for version in (precompiled, rewritten)
    )
    assert {scope.get("instrumentedOffset") for scope in old} == {None}
    assert len(new) > 1
    assert all(origins[scope["instrumentedOffset"]] == scope["offset"] for scope in new)


def test_a_core_has_the_maps(fresh, wire, tmp_path):
    waiting = []
    for command in ("rewrite Twice dense", "rejit Again dense"):
        fresh.order(command)
        fresh.ask(f"run {command.split()[1]} 1")
        waiting.insert(0, fresh.pause(fresh.ask("go")).frame)
    maps = [fresh.made_map("Again"), fresh.made_map("Twice")]
    fresh.call("session.detach")
    cores.allow_cores(fresh.clr.pid, dump_filter=None)
    # The runtime has no handler for this one.
    fresh.clr.process.send_signal(signal.SIGXCPU)
    fresh.clr.process.wait()
    core = cores.collect(tmp_path, fresh.clr.pid)
    try:
        dead = cores.open_core(wire, core)
        frames = dead.call("stack.trace", thread=fresh.clr.pid)["frames"]
        frames = [each for each in frames if "instrumentedOffset" in each]
        for frame, alive, entries in zip(frames, waiting, maps, strict=True):
            for field in ("function", "offset", "line", "instrumentedOffset", "exact"):
                assert frame[field] == alive[field]
            read = dead.call("runtime.instrumentationMap", method=frame["method"])
            assert read["entries"] == entries
    finally:
        core.unlink()


def test_a_breakpoint_on_a_line_stops_at_the_original_code_in_every_rewriting(fresh):
    line = line_of(SOURCE, "loops to the start")
    fresh.suspend()
    fresh.call("breakpoint.set", file="Rewritten.cs", line=line)
    fresh.call("session.resume")
    # The loop's branch leads past the opening probes, which have the same line.
    for command, probes in (("rewrite Looping dense", 1), ("rejit Looping dense", 2)):
        fresh.order(command)
        fresh.suspend()
        fresh.clr.tell("run Looping 2" + "\ngo" * (probes + 3))
        for _ in range(2):
            event = fresh.target.run()
            [frame] = fresh.call("stack.trace", thread=event["thread"], depth=1)["frames"]
            assert (frame["line"], frame["offset"], frame["exact"]) == (line, 0, True)
            assert frame["instrumentedOffset"] == probes * PROBE_SIZE
        fresh.call("session.resume")
        said = [fresh.clr.hear().split()[0] for _ in range(probes + 4)]
        assert said == ["probe"] * probes + ["statement", "statement", "probe", "done"]


def counts_of_map(pid, entries):
    """The addresses at which the runtime has the size of that map, before a pointer to it."""
    wanted = b"".join(struct.pack("<III", *entry.values()) for entry in entries)
    pattern = re.compile(re.escape(struct.pack("<I", len(entries))) + b"(?=....(.{6})\0\0)", re.S)
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, *_ = line.split()
        start, end = (int(each, 16) for each in span.split("-"))
        if permissions == "rw-p" and end - start < 4 << 20:
            for found in pattern.finditer(raw_memory(pid, start, end - start)):
                with contextlib.suppress(OSError):
                    if raw_memory(pid, int.from_bytes(found[1], "little"), len(wanted)) == wanted:
                        yield start + found.start()


@pytest.mark.parametrize("how", ["rewrite", "rejit"])
def test_a_damaged_map_costs_the_offsets_and_not_the_frame(fresh, how):
    fresh.order(f"{how} Twice dense")
    fresh.ask("run Twice 1")
    entries, method = fresh.made_map("Twice"), fresh.method("Twice")
    fresh.suspend()
    for address in counts_of_map(fresh.clr.pid, entries):
        fresh.call("memory.write", address=address, data=struct.pack("<I", 1 << 30))
    error = fresh.target.fails("NOT_AVAILABLE", "runtime.instrumentationMap", method=method)
    assert f"is said to have {1 << 30} entries" in error.message
    fresh.call("session.resume")
    [frame] = fresh.frames()
    assert frame["instrumentedOffset"] == 0
    check_has_no_origin(frame)


@pytest.mark.parametrize(
    ("is_known", "reason"), [(False, "is not laid out as"), (True, "table of IL maps is not one")]
)
def test_a_table_of_another_shape_is_not_taken_for_an_empty_one(fresh, is_known, reason):
    fresh.order("rewrite Twice dense")
    fresh.ask("run Twice 1")
    entries, method = fresh.made_map("Twice"), fresh.method("Twice")
    if is_known:
        assert fresh.read_map("Twice") == entries
    token = struct.pack("<I", fresh.call("runtime.methodInfo", method=method)["token"])
    fresh.suspend()
    for address in counts_of_map(fresh.clr.pid, entries):
        if fresh.target.read(address - 8, 4) == token:
            fresh.call("memory.write", address=address - 8, data=bytes(4))
    error = fresh.target.fails("NOT_AVAILABLE", "runtime.instrumentationMap", method=method)
    assert reason in error.message
