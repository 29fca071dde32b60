"""Real JITs, with relocatable images and with shared-object ones."""

import fcntl
import os
import platform
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ncai_server.linux import procfs
from support import profiles
from support.debuggee import Debuggee, until
from support.foreign_packages import CONSTRAINTS, checked
from support.ledger import start_traceable
from support.programs import SOURCES, build, line_of
from support.stacks import await_sleep
from support.tiny_jit import SOURCE, images, line, warnings

CACHE = Path(__file__).resolve().parents[3] / ".cache" / "wheels"


def installed(package):
    """These are too large for every developer's environment."""
    [pin] = re.findall(rf"^{package}==.*", Path(CONSTRAINTS).read_text(), re.MULTILINE)
    folder = CACHE / f"{pin}-{sys.implementation.cache_tag}-{platform.machine()}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / f"{package}.partial"
            options = ["--upgrade", "--only-binary=:all:", f"--target={partial}"]
            checked(sys.executable, "-m", "pip", "install", *options, pin)
            partial.rename(folder)
    return folder


@contextmanager
def running(package, *arguments):
    argv = [sys.executable, SOURCES / "jits" / f"with_{package}.py", *arguments]
    env = os.environ | {"PYTHONPATH": str(installed(package))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with start_traceable(argv, env=env, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def attach(wire, process):
    return Debuggee(wire, wire.call("session.attach", pid=process.pid, suspend=False))


def stack(target):
    thread = next(t for t in target.call("stack.dump")["threads"] if t["thread"] == target.pid)
    assert not thread["truncated"]
    return thread["frames"]


def compiled_frames(frames):
    own = (each for each in frames if each.get("moduleName", "").startswith("jit-"))
    return [(each["function"], each.get("line")) for each in own]


@pytest.fixture(scope="module")
def ir(tmp_path_factory):
    """For whatever machine the JIT chooses."""
    text = Path(build(SOURCE, "-g", "-S", "-emit-llvm", compiler="clang")).read_text()
    path = tmp_path_factory.mktemp("ir") / "jitted.ll"
    path.write_text(re.sub(r'^target .*|"frame-pointer"="all"', "", text, flags=re.MULTILINE))
    return path


@pytest.mark.parametrize("engine", ["mcjit", "orc"])
def test_llvm_code_is_in_stacks_and_stops_at_pending_breakpoints(wire, ir, engine):
    with running("llvmlite", engine, ir) as process:
        process.stdin.write("-1\n")
        assert process.stdout.readline() == "waiting\n"
        await_sleep(process)
        target = attach(wire, process)
        frames = stack(target)
        assert compiled_frames(frames) == [("hand_on", line("hands on")), ("scale", line("calls"))]
        assert not [each for each in frames if "foundBy" in each]
        python = [each["function"] for each in frames if each.get("language") == "python"]
        assert python == ["callback", "once", "<module>"]
        process.stdin.write("\n")
        assert process.stdout.readline() == "-1\n"
        assert not images(target)

        assert not target.call("breakpoint.set", file="jitted.c", line=line("last"))["locations"]
        for argument in (5, 6):
            process.stdin.write(f"{argument}\n")
            hit = wire.next_event("breakpoint")
            assert (hit["frame"]["function"], hit["frame"]["line"]) == ("scale", line("last"))
            total = "answer + last_pair.given"
            found = target.call("expression.evaluate", expression=total, thread=hit["thread"])
            assert found["text"] == str(2 * argument + 20)
            target.call("session.resume")
            assert process.stdout.readline() == f"{2 * argument + 1}\n"
            assert not target.call("breakpoint.list")["breakpoints"][0]["locations"]
        assert not warnings(target)


def test_a_profile_names_code_that_was_registered_after_it_began(wire, tmp_path):
    spin = "define i32 @scale(ptr %f, i32 %n) {\n br label %again\nagain:\n br label %again\n}"
    (ir := tmp_path / "spin.ll").write_text(spin)
    with running("llvmlite", "mcjit", ir) as process:
        number = wire.call("profile.start", pid=process.pid, frequency=299)["profile"]
        goal = procfs.cpu_time(process.pid) + 40
        process.stdin.write("1\n")
        until(lambda: procfs.cpu_time(process.pid) >= goal, "its work")
        profile = wire.call("profile.stop", profile=number)
    stack = profiles.commonest(profile, "scale")
    assert "ffi_call" in stack["names"]
    assert ("reason" in stack, profile["warnings"]) == (False, [])


def test_wasmtime_code_has_its_c_source(wire):
    flags = ("-g", "--target=wasm32", "-nostdlib", "-Wl,--no-entry,--export=triangle")
    module = build("jits/triangle.c", *flags, "-no-pthread", compiler="clang")
    bottom, recurses = (line_of("jits/triangle.c", each) for each in ("bottom", "recurses"))
    with running("wasmtime", module) as process:
        target = attach(wire, process)
        assert not target.call("breakpoint.set", file="triangle.c", line=bottom)["locations"]
        process.stdin.write("2\n")
        wire.next_event("breakpoint")
        frames = stack(target)
        *own, (trampoline, _) = compiled_frames(frames)
        assert own == [("triangle", bottom), *[("triangle", recurses)] * 2]
        assert "trampoline" in trampoline
        assert not [each for each in frames[:5] if "foundBy" in each]
        target.call("session.resume")
        assert process.stdout.readline() == "3\n"
        assert not images(target)
        assert not warnings(target)
