"""Each kind of frame, and the maps of compiled code, in a JVM whose threads are all at rest."""

import contextlib
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pytest

from support import java, programs
from support.java_oracles import (
    check_against_codelist,
    listed_code,
    managed,
    outline,
    printed_stacks,
)
from support.wire import Wire, dial

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

DEPTH = 60
OPTIONS = (
    *("-Xbatch", "-XX:+UseSerialGC", "--enable-native-access=ALL-UNNAMED"),
    *("-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,Scenes*::*"),
    *(f"-XX:CompileCommand=exclude,Scenes::{name}" for name in ("rest", "rehearse", "text")),
    *(f"-XX:CompileCommand=dontinline,Scenes::{name}" for name in ("rest", "text")),
    *("-XX:CompileCommand=exclude,Scenes::main", "-XX:CompileCommand=exclude,*::lambda*"),
    "-XX:CompileCommand=exclude,*Lambda*::*",
)
BARE = ("-DBARE", "-O2", "-g0", "-fomit-frame-pointer", "-fno-asynchronous-unwind-tables")


class Scenes(NamedTuple):
    jvm: java.Jvm
    wire: Wire
    stacks: dict

    def frame(self, thread, function):
        return next(f for f in self.stacks[thread]["frames"] if f.get("function") == function)

    def method(self, name):
        (found,) = self.wire.call("runtime.findMethods", name=name)["methods"]
        return found["method"]

    def versions(self, name):
        return self.wire.call("runtime.methodInfo", method=self.method(name))["code"]

    def version(self, frame):
        """The compilation that the frame is running, if any."""
        code = self.wire.call("runtime.methodInfo", method=frame["method"])["code"]
        return next((v for v in code if 0 < frame["pc"] - v["address"] <= v["size"]), None)

    def callee(self, thread, function):
        return self.stacks[thread]["frames"][
            self.stacks[thread]["frames"].index(self.frame(thread, function)) - 1
        ]


def start(jdk, *options):
    libraries = java.jni_library("scenes", "-O0"), java.jni_library("scenes", *BARE)
    return java.Jvm(java.command(jdk, "Scenes", *libraries, options=(*OPTIONS, *options)))


@contextlib.contextmanager
def attached(server, jvm):
    with Wire(dial(server.address)) as wire:
        wire.call("session.attach", pid=jvm.pid, suspend=False)
        yield Scenes(jvm, wire, {each["name"]: each for each in wire.call("stack.dump")["threads"]})
        wire.call("session.detach")


@pytest.fixture(scope="module")
def scenes(server, jdk):
    with start(jdk) as jvm, attached(server, jvm) as scenes:
        yield scenes


line_of = partial(programs.line_of, "java/Scenes.java")


def own(stack):
    """The program's functions, both Java and C, from `rest` down to the scene's first."""
    names = [frame.get("function", "") for frame in stack["frames"]]
    names = names[: names.index("Scenes.rehearse")]
    return [n for n in names if n.startswith(("Scenes", "Java_")) and "lambda" not in n.lower()]


def test_the_runtime_is_listed_with_its_version(scenes, jdk):
    (runtime,) = scenes.wire.call("runtime.list")["runtimes"]
    assert runtime["name"] == "hotspot"
    assert runtime["version"].startswith(java.RELEASES[jdk])
    assert "problem" not in runtime
    assert scenes.wire.call("module.info", module=runtime["module"])["name"] == "libjvm.so"


def test_every_stack_is_whole_and_agrees_with_thread_print(scenes):
    printed = printed_stacks(scenes.jvm)
    compared = 0
    for name, stack in scenes.stacks.items():
        assert not stack["truncated"], outline(stack)
        frames = managed(stack)
        assert [frame["managedDepth"] for frame in frames] == list(range(len(frames)))
        # These may have moved between the two looks.
        if frames and name not in ("main", "Common-Cleaner", "Reference Handler"):
            assert [(f["function"], f.get("line")) for f in frames] == printed[stack["thread"]]
            assert all(frame["exact"] and frame["language"] == "java" for frame in frames)
            compared += 1
    assert compared >= 16


def test_every_compiled_method_agrees_with_the_codelist(scenes):
    assert check_against_codelist(scenes.jvm, scenes.wire) >= 15


def test_an_interpreted_frame(scenes):
    frame = scenes.frame("interpreted", "Scenes.interpreted")
    assert (frame["file"], frame["offset"], frame["inlined"]) == ("Scenes.java", 1, False)
    assert scenes.versions("Scenes.interpreted") == []
    error = scenes.wire.fails("INVALID_ADDRESS", "runtime.resolve", address=frame["pc"])
    assert "Interpreter" in error.message
    assert scenes.frame("interpreted", "java.lang.Thread.run")["file"] == "java/lang/Thread.java"


def test_a_frame_of_c1(scenes):
    assert scenes.version(scenes.frame("c1", "Scenes.first"))["tier"] in (1, 2, 3)


def test_frames_that_c2_has_inlined(scenes):
    names = ("inner", "middle", "outer")
    frames = [scenes.frame("c2", f"Scenes.{name}") for name in names]
    assert [frame["inlined"] for frame in frames] == [True, True, False]
    assert [frame["line"] for frame in frames] == list(map(line_of, names))
    assert len({(frame["pc"], frame["stackAddress"]) for frame in frames}) == 1
    assert scenes.version(frames[-1])["tier"] == 4


def test_a_frame_that_was_replaced_on_the_stack(scenes):
    assert scenes.version(scenes.frame("osr", "Scenes.loop"))["entryOffset"] == 3


def test_a_frame_that_awaits_deoptimisation(scenes):
    frame = scenes.frame("deoptimised", "Scenes.hopeful")
    version = scenes.version(frame)
    assert (version["tier"], version["current"]) == (4, False)
    # It returns to the handler, where nothing is recorded, and still knows where it was.
    assert not scenes.wire.call("runtime.resolve", address=frame["pc"])["exact"]
    assert scenes.frame("deoptimised", "Scenes$Base.visit")["inlined"]
    assert not scenes.wire.call("runtime.methodInfo", method=frame["method"])["compiled"]


@pytest.mark.parametrize(("thread", "method"), [("c1 stub", "First"), ("c2 stub", "Second")])
def test_a_stub_between_a_method_and_the_vm(scenes, thread, method):
    stub = scenes.callee(thread, f"Scenes.lock{method}")
    assert ("monitorenter" if thread == "c1 stub" else "monitor_locking") in stub["function"]
    assert (stub["managedDepth"], stub.get("module")) == (-1, None)


@pytest.mark.parametrize(
    ("thread", "down", "up"),
    [("wrapped", "bounce", "back"), ("unwrapped", "coldBounce", "coldBack")],
)
def test_java_and_c_in_turn(scenes, thread, down, up):
    turn = [f"Scenes.{up}", f"Java_Scenes_{down}", f"Scenes.{down}"]
    assert own(scenes.stacks[thread]) == ["Scenes.rest", *turn * (DEPTH + 1)]
    native = scenes.frame(thread, f"Scenes.{down}")
    assert native.keys().isdisjoint({"offset", "line"})
    assert (scenes.version(native) is not None) == (thread == "wrapped")
    assert scenes.frame(thread, f"Java_Scenes_{down}")["file"].endswith("scenes.c")


@pytest.mark.parametrize(
    ("thread", "method"),
    [("bare", "bare"), ("cold bare", "coldBare"), ("smashed", "smash"), ("lost", "lost")],
)
def test_native_code_that_cannot_be_unwound_hides_no_java_frame(scenes, thread, method):
    expected = ["Scenes.rest", f"Java_Scenes_{method}", f"Scenes.{method}"]
    assert own(scenes.stacks[thread]) == expected + ["Scenes.lose"] * (thread == "lost")
    found_by = "code" if "bare" in thread else "runtime"
    assert scenes.frame(thread, f"Scenes.{method}")["foundBy"] == found_by


def test_java_that_the_vm_or_a_foreign_function_has_called(scenes, jdk):
    def languages(thread):
        frames = scenes.stacks[thread]["frames"]
        kinds = ("java" if f["managedDepth"] >= 0 else f.get("moduleName") for f in frames)
        return [kind for kind, _ in groupby(filter(None, kinds))]

    assert languages("initialising")[-5:] == ["java", "libjvm.so"] * 2 + ["libc.so.6"]
    if jdk >= 21:
        library = scenes.frame("upcall", "relay")["moduleName"]
        assert languages("upcall")[-5:] == ["java", library, "java", "libjvm.so", "libc.so.6"]


def test_methods_are_found_by_the_ends_of_their_names(scenes):
    def find(name):
        return scenes.wire.call("runtime.findMethods", name=name)["methods"]

    (found,) = find("java.util.concurrent.locks.LockSupport.unpark")
    assert find("LockSupport.unpark") == find("locks.LockSupport.unpark") == [found]
    assert found["signature"] == "(Ljava/lang/Thread;)V"
    assert found["file"] == "java/util/concurrent/locks/LockSupport.java"
    assert {"()V", "(Ljava/lang/Object;)V"} == {m["signature"] for m in find("LockSupport.park")}
    assert {m["function"] for m in find("Scenes$Base.*")} == {
        "Scenes$Base.<init>",
        "Scenes$Base.visit",
    }
    assert find("Support.unpark") == find("LockSupport.npark") == find("Absent.main") == []
    scenes.wire.fails("ILLEGAL_ARGUMENT", "runtime.findMethods", name="main")


def test_resolve_gives_the_whole_chain_of_scopes(scenes):
    pc = scenes.frame("c2", "Scenes.outer")["pc"]
    found = scenes.wire.call("runtime.resolve", address=pc)
    assert (found["exact"], found["method"]) == (True, scenes.method("Scenes.outer"))
    assert [(s["function"], s["offset"], s["line"], s["reexecute"]) for s in found["scopes"]] == [
        (f"Scenes.{name}", 1, line_of(name), False) for name in ("inner", "middle", "outer")
    ]
    assert not found["methodHandleCall"]
    assert not found["returnsObject"]
    assert scenes.wire.call("runtime.resolve", address=pc - 1) == found | {"exact": False}


def test_the_flags_of_a_record(scenes):
    def entries(name):
        return scenes.wire.call("runtime.codeMap", method=scenes.method(name))["entries"]

    assert any(each["methodHandleCall"] for each in entries("Scenes.handled"))
    assert any(each["returnsObject"] for each in entries("Scenes.described"))
    # The interpreter would take the branch of a loop again.
    again = [each for each in entries("Scenes.loop") if each["scopes"][0]["reexecute"]]
    assert {each["scopes"][0]["offset"] for each in again} >= {11}
    assert not any(scope["reexecute"] for each in again for scope in each["scopes"][1:])


def test_locate_is_the_inverse_of_resolve_over_every_copy(scenes):
    wire, places = scenes.wire, {}
    for listed in {each.function for each in listed_code(scenes.jvm) if "Scenes" in each.function}:
        for entry in wire.call("runtime.codeMap", method=scenes.method(listed))["entries"]:
            found = wire.call("runtime.resolve", address=entry["address"])
            assert (found["exact"], found["scopes"]) == (True, entry["scopes"])
            assert entry["scopeOffset"] > 0 <= entry["objectOffset"]
            for scope in entry["scopes"]:
                if scope["function"].startswith("Scenes"):
                    key = scope["method"], scope["offset"]
                    places.setdefault(key, set()).add(entry["address"])
    assert len(places) > 20
    for (method, offset), addresses in places.items():
        located = wire.call("runtime.locate", method=method, offset=offset)["addresses"]
        assert located == sorted(addresses)
    copies = places[scenes.method("Scenes.inner"), 1]
    hosts = {wire.call("runtime.resolve", address=a)["scopes"][-1]["function"] for a in copies}
    assert hosts >= {"Scenes.outer", "Scenes.other"}


def test_disassembly_has_the_scopes_of_the_code_map(scenes):
    frame = scenes.frame("c2", "Scenes.outer")
    version = scenes.version(frame)
    listing = scenes.wire.call("code.disassemble", address=frame["pc"] - 5, count=2)["instructions"]
    call, after = listing
    assert call["text"].startswith("call ")
    assert call["function"] == after["function"] == "Scenes.outer"
    entries = scenes.wire.call("runtime.codeMap", method=frame["method"])["entries"]
    (entry,) = (each for each in entries if each["address"] == frame["pc"])
    assert entry["compilation"] == version["compilation"]
    assert after["scopes"] == entry["scopes"]
    assert (after["file"], after["line"]) == ("Scenes.java", line_of("inner"))


def test_the_errors_of_ncai(scenes):
    wire, cold, hot = scenes.wire, scenes.method("Scenes.rest"), scenes.method("Scenes.outer")
    wire.fails("NOT_COMPILED", "runtime.codeMap", method=cold)
    wire.fails("NOT_COMPILED", "runtime.locate", method=cold, offset=0)
    wire.fails("INVALID_LOCATION", "runtime.locate", method=hot, offset=1000)
    # The middle of an instruction.
    assert (
        "only for" in wire.fails("INVALID_LOCATION", "runtime.locate", method=hot, offset=2).message
    )
    for method in ("methodInfo", "codeMap", "instrumentationMap"):
        wire.fails("INVALID_METHOD", f"runtime.{method}", method=1 << 30)
    in_c = scenes.frame("wrapped", "Java_Scenes_bounce")
    for address in (0, in_c["pc"], in_c["stackAddress"], (1 << 64) - 1):
        wire.fails("INVALID_ADDRESS", "runtime.resolve", address=address)
    assert wire.call("runtime.instrumentationMap", method=hot) == {"entries": []}


def test_the_method_of_an_unloaded_class_is_invalid(scenes):
    method = scenes.method("Scenes$Plugin.serve")
    assert not scenes.wire.call("runtime.methodInfo", method=method)["compiled"]
    scenes.jvm.tell("u")
    assert scenes.jvm.hear() == "done"
    error = scenes.wire.fails("INVALID_METHOD", "runtime.methodInfo", method=method)
    assert "unloaded" in error.message
    assert scenes.wire.call("runtime.findMethods", name="Scenes$Plugin.serve") == {"methods": []}


def test_a_jvm_that_only_interprets(server, jdk):
    with start(jdk, "-Xint") as jvm, attached(server, jvm) as scenes:
        wire, frame = scenes.wire, scenes.frame("c2", "Scenes.inner")
        assert (frame["line"], frame["inlined"]) == (line_of("inner"), False)
        assert frame["method"] == scenes.method("Scenes.inner")
        wire.fails("INTERPRETER_USED", "runtime.resolve", address=frame["pc"])
        wire.fails("INTERPRETER_USED", "runtime.locate", method=frame["method"], offset=1)
        for method in ("methodInfo", "codeMap"):
            wire.fails("INTERPRETER_USED", f"runtime.{method}", method=frame["method"])


def test_a_jvm_that_has_renamed_a_field_gives_native_frames_and_the_reason(server):
    with start(21) as jvm:
        jvm.tell("m")
        assert jvm.hear() == "done"
        with attached(server, jvm) as scenes:
            (runtime,) = scenes.wire.call("runtime.list")["runtimes"]
            assert "describes no nmethod::_scopes_pcs_offset" in runtime["problem"]
            stack = scenes.stacks["c2"]
            assert stack["reason"] == runtime["problem"]
            assert "Unsafe_Park" in {frame.get("function") for frame in stack["frames"]}
            assert not managed(stack)
            scenes.wire.fails("NOT_AVAILABLE", "runtime.findMethods", name="Scenes.main")
