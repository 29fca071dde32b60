"""Stacks compared, frame by frame, with gdb's and eu-stack's."""

import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest

from support.programs import build
from support.stacks import await_sleep, by_eu_stack, by_gdb, names, native

PYTHON = """
import json, re, sys, threading
def wait(match):
    threading.Thread(target=threading.Event().wait).start()
    print("ready", flush=True)
    sys.stdin.read()
json.loads("[{}]", object_hook=lambda _: sorted("a", key=lambda s: re.sub("a", wait, s)))
"""

NODE = """
const fs = require("fs");
const wait = () => fs.writeSync(1, "ready\\n") + fs.readSync(0, Buffer.alloc(1));
JSON.parse("[1]", () => [2, 1].sort(wait));
"""


def dump(attach, process):
    target = attach(await_sleep(process))
    threads = target.call("stack.dump")["threads"]
    target.call("session.detach")
    assert not any(thread["truncated"] for thread in threads), threads
    return {thread["thread"]: thread["frames"] for thread in threads}


def stem(function):
    """The last part of a name. Debuggers spell the scopes and template arguments differently."""
    name = function.replace("operator()", "operator call")
    name = re.sub(r"\{+closure[#\d]*\}+", "closure", name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name.replace("->", ""))) != name:
        name = shorter
    return name.removesuffix(" const").rpartition("::")[2].strip()


def check_against_gdb(attach, process, more_tail_calls=False):
    ours, theirs = dump(attach, process), by_gdb(process)
    assert ours.keys() == theirs.keys()
    for thread, every in ours.items():
        # Of a tail call made from an inlined function, gdb shows only the innermost frame.
        pairs = pairwise([{"inlined": False}, *(f for f in every if f["managedDepth"] < 0)])
        frames = [f for inner, f in pairs if not (f["synthesized"] and inner["inlined"])]
        if more_tail_calls:
            known = {frame["pc"] for frame in theirs[thread]}
            frames = [f for f in frames if not f["synthesized"] or f["pc"] in known]
        assert [_ours(frame) for frame in frames] == [_theirs(frame) for frame in theirs[thread]]
        for frame, other in zip(frames, theirs[thread], strict=True):
            assert frame.get("stackAddress") == (None if other["synthesized"] else other["sp"])
            # gdb names libc's functions by their internal aliases.
            if "language" in frame and frame["moduleName"] != "libc.so.6":
                assert stem(frame["function"]) == stem(other["function"])
    return ours


def _ours(frame):
    if frame["kind"] == "signal":
        return frame["pc"], "signal"
    file = os.path.basename(frame.get("file", ""))
    inlined = frame["inlined"] and not frame["synthesized"]
    return frame["pc"], inlined, frame["synthesized"], file, frame.get("line")


def _theirs(frame):
    if frame["signal"]:
        return frame["pc"], "signal"
    file = os.path.basename(frame["file"] or "")
    return frame["pc"], frame["inlined"], frame["synthesized"], file, frame["line"]


@pytest.mark.parametrize(
    ("level", "shape"), [("-O0", "chain"), ("-O2", "chain"), ("-O2", "signals")]
)
def test_c(start, attach, level, shape):
    check_against_gdb(attach, start(build("stacks", "-g", level), shape))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_cpp(start, attach, level):
    *_, frames = check_against_gdb(attach, start(build("stacks.cpp", "-g", level))).values()
    ours = [frame["function"] for frame in frames if frame.get("language") == "cpp"]
    assert ours[:3] == [
        "shapes::Waiter::visit",
        "shapes::Box<int>::operator()",
        "(anonymous namespace)::Guard::~Guard",
    ]


@pytest.mark.parametrize("level", ["0", "2"])
def test_rust(start, attach, level):
    process = start(build("stacks.rs", "-g", f"-Copt-level={level}"))
    *_, frames = check_against_gdb(attach, process).values()
    ours = [frame["function"] for frame in frames if frame.get("language") == "rust"]
    assert "stacks::shapes::total<u8>" in ours


def test_names_are_demangled_without_debug_information(start, attach):
    *_, frames = dump(attach, start(build("stacks.cpp"))).values()
    assert {"shapes::Waiter::visit", "shapes::Box<int>::operator()"} <= set(names(frames))
    *_, frames = dump(attach, start(build("stacks.rs"))).values()
    assert "<stacks::shapes::Waiter as stacks::shapes::Visit>::visit" in names(frames)


def test_cpython(start, attach):
    # In a build with link-time optimisation, gdb misses some tail calls.
    stacks = check_against_gdb(attach, start(sys.executable, "-c", PYTHON), more_tail_calls=True)
    assert len(stacks) == 2
    assert all("_PyEval_EvalFrameDefault" in names(frames) for frames in stacks.values())


def test_a_stripped_coreutils_program_with_libcs_debug_package(attach):
    with subprocess.Popen(["sleep", "1000"]) as process:
        try:
            [frames] = check_against_gdb(attach, process).values()
        finally:
            process.kill()
    assert frames[0]["function"] == "clock_nanosleep"
    assert frames[0]["file"].endswith("clock_nanosleep.c")
    assert "__libc_start_call_main" in names(frames)


def test_node(start, attach):
    process = start(shutil.which("node"), "-e", NODE)
    ours, theirs = dump(attach, process), by_eu_stack(process)
    assert {
        tid: [frame["pc"] for frame in native(frames)] for tid, frames in ours.items()
    } == theirs
    assert "node::Start" in names(ours[process.pid])
