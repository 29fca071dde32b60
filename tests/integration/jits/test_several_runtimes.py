"""One process with CPython, a JVM and .NET, and one thread that is in all three."""

import re
from collections import Counter
from pathlib import Path

import pytest

from support import cores, cpython, dotnet, java
from support.cli import succeeds
from support.debuggee import Debuggee, until
from support.programs import SOURCES, build

pytestmark = [pytest.mark.heavy, pytest.mark.only_on("x86_64")]

SCRIPT, CSHARP = SOURCES / "jits/polyglot.py", SOURCES / "dotnet/Polyglot.cs"


def line(path, marker):
    lines = path.read_text().splitlines()
    [number] = [n for n, text in enumerate(lines, 1) if re.search(f"(#|//) {marker}$", text)]
    return number


JOURNEY = [
    ("innermost", "python", line(SCRIPT, "inside")),
    ("Polyglot.Relay", "dotnet", line(CSHARP, "onward")),
    ("java_to_dotnet", "c", None),
    ("Polyglot.onward", "java", None),
    ("Polyglot.relay", "java", line(SOURCES / "java/Polyglot.java", "onward")),
    ("python_to_java", "c", None),
    ("outermost", "python", line(SCRIPT, "outside")),
]


def polyglot(framework):
    include = java.home(17) / "include"
    bridge = build(
        "jits/polyglot.c", "-g", "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux"
    )
    jvm = java.home(17) / "lib/server/libjvm.so", java.classes("Polyglot")
    clr = framework, dotnet.assembly("Polyglot")
    return dotnet.Clr([cpython.python("3.13"), "-ESBu", SCRIPT, bridge, *jvm, *clr])


def traveller(target):
    """Its stack, once it is blocked in its read."""

    def look():
        threads = target.call("stack.dump")["threads"]
        return [each for each in threads if each.get("syscall") == "read"]

    [stack] = until(look)
    return stack


def journey(stack):
    names = {name for name, _, _ in JOURNEY}
    return [
        (each["function"], each["language"], each.get("line") if "method" in each else None)
        for each in stack["frames"]
        if each.get("function") in names
    ]


def test_one_stack_goes_through_all_three(wire, server, tmp_path):
    with polyglot(dotnet.framework(10)) as program:
        # The other two start, and fault, under the tracer.
        target = Debuggee(wire, wire.call("session.attach", pid=program.pid, suspend=False))
        program.tell()
        assert program.hear() == "inside"
        stack = traveller(target)
        assert target.events("signal") == []
        assert (journey(stack), stack["truncated"]) == (JOURNEY, False)
        assert "runtimeProblem" not in stack
        managed = [each for each in stack["frames"] if "method" in each]
        assert [each["managedDepth"] for each in managed] == list(range(len(managed)))
        assert (stack["name"], stack["kind"]) == ("traveller", "managed")
        kinds = {each["name"]: each["kind"] for each in target.threads()}
        assert (kinds["Reference Handler"], kinds["VM Thread"]) == ("managed", "vmInternal")

        runtimes = [each["name"] for each in target.call("runtime.list")["runtimes"]]
        assert sorted(runtimes) == ["coreclr", "cpython", "hotspot"]
        for frame in managed[1:5]:
            info = target.call("runtime.findMethods", name=frame["function"])["methods"]
            assert frame["method"] in [each["method"] for each in info]
        assert target.call("runtime.findMethods", name="nowhere")["methods"] == []
        relay = next(each for each in managed if each["language"] == "dotnet")
        assert target.call("runtime.resolve", address=relay["pc"] - 1)["method"] == relay["method"]
        target.fails("INVALID_ADDRESS", "runtime.resolve", address=stack["frames"][0]["pc"])
        check_thread_objects(target, stack["thread"], runtimes)

        target.break_at("Polyglot.Length")
        program.tell()
        event = wire.next_event("breakpoint")
        assert event["frame"]["function"] == "Polyglot.Length"
        for path in (SCRIPT, CSHARP):
            assert target.call("source.read", file=path.name)["data"] == path.read_bytes()
        target.call("session.detach")
        assert program.hear() == "inside"

        target = Debuggee(wire, wire.call("session.attach", pid=program.pid, suspend=False))
        traveller(target)
        core = Path(target.call("session.writeCore", path=str(tmp_path / "core"))["path"])
        target.call("session.detach")
        shown = succeeds("stack", program.pid, "--server", server.address)
        assert re.search(".*".join(rf"#\d+ +{name} " for name, _, _ in JOURNEY), shown, re.S)
    try:
        threads = cores.open_core(wire, core).call("stack.dump")["threads"]
        assert [found for found in map(journey, threads) if found] == [JOURNEY]
    finally:
        core.unlink()


def check_thread_objects(target, thread, runtimes):
    own = {
        name: target.call("runtime.threadObject", thread=thread, runtime=name) for name in runtimes
    }
    assert len({each["object"] for each in own.values()}) == 3
    assert target.call("runtime.threadObject", thread=thread) == own["cpython"]
    for name, each in own.items():
        assert target.call("runtime.threadHandle", id=each["id"], runtime=name)["thread"] == thread
    # The JVM's Reference Handler, and .NET's finalizer.
    assert "`runtime`" in target.fails("ILLEGAL_ARGUMENT", "runtime.threadHandle", id=2).message
    error = target.fails("NOT_AVAILABLE", "runtime.threadObject", thread=thread, runtime="lua")
    assert "cpython" in error.message


def test_an_unreadable_runtime_does_not_spoil_the_others(wire, tmp_path):
    for each in dotnet.framework(10).iterdir():
        if each.name == "libcoreclr.so":
            (tmp_path / each.name).write_bytes(each.read_bytes())
        elif each.name != "libmscordaccore.so":
            (tmp_path / each.name).symlink_to(each)
    with polyglot(tmp_path) as program:
        program.tell()
        assert program.hear() == "inside"
        target = Debuggee(wire, wire.call("session.attach", pid=program.pid, suspend=False))
        stack = traveller(target)
        assert journey(stack) == [each for each in JOURNEY if each[1] != "dotnet"]
        assert "libmscordaccore" in stack["runtimeProblem"]
        problems = Counter("problem" in each for each in target.call("runtime.list")["runtimes"])
        assert problems == {True: 1, False: 2}
        named = {each["name"]: each for each in target.threads()}
        for name in ("traveller", "Reference Handler"):
            assert (named[name]["kind"], named[name].get("nameProblem")) == ("managed", None)
        [method] = target.call("runtime.findMethods", name="Polyglot.length")["methods"]
        info = target.call("runtime.methodInfo", method=method["method"])
        address = info["code"][0]["address"]
        assert target.call("symbol.resolve", address=address)["function"] == "Polyglot.length"
        found = target.call("runtime.threadObject", thread=named["Reference Handler"]["thread"])
        assert found["name"] == "Reference Handler"
