"""A real program at work, and JVMs that are starting, collecting, stripped or too old."""

import contextlib
import subprocess
import time

import pytest

from support import conda, java
from support.java_oracles import (
    check_against_codelist,
    check_calls,
    managed,
    outline,
    printed_stacks,
    thread_named,
)
from support.programs import SOURCES
from support.wire import Wire, dial

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]


@contextlib.contextmanager
def attached(server, jvm):
    with Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)
        yield wire
        wire.call("session.detach")


def waiting_in(wire, function):
    """Stacks of the main thread, of which the last is blocked under that function."""
    thread, stacks = thread_named(wire, "main"), []
    while True:
        dumped = wire.call("stack.dump")["threads"]
        stacks += [each for each in dumped if each["thread"] == thread]
        names = [frame["function"] for frame in managed(stacks[-1])]
        is_reading = names[:1] == ["java.io.FileInputStream.readBytes"]
        if function in names and is_reading and stacks[-1].get("syscall") == "read":
            return stacks
        time.sleep(0.3)


def functions(stack):
    return [frame.get("function") for frame in stack["frames"]]


def check_against_thread_print(jvm, stack):
    assert not stack["truncated"], outline(stack)
    frames = [(frame["function"], frame.get("line")) for frame in managed(stack)]
    assert frames == printed_stacks(jvm)[stack["thread"]]


def test_javac_at_work(server, jdk, tmp_path):
    source = SOURCES / "java/Tour.java"
    argv = java.command(jdk, "Compile", tmp_path, source, options=["-XX:+UseSerialGC"])
    with java.Jvm(argv) as jvm, attached(server, jvm) as wire:
        samples = waiting_in(wire, "Compile$Held.getCharContent")
        check_against_thread_print(jvm, samples[-1])
        assert check_against_codelist(jvm, wire, in_full=20) > 200
        assert check_calls(wire, jdk, java.classes("Compile"), samples) >= 5


def test_a_jvm_that_is_starting(server, jdk):
    with Wire(dial(server.address)) as wire:
        wire.call("session.launch", argv=java.command(jdk, "Busy", options=["-XX:+UseSerialGC"]))
        for kind in ("moduleLoad", "threadStart"):
            wire.call("event.setMode", kind=kind, enabled=True, suspend="all")
        problems, stacks = [], []
        while not any("Busy.main" in functions(stack) for stack in stacks):
            wire.call("session.resume")
            wire.next_event("moduleLoad", "threadStart")
            for runtime in wire.call("runtime.list")["runtimes"]:
                problems.append(runtime.get("problem"))
                if not problems[-1]:
                    assert runtime["version"].startswith(java.RELEASES[jdk])
                    found = wire.call("runtime.findMethods", name="java.lang.Object.notify")
                    assert [each["signature"] for each in found["methods"]] in ([], ["()V"])
            stacks += wire.call("stack.dump")["threads"]
        assert set(problems) == {"the JVM is still starting", None}
        assert problems == sorted(problems, key=lambda problem: problem is None)
        for stack in stacks:
            assert not (stack["truncated"] and managed(stack)), outline(stack)
        assert check_calls(wire, jdk, java.classes("Busy"), stacks) >= 5
        wire.call("session.kill")


def test_stacks_in_the_middle_of_a_collection(server, jdk):
    argv = java.command(jdk, "Busy", options=["-XX:+UseParallelGC", "-Xmn2m"])
    with java.Jvm(argv) as jvm, attached(server, jvm) as wire:
        busy = {thread_named(wire, f"busy-{n}") for n in range(2)}
        place = wire.call("breakpoint.set", function="PSPromotionManager::post_scavenge")
        stacks = []
        for turn in range(5):
            if turn:
                wire.call("session.resume")
            wire.next_event("breakpoint")
            stacks += [
                each for each in wire.call("stack.dump")["threads"] if each["thread"] in busy
            ]
        wire.call("breakpoint.clear", breakpoint=place["breakpoint"])
        assert len(stacks) == 10
        for stack in stacks:
            assert not stack["truncated"], outline(stack)
        assert check_calls(wire, jdk, java.classes("Busy"), stacks) >= 2


def test_a_stripped_jvm(server, tmp_path, monkeypatch):
    home = java.home(21)
    (tmp_path / "server").mkdir()
    stripped = tmp_path / "server/libjvm.so"
    subprocess.run(["strip", "-o", stripped, home / "lib/server/libjvm.so"], check=True)
    monkeypatch.setenv("JAVA_HOME", str(home))
    options = [f"-XXaltjvm={stripped.parent}", "-Dsun.java.launcher.is_altjvm=true"]
    with java.Jvm(java.command(21, "Busy", options=options)) as jvm, attached(server, jvm) as wire:
        assert wire.call("module.info", module="libjvm.so")["path"] == str(stripped)
        check_against_thread_print(jvm, waiting_in(wire, "Busy.main")[-1])


def test_a_jvm_that_is_too_old_gives_native_frames_and_the_reason(server):
    debugger = conda.environment("openjdk=8.0.412") / "bin/jdb"
    with (
        java.Jvm([str(debugger)], ready="Initializing jdb ...\n") as jvm,
        attached(server, jvm) as wire,
    ):
        (runtime,) = wire.call("runtime.list")["runtimes"]
        assert runtime["problem"].startswith("this version of HotSpot is not supported")
        wire.fails("NOT_AVAILABLE", "runtime.findMethods", name="Object.wait")
        stacks = wire.call("stack.dump")["threads"]
        assert not any(map(managed, stacks))
        cut = [stack for stack in stacks if stack.get("reason") == runtime["problem"]]
        assert any("JVM_MonitorWait" in functions(stack) for stack in cut)
