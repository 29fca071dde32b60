"""Stacks that are cut, switched, forked or damaged, and runtimes that cannot be read."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from ncai_server.runtimes.cpython.layout import Layout
from ncai_server.runtimes.cpython.objects import Build
from support import cpython, foreign_packages
from support.cpython_oracles import (
    SCRIPT,
    Resting,
    await_rest,
    check_against_traceback,
    outline,
    places,
    python_frames,
)
from support.debuggee import Debuggee
from support.programs import build, line_of

# Each finds its runs in its own way.
KINDS = ["3.10", "3.11", "3.12", "3.14"]


def attach(wire, pid, suspend=False):
    return Debuggee(wire, wire.call("session.attach", pid=pid, suspend=suspend))


def dump(target):
    return {each["thread"]: each for each in target.call("stack.dump", brief=True)["threads"]}


def checked_scenes(wire, program):
    """By name, each found to be what `traceback` saw."""
    expected = program.expected()
    target = attach(wire, program.pid)
    threads = dump(target)
    target.call("session.detach")
    for thread, frames in expected.items():
        check_against_traceback(threads[thread], frames)
    return {each["name"].removeprefix("the scene of "): each for each in threads.values()}


@pytest.mark.parametrize("version", KINDS)
def test_python_frames_go_on_where_the_native_stack_is_cut_or_switched(version, wire, tmp_path):
    foreign_packages.install_wheels(["greenlet"], tmp_path, version, "amd64")
    with Resting(version) as program:
        program.tell(f"sys.path.append({str(tmp_path)!r})")
        program.tell("start(cut_at_the_top), start(cut_in_the_middle), start(in_a_greenlet)")
        program.tell("start(in_a_cut_greenlet)")
        scenes = checked_scenes(wire, program)
    assert scenes["cut_at_the_top"]["truncated"]
    assert scenes["cut_in_the_middle"]["truncated"]
    wanted = ["inner", "natives", "call_opaquely", "cut_in_the_middle"]
    assert outline(scenes["cut_in_the_middle"], "call_opaquely")[-4:] == wanted
    for name in ("in_a_greenlet", "in_a_cut_greenlet"):
        assert outline(scenes[name], "call_back")[-2:] == ["call_back", "natives"]


@pytest.mark.parametrize("version", KINDS)
def test_a_subinterpreter_shows_above_its_host_among_many_threads(version, wire):
    with Resting(version) as program:
        program.tell("start(host), crowd()")
        expected = program.expected()
        target = attach(wire, program.pid)

        def trace(thread):
            target.call("thread.suspend", thread=thread)
            stack = target.call("stack.trace", thread=thread)
            target.call("thread.resume", thread=thread)
            return stack

        # After the first, a stack is found by what that one has shown.
        for thread in list(expected)[-3:]:
            check_against_traceback(trace(thread), expected[thread])
        program.tell("enter_a_subinterpreter()")
        host = next(each["thread"] for each in target.threads() if each["name"].endswith("host"))
        program.expected()
        found = [(name.rpartition(".")[2], file) for name, file, _ in places(trace(host))]
        assert found[:3] == [("guest", "<string>"), ("<module>", "<string>"), ("host", SCRIPT)]
        target.call("session.detach")


@pytest.mark.parametrize("version", ["3.10", "debian", "3.13"])
def test_a_forked_child_has_its_own_thread(version, wire):
    with Resting(version) as program:
        program.tell("fork()")
        child = int(program.hear())
        try:
            await_rest(child)
            target = attach(wire, child)
            [stack] = dump(target).values()
            target.call("session.detach")
        finally:
            os.kill(child, signal.SIGKILL)
    assert (stack["kind"], stack["name"]) == ("managed", "MainThread")
    assert places(stack)[0] == ("fork", SCRIPT, cpython.line_of("resting", "waits in the child"))


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_a_stripped_copy_under_another_name_whose_file_is_gone(version, wire, tmp_path):
    original, copy = Path(cpython.python(version)).resolve(), tmp_path / "shop"
    subprocess.run(["strip", "-o", copy, original], check=True)
    argv = [copy, "-SBu", SCRIPT, cpython.extension(version, "callers")]
    with Resting(version, argv, env={"PYTHONHOME": str(original.parents[1])}) as program:
        assert len(checked_scenes(wire, program)) > 8
        copy.unlink()
        assert len(checked_scenes(wire, program)) > 8


@pytest.mark.parametrize("flag", ["-s", "-g"])
def test_a_program_that_has_cpython_linked_in_and_exports_none_of_it(wire, flag):
    config = cpython.config("debian")
    flags = (f"{config['LIBPL']}/{config['LIBRARY']}", "-no-pie", flag, "-lm", "-lz", "-lexpat")
    program = build("cpython/embedder.c", *cpython.include_flags("debian"), *flags)
    code = "def serve():\n print('ready', flush=True); input()\nserve()"
    with cpython.Python([program, "-IS", "-c", code]) as running:
        await_rest(running.pid)
        target = attach(wire, running.pid)
        [stack] = dump(target).values()
        [runtime] = target.call("runtime.list")["runtimes"]
        target.call("session.detach")
    assert places(stack) == [("serve", "<string>", 2), ("<module>", "<string>", 3)]
    assert runtime["version"] == config["py_version"]
    # Even a brief dump has the program's own lines.
    own = [each["line"] for each in stack["frames"] if each.get("function") == "main"]
    assert own == ([line_of("cpython/embedder.c", "runs")] if flag == "-g" else [])


def publishing(word, value):
    """Code that changes one word of `_Py_DebugOffsets`, which CPython itself never reads."""
    runtime = "addressof(c_char.in_dll(pythonapi, '_PyRuntime'))"
    return f"from ctypes import *; c_uint64.from_address({runtime} + 8 * {word}).value = {value}"


@pytest.mark.parametrize(
    ("version", "code", "why"),
    [
        ("3.9", "", "this is CPython 3.9.23, and only 3.10 to 3.14 can be read"),
        ("3.14", publishing(1, 0x030F01F0), "is CPython 3.15.1, and only 3.10 to 3.14 can be read"),
        (
            "3.14",
            publishing(1, 0x030E00B2),
            "is CPython 3.14.0b2, and a pre-release cannot be read",
        ),
        ("3.13", publishing(23, 80), "laid out as 3.13 is: it has current_frame at 80, not at 72"),
    ],
    ids=["older", "newer", "beta", "patched"],
)
def test_an_unknown_version_has_native_frames_and_the_reason(version, code, why, wire):
    argv = [cpython.python(version), "-IS", "-uc", f"{code}\nprint('ready'); input()"]
    with cpython.Python(argv) as program:
        await_rest(program.pid)
        target = attach(wire, program.pid)
        [stack] = dump(target).values()
        [runtime] = target.call("runtime.list")["runtimes"]
        target.call("session.detach")
    assert stack["runtimeProblem"] == runtime["problem"]
    assert runtime["problem"].endswith(why)
    assert not python_frames(stack)
    assert not stack["truncated"]


def test_a_frame_whose_line_table_is_too_long_has_no_line(wire):
    code = (
        "def serve(): print('ready'); input()\n"
        "table = serve.__code__.co_linetable + bytes(9 << 20)\n"
        "serve.__code__ = serve.__code__.replace(co_linetable=table)\n"
        "serve()"
    )
    with cpython.Python([cpython.python("debian"), "-IS", "-uc", code]) as program:
        await_rest(program.pid)
        target = attach(wire, program.pid)
        [stack] = dump(target).values()
        target.call("session.detach")
    assert places(stack) == [("serve", "<string>", None), ("<module>", "<string>", 4)]


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_from_before_it_starts_until_it_has_shut_down(version, wire):
    code = (
        "import os, sys, threading\n"
        "class Last:\n"
        "    def __del__(self, call=os.getpgrp): call()\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "sys.last = Last()\n"
    )
    argv = [cpython.python(version), "-IS", "-c", code]
    target = Debuggee(wire, wire.call("session.launch", argv=argv))
    target.run_to(target.address("Py_BytesMain"))
    [stack] = dump(target).values()
    assert "has not started" in stack["runtimeProblem"]
    target.run_to(target.address("getpgrp"))
    main, daemon = dump(target).values()
    assert [name.rpartition(".")[2] for name, *_ in places(main)] == ["__del__"]
    assert "shutting down" in daemon["runtimeProblem"]
    assert not python_frames(daemon)
    target.run_to(target.address("exit"))
    assert "has shut down" in dump(target)[target.pid]["runtimeProblem"]
    target.finish()


@pytest.mark.parametrize("version", KINDS)
def test_damaged_frames_are_left_out_with_the_reason(version, wire):
    layout = Layout(Build((3, int(version[2:]))))
    with Resting(version) as program:
        program.tell("print(id(main.__code__), callers.record_of(sys._getframe(1)))")
        code, frame = map(int, program.hear().split())
        await_rest(program.pid)
        target = attach(wire, program.pid, suspend=True)
        whole = places(dump(target)[program.pid])
        for address, value in (
            (frame + layout.previous, frame),
            (frame + layout.previous, 8),
            (frame + layout.f_code, frame),
            (frame + layout.instruction, 1 << 30),
            (code + layout.co_filename, code),
            (code + layout.co_linetable, 0),
        ):
            before = target.read(address, 8)
            target.call("memory.write", address=address, data=value.to_bytes(8, "little"))
            stack = dump(target)[program.pid]
            target.call("memory.write", address=address, data=before)
            assert "damaged" in stack["runtimeProblem"]
            assert set(places(stack)) < set(whole)
            assert not stack["truncated"]
        target.call("session.detach")


def test_the_id_of_code_that_has_been_freed_is_refused(wire):
    with Resting("3.13") as program:
        program.tell("exec('def brief(): pass', globals())")
        program.expected()
        target = attach(wire, program.pid)
        [found] = target.call("runtime.findMethods", name="__main__.brief")["methods"]
        program.tell("globals().pop('brief')")
        program.expected()
        target.fails("INVALID_METHOD", "runtime.methodInfo", method=found["method"])
        target.call("session.detach")
