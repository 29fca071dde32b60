"""Cores of the CPUs that are only read, from qemu-user, against gdb and against their source."""

import random
import re
from functools import cache

import pytest
from elftools.elf.elffile import ELFFile

from support import cross, foreign_gdb
from support.debuggee import Debuggee
from support.gdb_values import Comparison
from support.stacks import native
from support.variables import Stopped

pytestmark = [pytest.mark.heavy, pytest.mark.parametrize("cpu", cross.PORTS)]

# gdb cannot find a position-independent program in QEMU's cores.
FOR_GDB = ("-g", "-O2", "-no-pie")
BARE = ("-O2", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")

SIGNAL = "<signal>"
CALLERS = ["fail", "prepare", "main"]
CRASHES = {
    "leaf": ["leaf", *CALLERS],
    "call": CALLERS,
    "library": CALLERS,
    "handler": ["on_fault", SIGNAL, "leaf", *CALLERS],
}
WAITERS = [
    ["rest", *["recurse"] * 6, "deep"],
    ["rest", "plain_handler", SIGNAL, "informed_handler", SIGNAL, "signalled"],
    ["rest", "compare", "sorting"],
    ["rest", "roomy", "growing"],
]
OWN = {name for names in (*CRASHES.values(), *WAITERS) for name in names}

# The size of each register set beyond the general one, by note type.
SETS = {
    "arm": {0x400: 260},
    "ppc64le": {2: 264, 0x100: 544, 0x102: 256},
    "s390x": {2: 136, 0x309: 128, 0x30A: 256},
    "mipsel": {2: 264},
}

examined = cache(foreign_gdb.examine)


@pytest.fixture(scope="session")
def crash(tmp_path_factory):
    @cache
    def crash(cpu, flags=FOR_GDB, way="leaf"):
        if cpu == "s390x" and "-O0" in flags:
            # For later models, a leaf keeps r11 in a floating-point register, which QEMU drops.
            flags = (*flags, "-march=z9-109")
        program = cross.build(cpu, "portable_crash", *flags)
        return cross.crash(cpu, tmp_path_factory.mktemp(cpu), program, way)

    return crash


@pytest.fixture
def opened(wire):
    return lambda core: Debuggee(wire, wire.call("session.openCore", **core._asdict()))


def threads_of(target):
    return [each["thread"] for each in target.call("thread.list")["threads"]]


def whole_stack(target, thread):
    trace = target.call("stack.trace", thread=thread)
    assert not trace["truncated"], trace
    return native(trace["frames"])


def outlines(target):
    """Each thread's functions of the program's own, and its signal frames."""
    found = {}
    for thread in threads_of(target):
        frames = whole_stack(target, thread)
        names = [SIGNAL if f["kind"] == "signal" else f.get("function") for f in frames]
        assert names[-1] not in OWN, "the C library starts every thread"
        found[thread] = [name for name in names if name in OWN]
    return found


def check_stacks(target, way):
    found = outlines(target)
    assert found.pop(target.pid) == CRASHES[way]
    assert sorted(found.values()) == sorted(WAITERS)


def test_threads_stacks_and_modules_are_gdbs(cpu, crash, opened):
    target = opened(crash(cpu))
    threads, libraries = examined(crash(cpu))
    event = target.description["event"]
    assert (target.description["arch"], event["name"]) == (cpu, "SIGSEGV")
    assert (event["thread"], event["frame"]["function"]) == (target.pid, "leaf")
    assert sorted(threads_of(target)) == sorted(threads)
    for thread, outline in outlines(target).items():
        ours = [[f["pc"], f["stackAddress"]] for f in whole_stack(target, thread)]
        theirs = [frame for frame in threads[thread]["frames"] if frame[0]]
        # gdb gives up early in a stripped library, and misreads QEMU's signal frames on most CPUs.
        if SIGNAL in outline and cpu != "mipsel":
            theirs = theirs[:4]
        assert len(theirs) >= 4
        assert ours[: len(theirs)] == theirs
    modules = {each["name"]: each for each in target.call("module.list")["modules"]}
    assert set(modules) == {"portable_crash", *libraries}
    for name, start in libraries.items():
        with open(cross.sysroot(cpu) / "lib" / name, "rb") as file:
            text = ELFFile(file).get_section_by_name(".text")["sh_addr"]
        assert modules[name]["segments"][0]["address"] + text == start


def test_registers_are_gdbs(cpu, crash, opened):
    sets = {kind: random.Random(kind).randbytes(size) for kind, size in SETS[cpu].items()}
    if cpu == "mipsel":
        # Where an odd register is depends on the FPU's mode, which gdb ignores. Put it in both.
        pairs = [sets[2][at : at + 8] for at in range(0, 256, 16)]
        sets[2] = b"".join(pair + pair[4:] * 2 for pair in pairs) + sets[2][256:]
    core = cross.with_notes(crash(cpu), sets)
    target, order = opened(core), "big" if cpu == "s390x" else "little"
    threads, _ = foreign_gdb.examine(core, depth=0)
    thread = threads_of(target)[-1]
    table = target.call("register.list", arch=cpu)["registers"]
    renamed = {"sr": "status", "bad": "badvaddr", "fsr": "fcsr"}
    expected = {renamed.get(name, name): n for name, n in threads[thread]["registers"].items()}
    names = [each["name"] for each in table if each["name"] in expected]
    found = target.call("register.read", thread=thread, names=names)["values"]
    found = {n: v if isinstance(v, int) else int.from_bytes(v, order) for n, v in found.items()}
    assert found == {name: expected[name] for name in names}
    assert {each["name"] for each in table} - set(names) <= {*("tpidruro", "tp", "dar", "dsisr")}


def test_variables_are_gdbs(cpu, crash, opened):
    target = opened(crash(cpu))
    comparison = Comparison(target)
    for thread, facts in examined(crash(cpu))[0].items():
        comparison.check(thread, facts["values"])
    assert comparison.differences == []
    assert comparison.withheld == set()
    assert comparison.agreed >= 30


def test_memory_and_expressions_follow_the_cpu(cpu, crash, opened):
    target = opened(crash(cpu, ("-g", "-O0")))
    check_stacks(target, "leaf")
    assert target.read(target.address("pattern"), 8) == bytes(range(1, 9))
    failing = Stopped(target, target.pid, frame=1)
    expected = {
        "count": 42,
        "scale": 2.5,
        "copy.small": -2,
        "copy.wide": -70000,
        "copy.wider": 0x1122334455667788,
        "copy.low": 5,
        "copy.signed_bits": -9,
        "copy.single": 1.5,
        "record->next->real": 0.25,
        "record->next->text[1]": ord("a"),
        "*(short *)pattern": 0x0102 if cpu == "s390x" else 0x0201,
        "sizeof(long)": 8 if cpu in ("s390x", "ppc64le") else 4,
        "(int)(char)200": -56 if cpu == "mipsel" else 200,
        "aligned": ord("q"),
    }
    assert {text: failing.evaluate(text)["value"] for text in expected} == expected
    marks = {t: Stopped(target, t, 0).evaluate("own")["value"] for t in threads_of(target)}
    assert {marks[thread]: outline for thread, outline in outlines(target).items()} == dict(
        enumerate([CRASHES["leaf"], *WAITERS], start=100)
    )


def test_a_librarys_thread_local_storage_is_found(cpu, crash, opened):
    library = cross.build(cpu, "portable_library", "-g", "-shared", "-fPIC", name="libown.so")
    target = opened(crash(cpu, ("-g", "-Wl,--no-as-needed", library)))
    values = [Stopped(target, t, 0).evaluate("of_library")["value"] for t in threads_of(target)]
    assert values == [6, 5, 5, 5, 5]


@pytest.mark.parametrize("way", CRASHES)
def test_stacks_are_whole_however_it_crashed(cpu, way, crash, opened):
    target = opened(crash(cpu, ("-g", "-O2"), way))
    assert target.description["event"]["name"] == ("SIGABRT" if way == "handler" else "SIGSEGV")
    check_stacks(target, way)


def test_stacks_are_whole_without_call_frame_information(cpu, crash, opened):
    builds = [BARE, (*BARE, "-O0"), (*BARE, "-static")]
    builds += [(*BARE, "-marm"), ("-O2", "-funwind-tables")] if cpu == "arm" else []
    for flags in builds:
        target = opened(crash(cpu, flags, "handler"))
        check_stacks(target, "handler")
        [main] = [f for f in whole_stack(target, target.pid) if f.get("function") == "prepare"]
        assert (main.get("foundBy") == "code") == ("-funwind-tables" not in flags)


def test_disassembly_is_objdumps(cpu, crash, opened):
    builds = [FOR_GDB, *([(*FOR_GDB, "-marm")] if cpu == "arm" else [])]
    for core in (crash(cpu, flags) for flags in builds):
        target = opened(core)
        listing = cross.tool(cpu, "objdump", "-z", "--disassemble=main", core.executable)
        rows = re.findall(r"^ +(\w+):\t[\w ]+\t(?!\.)(.*)", listing, re.MULTILINE)
        rows = rows[: len(rows) * 3 // 4]  # Data may follow the code.
        result = target.call("code.disassemble", address=target.address("main"), count=len(rows))
        assert "assumed" not in result
        targets = 0
        for found, (address, text) in zip(result["instructions"], rows, strict=True):
            assert (found["address"], found["function"]) == (int(address, 16), "main")
            if branch := re.fullmatch(r"(?!\w+rl\s)\S+\s+(?:\S+,\s?)*(\w+) <(.*)>", text):
                assert found["target"] == int(branch[1], 16), text
                if branch[2].endswith("@plt"):
                    assert found["targetFunction"] == branch[2]
                targets += 1
        assert targets >= 2
    [top] = target.call("stack.trace", thread=threads_of(target)[1], depth=1)["frames"]
    result = target.call("code.disassemble", address=top["pc"], count=1)
    assert result.get("assumed") == ("thumb" if cpu == "arm" else None)
