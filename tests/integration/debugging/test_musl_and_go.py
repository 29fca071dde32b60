"""Stacks through code that has no call frame information of the usual kind."""

import os
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.debuggee import until
from support.programs import CACHE, SOURCES, build, line_of
from support.stacks import await_sleep, names

pytestmark = pytest.mark.heavy

GO_CHAIN = ["main.inner", "main.outer", "main.main", "runtime.main", "runtime.goexit"]


def musl(source, *flags):
    return build(source, "-g", "-O2", *flags, compiler="musl-gcc")


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_a_thread_has_its_whole_stack_however_it_blocks_in_musl(start, attach, flags):
    target = attach(await_sleep(start(musl("waits", *flags))))
    threads = target.call("stack.dump")["threads"]
    assert len(threads) == 25
    for thread in threads:
        frames = thread["frames"]
        assert not thread["truncated"], thread
        # Two of musl's frames lie under the program's, and neither ever returns.
        bottom = "main" if thread["thread"] == target.pid else "worker"
        assert names(frames)[-4:-2] == [thread["name"], bottom], thread
        assert [frames[index].get("foundBy") for index in (-4, -3, -1)] == ["code", None, "code"]
        assert frames[-4]["file"].endswith("waits.c")
        if bottom == "worker":
            # It is in a register that musl's functions have saved.
            place = {"thread": thread["thread"], "frame": len(frames) - 3}
            name = target.call("expression.evaluate", expression="wait->name", **place)
            assert thread["name"] in str(name)


def test_a_stripped_static_musl_program_has_the_frames_of_the_unstripped_one(
    start, attach, tmp_path
):
    def addresses(program):
        threads = attach(await_sleep(start(program))).call("stack.dump")["threads"]
        return {
            each["name"]: [f["pc"] for f in each["frames"] if not f["inlined"]] for each in threads
        }

    whole, bare = musl("waits", "-static"), tmp_path / "bare"
    subprocess.run(["objcopy", "--strip-all", "-R", ".eh_frame*", whole, bare], check=True)
    assert addresses(str(bare)) == addresses(whole)


def test_a_failed_assertion_in_musl_leads_back_to_the_program(launch):
    target = launch(musl("asserts"))
    event = target.run()
    assert event["kind"] == "signal"
    result = target.call("stack.trace", thread=event["thread"])
    assert names(result["frames"])[-7:-2] == ["raise", "abort", "__assert_fail", "check", "main"]
    assert not result["truncated"]


def test_a_breakpoint_waits_for_a_library_that_musl_loads(launch):
    library = musl("hosted", "-shared", "-fPIC", "-DLIBRARY")
    assert launch(musl("hosted"), library).run_to("exported")["frame"]["function"] == "exported"


def go(folder, *flags):
    settings = {"GOCACHE": str(CACHE / "go"), "GOPATH": str(folder), "CGO_ENABLED": "0"}
    command = ["go", "build", *flags, "-o", folder / "sleeper", SOURCES / "sleeper.go"]
    subprocess.run(command, check=True, env=os.environ | settings)
    return str(folder / "sleeper")


@pytest.mark.parametrize("flags", [(), ("-ldflags=-s -w",), ("-ldflags=-s -w", "-buildmode=pie")])
def test_go_is_unwound_and_named_even_when_stripped(start, attach, tmp_path, flags):
    process = start(go(tmp_path, *flags))
    until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith("0 0x0 "))
    target = attach(process)
    result = target.call("stack.trace", thread=target.pid)
    assert names(result["frames"])[-5:] == GO_CHAIN
    assert not result["truncated"]
    assert not any("foundBy" in frame for frame in result["frames"])
    assert result["frames"][-4].get("line") == (None if flags else line_of("sleeper.go", "outer"))
    for thread in target.call("stack.dump")["threads"]:
        assert not thread["truncated"] or thread["reason"]

    # Each collection preempts the spinning goroutine with a signal, and would hang without it.
    process.stdin.write("\n")
    process.stdin.flush()
    assert target.run_to("main.collected")["frame"]["function"] == "main.collected"
    target.call("session.detach")
    assert process.stdout.readline() == "collected\n"


def test_a_damaged_go_table_is_reported_and_the_stack_still_ends(launch, tmp_path):
    program = Path(go(tmp_path, "-ldflags=-s -w"))
    with program.open("r+b") as file:
        file.seek(ELFFile(file).get_section_by_name(".gopclntab")["sh_offset"] + 8)
        file.write(b"\xff" * 4)
    target = launch(str(program))
    assert "function" not in target.call("stack.trace", thread=target.pid)["frames"][0]
    [warning] = target.events("debugOutput")
    assert "table of Go functions is corrupt" in warning["message"]
